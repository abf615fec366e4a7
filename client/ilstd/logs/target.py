"""The Evaluator or session that learns: an existing one that fits the options, or a new one."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import ilstd
from ilstd.interface import Feeds
from ilstd.logs.request import Destination
from ilstd_core.errors import InvalidInput
from ilstd_core.features import Floats
from ilstd_core.settings import Settings

if TYPE_CHECKING:  # With --server, numba is never loaded.
    from ilstd.evaluator import Evaluator

_OF_TILES = ("tilings", "bins", "groups")


class Target:
    """Reaches the server or opens the saved file at once, so that a mistake there shows early."""

    def __init__(self, destination: Destination, gamma: float, stack: ExitStack) -> None:
        given = {name: value for name, value in destination.settings.items() if value is not None}
        self._given = {"gamma": gamma, **given}
        self._session, self._stack = destination.session or "", stack
        self._client: ilstd.Client | None = None
        self._existing: ilstd.Session | Evaluator | None = None
        self._name = str(destination.load or f"the session {self._session!r}")
        Settings.of({"features": 1, **_parts(self._given)[0]})  # Only for its checks.
        if destination.load:
            self._existing = ilstd.Evaluator.load(destination.load)
        elif destination.server is not None:
            client = destination.connect(destination.server)
            self._client = stack.enter_context(client)
            with suppress(ilstd.NotFound):
                self._existing = self._client.session(self._session)

    def expect(self, width: int, groups: list[list[int]] | None) -> None:
        """Take the columns, and refuse an existing learner that differs from the options."""
        if groups:
            self._given["groups"] = tuple(map(tuple, groups))
        if self._existing is None:
            return
        settings = self._existing.settings
        if settings.signals > 1:
            raise InvalidInput(f"{self._name} has {settings.signals} signals, and a log gives one")
        if settings.width != width:
            raise InvalidInput(
                f"{self._name} takes {settings.width} columns, but --observe has {width}"
            )
        for name, given in self._given.items():
            actual = getattr(settings.encoder if name in _OF_TILES else settings, name, None)
            if actual != given:
                raise InvalidInput(f"{self._name} has {name} {actual}, not {given}")

    def open(
        self, low: Floats, high: Floats, lanes: int
    ) -> tuple["ilstd.Session | Evaluator", Feeds]:
        """What answers queries, and what takes transitions. A new one tiles these ranges."""
        learner = self._existing
        if learner is None:
            settings, tiling = _parts(self._given)
            settings["encoder"] = ilstd.Tiles(low, high, **tiling)
            if self._client is None:
                learner = ilstd.Evaluator(**settings)
            else:
                learner = self._client.create_session(self._session, **settings)
        if not isinstance(learner, ilstd.Session):
            return learner, learner
        learner.info.limits.check("lanes", lanes, "episodes that are open at once")
        return learner, self._stack.enter_context(learner.writer())


def _parts(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The session's own settings, and those of its tiles."""
    tiling = {name: value for name, value in given.items() if name in _OF_TILES}
    return {name: value for name, value in given.items() if name not in tiling}, tiling
