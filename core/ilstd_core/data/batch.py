"""Transitions in columns: the one form in which they are checked, sent, journalled and learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, cast, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ilstd_core.data.actions import action_width, check_actions, check_policy
from ilstd_core.data.columns import NEXT_POLICY, POLICY, Column, RowSettings
from ilstd_core.data.features import Floats, Indices, Rows
from ilstd_core.data.observations import Observations, join_states
from ilstd_core.limits import MAX_INDEX, Limits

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
    `PackedTransitions` one named as it is here, and add the keyword to `AddingMixin`.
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
    actions: Annotated[Floats, Column("action", width=lambda given: action_width(given.actions))]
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

    @property
    def cells(self) -> tuple[Floats, Floats]:
        """Those of φ and of φ′, which are raw observations."""
        return cast(Observations, self.phi).cells, cast(Observations, self.next_phi).cells

    def part(self, start: int, stop: int) -> "Batch":
        """The rows from `start` up to `stop`, sharing memory with these."""
        columns = {name: getattr(self, name)[start:stop] for name in COLUMNS}
        phi, next_phi = self.phi.part(start, stop), self.next_phi.part(start, stop)
        return Batch(phi, next_phi, **columns, names=self.names, level=self.level)

    def missing_cells(self) -> int:
        """How many cells are missing. A φ′ counts only if it will not be the next φ."""
        if not isinstance(self.phi, Observations):
            return 0
        now, after = map(np.isnan, self.cells)
        return int(np.count_nonzero(now) + np.count_nonzero(after[self.flags == TRUNCATED]))

    def check(self, settings: RowSettings, limits: Limits) -> None:
        """Refuse values that a kernel must never see. Whoever built the batch checked shapes."""
        self.phi.check("phi", settings.width, limits)
        self.next_phi.check("next_phi", settings.width, limits)
        if actions := settings.actions:
            check_actions("action", self.actions, actions, limits)
            check_policy("policy", self.policies, actions, limits)
            check_policy("next_policy", self.next_policies, actions, limits, self.terminated)
        for name, column in COLUMNS.items():
            column.check(getattr(self, name), limits)


COLUMNS: dict[str, Column] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Batch, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
"""The declared columns of `Batch`, by the name of their field."""


def concatenate(batches: Sequence[Batch], settings: RowSettings) -> Batch:
    """A copy of the batches, end to end."""
    columns: dict[str, Any] = {}
    for name, column in COLUMNS.items():
        parts = [getattr(batch, name) for batch in batches]
        if any(part.size for part in parts):
            parts = [column.filled(getattr(b, name), len(b), settings) for b in batches]
        columns[name] = np.concatenate(parts)
    sides = join_states([b.phi for b in batches]), join_states([b.next_phi for b in batches])
    names = max(batch.names for batch in batches)
    return Batch(*sides, **columns, names=names, level=batches[0].level)


def flags_of(terminated: ArrayLike, truncated: ArrayLike) -> NDArray[np.uint8]:
    """The `flags` column for two columns of booleans."""
    return np.array(terminated, np.uint8) * TERMINATED | np.array(truncated, np.uint8) * TRUNCATED
