"""Growing the arrays that a kernel has found too small, since kernels allocate nothing."""

from typing import NamedTuple

from ilstd_core.data.batch import Batch
from ilstd_core.kernels.ranking import reset_bounds
from ilstd_core.kernels.state import State
from ilstd_core.learning import allocation, lanes
from ilstd_core.settings import Settings
from ilstd_core.solving import storage


class Need(NamedTuple):
    """The transition that did not fit."""

    row: Batch
    lane: int
    unseen: int
    """How many of its features have no slot yet."""
    cells: int
    """How many cells of A it may take."""


def grown(state: State, settings: Settings, need: Need, *, dense: bool) -> State:
    """`state` with room for the transition. `dense` is for a session of dense rows."""
    active, next_active = need.row.phi.indices.size, need.row.next_phi.indices.size
    seen, capacity = int(state.counters["seen"][0]), state.seen.features.size
    if seen + need.unseen > capacity:
        capacity = allocation.capacity_for(seen + need.unseen, settings.weight_count)
        state = allocation.with_capacity(state, settings, capacity)
    trace = state.traces.lanes[need.lane]
    if dense:  # Its traces hold every slot.
        active = seen + need.unseen - int(trace["length"])
    if settings.lam and trace["length"] + active > trace["room"]:
        state = state._replace(traces=lanes.repacked(state.traces, active))
    if dense:
        state = state._replace(matrix=storage.as_block(state.matrix, seen, capacity))
    elif settings.method.keeps_matrix and (need.cells or capacity > state.scratch.dense.size):
        coming = int(trace["length"] + active) * max(active, next_active)
        matrix = storage.with_room(state.matrix, seen, capacity, need.cells, coming)
        state = state._replace(matrix=matrix)
        reset_bounds(state)
    length = max(state.scratch.phi.slots.size, 2 * active, 2 * next_active)
    return state._replace(scratch=allocation.new_scratch(capacity, length, settings.signals))
