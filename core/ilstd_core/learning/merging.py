"""Merging learners. A, b and C are sums over transitions, so they simply add."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy

from ilstd_core.errors import InvalidInput
from ilstd_core.inference import tallying
from ilstd_core.kernels.state import MOMENTS, Array, State
from ilstd_core.learning import allocation, maintenance, solutions
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.solving import storage
from ilstd_core.solving.stacking import Stack
from ilstd_core.solving.system import System

_COUNTERS = ("steps", "episodes", "discontinuities", "clipped")
_GREATEST = ("counters", "reward_peak"), ("counters", "peak_active"), ("signals", "td_square")


def merge(learners: Iterable[Learner], limits: Limits) -> Learner:
    """A learner as if fed all the sources' data, and solved. It has no traces and no scores."""
    sources = list(learners)
    settings = sources[0].settings
    if not settings.method.keeps_matrix:
        raise InvalidInput("TD keeps no A and b to merge")
    for number, source in enumerate(sources, 1):
        if differences := source.settings.differences(settings):
            raise InvalidInput(f"source {number} differs from the first: {differences}")
    features = np.unique(np.concatenate([s.state.seen.features[: s.seen] for s in sources]))
    if settings.method.keeps_inverse:
        limits.check("lstd_features", features.size, "features seen by LSTD")
    merged = Learner(settings)
    merged.coder.merge([source.coder for source in sources])
    state = allocation.with_features(merged.state, settings, features, {"lanes": 0})
    total: Any = scipy.sparse.csc_array((features.size, features.size))
    steps = sum(int(source.state.counters["steps"][0]) for source in sources)
    for source in sources:
        slots = features.searchsorted(source.state.seen.features[: source.seen]).astype(np.int32)
        fade = 1 / source.state.counters["sample_weight"][0]
        _add_vectors(state, source.state, slots, fade)
        tallying.add(state, source.state, settings, slots, steps)
        if merged.off_policy and source.off_policy:
            merged.off_policy.merge(source.off_policy, source.steps, steps)
        a = storage.to_columns(source.state.matrix, source.seen)
        places = slots[a.rows], slots[a.column_numbers()]
        total += scipy.sparse.csc_array((a.values * fade, places), shape=total.shape)
    allocation.update_inverse_mass(state)
    columns = storage.CompressedColumns(
        total.indptr.astype(np.int64), total.indices.astype(np.uint32), total.data
    )
    merged.state = storage.with_columns(state, columns)
    maintenance.schedule(merged.state, settings)
    if settings.method.keeps_inverse:
        solutions.invert(merged.state, settings, System(merged.state))
    stacks, layout = [source.stack for source in sources if source.stack], merged.coder.layout()
    if stacks:
        merged.stack = Stack(settings, layout)
        for stack in stacks:
            merged.stack.add(stack)
        merged.stack.refresh(System(merged.state))
    if not (stacks and layout):
        merged.adopt(merged.solution(None))
    merged.solve_influence()
    return merged


def _add_vectors(total: State, source: State, slots: Array, fade: float) -> None:
    for field in MOMENTS.names or ():
        scale = fade if field == "mass" else 1.0
        total.seen.moments[field][slots] += source.seen.moments[field][: slots.size] * scale
    total.weights.b[:, slots] += source.weights.b[:, : slots.size] * fade
    for counter in _COUNTERS:
        total.counters[counter] += source.counters[counter]
    for record, field in _GREATEST:
        ours = getattr(total, record)[field]
        np.maximum(ours, getattr(source, record)[field], out=ours)
