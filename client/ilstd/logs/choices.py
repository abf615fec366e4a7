"""The columns that say what was done in each row, and what the evaluated policy would do."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.names import Names
from ilstd.logs.options import Layout
from ilstd.logs.reading.blocks import Block
from ilstd.logs.spool import Chunk
from ilstd.logs.survey import Profile
from ilstd_core.data.actions import MAX_ACTIONS, MAX_CONTINUOUS, ROUNDING, Actions, Continuous
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput


class Choices(NamedTuple):
    """Those of --action, --policy and --probability. Without them, `actions` is None."""

    action: list[Profile]
    policy: list[Profile]
    probability: Profile | None
    actions: Actions

    @property
    def profiles(self) -> Iterator[Profile]:
        """All of them."""
        return filter(None, (*self.action, *self.policy, self.probability))

    def fill(self, rows: Chunk, block: Block, read: Callable[[Profile], Floats]) -> None:
        """Set the rows' `action` and `policy`, and put any probability in their `ratio`."""

        def cells(
            profiles: list[Profile], good: Callable[[Floats], NDArray[np.bool_]], rule: str
        ) -> Floats:
            numbers = np.column_stack([read(profile) for profile in profiles])
            for row, at in np.argwhere(~good(numbers) & ~np.isnan(numbers)):
                raise InvalidInput(f"{block.quote(profiles[at].key, row)}, but {rule}")
            return numbers

        if not isinstance(count := self.actions, int):
            rule = f"an action must be within ±{MAX_CONTINUOUS:g}"
            for name, profiles in (("action", self.action), ("policy", self.policy)):
                rows[name] = cells(profiles, lambda x: np.abs(x) <= MAX_CONTINUOUS, rule)
            return

        def chosen(profiles: list[Profile]) -> Floats:
            rule = f"the actions are the whole numbers from 0 to {count - 1}, or pass --continuous"
            return cells(profiles, lambda x: np.isin(x, range(count)), rule)

        rows["action"] = chosen(self.action)
        if len(self.policy) == 1:
            action = chosen(self.policy)
            rows["policy"] = np.where(np.isnan(action), np.nan, action == np.arange(count))
        else:
            rows["policy"] = cells(
                self.policy, lambda x: x >= 0, "a probability cannot be negative"
            )
            sums = rows["policy"].sum(axis=1)
            for row in np.flatnonzero(np.abs(sums - 1) > ROUNDING).tolist():
                cause = f"the probabilities of --policy sum to {sums[row]:g}, not 1"
                raise InvalidInput(f"{block.origin} {block.places[row]}: {cause}")
        if self.probability:
            rule = "the probability of an action that was taken must be from 1e-09 to 1"
            rows["ratio"] = cells([self.probability], lambda x: (x >= 1e-9) & (x <= 1), rule)[:, 0]


def choose_choices(names: Names, layout: Layout, known: Actions) -> Choices:
    """Find the columns, and from them the setting `actions`. An existing learner's is `known`."""
    action = names.several("--action", layout.action)
    policy = names.several("--policy", layout.policy)
    actions: Actions = None
    if layout.continuous:
        if len(policy) != len(action):
            raise InvalidInput("with --continuous, --policy needs as many columns as --action")
        actions = Continuous(len(action))
    elif len(action) > 1:
        raise InvalidInput("--action takes one column of whole numbers, or pass --continuous")
    elif len(policy) > 1:
        actions = len(policy)
    elif action:
        highest = max([1, *(each.high for each in (*action, *policy) if each.numbers)])
        actions = known if isinstance(known, int) else int(min(highest + 1, MAX_ACTIONS))
    return Choices(action, policy, names.one("--probability", layout.probability), actions)
