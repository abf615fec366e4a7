"""Growing the arrays that the step has found too small, since kernels allocate nothing."""

import numpy as np

from ilstd_core.data.features import Indices
from ilstd_core.kernels.arrays import read_only
from ilstd_core.kernels.index import list_unseen
from ilstd_core.kernels.loading import has_dense_rows
from ilstd_core.kernels.ranking import reset_bounds
from ilstd_core.kernels.state import Params, State, Transitions
from ilstd_core.kernels.traces import room_for
from ilstd_core.learning import allocation, lanes
from ilstd_core.settings import Settings
from ilstd_core.solving import storage


def unseen(state: State, *features: Indices) -> Indices:
    """Those of the features that have no slot, once each. Safe while another thread learns."""
    table, parts = state.seen.table, []
    for given in features:
        found = np.empty(given.size, np.uint32)
        parts.append(found[: list_unseen(table, read_only(given), found)])
    new = np.concatenate(parts)
    return np.unique(new) if new.size else new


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
    counters, capacity, longest = state.counters[0], state.seen.features.size, max(map(len, sides))
    seen = int(counters["seen"])
    needed = seen + unseen(state, *sides).size
    dense = has_dense_rows(params, counters["recent_active"], counters["initialised"])
    if widens := needed > capacity:
        capacity = allocation.capacity_for(needed, settings.weight_count)
        storage.settle(state.matrix, seen)
        state = allocation.with_capacity(state, settings, capacity)
    length = int(state.traces.lanes[lane]["length"]) + sides[0].size
    if settings.lam:
        entries = room_for(needed if dense else min(length, needed + 1), capacity)
        state = state._replace(traces=lanes.with_free(state.traces, entries))
    if dense:
        state = state._replace(matrix=storage.holding(state.matrix, seen, capacity))
    elif settings.method.keeps_matrix and (cells or widens):
        matrix = storage.with_room(state.matrix, seen, capacity, cells, length * longest)
        state = state._replace(matrix=matrix)
        reset_bounds(state)
    length = max(2 * longest, capacity * dense)
    if widens or length > state.scratch.phi.slots.size:
        length = max(length, state.scratch.phi.slots.size)
        state = state._replace(scratch=allocation.new_scratch(capacity, length, settings.signals))
    return state
