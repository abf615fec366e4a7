"""The named tuples in which state reaches the kernels.

Features are renumbered in the order that they are first seen. That number is a feature's *slot*,
and every array here is indexed by it, so nothing grows with the declared number of features.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.tallies import LANE_FIELDS, SIGNAL_FIELDS, Folds

Array: TypeAlias = NDArray[Any]


class MethodKind(IntEnum):
    """The learning method."""

    ILSTD = 0
    TD = 1
    LSTD = 2


class Selection(IntEnum):
    """How iLSTD picks a coordinate."""

    SCALED = 0
    GREEDY = 1
    RANDOM = 2
    UNIFORM = 3
    EPSILON_GREEDY = 4
    BOLTZMANN = 5


class StepRule(IntEnum):
    """How far a step goes: by a rule, or by a schedule and what that is divided by."""

    AUTO = 0
    STEEPEST = 1
    PER_NONE = 2
    PER_EPISODE = 3
    PER_STEP = 4


class Stop(IntEnum):
    """Why the learning kernel returned."""

    DONE = 0
    NEEDS_ROOM = 1
    DUE = 2
    UNSTABLE = 3


@by_reference
class Params(NamedTuple):
    """A session's settings, as the numbers that kernels take."""

    kind: int
    gamma: float
    lam: float
    cutoff: float
    relative_cutoff: bool
    growth: float  # Of a sample's weight with each step: above 1 when forgetting.
    half_life: float  # Infinite without forgetting.
    guarded: bool = False
    updates: int = 0
    selection: int = Selection.SCALED.value
    epsilon: float = 0.0
    tau: float = 0.0
    psi: float = 0.0
    step_rule: int = StepRule.AUTO.value
    alpha0: float = 0.0
    n0: float = 0.0
    exponent: float = 0.0
    has_actions: bool = False  # Then a batch's ratios are the c of `kernels.acting`.


def _record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()))


COUNTERS = _record(
    steps="i8",
    forgotten="i8",  # Steps before those, which were dropped when the features were renewed.
    episodes="i8",
    seen="i8",
    initialised="i8",  # How many of those have been given their starting weight.
    mean_active="f8",  # The mean number of active features, as of the last solve.
    recent_active="f8",  # The same over the last few rows.
    peak_active="f8",  # The most that either has been at a solve.
    sample_weight="f8",  # Of the newest sample. A, b, C and μ are stored multiplied by it.
    random="u8",
    reward_peak="f8",
    diverged="i8",
    discontinuities="i8",
    clipped="i8",
    scored="i8",
    starts="i8",
    due_at="i8",  # The step after which the kernel returns for maintenance.
    check_at="i8",  # The step after which the guard looks next.
    paused_until="i8",
    refine_at="i8",
    rescale_at="i8",
    solved_at="i8",
    relapses="i8",  # Consecutive pauses: see `solving.guard`.
    refinements="i8",
    recoveries="i8",
)
# Of one feature. `mass` is C; the others are neither faded nor weighted by ratios. `total` and
# `square` leave out the first `dropped` visits, and `marked` is the count at the last rescaling.
MOMENTS = _record(count="f8", total="f8", square="f8", mass="f8", dropped="f8", marked="f8")
# Of one reward signal.
SIGNAL = _record(
    td_square="f8",
    td_absolute="f8",  # Of ρ|δ|, since the last solve.
    baseline="f8",  # The relative residual at the last solve or false alarm.
    dead_band="f8",  # Steps wait until some μⱼ²/Cⱼ reaches this.
    ridge_strength="f8",  # This and the next are the prior of new features: see `prior`.
    prior_value="f8",
    distrust="f8",  # One less the trust. For this and the next, see `limiting`.
    trust_sums=("f8", 4),
    **SIGNAL_FIELDS,
)
LANE = _record(
    start="i8",
    room="i8",
    length="i8",
    in_order="i8",  # Whether the trace has an entry for each of the first slots, in their order.
    discount="f8",
    running="i8",  # Whether an episode is under way.
    next_projection="f8",  # This and the next sketch the last φ′, which the next φ should repeat.
    next_norm="f8",
    **LANE_FIELDS,
)
COLUMN = _record(start="i8", room="i4", count="i4")
CELL = _record(row="u4", value="f8")


class Vector(NamedTuple):
    """A vector over slots: a list of entries or, if `dense`, just its values by slot."""

    slots: Array
    values: Array
    dense: bool


@by_reference
class Index(NamedTuple):
    """The features seen."""

    table: Array  # Open addressing: feature << 32 | slot + 1, or 0.
    features: Array  # By slot.
    moments: Array
    inverse_mass: Array  # 1/C, or 0.
    directions: Array  # What a `Sketch` projects on.


@by_reference
class Weights(NamedTuple):
    """Arrays of one row per signal. The residual is μ = b + prior_rhs − (A + diag(ridge))θ."""

    theta: Array
    b: Array
    mu: Array
    ridge: Array
    prior_rhs: Array  # The ridge times the weights that it shrinks towards.
    solved_theta: Array  # θ as the last solve left it.
    bounds: Array  # See `ranking`.


@by_reference
class Matrix(NamedTuple):
    """A, either as a dense block or as one hash table per column. Both give the same bits."""

    is_dense: bool
    block: Array  # block[j, i] is A[i, j].
    columns: Array
    cells: Array
    held: Array  # The z and then the φ − gφ′ of dense rows that have yet to be added to the block.
    usage: Array  # Rows held; cells handed out and filled; the first free stretch of each size.


@by_reference
class Traces(NamedTuple):
    """Each lane's trace, as a stretch of three shared arrays, and its unscored predictions."""

    lanes: Array
    slots: Array
    values: Array
    cutoffs: Array  # The magnitude under which each entry is dropped.
    free: Array  # One number: how many entries at the end belong to no lane yet.
    cohorts: Array  # By lane, signal and age.
    returns: Array  # Of the episode so far, by lane and signal.
    waiting: Array  # By lane and signal: see `tallies`.


@by_reference
class Scratch(NamedTuple):
    """Working space. No result depends on what is left in it, but `dense` must stay all zero."""

    dense: Array
    position: Array
    marks: Array  # See `loading`.
    incoming: Vector
    phi: Vector
    difference: Vector
    column: Vector
    spare: Array
    candidates: Array  # Their predictions, as one row.
    value: Array  # This and the rest have one entry per signal.
    next_value: Array
    delta: Array
    score_bound: Array  # No μⱼ²/Cⱼ is above this.


@by_reference
class State(NamedTuple):
    """All that a learner knows."""

    counters: Array
    signals: Array
    seen: Index
    weights: Weights
    matrix: Matrix
    inverse: Array  # LSTD's (A + ωI)⁻¹, by column.
    traces: Traces
    folds: Folds
    scratch: Scratch
    levels: Array  # Where each level of `bounds` starts, from the leaves up.
    timings: Array  # See `stepping`.


@by_reference
class Vectors(NamedTuple):
    """The arrays of some `Rows`."""

    offsets: Array
    indices: Array
    values: Array


@by_reference
class Transitions(NamedTuple):
    """A batch, with its lanes renumbered. An empty column has its default."""

    phi: Vectors
    rewards: Array
    next_phi: Vectors
    flags: Array
    lanes: Array
    discounts: Array
    ratios: Array
    learnt: Array  # The rewards that go into b, if they may differ.
    limits: Array  # By row, side and signal: see `limiting`.


class Scalars(NamedTuple):
    """One transition, without its features."""

    rewards: Array
    discount: float
    ratio: float
    lane: int
    terminated: bool
    ends: bool  # Whether it is terminated or truncated.


class Step(NamedTuple):
    """One transition, in slots."""

    phi: Vector
    next_phi: Vector
    difference: Vector  # φ − gφ′, without the entries that cancel.
    rewards: Array
    discount: float
    ratio: float
    lane: int
