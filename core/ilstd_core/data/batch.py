"""Transitions in columns: the one form in which they are checked, sent, journalled and learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ilstd_core.data.actions import check_actions, check_policy
from ilstd_core.data.columns import ACTION, NEXT_POLICY, POLICY, Column, per_row
from ilstd_core.data.features import (
    Features,
    Floats,
    Indices,
    Rows,
)
from ilstd_core.data.observations import Observations, join_states
from ilstd_core.data.schema import Schema
from ilstd_core.data.states import as_states
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, Limits
from ilstd_core.settings import Settings

TERMINATED = 1
TRUNCATED = 2


class Prediction(IntEnum):
    """Which values a writer wants back for a batch."""

    NONE = 0
    NEXT = 1
    """V(φ′) of each row, once the whole batch is learnt; 0 where terminated."""
    BEFORE_EACH = 2
    """V(φ) of each row, just before that row is learnt."""


@dataclass(frozen=True)
class Batch:
    """Transitions, one per row.

    To add a column, declare it here, give `Transition` a field named as its keyword and
    `PackedTransitions` one named as it is here, and add the keyword to the methods of `Feeds`.
    """

    phi: Rows
    next_phi: Rows
    rewards: Annotated[Floats, Column("reward", width=lambda settings: settings.signals)]
    flags: Annotated[NDArray[np.uint8], Column("flags", np.uint8, 0, TERMINATED | TRUNCATED)]
    lanes: Annotated[Indices, Column("lane", np.uint32, 0, MAX_INDEX, default=lambda _: 0)]
    discounts: Annotated[
        Floats, Column("discount", low=0, high=1, default=lambda settings: settings.gamma)
    ]
    ratios: Annotated[Floats, Column("ratio", low=0, default=lambda _: 1.0)]
    actions: Annotated[Floats, ACTION]
    policies: Annotated[Floats, POLICY]
    next_policies: Annotated[Floats, NEXT_POLICY]
    names: tuple[str, ...] = ()
    """The columns' names, if dense vectors were given with any. `Observations` hold their own."""
    level: float = 0.0
    """If its values are wanted as forecasts, the share of the returns that they should hold."""

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """Which rows end in a terminal state."""
        return (self.flags & TERMINATED).astype(np.bool_)

    def part(self, start: int, stop: int) -> "Batch":
        """The rows from `start` up to `stop`, sharing memory with these."""
        columns = {name: getattr(self, name)[start:stop] for name in COLUMNS}
        phi, next_phi = self.phi.part(start, stop), self.next_phi.part(start, stop)
        return Batch(phi, next_phi, **columns, names=self.names, level=self.level)

    def missing_cells(self) -> int:
        """How many cells are missing. A φ′ counts only if it will not be the next φ."""
        if not (isinstance(self.phi, Observations) and isinstance(self.next_phi, Observations)):
            return 0
        last = self.next_phi.cells[self.flags == TRUNCATED]
        return int(np.count_nonzero(np.isnan(self.phi.cells)) + np.count_nonzero(np.isnan(last)))

    def check(self, settings: Settings, limits: Limits) -> None:
        """Refuse values that a kernel must never see. Whoever built the batch checked shapes."""
        self.phi.check("phi", settings.width, limits)
        self.next_phi.check("next_phi", settings.width, limits)
        for name, column in COLUMNS.items():
            column.check(getattr(self, name), limits)
        if actions := settings.actions:
            check_actions("action", self.actions, actions, limits)
            check_policy("policy", self.policies, actions, limits)
            check_policy("next_policy", self.next_policies, actions, limits, self.terminated)


COLUMNS: dict[str, Column] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Batch, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
"""The declared columns of `Batch`, by the name of their field."""


def concatenate(batches: Sequence[Batch], settings: Settings) -> Batch:
    """A copy of the batches, end to end."""
    columns: dict[str, Any] = {}
    for name, column in COLUMNS.items():
        parts = [getattr(batch, name) for batch in batches]
        if any(part.size for part in parts):
            parts = [column.filled(getattr(b, name), len(b), settings) for b in batches]
        columns[name] = np.concatenate(parts)
    phi, next_phi = (
        join_states([getattr(b, side) for b in batches]) for side in ("phi", "next_phi")
    )
    names = max(batch.names for batch in batches)
    return Batch(phi, next_phi, **columns, names=names, level=batches[0].level)


def make_batch(
    settings: Settings,
    limits: Limits,
    phi: Features,
    reward: ArrayLike,
    next_phi: Features,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
    *optional: object,
    single: bool = False,
    schema: Schema | None = None,
    **keywords: object,
) -> Batch:
    """Convert and check the arguments of `add` (if `single`) or `add_batch`.

    `schema` says which columns to read. Whether the batch fits it is for `Schema.after` to judge.
    """
    width, schema = settings.width, schema or settings.encoding.schema
    states, names = as_states("phi", phi, width, schema, single=single)
    rows = states.size
    ended = _flag("terminated", terminated, rows)
    _check_missing(next_phi, ended, single=single)
    if next_phi is None:
        next_states = states.blank()
    else:
        schema = schema.expecting(states, names)
        next_states, _ = as_states("next_phi", next_phi, width, schema, single=single)
    if next_states.size != rows:
        raise InvalidInput(f"phi has {rows} rows but next_phi has {next_states.size}")
    keywords.update(zip((c.keyword for c in COLUMNS.values() if c.default), optional, strict=False))
    keywords.update(reward=reward, flags=flags_of(ended, _flag("truncated", truncated, rows)))
    if settings.actions and keywords.get("next_policy") is None:
        for row in np.flatnonzero(~ended):
            raise InvalidInput(f"row {row}: next_policy may be left out only when terminated")
        keywords["next_policy"] = np.zeros(NEXT_POLICY.shape(rows, settings))
    columns: dict[str, Any] = {
        name: column.convert(keywords.get(column.keyword), rows, settings)
        for name, column in COLUMNS.items()
    }
    batch = Batch(states, next_states, **columns, names=names if width else ())
    batch.check(settings, limits)
    return batch


def flags_of(terminated: ArrayLike, truncated: ArrayLike) -> NDArray[np.uint8]:
    """The `flags` column for two columns of booleans."""
    return np.array(terminated, np.uint8) * TERMINATED | np.array(truncated, np.uint8) * TRUNCATED


def _flag(name: str, given: ArrayLike, rows: int) -> NDArray[np.bool_]:
    column = per_row(name, given, rows)[:, 0]
    if column.dtype.kind != "b":
        for row in np.flatnonzero((column != 0) & (column != 1)):
            raise InvalidInput(f"row {row}: {name} is {column[row]}, not true or false")
    return column.astype(np.bool_, copy=False)


def _check_missing(next_phi: Features, terminated: NDArray[np.bool_], *, single: bool) -> None:
    if next_phi is None:
        missing = np.flatnonzero(~terminated).tolist()
    elif not single and type(next_phi) in (list, tuple):
        pairs = enumerate(zip(next_phi, terminated, strict=False))
        missing = [row for row, (given, ended) in pairs if given is None and not ended]
    else:
        return
    if missing:
        raise InvalidInput(f"row {missing[0]}: next_phi may be None only when terminated")
