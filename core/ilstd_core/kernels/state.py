"""The named tuples in which state reaches the kernels.

Features are renumbered in the order that they are first seen. That number is a feature's *slot*,
and every array here is indexed by it, so nothing grows with the declared number of features.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple

from ilstd_core.kernels.records import SHARE, SIZE, Spec, Within, record
from ilstd_core.kernels.records import Array as Array
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.tallies import COHORT, LANE_FIELDS, SIGNAL_FIELDS, WAITING, Tallies

# Past this a weight has diverged. Under it, no product in a step or a query overflows.
MAX_WEIGHT = 1e80
NEVER = 2**63 - 1
"""The step of a timer that is not set."""
WEIGHT_RANGE = Within(-MAX_WEIGHT, MAX_WEIGHT)
_TIMER, _ACTIVE = Within(0, NEVER, "i8"), Within(0, 2**62)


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

    NOT_YET = -1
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
    growth: float  # Of a sample's weight with each step: above 1 when forgetting.
    half_life: float  # Infinite without forgetting.
    guarded: bool
    has_actions: bool  # Then a batch's ratios are the c of `kernels.acting`.
    relative_cutoff: bool = False
    updates: int = 0
    selection: int = Selection.SCALED.value
    epsilon: float = 0.0
    tau: float = 0.0
    psi: float = 0.0
    step_rule: int = StepRule.AUTO.value
    alpha0: float = 0.0
    n0: float = 0.0
    exponent: float = 0.0


COUNTERS = record(
    steps="i8",
    forgotten="i8",  # Steps before those, which were dropped when the features were renewed.
    episodes="i8",
    seen="i8",
    initialised="i8",  # How many of those have been given their starting weight.
    mean_active=_ACTIVE,  # The mean number of active features, as of the last solve.
    recent_active=_ACTIVE,  # The same over the last few rows.
    peak_active=_ACTIVE,  # The most that either has been at a solve.
    sample_weight=Within(1, 4),  # Of the newest sample. A, b, C and μ are kept multiplied by it.
    random="u8",
    reward_peak="f8",
    diverged="i8",
    discontinuities="i8",
    clipped="i8",
    scored="i8",
    starts="i8",
    due_at=_TIMER,  # The step after which the kernel returns for maintenance.
    check_at="i8",  # The step after which the guard looks next.
    paused_until="i8",
    refine_at=_TIMER,
    rescale_at=_TIMER,
    solved_at="i8",
    relapses="i8",  # Consecutive pauses: see `solving.guard`.
    refinements="i8",
    recoveries="i8",
)
# Of one feature. `mass` is C; the others are neither faded nor weighted by ratios. `total` and
# `square` leave out the first `dropped` visits, and `marked` is the count at the last rescaling.
MOMENTS = record(count=SIZE, total="f8", square=SIZE, mass=SIZE, dropped="f8", marked="f8")
# Of one reward signal.
SIGNAL = record(
    td_square=SIZE,
    td_absolute="f8",  # Of ρ|δ|, since the last solve.
    baseline="f8",  # The relative residual at the last solve or false alarm.
    dead_band="f8",  # Steps wait until some μⱼ²/Cⱼ reaches this.
    ridge_strength="f8",  # This and the next are the prior of new features: see `prior`.
    prior_value="f8",
    distrust=SHARE,  # One less the trust. For this and the next, see `limiting`.
    trust_sums=("f8", 4),
    **SIGNAL_FIELDS,
)
LANE = record(
    start="i8",
    room="i8",
    length="i8",
    in_order="i8",  # Whether the trace has an entry for each of the first slots, in their order.
    discount=SHARE,
    running="i8",  # Whether an episode is under way.
    next_projection="f8",  # This and the next sketch the last φ′, which the next φ should repeat.
    next_norm="f8",
    **LANE_FIELDS,
)
COLUMN = record(start="i8", room="i4", count="i4")
CELL = record(row="u4", value="f8")
# Of A: its held rows; its cells that columns have been given, and that have entries; and by the
# logarithm of its length, one past the start of the first free stretch of cells.
USAGE = record(held="i8", handed_out="i8", filled="i8", free=("i8", 32))

BySlot = Annotated[Array, Spec("slots")]
BySignal = Annotated[Array, Spec("signals")]
# The two halves of a list of entries, with one to spare.
Slots = Annotated[Array, Spec("slots+1", "u4")]
Values = Annotated[Array, Spec("slots+1")]


class Vector(NamedTuple):
    """A vector over slots: a list of entries or, if `dense`, just its values by slot."""

    slots: Array
    values: Array
    dense: bool


@by_reference
class Index(NamedTuple):
    """The features seen."""

    table: Annotated[Array, Spec("table", "u8")]  # Open addressing: feature << 32 | slot + 1, or 0.
    features: Annotated[Array, Spec("slots", "u4", "features")]
    moments: Annotated[Array, Spec("slots", MOMENTS, "moments")]
    inverse_mass: BySlot  # 1/C, or 0.
    directions: BySlot  # What a `Sketch` projects on.


@by_reference
class Weights(NamedTuple):
    """The residual is μ = b + prior_rhs − (A + diag(ridge))θ."""

    theta: Annotated[Array, Spec("signals slots", WEIGHT_RANGE, "theta", exact=True)]
    b: Annotated[Array, Spec("signals slots", "f8", "b", exact=True)]
    mu: Annotated[Array, Spec("signals slots", "f8", "mu")]
    ridge: Annotated[Array, Spec("signals slots", SIZE, "ridge")]
    # The ridge times the weights that it shrinks towards.
    prior_rhs: Annotated[Array, Spec("signals slots", "f8", "prior_rhs")]
    # θ as the last solve left it.
    solved_theta: Annotated[Array, Spec("signals slots", "f8", "solved_theta")]
    block_bounds: Annotated[Array, Spec("signals blocks", "i8")]  # For these two, see `ranking`.
    group_bounds: Annotated[Array, Spec("signals groups", "i8")]


@by_reference
class Matrix(NamedTuple):
    """A, either as a dense block or as one hash table per column. Both give the same bits."""

    block: Annotated[Array, Spec("width width")]  # block[j, i] is A[i, j].
    # The z and then the φ − gφ′ of dense rows that have yet to be added to the block.
    held: Annotated[Array, Spec("2 held pitch")]
    columns: Annotated[Array, Spec("columns", COLUMN)]
    cells: Annotated[Array, Spec("cells", CELL)]
    usage: Annotated[Array, Spec("1", USAGE)]
    is_dense: bool = True


@by_reference
class Traces(NamedTuple):
    """Each lane's trace, as a stretch of three shared arrays, and its unscored predictions."""

    lanes: Annotated[Array, Spec("lanes", LANE, "lanes")]
    slots: Annotated[Array, Spec("traced", "u4", "trace_slots")]
    values: Annotated[Array, Spec("traced", "f8", "trace_values")]
    # The magnitude under which each entry is dropped.
    cutoffs: Annotated[Array, Spec("traced", "f8", "trace_cutoffs")]
    free: Annotated[Array, Spec("1", "i8")]  # How many entries at the end belong to no lane yet.
    cohorts: Annotated[Array, Spec("lanes signals 2", COHORT, "cohorts")]
    returns: Annotated[Array, Spec("lanes signals", "f8", "lane_returns")]  # Of the episode so far.
    waiting: Annotated[Array, Spec("lanes signals", WAITING, "waiting")]


@by_reference
class Scratch(NamedTuple):
    """Working space. No result depends on what is left in it, but `dense` must stay all zero."""

    slots: Slots  # Those that the row has, for `phi` and `next_phi`.
    places: Slots  # Where each lies in that list.
    phi: Values
    next_phi: Values
    changed: Slots  # Those of `difference`.
    difference: Values
    position: Slots  # Where each slot lies in a trace.
    column_slots: Slots
    column: Values
    dense: BySlot
    spare: BySlot
    value: BySignal
    next_value: BySignal
    delta: BySignal
    score_bound: BySignal  # No μⱼ²/Cⱼ is above this.


@by_reference
class State(NamedTuple):
    """All that a learner knows."""

    counters: Annotated[Array, Spec("1", COUNTERS, "counters")]
    signals: Annotated[Array, Spec("signals", SIGNAL, "signals")]
    seen: Index
    weights: Weights
    matrix: Matrix
    inverse: Annotated[Array, Spec("inverted inverted", "f8", "inverse")]  # (A + ωI)⁻¹, by column.
    traces: Traces
    tallies: Tallies
    scratch: Scratch
    timings: Annotated[Array, Spec("timings", "i8")]  # See `stepping`.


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
    next_phi: Vector  # Its list may have entries of 0.
    difference: Vector  # φ − gφ′, without the entries that cancel.
    rewards: Array
    discount: float
    ratio: float
    lane: int
