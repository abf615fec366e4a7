"""The Evaluator or session that learns: an existing one that fits the options, or a new one."""

import hashlib
import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import ilstd
from ilstd.interface import AddingMixin
from ilstd.logs.columns import Columns, Expected
from ilstd.logs.loading import Log
from ilstd.logs.options import Destination, Layout
from ilstd.logs.spool import Chunk
from ilstd.logs.wording import listing
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import MAX_LABELS, Label, Observations, check_names
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.settings import Settings

if TYPE_CHECKING:  # With --server, numba is never loaded.
    from ilstd.evaluator import Evaluator

_OF_TILES = ("tilings", "bins", "groups")


class Learner(NamedTuple):
    """What answers queries, what takes transitions, and the form in which they take states."""

    answers: "ilstd.Session | Evaluator"
    feed: AddingMixin
    names: tuple[str, ...]
    labels: tuple[Label, ...]
    has_clock: bool
    """Whether a state's last cell is the time."""

    @property
    def has_history(self) -> bool:
        """Whether a state's features depend on the rows before it."""
        return getattr(self.answers.settings.encoder, "history", False)

    def policy(self, rows: Chunk) -> Floats | None:
        """What the evaluated policy does in those rows, if the learner has actions."""
        return rows["policy"] if self.answers.settings.actions else None

    def states(self, cells: Floats) -> Any:
        """Rows of the spool's observed columns, with their names and labels."""
        if not self.answers.settings.width:
            clock = cells.shape[1] - 1 if self.has_clock else None
            return Observations.of(cells, self.names, self.labels, clock=clock)
        return dict(zip(self.names, cells.T, strict=True)) if self.names else cells


class Target:
    """Reaches the server or opens the saved file at once, so that a mistake there shows early."""

    def __init__(self, destination: Destination, layout: Layout, stack: ExitStack) -> None:
        given = {name: getattr(destination, name) for name in ("lam", "half_life", *_OF_TILES[:2])}
        self._given = {name: value for name, value in given.items() if value is not None}
        self._session, self._stack = destination.session or "", stack
        self._client: ilstd.Client | None = None
        self._existing: ilstd.Session | Evaluator | None = None
        self._name = f"the session {self._session!r}" if self._session else "the evaluator"
        settings, tiling = _parts(self._given)
        Settings.of({"gamma": 0, "encoder": ilstd.Tiles(0, 1, **tiling), **settings})  # To check.
        load, server = destination.load, destination.server
        if isinstance(load, str | os.PathLike):
            self._existing, self._name = ilstd.Evaluator.load(load), str(load)
        elif server is not None:
            if isinstance(server, str):
                server = stack.enter_context(ilstd.connect(server))
            self._client = server
            with suppress(ilstd.NotFound):
                self._existing = server.session(self._session)
        else:
            self._existing = load
        self._schema = Schema()
        self.is_auto = not (tiling or layout.group)
        if self._existing is not None:
            self._schema = self._existing._current_schema()
            self.is_auto = not self._existing.settings.width
            self._check_settings({} if layout.gamma is None else {"gamma": layout.gamma})

    @property
    def expected(self) -> Expected:
        """What the learner asks of the columns."""
        schema = self._schema
        labelled = [*schema.label_columns, *schema.categories]
        actions = self._existing.settings.actions if self._existing else None
        is_new = self.is_auto and not schema.started
        clock = schema.clock if isinstance(schema.clock, str) else ""
        if isinstance(schema.clock, int) and schema.names:
            clock = schema.names[schema.clock]
        names = [name for name in schema.names if name != clock]
        takes_clock = schema.clock is not None or (is_new and not schema.width)
        return Expected(self.is_auto, is_new, names, labelled, actions, clock, takes_clock)

    def open(self, log: Log, lanes: int) -> Learner:
        """Refuse an existing learner that does not fit the log, or make a new one."""
        names, groups = log.columns.inputs, log.columns.groups
        check_names(names)
        if groups:
            self._given["groups"] = tuple(map(tuple, groups))
        shape: dict[str, Any] = {"gamma": log.gamma, "signals": len(log.columns.signals)}
        shape["actions"] = log.columns.actions
        if (answers := self._existing) is None:
            answers = self._create(log.columns, shape)
        else:
            self._check_settings(shape)
            self._check_columns(log, answers.settings.width or self._schema.width)
            names = names if self._schema.names or not self._schema.started else ()
        if not isinstance(answers, ilstd.Session):
            return Learner(answers, answers, names, log.labels, bool(log.columns.clock))
        answers.info.limits.check("lanes", lanes, "episodes that are open at once")
        writer = self._stack.enter_context(answers.writer(resume=_fingerprint(log)))
        return Learner(answers, writer, names, log.labels, bool(log.columns.clock))

    def _create(self, columns: Columns, shape: dict[str, Any]) -> "ilstd.Session | Evaluator":
        settings, tiling = _parts(self._given | shape)
        if self.is_auto:
            # Trends would tell of the acting policy, which the evaluated one does not repeat.
            history = not settings["actions"]
            encoder: Any = ilstd.Auto(
                columns.inputs,
                categories=columns.labelled,
                history=history,
                clock=columns.clock or None,
            )
        else:
            encoder = ilstd.Tiles(*np.transpose(list(columns.ranges.values())), **tiling)
        if self._client is None:
            return ilstd.Evaluator(encoder=encoder, **settings)
        return self._client.create_session(self._session, encoder=encoder, **settings)

    def _check_settings(self, shape: dict[str, Any]) -> None:
        assert self._existing is not None
        settings = self._existing.settings
        for name, given in (shape | self._given).items():
            if name in _OF_TILES and not isinstance(settings.encoder, ilstd.Tiles):
                raise InvalidInput(f"{self._name} has no tiles: drop --tilings, --bins and --group")
            actual = getattr(settings.encoder if name in _OF_TILES else settings, name)
            if actual != given:
                raise InvalidInput(f"{self._name} has {name} {actual}, not {given}")

    def _check_columns(self, log: Log, width: int) -> None:
        observed = log.columns.inputs
        if width not in (0, len(observed)):
            raise InvalidInput(
                f"{self._name} takes {width} columns, but --observe has {len(observed)}: "
                f"{listing(observed)}"
            )
        if not self._schema.frozen and len({*self._schema.labels, *log.labels}) > MAX_LABELS:
            raise LimitExceeded(
                f"with this log's, {self._name} would have more labels than the limit of "
                f"{MAX_LABELS:,}"
            )


def _fingerprint(log: Log) -> str:
    """A writer's name that is the same whenever the same transitions are replayed."""
    digest = hashlib.sha256(repr(log.labels).encode())
    for chunk in log.spool.chunks("Preparing"):
        digest.update(chunk.tobytes())
    return f"replay-{digest.hexdigest()[:32]}"


def _parts(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The session's own settings, and those of its tiles."""
    tiling = {name: value for name, value in given.items() if name in _OF_TILES}
    return {name: value for name, value in given.items() if name not in tiling}, tiling
