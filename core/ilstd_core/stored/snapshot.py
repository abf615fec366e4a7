"""A learner as a checkpoint, and back. docs/durability.md describes the format."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from ilstd_core import checks
from ilstd_core.data.schema import Schema
from ilstd_core.errors import Damaged, StorageFailed
from ilstd_core.kernels.arrays import zeros
from ilstd_core.kernels.methods import MAX_WEIGHT
from ilstd_core.kernels.state import Array, State
from ilstd_core.learning import allocation, lanes
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.stacking import Stack
from ilstd_core.stored import schema
from ilstd_core.stored.checkpoint import Checkpoint, reading
from ilstd_core.stored.schema import require
from ilstd_core.stored.settings import from_plain, to_plain

_ENCODER, _FIRST_ROWS, _STACK, _OFF_POLICY = "encoder.", "first_rows.", "stack.", "off_policy."


def capture(learner: Learner) -> Checkpoint:
    """A copy of all that the learner's future depends on.

    Raises `StorageFailed` if it would not open, so that it never takes the place of one that does.
    """
    state = learner.state._replace(traces=lanes.repacked(learner.state.traces))
    columns = storage.to_columns(state.matrix, learner.seen)
    writers, owners, labels = learner.lanes.to_lists()
    sizes = _sizes(learner.settings, learner.seen, owners.size, state.traces.slots.size)
    arrays = {
        name: schema.to_stored(member, _in_use(state, member, sizes))
        for name, member in schema.MEMBERS.items()
        if member.path
    }
    arrays |= {"a_offsets": columns.offsets, "a_rows": columns.rows, "a_values": columns.values}
    arrays |= {"lane_writers": owners, "lane_labels": labels}
    header = {"settings": to_plain(learner.settings), "writers": writers}
    header |= {"columns": learner.coder.schema.to_plain(), "missing": learner.coder.missing}
    for prefix, parts in (
        (_ENCODER, learner.coder.capture()),
        (_FIRST_ROWS, learner.refitter.capture() if learner.refitter else {}),
        (_STACK, learner.stack.capture(learner.state) if learner.stack else {}),
        (_OFF_POLICY, learner.off_policy.capture() if learner.off_policy else {}),
    ):
        for name, part in parts.items():
            (arrays if isinstance(part, np.ndarray) else header)[prefix + name] = part
    try:
        _open_all_but_a(checkpoint := Checkpoint(header, arrays), "its copy", None)
    except Damaged as error:
        raise StorageFailed(f"the session would not open again: {error}") from None
    return checkpoint


def restore(checkpoint: Checkpoint, name: str, limits: Limits | None = None) -> Learner:
    """Rebuild a learner, trusting nothing in `checkpoint` that a kernel would index with."""
    learner = _open_all_but_a(checkpoint, name, limits)
    if learner.settings.method.keeps_matrix:
        columns = storage.CompressedColumns(
            *(checkpoint.arrays[f"a_{n}"] for n in storage.CompressedColumns._fields)
        )
        with reading(name):
            matrix = storage.from_columns(columns, learner.state.seen.features.size)
        learner.state = learner.state._replace(matrix=matrix)
    return learner


def _open_all_but_a(checkpoint: Checkpoint, name: str, limits: Limits | None) -> Learner:
    """Make every check, A's included, without spending the memory to build A."""
    with reading(name):
        settings, given = from_plain(checkpoint.header["settings"]), checkpoint.arrays
        require(isinstance(settings, Settings), "settings")
        writers = list(checkpoint.header["writers"])
        sizes = _sizes(settings, *(given[n].size for n in ("features", "lanes", "trace_slots")))
        sizes["entries"] = given["a_rows"].size
        arrays = {member: schema.checked(member, given, sizes) for member in schema.MEMBERS}
        _check_values(arrays, settings, writers)
    if limits:
        settings.check_within(limits)
    with reading(name):
        learner = Learner(settings)
        learner.state = _state_of(learner.state, settings, arrays, sizes)
        learner.lanes = lanes.Lanes.from_lists(
            writers, arrays["lane_writers"], arrays["lane_labels"]
        )
        _restore_columns(learner, checkpoint.header)
        _restore_parts(learner, checkpoint.header | given)
        require((arrays["features"] < settings.weight_count).all(), "features")
        return learner


def _restore_parts(learner: Learner, stored: dict[str, Any]) -> None:
    """Restore the parts that store themselves, each under its prefix."""
    fitted, first_rows, stack, off_policy = (
        {key.removeprefix(prefix): part for key, part in stored.items() if key.startswith(prefix)}
        for prefix in (_ENCODER, _FIRST_ROWS, _STACK, _OFF_POLICY)
    )
    coder, settings = learner.coder, learner.settings
    coder.restore(fitted, learner.lanes.count)
    if learner.refitter:
        learner.refitter.restore(first_rows, learner)
    if learner.off_policy:
        learner.off_policy.restore(off_policy, learner.state)
    if stack:
        layout = coder.layout()
        most = layout.nonlinear.size if layout else settings.weight_count
        require(settings.method.stacks and (layout or not settings.encoder), "the stack")
        require((learner.state.seen.features[: learner.seen] < most).all(), "features")
        learner.stack = Stack(settings, layout)
        learner.stack.restore(stack, learner.state)


def _restore_columns(learner: Learner, header: dict[str, Any]) -> None:
    coder, first = learner.coder, learner.coder.schema
    coder.missing = checks.whole("missing", header.get("missing", 0), 0, 2**62)
    if "columns" in header:
        coder.schema = Schema.from_plain(header["columns"])
    else:
        coder.schema = replace(first, started=learner.seen > 0)
    require(first.width in (0, coder.schema.width), "columns")


def _sizes(settings: Settings, slots: int, lane_count: int, traced: int) -> dict[str, int]:
    """The lengths that the schema's axes name."""
    return {
        "signals": settings.signals,
        "slots": slots,
        "offsets": slots + 1,
        "inverted": slots if settings.method.keeps_inverse else 0,
        "solved": settings.signals * settings.method.keeps_matrix,
        "lanes": lane_count,
        "traced": traced,
    }


def _in_use(state: State, member: schema.Member, sizes: dict[str, int]) -> Array:
    """A view of a member's array in `state`, without its spare capacity."""
    array: Array = attrgetter(member.path)(state)
    return array[tuple(map(slice, member.shape(sizes)))]


def _state_of(
    empty: State, settings: Settings, arrays: dict[str, Array], sizes: dict[str, int]
) -> State:
    state, traced = (
        allocation.with_features(empty, settings, arrays["features"]),
        (sizes["traced"],),
    )
    traces = lanes.with_lanes(state.traces, sizes["lanes"])._replace(
        slots=zeros(traced, np.uint32), values=zeros(traced), cutoffs=zeros(traced)
    )
    state = state._replace(traces=traces)
    for name, member in schema.MEMBERS.items():
        if member.path:
            schema.from_stored(member, arrays[name], _in_use(state, member, sizes))
    allocation.update_inverse_mass(state)
    return state


def _check_values(arrays: dict[str, Array], settings: Settings, writers: list[str]) -> None:
    n, counters, held = arrays["features"].size, arrays["counters"][0], arrays["lanes"]
    for name, bound in (
        ("a_rows", n),
        ("trace_slots", n),
        ("lane_writers", len(writers)),
    ):
        require(not arrays[name].size or arrays[name].max() < bound, name)
    require((np.abs(arrays["theta"]) < MAX_WEIGHT).all(), "theta")
    _require_partition(arrays["a_offsets"], arrays["a_rows"].size, n, "a_offsets")
    starts = np.append(held["start"], arrays["trace_slots"].size)
    _require_partition(starts, arrays["trace_slots"].size, n, "lanes")
    require(
        (np.diff(starts) == held["room"]).all() and (held["room"] == held["length"]).all(), "lanes"
    )
    owners = np.repeat(np.arange(held.size, dtype=np.uint64), held["length"])
    _require_distinct(owners, arrays["trace_slots"], "trace_slots")
    places = np.arange(owners.size) - np.repeat(held["start"], held["length"])
    ordered = np.repeat(held["in_order"] != 0, held["length"])
    require((arrays["trace_slots"] == places)[ordered].all(), "trace_slots")
    for writer in writers:
        checks.identifier("writer", writer)
    require(len(set(writers)) == len(writers), "writers")
    _require_distinct(arrays["lane_writers"], arrays["lane_labels"], "lane_labels")

    refines = settings.method.refines
    timers = {
        "due_at": refines or settings.half_life,
        "refine_at": refines,
        "rescale_at": settings.half_life,
    }
    for field in counters.dtype.names:
        if field in timers and not timers[field]:
            require(counters[field] == allocation.NEVER, field)
        elif field not in ("random", "reward_peak", "mean_active", "recent_active", "peak_active"):
            require(0 <= counters[field] < 2**62, field)
    require(counters["seen"] == n, "counters")


def _require_partition(offsets: Array, total: int, longest: int, what: str) -> None:
    require(offsets[0] == 0 and offsets[-1] == total, what)
    require((offsets[1:] >= offsets[:-1]).all() and (np.diff(offsets) <= longest).all(), what)


def _require_distinct(groups: Array, members: Array, what: str) -> None:
    pairs = np.sort(groups.astype(np.uint64) << np.uint64(32) | members)
    require((pairs[1:] != pairs[:-1]).all(), what)
