"""A learner as a checkpoint, and back. docs/durability.md describes the format."""

from typing import Any

import numpy as np

from ilstd_core import checks
from ilstd_core.kernels import state as layout
from ilstd_core.kernels.arrays import resized
from ilstd_core.kernels.methods import MAX_WEIGHT
from ilstd_core.kernels.state import Array, Traces
from ilstd_core.learning import allocation, lanes
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.methods import ILSTD, LSTD, TD
from ilstd_core.settings import Settings, from_plain, to_plain
from ilstd_core.solving import storage
from ilstd_core.stored.checkpoint import Checkpoint, reading

_BY_SIGNAL = ("theta", "b", "mu", "ridge", "pull", "anchor")
_ENCODER = "encoder."
_LARGEST = 1e290


def capture(learner: Learner) -> Checkpoint:
    """A copy of all that the learner's future depends on."""
    state, n = learner.state, learner.seen
    columns, traces = storage.to_columns(state.matrix, n), lanes.repacked(state.traces, 0)
    writers, owners, labels = learner.lanes.to_lists()
    arrays = {
        "tally": state.tally.copy(),
        "signals": state.signals.copy(),
        "features": state.seen.features[:n].copy(),
        "moments": state.seen.moments[:n].copy(),
        **{name: getattr(state.weights, name)[:, :n].copy() for name in _BY_SIGNAL},
        "a_offsets": columns.offsets,
        "a_rows": columns.rows,
        "a_values": columns.values,
        "inverse": state.inverse[:n, :n].copy(),
        "lane_writers": owners,
        "lane_labels": labels,
        "lanes": traces.lanes,
        "trace_slots": traces.slots,
        "trace_values": traces.values,
        "trace_floors": traces.floors,
        "cohorts": traces.cohorts.copy(),
    }
    header = {"settings": to_plain(learner.settings), "writers": writers}
    for name, part in learner.coder.capture().items():
        (arrays if isinstance(part, np.ndarray) else header)[_ENCODER + name] = part
    return Checkpoint(header, arrays)


def restore(checkpoint: Checkpoint, name: str, limits: Limits | None = None) -> Learner:
    """Rebuild a learner, trusting nothing in `checkpoint` that a kernel would index with."""
    with reading(name):
        settings = from_plain(checkpoint.header["settings"])
        _require(isinstance(settings, Settings), "settings")
        writers = list(checkpoint.header["writers"])
        _check_shapes(checkpoint.arrays, settings)
        _check_values(checkpoint.arrays, settings, writers)
    if limits:
        settings.check_within(limits)
    with reading(name):
        learner = _build(checkpoint.arrays, settings, writers)
        parts = (checkpoint.header | checkpoint.arrays).items()
        fitted = {key.removeprefix(_ENCODER): v for key, v in parts if key.startswith(_ENCODER)}
        learner.coder.restore(fitted, learner.lanes.count)
        _require((checkpoint.arrays["features"] < learner.coder.encoder.size).all(), "features")
        return learner


def _build(arrays: dict[str, Array], settings: Settings, writers: list[str]) -> Learner:
    learner, n = Learner(settings), arrays["features"].size
    state = allocation.with_features(learner.state, settings, arrays["features"])
    state.tally[:], state.signals[:] = arrays["tally"], arrays["signals"]
    state.seen.moments[:n] = arrays["moments"]
    allocation.derive_rarity(state)
    for name in _BY_SIGNAL:
        getattr(state.weights, name)[:, :n] = arrays[name]
    state.inverse[:n, :n] = arrays["inverse"]
    if not isinstance(settings.method, TD):
        columns = storage.Columns(arrays["a_offsets"], arrays["a_rows"], arrays["a_values"])
        state = state._replace(matrix=storage.from_columns(columns, state.seen.features.size))
    parts = (
        arrays[name] for name in ("lanes", "trace_slots", "trace_values", "trace_floors", "cohorts")
    )
    learner.state = state._replace(traces=Traces(*(resized(part, *part.shape) for part in parts)))
    learner.lanes = lanes.Lanes.from_lists(writers, arrays["lane_writers"], arrays["lane_labels"])
    return learner


def _check_shapes(arrays: dict[str, Array], settings: Settings) -> None:
    n, k, count = arrays["features"].size, settings.signals, arrays["lanes"].size
    entries, traced = arrays["a_rows"].size, arrays["trace_slots"].size
    inverse = n if isinstance(settings.method, LSTD) else 0
    expected: dict[str, tuple[Any, tuple[int, ...]]] = {
        "tally": (layout.TALLY, (1,)),
        "signals": (layout.SIGNAL, (k,)),
        "features": ("u4", (n,)),
        "moments": (layout.MOMENTS, (n,)),
        **dict.fromkeys(_BY_SIGNAL, ("f8", (k, n))),
        "a_offsets": ("i8", (n + 1,)),
        "a_rows": ("u4", (entries,)),
        "a_values": ("f8", (entries,)),
        "inverse": ("f8", (inverse, inverse)),
        "lane_writers": ("u4", (count,)),
        "lane_labels": ("u4", (count,)),
        "lanes": (layout.LANE, (count,)),
        "trace_slots": ("u4", (traced,)),
        "trace_values": ("f8", (traced,)),
        "trace_floors": ("f8", (traced,)),
        "cohorts": (layout.COHORT, (count, k, 2)),
    }
    for name, (dtype, shape) in expected.items():
        array = arrays[name]
        _require(array.dtype == dtype and array.shape == shape, f"the type or shape of {name}")
        for column in [array[field] for field in array.dtype.names or ()] or [array]:
            if column.dtype.kind == "f" and column.size:
                _require(column.min() > -_LARGEST and column.max() < _LARGEST, name)


def _check_values(arrays: dict[str, Array], settings: Settings, writers: list[str]) -> None:
    n, tally, held = arrays["features"].size, arrays["tally"][0], arrays["lanes"]
    for name, bound in (
        ("a_rows", n),
        ("trace_slots", n),
        ("lane_writers", len(writers)),
    ):
        _require(not arrays[name].size or arrays[name].max() < bound, name)
    _require((np.abs(arrays["theta"]) < MAX_WEIGHT).all(), "theta")
    _require(all((arrays["moments"][f] >= 0).all() for f in ("count", "square", "mass")), "moments")
    _require((arrays["ridge"] >= 0).all() and (arrays["signals"]["td_square"] >= 0).all(), "ridge")
    _require((arrays["signals"]["error_square"] >= 0).all(), "signals")
    _require_partition(arrays["a_offsets"], arrays["a_rows"].size, n, "a_offsets")
    starts = np.append(held["start"], arrays["trace_slots"].size)
    _require_partition(starts, arrays["trace_slots"].size, n, "lanes")
    _require(
        (np.diff(starts) == held["room"]).all() and (held["room"] == held["length"]).all(), "lanes"
    )
    owners = np.repeat(np.arange(held.size, dtype=np.uint64), held["length"])
    _require_distinct(owners, arrays["trace_slots"], "trace_slots")
    _require(((held["discount"] >= 0) & (held["discount"] <= 1)).all(), "lanes")
    for writer in writers:
        checks.identifier("writer", writer)
    _require(len(set(writers)) == len(writers), "writers")
    _require_distinct(arrays["lane_writers"], arrays["lane_labels"], "lane_labels")

    refines = isinstance(settings.method, ILSTD) and settings.method.refine
    timers = {
        "due_at": refines or settings.half_life,
        "refine_at": refines,
        "rescale_at": settings.half_life,
    }
    for field in tally.dtype.names:
        if field in timers and not timers[field]:
            _require(tally[field] == allocation.NEVER, field)
        elif field not in ("random", "reward_peak"):
            _require(0 <= tally[field] < 2**62, field)
    _require(tally["seen"] == n and 1 <= tally["weight"] <= 4, "tally")


def _require_partition(offsets: Array, total: int, longest: int, what: str) -> None:
    _require(offsets[0] == 0 and offsets[-1] == total, what)
    _require((offsets[1:] >= offsets[:-1]).all() and (np.diff(offsets) <= longest).all(), what)


def _require_distinct(groups: Array, members: Array, what: str) -> None:
    pairs = np.sort(groups.astype(np.uint64) << np.uint64(32) | members)
    _require((pairs[1:] != pairs[:-1]).all(), what)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} cannot be right")
