"""Making a learner's state, and growing it when the step asks, since kernels allocate nothing."""

from collections.abc import Mapping

import numpy as np

from ilstd_core.data.features import Indices
from ilstd_core.kernels import index
from ilstd_core.kernels.arrays import allocate, read_only, resize, total_bytes
from ilstd_core.kernels.loading import has_dense_rows
from ilstd_core.kernels.methods import MIN_MASS
from ilstd_core.kernels.ranking import refresh_bounds
from ilstd_core.kernels.state import CELL, Matrix, Params, State, Transitions
from ilstd_core.kernels.stepping import BUCKET_NANOSECONDS
from ilstd_core.kernels.traces import room_for
from ilstd_core.kernels.vectors import BLOCK, padded
from ilstd_core.learning import lanes
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.solve import SMALL

# Slots are allocated at this many times those needed: unused memory against how often A is copied.
_GROWTH = 1.2


def is_small(settings: Settings) -> bool:
    """Whether a session has so few plain features that nothing it does takes long."""
    is_plain = not (settings.encoder or settings.actions)
    return is_plain and settings.features * settings.signals <= SMALL


def capacity_for(seen: int, features: int) -> int:
    """How many slots to allocate when `seen` are needed. Few features get all theirs at once."""
    wanted = features if features <= SMALL else min(int(seen * _GROWTH), features)
    return padded(max(wanted, seen, 1))


def sizes_for(settings: Settings, slots: int) -> dict[str, int]:
    """The lengths of those axes of `State` that follow from its number of slots."""
    # The table is a quarter full at most, because a collision costs a mispredicted branch. Features
    # that are few enough get one in which none collide.
    table = max(4 * slots, min(32 * slots, 2**15, 2 * settings.weight_count), 1)
    return {
        "signals": settings.signals,
        "solved": settings.signals * settings.method.keeps_matrix,
        "slots": slots,
        "slots+1": slots + 1,
        "inverted": slots * settings.method.keeps_inverse,
        "table": 1 << (table - 1).bit_length(),
        "blocks": padded(slots // BLOCK),
        "groups": padded(slots // BLOCK) // BLOCK,
    }


def new_state(settings: Settings) -> State:
    """The state before any transition. A small one has all the room that one lane can need."""
    count, lane_count = settings.weight_count, int(is_small(settings))
    slots = capacity_for(0, count) if count <= SMALL else 0
    traced = (slots + 1) * lane_count * (settings.lam > 0)
    sizes = {"lanes": lane_count, "traced": traced, "timings": len(BUCKET_NANOSECONDS) + 2}
    state = allocate(State, sizes_for(settings, slots) | sizes)
    state.counters["sample_weight"], state.counters["random"] = 1.0, settings.seed
    state.traces.lanes["room"] = traced
    _start_slots(state, settings, 0)
    if not settings.method.keeps_matrix:
        return state
    return state._replace(matrix=storage.with_room(state.matrix, 0, slots))


def with_features(
    new: State, settings: Settings, features: Indices, sizes: Mapping[str, int]
) -> State:
    """A `new` state that has seen `features`, in that order, and has these other `sizes`."""
    new.counters["seen"] = new.counters["initialised"] = features.size
    capacity = capacity_for(features.size, settings.weight_count)
    return _with_capacity(resize(new, sizes), settings, capacity, features)


def _with_capacity(state: State, settings: Settings, capacity: int, features: Indices) -> State:
    """`state` with `capacity` slots in everything but A, the first of which are for `features`."""
    old, state = state.seen.features.size, resize(state, sizes_for(settings, capacity))
    seen = state.seen._replace(table=np.zeros_like(state.seen.table))  # Queries may read the old.
    if not index.fill(seen, read_only(features)):
        raise ValueError("a feature is listed twice")
    _start_slots(state, settings, old)
    return state._replace(seen=seen)


def _start_slots(state: State, settings: Settings, first: int) -> None:
    """Give the slots from `first` on the ridge that the user asked for."""
    ridge = settings.method.given_ridge or 0.0
    if settings.method.keeps_inverse:
        np.fill_diagonal(state.inverse[first:, first:], 1 / ridge)
    else:
        state.weights.ridge[:, first:] = ridge


def grown(
    state: State,
    settings: Settings,
    params: Params,
    rows: Transitions,
    t: int,
    lane: int,
    cells: int,
) -> State:
    """`state` with room for row `t`, which is on that `lane` and may take so many `cells` of A."""
    sides = [v.indices[v.offsets[t] : v.offsets[t + 1]] for v in (rows.phi, rows.next_phi)]
    counters, capacity = state.counters[0], state.seen.features.size
    seen = int(counters["seen"])
    needed = seen + count_unseen(state, *sides)
    if widens := needed > capacity:
        capacity = capacity_for(needed, settings.weight_count)
        state = _with_capacity(state, settings, capacity, state.seen.features[:seen])
    dense = _is_dense(state, params)
    length = int(state.traces.lanes[lane]["length"]) + sides[0].size
    if settings.lam:
        entries = room_for(needed if dense else min(length, needed + 1), capacity)
        state = state._replace(traces=lanes.with_free(state.traces, entries))
    if dense:
        state = state._replace(matrix=storage.holding(state.matrix, seen, capacity))
    elif settings.method.keeps_matrix and (cells or widens):
        coming = length * max(map(len, sides))
        state = state._replace(
            matrix=storage.with_room(state.matrix, seen, capacity, cells, coming)
        )
        refresh_bounds(state)
    return state


def with_matrix(state: State, params: Params, columns: storage.CompressedColumns) -> State:
    """`state` with these columns as its A, and ready for rows like its last."""
    if not _is_dense(state := storage.with_columns(state, columns), params):
        return state
    seen, capacity = int(state.counters[0]["seen"]), state.seen.features.size
    return state._replace(matrix=storage.holding(state.matrix, seen, capacity))


def with_lanes(state: State, params: Params, total: int) -> State:
    """`state` with `total` lanes. If rows are dense, there is room for one more trace."""
    traces, seen = resize(state.traces, {"lanes": total}), int(state.counters[0]["seen"])
    if params.lam and _is_dense(state, params):
        traces = lanes.with_free(traces, room_for(seen, state.seen.features.size))
    return state._replace(traces=traces)


def _is_dense(state: State, params: Params) -> bool:
    counters = state.counters[0]
    return has_dense_rows(params, counters["recent_active"], counters["initialised"])


def count_unseen(state: State, *features: Indices) -> int:
    """How many different ones of the features have no slot. Safe while another thread learns."""
    new = [each[index.slots_of(state.seen.table, each) < 0] for each in features]
    return np.unique(np.concatenate(new)).size


def held_bytes(part: State | Matrix) -> int:
    """The memory that a state or its matrix takes. Cells of A that are only reserved take none."""
    matrix = part.matrix if isinstance(part, State) else part
    reserved = matrix.cells.size - int(matrix.usage["handed_out"][0])
    return total_bytes(part) - reserved * CELL.itemsize


def update_inverse_mass(state: State) -> None:
    """Recompute 1/C, after C has changed outside the kernel."""
    mass = state.seen.moments["mass"]
    state.seen.inverse_mass[:] = 1 / np.where(mass > MIN_MASS, mass, np.inf)
