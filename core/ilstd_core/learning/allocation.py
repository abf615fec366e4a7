"""Making a learner's state, and growing it as features are seen."""

import numpy as np

from ilstd_core.features import offsets_of
from ilstd_core.kernels.arrays import resized, total_bytes, zeros
from ilstd_core.kernels.index import fill_table
from ilstd_core.kernels.methods import LEAST_MASS
from ilstd_core.kernels.ranking import UNKNOWN_BOUND
from ilstd_core.kernels.run import BUCKET_NANOSECONDS
from ilstd_core.kernels.state import (
    MOMENTS,
    SIGNAL,
    TALLY,
    Array,
    Index,
    Matrix,
    Scratch,
    State,
    Vector,
    Weights,
)
from ilstd_core.kernels.vectors import BLOCK
from ilstd_core.learning import lanes
from ilstd_core.methods import ILSTD, LSTD
from ilstd_core.settings import Settings
from ilstd_core.solving import storage

NEVER = 2**63 - 1
_GROWTH = 1.2


def capacity_for(seen: int, features: int) -> int:
    """How many slots to allocate when `seen` are needed."""
    return max(BLOCK, -(-min(int(seen * _GROWTH), max(seen, features)) // BLOCK) * BLOCK)


def empty_state(settings: Settings) -> State:
    """The state before any transition, with no slots yet."""
    tally = zeros((1,), TALLY)
    tally["weight"], tally["random"] = 1.0, settings.seed
    rows = zeros((settings.signals, 0))
    return State(
        tally=tally,
        signals=zeros((settings.signals,), SIGNAL),
        seen=Index(zeros((1,), np.uint64), zeros((0,), np.uint32), zeros((0,), MOMENTS), rows[0]),
        weights=Weights(rows, rows, rows, rows, rows, rows, zeros((settings.signals, 0), np.int64)),
        matrix=storage.no_matrix(),
        inverse=zeros((0, 0)),
        traces=lanes.no_traces(settings.signals),
        scratch=new_scratch(0, 0, settings.signals),
        levels=zeros((0,), np.int64),
        timings=zeros((len(BUCKET_NANOSECONDS) + 2,), np.int64),
    )


def with_capacity(state: State, settings: Settings, capacity: int) -> State:
    """`state` with `capacity` slots in everything but A and the scratch."""
    old, seen = state.seen.rarity.size, int(state.tally["seen"][0])
    features = resized(state.seen.features, capacity)
    # A quarter full at most, because a collision costs a mispredicted branch. Features that are
    # few enough get a table in which none collide.
    roomy = min(32 * capacity, 2**15, 2 * settings.features)
    table = zeros((1 << (max(4 * capacity, roomy) - 1).bit_length(),), np.uint64)
    if not fill_table(table, features[:seen]):
        raise ValueError("a feature is listed twice")
    moments, rarity = resized(state.seen.moments, capacity), resized(state.seen.rarity, capacity)
    weights = Weights(*(resized(rows, settings.signals, capacity) for rows in state.weights))
    if isinstance(settings.method, ILSTD):
        weights.ridge[:, old:] = settings.method.ridge or 0.0
    inverse = state.inverse
    if isinstance(settings.method, LSTD):
        inverse = resized(inverse, capacity, capacity)
        np.fill_diagonal(inverse[old:, old:], 1 / settings.method.omega)
    levels, bounds = _unknown_bounds(capacity)
    return state._replace(
        seen=Index(table, features, moments, rarity),
        weights=weights._replace(bounds=np.tile(bounds, (settings.signals, 1))),
        inverse=inverse,
        levels=levels,
    )


def with_features(empty: State, settings: Settings, features: Array) -> State:
    """An empty state in which `features` have been seen, in that order. A is left to the caller."""
    empty.tally["seen"] = empty.tally["greeted"] = features.size
    capacity = capacity_for(features.size, settings.features)
    state = empty._replace(seen=empty.seen._replace(features=features))
    scratch = new_scratch(capacity, 0, settings.signals)
    return with_capacity(state, settings, capacity)._replace(scratch=scratch)


def held_bytes(part: State | Matrix) -> int:
    """The memory that a state, or just its matrix, takes."""
    return total_bytes(part) - storage.unused_bytes(
        part.matrix if isinstance(part, State) else part
    )


def derive_rarity(state: State) -> None:
    """Recompute 1/C, after C has changed outside the kernel."""
    mass = state.seen.moments["mass"]
    state.seen.rarity[:] = 1 / np.where(mass > LEAST_MASS, mass, np.inf)


def new_scratch(capacity: int, row_length: int, signals: int) -> Scratch:
    """Working space for rows of up to `row_length` entries."""

    def vector(length: int) -> Vector:
        return Vector(zeros((length,), np.uint32), zeros((length,)))

    return Scratch(
        dense=zeros((capacity,)),
        position=zeros((capacity,), np.uint32),
        marks=zeros((capacity,), np.uint64),
        phi=vector(row_length),
        incoming=vector(row_length),
        difference=vector(2 * row_length),
        column=vector(capacity + 1),
        other=zeros((capacity,)),
        value=zeros((signals,)),
        delta=zeros((signals,)),
        top=zeros((signals,)),
    )


def forget_ranking(state: State) -> None:
    """Make the ranking look at every score again, after μ has changed outside the kernel."""
    state.weights.bounds[:] = _unknown_bounds(state.seen.features.size)[1]


def _unknown_bounds(capacity: int) -> tuple[Array, Array]:
    counts = [capacity // BLOCK]
    while counts[-1] > BLOCK:
        counts.append(-(-counts[-1] // BLOCK))
    starts = offsets_of([-(-count // BLOCK) * BLOCK for count in counts])
    bounds = np.zeros(starts[-1], np.int64)
    for start, count in zip(starts, counts, strict=False):
        bounds[start : start + count] = UNKNOWN_BOUND
    return starts[:-1], bounds
