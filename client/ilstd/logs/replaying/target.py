"""The Evaluator or session that learns: an existing one that fits the options, or a new one."""

import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

import ilstd
from ilstd.logs.columns.roles import Columns
from ilstd.logs.options import Options
from ilstd.logs.wording import listing
from ilstd_core.data.observations import MAX_LABELS, Label, check_names
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.settings import Settings

if TYPE_CHECKING:  # With --server, numba is never loaded.
    from ilstd.evaluator import Evaluator


class Target:
    """Reaches the server or opens the saved file at once, so that a mistake there shows early."""

    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._options, self._session = options, options.session or ""
        self._settings, self._tiling = (
            {name: getattr(options, name) for name in names if options.has(name)}
            for names in (("lam", "half_life"), ("tilings", "bins"))
        )
        Settings.of({"gamma": 0, "encoder": ilstd.Tiles(0, 1, **self._tiling), **self._settings})
        self._name = f"the session {self._session!r}" if self._session else "the evaluator"
        existing: ilstd.Session | Evaluator | None
        load, server = options.load, options.server
        if isinstance(load, str | os.PathLike):
            existing, self._name = ilstd.Evaluator.load(load), str(load)
        else:
            existing = load
        if isinstance(server, str):
            server = stack.enter_context(ilstd.connect(server))
        if server is not None:
            with suppress(ilstd.NotFound):
                existing = server.session(self._session)
        self._client, self._existing = server, existing
        self.schema, self.actions, self.is_tiled = (
            Schema(),
            None,
            bool(self._tiling or options.group),
        )
        if existing is not None:
            self.schema, self.actions = existing._current_schema(), existing.settings.actions
            self.is_tiled = bool(existing.settings.width)
            self._settings |= {"gamma": options.gamma} if options.has("gamma") else {}
            self._check_settings(existing.settings)

    def open(
        self, columns: Columns, gamma: float, labels: tuple[Label, ...]
    ) -> "ilstd.Session | Evaluator":
        """Refuse an existing learner that does not fit the log, or make a new one."""
        check_names(inputs := columns.inputs)
        self._settings |= {
            "gamma": gamma,
            "signals": len(columns.signals),
            "actions": columns.actions,
        }
        self._tiling |= {"groups": columns.groups()} if self._options.group else {}
        if self._existing is None:
            return self._create(columns)
        self._check_settings(self._existing.settings)
        if (width := self._existing.settings.width or self.schema.width) not in (0, len(inputs)):
            raise InvalidInput(
                f"{self._name} takes {width} columns, but --observe has {len(inputs)}: "
                f"{listing(inputs)}"
            )
        predicted = self._existing._predicted() if self._options.predict else ()
        for name, given in zip(predicted, columns.signals, strict=False):
            if columns.observed.get(name, given) is not given:
                names = listing(list(filter(None, predicted)))
                raise InvalidInput(
                    f"{self._name} predicts {names}, not "
                    f"{listing([each.name for each in columns.signals])}: pass the same --predict, "
                    "in the same order, or start a new one"
                )
        if not self.schema.frozen and len({*self.schema.labels, *labels}) > MAX_LABELS:
            raise LimitExceeded(
                f"with this log's, {self._name} would have more labels than the limit of "
                f"{MAX_LABELS:,}"
            )
        return self._existing

    def _create(self, columns: Columns) -> "ilstd.Session | Evaluator":
        if self.is_tiled:
            encoder: Any = ilstd.Tiles(*np.transpose(list(columns.ranges.values())), **self._tiling)
        else:
            # Trends would tell of the acting policy, which the evaluated one does not repeat.
            history, clock = not columns.actions, columns.clock or None
            encoder = ilstd.Auto(
                columns.inputs, categories=columns.labelled, history=history, clock=clock
            )
        if self._client is None:
            return ilstd.Evaluator(encoder=encoder, **self._settings)
        return self._client.create_session(self._session, encoder=encoder, **self._settings)

    def _check_settings(self, settings: Settings) -> None:
        if self._tiling and not isinstance(settings.encoder, ilstd.Tiles):
            raise InvalidInput(f"{self._name} has no tiles: drop --tilings, --bins and --group")
        for holder, wanted in ((settings, self._settings), (settings.encoder, self._tiling)):
            for name, given in wanted.items():
                if (actual := getattr(holder, name)) != given:
                    raise InvalidInput(f"{self._name} has {name} {actual}, not {given}")
