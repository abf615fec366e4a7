"""Making a learner's state, and growing it as features are seen."""

import numpy as np

from ilstd_core.inference import tallying
from ilstd_core.kernels.arrays import resized, total_bytes, zeros
from ilstd_core.kernels.candidates import MOST
from ilstd_core.kernels.index import fill_table
from ilstd_core.kernels.methods import MIN_MASS
from ilstd_core.kernels.ranking import unknown_bounds
from ilstd_core.kernels.state import (
    COUNTERS,
    MOMENTS,
    SIGNAL,
    Array,
    Index,
    Matrix,
    Scratch,
    State,
    Vector,
    Weights,
)
from ilstd_core.kernels.stepping import BUCKET_NANOSECONDS
from ilstd_core.kernels.vectors import BLOCK
from ilstd_core.learning import lanes
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.solve import SMALL

NEVER = 2**63 - 1
# Slots are allocated at this many times those needed: unused memory against how often A is copied.
_GROWTH = 1.2


def capacity_for(seen: int, features: int) -> int:
    """How many slots to allocate when `seen` are needed. A small session gets all at once."""
    seen = max(seen, features) if features <= SMALL else seen
    return max(BLOCK, -(-min(int(seen * _GROWTH), max(seen, features)) // BLOCK) * BLOCK)


def new_state(settings: Settings) -> State:
    """The state before any transition."""
    state, count = _empty_state(settings), settings.weight_count
    if count > SMALL:
        return state
    capacity = capacity_for(0, count)
    return with_capacity(state, settings, capacity)._replace(
        matrix=storage.with_room(state.matrix, 0, capacity * settings.method.keeps_matrix, 0, 0),
        scratch=new_scratch(capacity, capacity, settings.signals),
    )


def _empty_state(settings: Settings) -> State:
    counters = zeros((1,), COUNTERS)
    counters["sample_weight"], counters["random"] = 1.0, settings.seed
    rows = zeros((settings.signals, 0))
    return State(
        counters=counters,
        signals=zeros((settings.signals,), SIGNAL),
        seen=Index(
            zeros((1,), np.uint64), zeros((0,), np.uint32), zeros((0,), MOMENTS), *rows[[0, 0]]
        ),
        weights=Weights(rows, rows, rows, rows, rows, rows, zeros((settings.signals, 0), np.int64)),
        matrix=storage.no_matrix(),
        inverse=zeros((0, 0)),
        traces=lanes.no_traces(settings.signals),
        folds=tallying.no_folds(settings),
        scratch=new_scratch(0, 0, settings.signals),
        levels=zeros((0,), np.int64),
        timings=zeros((len(BUCKET_NANOSECONDS) + 2,), np.int64),
    )


def with_capacity(state: State, settings: Settings, capacity: int) -> State:
    """`state` with `capacity` slots in everything but A and the scratch."""
    old, seen = state.seen.inverse_mass.size, int(state.counters["seen"][0])
    features = resized(state.seen.features, capacity)
    # A quarter full at most, because a collision costs a mispredicted branch. Features that are
    # few enough get a table in which none collide.
    roomy = min(32 * capacity, 2**15, 2 * settings.weight_count)
    table = zeros((1 << (max(4 * capacity, roomy) - 1).bit_length(),), np.uint64)
    directions = zeros((capacity,))
    if seen and not fill_table(table, features[:seen], directions):
        raise ValueError("a feature is listed twice")
    moments, inverse_mass = (
        resized(state.seen.moments, capacity),
        resized(state.seen.inverse_mass, capacity),
    )
    weights = Weights(*(resized(rows, settings.signals, capacity) for rows in state.weights))
    inverse, ridge = state.inverse, settings.method.given_ridge or 0.0
    if settings.method.keeps_inverse:
        inverse = resized(inverse, capacity, capacity)
        np.fill_diagonal(inverse[old:, old:], 1 / ridge)
    else:
        weights.ridge[:, old:] = ridge
    levels, bounds = unknown_bounds(capacity)
    return state._replace(
        seen=Index(table, features, moments, inverse_mass, directions),
        weights=weights._replace(bounds=np.tile(bounds, (settings.signals, 1))),
        inverse=inverse,
        folds=tallying.with_capacity(state.folds, capacity),
        levels=levels,
    )


def with_features(empty: State, settings: Settings, features: Array) -> State:
    """An empty state in which `features` have been seen, in that order. A is left to the caller."""
    empty.counters["seen"] = empty.counters["initialised"] = features.size
    capacity = capacity_for(features.size, settings.weight_count)
    state = empty._replace(seen=empty.seen._replace(features=features))
    scratch = new_scratch(capacity, min(capacity, SMALL), settings.signals)
    return with_capacity(state, settings, capacity)._replace(scratch=scratch)


def held_bytes(part: State | Matrix) -> int:
    """The memory that a state, or just its matrix, takes."""
    return total_bytes(part) - storage.unused_bytes(
        part.matrix if isinstance(part, State) else part
    )


def update_inverse_mass(state: State) -> None:
    """Recompute 1/C, after C has changed outside the kernel."""
    mass = state.seen.moments["mass"]
    state.seen.inverse_mass[:] = 1 / np.where(mass > MIN_MASS, mass, np.inf)


def new_scratch(capacity: int, row_length: int, signals: int) -> Scratch:
    """Working space for rows of up to `row_length` entries."""

    def vector(length: int) -> Vector:
        return Vector(zeros((length,), np.uint32), zeros((length,)), False)

    return Scratch(
        dense=zeros((capacity,)),
        position=zeros((capacity,), np.uint32),
        marks=zeros((capacity,), np.uint64),
        phi=vector(row_length),
        incoming=vector(row_length),
        difference=vector(2 * row_length),
        column=vector(capacity + 1),
        spare=zeros((capacity,)),
        candidates=zeros((1, MOST)),
        value=zeros((signals,)),
        next_value=zeros((signals,)),
        delta=zeros((signals,)),
        score_bound=zeros((signals,)),
    )
