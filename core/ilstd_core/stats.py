"""What a session reports about itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ilstd_core.estimates import Caveat

BySignal: TypeAlias = float | tuple[float, ...] | None
"""A float, a tuple of them for a session of several signals, or None while nothing is known."""

LEARNING = "learning"
PAUSED = "paused"
DIVERGED = "diverged"
UNOPENED = "unopened"
RECOVERING = "recovering"
STATES = (LEARNING, PAUSED, DIVERGED, UNOPENED, RECOVERING)

DISCONTINUITY_WARNING = (
    "a phi is not its lane's previous next_phi, so a trace runs across unrelated states: give "
    "each agent its own lane, and set terminated or truncated at each episode's end"
)


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A session's counters and the quality of its estimate."""

    state: str = LEARNING
    """"learning"; "paused" while solves stand in for coordinate steps that did harm; "diverged";
    "unopened", if the server could not read the session; or, in a list of sessions, "recovering"
    while the server has yet to replay its journal."""
    steps: int = 0
    episodes: int = 0
    seen_features: int = 0
    """The features that have been active. An encoder declares more, as room for labels."""
    entries: int = 0
    """Cells of A that are held in memory."""
    memory: int = 0
    """Bytes of learner state."""
    lanes: int = 0
    residual: float = 0.0
    """‖μ‖/‖b‖, both scaled by 1/√C, for the worst signal. 0 for TD, which has neither."""
    refinements: int = 0
    recoveries: int = 0
    """How often the guard solved again from θ = 0."""
    discontinuities: int = 0
    """With λ > 0, transitions whose φ was not their lane's previous φ′."""
    clipped: int = 0
    """Transitions with an observation outside the encoder's range."""
    missing: int = 0
    """Cells of observations that were missing."""
    scored: int = 0
    """Predictions that have been compared with their realised return."""
    td_error: BySignal = None
    """The root mean square of recent TD errors."""
    surprise: BySignal = None
    """That of about the last hundred, in units of their usual size: near 1 on a calm stream."""
    prediction_error: BySignal = None
    """The RMSE of recent predictions against realised returns."""
    constant_error: BySignal = None
    """The RMSE of the best constant against the same returns: the figure to beat."""
    start_value: BySignal = None
    """The mean predicted value of recent episodes' first states."""
    policy_value: BySignal = None
    """The value that `policy_value()` gives."""
    policy_value_low: BySignal = None
    """The lower end of its 95% interval, or None while that is infinite."""
    policy_value_high: BySignal = None
    """The upper end."""
    warnings: tuple[Caveat, ...] = ()
    """The reasons to distrust the session's answers."""
    backlog: int = 0
    """Transitions that the server has received and not yet learnt."""
    lag: float = 0.0
    """Seconds that the oldest of those has waited."""


def by_signal(values: Sequence[float]) -> BySignal:
    """Give a figure the shape that `Stats` reports it in."""
    return tuple(values) if len(values) > 1 else values[0] if values else None


def each_signal(figure: BySignal) -> tuple[float, ...]:
    """Reverse `by_signal`."""
    return figure if isinstance(figure, tuple) else () if figure is None else (figure,)


def pooled_error(figure: BySignal) -> float | None:
    """One error for all signals: their root mean square."""
    values = each_signal(figure)
    return math.hypot(*values) / math.sqrt(len(values)) if values else None


def pooled_value(figure: BySignal) -> float | None:
    """One value for all signals: their mean."""
    values = each_signal(figure)
    return sum(values) / len(values) if values else None
