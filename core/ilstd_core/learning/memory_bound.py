"""Whether a batch fits a session's limits, decided before any of it is learnt."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Rows
from ilstd_core.encoders.base import Extent
from ilstd_core.errors import LimitExceeded
from ilstd_core.kernels.arrays import bytes_at, total_bytes
from ilstd_core.kernels.candidates import Candidates
from ilstd_core.kernels.loading import DENSE_SHARE, LEAST_DENSE, MOST_DENSE
from ilstd_core.kernels.state import Matrix, State
from ilstd_core.learning.allocation import capacity_for, count_unseen, held_bytes, sizes_for
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits, exceeded, size_text
from ilstd_core.methods import ILSTD
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.stacking import MOST_FEATURES

# Upper bounds, spare capacity included. Too low would let a batch pass the memory limit, and too
# high would refuse one that fits.
_BYTES_PER_ENTRY, _BYTES_PER_TRACE_ENTRY, _BYTES_PER_START = 40, 48, 280
# A trial checks its size after about this many updates to A: overshoot against Python's overhead.
_TRIAL_UPDATES = 2**22
# What was saved within the limit on memory may come back this many times as large. A hashed column
# doubles at once, so the last batch can pass the limit, and a file takes 12 bytes for a cell of 8.
_ARRIVING = 2


class Demand(NamedTuple):
    """The most that some batches can add to a learner."""

    features: int = 0
    entries: int = 0
    lanes: int = 0
    traced: int = 0
    encoder_bytes: int = 0
    dense: int = 0
    """How many of the batches may have dense vectors: see `kernels.loading`."""

    def plus(self, other: "Demand", times: int = 1) -> "Demand":
        """This demand and `times` another."""
        return Demand(*(a + times * b for a, b in zip(self, other, strict=True)))


def admit(learner: Learner, batch: Batch, writer: str, limits: Limits) -> None:
    """Refuse a batch that would pass a limit, measuring it only if its quick bound does."""
    try:
        check(learner, bound(learner, batch, writer), limits)
    except LimitExceeded:
        check(learner, measure(learner, batch, writer, limits), limits)


def bound(learner: Learner, batch: Batch, writer: str) -> Demand:
    """A quick and loose demand. Safe while another thread learns, which only makes it looser."""
    return _demand(learner, batch, writer, learner.coder.extent(batch, learner.seen))


def _demand(learner: Learner, batch: Batch, writer: str, extent: Extent) -> Demand:
    settings, active = learner.settings, extent.longest
    if (features := extent.unseen) is None:
        features = count_unseen(learner.state, batch.phi.indices, batch.next_phi.indices)
    lanes = learner.lanes.unknown(writer, batch.lanes).size
    trace, traced = active, 0
    if settings.lam:
        discount = batch.discounts.max() if batch.discounts.size else settings.gamma
        rate = settings.lam * discount * batch.ratios.max(initial=1.0)
        rate, rows = 1.0 if settings.actions else rate, len(batch)  # Its c may exceed its ratio.
        if 0 < rate < 1 and settings.trace_cutoff:
            fade = math.log(settings.trace_cutoff) + math.log1p(-rate)
            rows = min(rows, math.ceil(fade / math.log(rate)) + 1)
        trace = _longest_trace(learner) + active * rows
        traced = extent.phi + (learner.lanes.count + lanes) * active
    entries, encoder_bytes = trace * (extent.phi + extent.next_phi), extent.state_bytes
    if learner.refitter:
        encoder_bytes += learner.refitter.growth(learner, batch)
    if settings.actions:
        encoder_bytes += features * _BYTES_PER_START
    widest = max(active, learner.state.counters["recent_active"][0])
    dense = widest >= LEAST_DENSE and widest * DENSE_SHARE >= learner.seen
    return Demand(features, entries, lanes, traced, encoder_bytes, dense)


def measure(
    learner: Learner, batch: Batch, writer: str, limits: Limits, budget: float = math.inf
) -> Demand:
    """A tight demand, from a trial on an empty learner.

    The trial gives up, and the demand stays loose, before it outgrows the limit or `budget` bytes.
    It also stays loose if the encoder has state, which only an admitted batch may reach.
    """
    if (encoded := learner.coder.preview(batch)) is None:
        return bound(learner, batch, writer)
    batch, budget = encoded, min(budget, limits.session_memory)
    sizes = _longest(batch.phi), batch.phi.indices.size, batch.next_phi.indices.size
    demand = _demand(learner, batch, writer, Extent(*sizes, unseen=None))
    check(learner, demand._replace(entries=0), limits)
    if not learner.settings.method.keeps_matrix:
        return demand
    step = "auto" if learner.params.relative_cutoff else "steepest"
    method = ILSTD(updates=0, step=step, refine=False)
    plain = replace(learner.settings, method=method, signals=1, half_life=None, encoder=None)
    trial = Learner(replace(plain, features=plain.weight_count, actions=None))
    rows = replace(batch, rewards=np.zeros((len(batch), 1)))
    done, width = 0, _longest(batch.phi) + _longest(batch.next_phi)
    while done < len(batch):
        count = max(1, _TRIAL_UPDATES // ((_longest_trace(trial) + width) * width + 1))
        part = rows.part(done, min(done + count, 2 * done + 1, len(batch)))
        while trial.memory + growth(trial, bound(trial, part, writer)) > budget:
            if len(part) == 1:
                return demand
            part = part.part(0, len(part) // 2)  # The bound is tighter for fewer rows.
        trial.learn(part, writer)
        done += len(part)
    traced = int(learner.state.traces.lanes["length"].sum())
    carried = min(traced, trial.lanes.count * _longest_trace(learner))
    entries = storage.filled_entries(trial.state.matrix, trial.seen) + carried * trial.seen
    return demand._replace(entries=min(demand.entries, entries))


def growth(learner: Learner, demand: Demand) -> int:
    """About how many bytes meeting `demand` takes, at most."""
    settings, state = learner.settings, learner.state
    old = capacity = state.seen.features.size
    if learner.seen + demand.features > old:
        capacity = capacity_for(learner.seen + demand.features, settings.weight_count)
    lanes, stacks = learner.lanes.count + demand.lanes, learner.stack is not None
    may_stack = stacks or (settings.method.stacks and capacity <= MOST_FEATURES * 2)
    size = _bytes(settings, capacity, lanes, stacks=may_stack) + demand.encoder_bytes
    size -= _bytes(settings, old, learner.lanes.count, stacks=stacks)
    size += min(demand.traced, lanes * capacity) * _BYTES_PER_TRACE_ENTRY
    if not settings.method.keeps_matrix:
        return size
    if demand.dense:  # It needs a block, rows to hold, and traces with an entry for every slot.
        wide = min(capacity, capacity_for(MOST_DENSE, capacity))
        entries = lanes * wide * _BYTES_PER_TRACE_ENTRY * (settings.lam > 0)
        size += max(0, entries - total_bytes(state.traces[1:4]))
        block = bytes_at(Matrix, width=wide, **storage.held_sizes(wide))
        size += max(0, block - held_bytes(state.matrix))
        if wide == capacity:
            return size
    held, added = storage.stored_entries(state.matrix, learner.seen), demand.entries
    if old <= storage.ALWAYS_DENSE < capacity:  # A small block may be nearly empty, and be hashed.
        held, added = 0, added + int(np.count_nonzero(state.matrix.block))
    if storage.suits_dense(capacity, 2 * (held + added)):
        return size + max(0, 8 * capacity**2 - held_bytes(state.matrix))
    return size + _BYTES_PER_ENTRY * added


def _bytes(settings: Settings, slots: int, lanes: int, *, stacks: bool) -> int:
    """Those of a learner's arrays, but for the entries of A and of the traces."""
    sizes = sizes_for(settings, slots) | {"lanes": lanes, "columns": slots}
    return bytes_at(State, **sizes) + stacks * bytes_at(Candidates, **sizes)


def check(learner: Learner, demand: Demand, limits: Limits) -> int:
    """Refuse a demand that would pass a limit. Returns its `growth`."""
    if demand.lanes:
        limits.check("lanes", learner.lanes.count + demand.lanes, "lanes in the session")
    if demand.features and learner.settings.method.keeps_inverse:
        limits.check("lstd_features", learner.seen + demand.features, "features seen by LSTD")
    size = growth(learner, demand)
    if size and (total := learner.memory + size) > limits.session_memory:
        cause = f"the session could grow to {size_text(total)}"
        limit = size_text(limits.session_memory)
        raise exceeded("session_memory", f"{cause}, over the limit of {limit}")
    return size


def ceiling(settings: Settings, lanes: int) -> int | None:
    """The most bytes that a session with so many lanes can ever hold, if its settings tell."""
    if not settings.width or settings.actions or settings.weight_count > storage.ALWAYS_DENSE:
        return None
    slots, lanes = settings.weight_count, max(lanes, 1)
    empty, traced = Learner(settings), (settings.lam > 0) * 4 * lanes * slots
    return empty.memory + growth(empty, Demand(slots, slots**2, lanes, traced, dense=1))


def check_arriving(size: int, limits: Limits, subject: str) -> None:
    """Refuse a file or a learner of `size` bytes that no session within the limit could give."""
    if size > _ARRIVING * limits.session_memory:
        limit = size_text(limits.session_memory)
        raise exceeded("session_memory", f"{subject} {size_text(size)}, over the limit of {limit}")


def check_held(learner: Learner, limits: Limits) -> None:
    """Refuse a restored or merged learner that is past a limit already."""
    check_arriving(learner.memory, limits, "the session takes")
    limits.check("lanes", learner.lanes.count, "lanes in the session")
    if learner.settings.method.keeps_inverse:
        limits.check("lstd_features", learner.seen, "features seen by LSTD")


def _longest(rows: Rows) -> int:
    return int(rows.lengths().max(initial=0))


def _longest_trace(learner: Learner) -> int:
    return int(learner.state.traces.lanes["length"].max(initial=0))
