"""Actions and policies, for a session that learns Q(s, a) of a policy that did not act.

Whatever a user gives, a policy at a state is held as one row of numbers: a probability for each
discrete action, or the continuous action itself.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.data.arrays import numeric_array, per_row
from ilstd_core.data.features import Floats, Rows, first_outside, magnitude_cause
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits

# Each action or dimension has features of its own, and A grows as their number squared.
MAX_ACTIONS, MAX_DIMENSIONS = 256, 32
# Features hold a continuous action's square times the state's, and A the square of that.
MAX_CONTINUOUS = 1e6
# Q may bend where an action is this many of its usual distances from the evaluated policy's. More
# knots follow a sharper bend, and add noise.
KNOTS = (-1.0, -0.4, 0.0, 0.4, 1.0)
# Probabilities may miss a sum of 1 by this much, as they do when rounded to three decimals.
ROUNDING = 2.5e-3


@dataclass(frozen=True)
class Continuous:
    """The setting `actions` for actions that are vectors of `dimensions` real numbers."""

    dimensions: int

    def __post_init__(self) -> None:
        settle(self, dimensions=checks.whole("dimensions", self.dimensions, 1, MAX_DIMENSIONS))


Actions: TypeAlias = int | Continuous | None


class Choices(Rows):
    """The states of a query, and what is done in each. Build them with `Choices.of`."""

    states: Rows
    policy: Floats

    @classmethod
    def of(cls, states: Rows, policy: Floats) -> "Choices":
        """Choices that share memory with their parts."""
        made = cls(*states)
        made.states, made.policy = states, policy
        return made

    def part(self, start: int, stop: int) -> "Choices":
        """The rows from `start` up to `stop`, sharing memory with these."""
        return self.of(self.states.part(start, stop), self.policy[start:stop])


def states_of(inputs: Rows) -> Rows:
    """The states of a query, without what is done in them."""
    return inputs.states if isinstance(inputs, Choices) else inputs


def checked_actions(given: Any) -> Actions:
    """The setting `actions`."""
    if given is None or isinstance(given, Continuous):
        return given
    if not isinstance(given, int | np.integer):
        raise InvalidInput(f"actions must be a count or ilstd.Continuous(d), not {given!r}")
    return checks.whole("actions", given, 2, MAX_ACTIONS)


def action_width(actions: Actions) -> int:
    """How many numbers an action is."""
    return actions.dimensions if isinstance(actions, Continuous) else int(bool(actions))


def policy_width(actions: Actions) -> int:
    """How many numbers a policy has at one state."""
    return actions.dimensions if isinstance(actions, Continuous) else actions or 0


def feature_count(actions: Actions, state_features: int, *, raw: bool) -> int:
    """How many features Q has. `encoders.pairs` says which they are."""
    if isinstance(actions, Continuous):
        d = actions.dimensions
        return (1 + 2 * d) * state_features + d * (d - 1) // 2 + raw * d * len(KNOTS)
    return (1 + (actions or 0)) * state_features


def as_actions(name: str, given: object, rows: int, actions: Actions) -> Floats:
    """A copy of one action per row, of shape (rows, width). A single one stands for every row."""
    if not actions:
        raise not_taken(name)
    return np.array(per_row(name, given, rows, action_width(actions)), np.float64, order="C")


def as_policy(name: str, given: object, rows: int, actions: Actions) -> Floats:
    """A copy of a policy's row of probabilities, or its one action, at each of `rows` states."""
    if not isinstance(actions, int):
        return as_actions(name, given, rows, actions)
    values = numeric_array(name, given)
    if values.shape in ((rows, actions), (1, actions)) or (rows, values.shape) == (1, (actions,)):
        return np.array(np.broadcast_to(values, (rows, actions)), np.float64, order="C")
    if values.shape not in ((), (rows,), (rows, 1)):
        raise InvalidInput(
            f"{name} must have shape ({rows}, {actions}) for probabilities or ({rows},) for "
            f"actions, not {values.shape}"
        )
    return certain(name, as_actions(name, values, rows, actions), actions)


def certain(name: str, chosen: Floats, actions: Actions) -> Floats:
    """The policy that always takes the `chosen` actions."""
    if not isinstance(actions, int):
        return chosen
    _check_discrete(name, chosen, actions)
    return np.array(chosen == np.arange(actions), np.float64)


def check_actions(name: str, values: Floats, actions: Actions, limits: Limits) -> None:
    """Refuse an action that there is not, naming the first such row."""
    if isinstance(actions, int):
        _check_discrete(name, values, actions)
        return
    most = min(MAX_CONTINUOUS, limits.magnitude)
    if (at := first_outside(values.ravel(), -most, most)) >= 0:
        value = values.flat[at]
        cause = f"is {value:g}, over {most:g} in size" if np.isfinite(value) else ""
        cause = cause or magnitude_cause(value, limits)
        raise InvalidInput(f"row {at // values.shape[1]}: {name} {cause}")


def check_policy(
    name: str, values: Floats, actions: Actions, limits: Limits, unused: Any = False
) -> None:
    """Refuse what is no policy, naming the first such row. Rows that are `unused` may be zeros."""
    if not isinstance(actions, int):
        check_actions(name, values, actions, limits)
        return
    if (at := first_outside(values.ravel(), 0, 1 + ROUNDING)) >= 0:
        (row, action), value = divmod(at, actions), values.flat[at]
        cause = "negative" if value < 0 else "over 1" if value > 1 else "not a number"
        raise InvalidInput(
            f"row {row}: {name} gives action {action} the probability {value:g}, which is {cause}"
        )
    sums = values.sum(axis=1)
    for bad in np.flatnonzero((np.abs(sums - 1) > ROUNDING) & ~(unused & (sums == 0))):
        raise InvalidInput(f"row {bad}: the probabilities of {name} sum to {sums[bad]:g}, not 1")


def ratios_of(taken: object, policy: object, probabilities: Floats, actions: Actions) -> Floats:
    """The importance ratios, from the acting policy's probabilities of the actions `taken`."""
    if not isinstance(actions, int):
        raise InvalidInput("the acting policy's probabilities are only for discrete actions")
    for row in np.flatnonzero(~((probabilities > 0) & (probabilities <= 1))):
        raise InvalidInput(
            f"row {row}: the probability of the action taken is {probabilities[row]:g}, but it "
            "must be over 0 and at most 1"
        )
    rows = probabilities.size
    chosen = certain("action", as_actions("action", taken, rows, actions), actions)
    policy = as_policy("policy", policy, rows, actions)
    check_policy("policy", policy, actions, Limits())
    return np.asarray((chosen * policy).sum(axis=1) / probabilities)


def asked(states: Rows, action: object, policy: object, actions: Actions, limits: Limits) -> Rows:
    """The checked query for the values of `states` under one of `action` and `policy`."""
    if action is None and policy is None:
        if actions:
            raise InvalidInput("this session learns Q(s, a), so give an action or a policy too")
        return states
    if action is not None and policy is not None:
        raise InvalidInput("give an action or a policy, not both")
    name = "action" if policy is None else "policy"
    if policy is None:
        policy = certain(name, as_actions(name, action, states.size, actions), actions)
    check_policy(name, rows := as_policy(name, policy, states.size, actions), actions, limits)
    return Choices.of(states, rows)


def each_action(states: Rows, actions: Actions) -> Choices:
    """The query for every discrete action in each of `states`."""
    if not isinstance(actions, int):
        raise InvalidInput("action_values needs discrete actions: the setting actions=n")
    repeated = states.pick(np.arange(states.size).repeat(actions))
    return Choices.of(repeated, np.tile(np.eye(actions), (states.size, 1)))


def not_taken(name: str) -> InvalidInput:
    """The error for an action or a policy in a session that has none."""
    return InvalidInput(f"this session takes no {name}: create it with the setting actions")


def _check_discrete(name: str, values: Floats, count: int) -> None:
    for row in np.flatnonzero(~((values >= 0) & (values < count) & (values == np.floor(values)))):
        raise InvalidInput(
            f"row {row}: {name} is {values.flat[row]:g}, but the actions are the whole numbers "
            f"from 0 to {count - 1}"
        )
