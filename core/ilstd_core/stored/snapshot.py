"""A learner as a checkpoint, and back. docs/durability.md describes the format."""

from dataclasses import replace
from typing import Any

import numpy as np

from ilstd_core import checks
from ilstd_core.data.schema import Schema
from ilstd_core.errors import Damaged, StorageFailed
from ilstd_core.kernels.acting import Acting
from ilstd_core.kernels.arrays import allocate
from ilstd_core.kernels.candidates import Candidates
from ilstd_core.kernels.state import NEVER, Array, State
from ilstd_core.learning import allocation, lanes
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.stacking import Stack
from ilstd_core.stored import schema
from ilstd_core.stored.checkpoint import Checkpoint, reading
from ilstd_core.stored.schema import Sizes, require
from ilstd_core.stored.settings import from_plain, to_plain

# The prefixes of the parts that store themselves.
_ENCODER, _FIRST_ROWS = "encoder.", "first_rows."


def capture(learner: Learner) -> Checkpoint:
    """A copy of all that the learner's future depends on.

    Raises `StorageFailed` if it would not open, so that it never takes the place of one that does.
    """
    state = learner.state._replace(traces=lanes.repacked(learner.state.traces))
    columns, coder = storage.to_columns(state.matrix, learner.seen), learner.coder
    writers, owners = learner.lanes.saved()
    counts = learner.seen, learner.lanes.count, state.traces.slots.size, columns.rows.size
    sizes = _sizes(learner.settings, *counts)
    views = schema.views(state, sizes) | schema.views(owners, sizes)
    if learner.stack:
        views |= schema.views(learner.stack.candidates, sizes)
    if learner.off_policy:
        views |= schema.views(learner.off_policy.acting, learner.off_policy.sizes())
    arrays = {name: view.copy() for name, view in views.items()} | schema.views(columns, sizes)
    header = {"settings": to_plain(learner.settings), "writers": writers}
    header |= {"columns": coder.schema.to_plain(), "missing": coder.missing}
    parts = {_ENCODER: coder, _FIRST_ROWS: learner.refitter}
    for prefix, part in parts.items():
        for name, value in part.capture().items() if part else ():
            (arrays if isinstance(value, np.ndarray) else header)[prefix + name] = value
    try:
        _open_all_but_a(checkpoint := Checkpoint(header, arrays), "its copy", None)
    except Damaged as error:
        raise StorageFailed(f"the session would not open again: {error}") from None
    return checkpoint


def restore(checkpoint: Checkpoint, name: str, limits: Limits | None = None) -> Learner:
    """Rebuild a learner, trusting nothing in `checkpoint` that a kernel would index with."""
    learner, columns = _open_all_but_a(checkpoint, name, limits)
    if learner.settings.method.keeps_matrix:
        with reading(name):
            learner.state = allocation.with_matrix(learner.state, learner.params, columns)
    return learner


def _open_all_but_a(
    checkpoint: Checkpoint, name: str, limits: Limits | None
) -> tuple[Learner, storage.CompressedColumns]:
    """Make every check, A's included, without spending the memory to build A."""
    header, given = checkpoint.header, checkpoint.arrays
    with reading(name):
        settings = from_plain(header["settings"])
        require(isinstance(settings, Settings), "settings")
        counts = (given[each].size for each in ("features", "lanes", "trace_slots", "a_rows"))
        sizes = _sizes(settings, *counts)
        arrays = schema.checked(State, given, sizes)
        _check_state(arrays, settings)
        columns = storage.CompressedColumns(
            *schema.checked(storage.CompressedColumns, given, sizes).values()
        )
        _require_lists(columns.offsets, columns.rows, sizes["slots"], "A")
    if limits:
        settings.check_within(limits)
    with reading(name):
        learner, held = Learner(settings), {each: sizes[each] for each in ("lanes", "traced")}
        learner.state = allocation.with_features(learner.state, settings, arrays["features"], held)
        schema.load(learner.state, arrays, sizes)
        allocation.update_inverse_mass(learner.state)
        owners = lanes.Owners(*schema.checked(lanes.Owners, given, sizes).values())
        learner.lanes = lanes.Lanes.restored(header["writers"], owners)
        _restore_parts(learner, header | given)
        if "stack.theta" in given:
            learner.stack = _restored_stack(learner, given, sizes)
    return learner, columns


def _sizes(settings: Settings, slots: int, lane_count: int, traced: int, entries: int) -> Sizes:
    held = {"lanes": lane_count, "traced": traced, "entries": entries}
    return allocation.sizes_for(settings, slots) | held


def _restore_parts(learner: Learner, stored: dict[str, Any]) -> None:
    fitted, first_rows = (
        {key.removeprefix(prefix): part for key, part in stored.items() if key.startswith(prefix)}
        for prefix in (_ENCODER, _FIRST_ROWS)
    )
    coder, first = learner.coder, learner.coder.schema
    coder.missing = checks.whole("missing", stored.get("missing", 0), 0, 2**62)
    if "columns" in stored:
        coder.schema = Schema.from_plain(stored["columns"])
    else:
        coder.schema = replace(first, started=learner.seen > 0)
    require(first.width in (0, coder.schema.width), "columns")
    coder.restore(fitted, learner.lanes.count)
    if learner.refitter:
        learner.refitter.restore(first_rows, learner)
    if kept := learner.off_policy:
        solved, met = (stored[f"off_policy.{name}"].size for name in ("weights", "features"))
        sizes = kept.sizes(lanes=learner.lanes.count, solved=solved, met=met)
        arrays, kept.acting = schema.checked(Acting, stored, sizes), allocate(Acting, sizes)
        schema.load(kept.acting, arrays, sizes)
        features, is_due = kept.acting.features, kept.due_at <= learner.age
        require(solved <= learner.seen and (features[1:] > features[:-1]).all() and not is_due, "Q")


def _restored_stack(learner: Learner, arrays: dict[str, Array], sizes: Sizes) -> Stack:
    settings, layout = learner.settings, learner.coder.layout()
    require(settings.method.stacks and (layout or not settings.encoder), "the stack")
    require(not layout or (arrays["features"] < layout.nonlinear.size).all(), "features")
    stack = Stack(settings, layout)
    stack.fit(learner.state)
    schema.load(stack.candidates, schema.checked(Candidates, arrays, sizes), sizes)
    require((stack.candidates.began <= learner.age).all(), "the stack")
    return stack


def _check_state(arrays: dict[str, Array], settings: Settings) -> None:
    """Check how the arrays bear on each other, and on the settings."""
    features, counters = arrays["features"], arrays["counters"][0]
    require(counters["seen"] == features.size, "counters")
    require((features < settings.weight_count).all(), "features")
    refines, forgets = settings.method.refines, settings.half_life
    timers = {"due_at": refines or forgets, "refine_at": refines, "rescale_at": forgets}
    for timer, is_set in timers.items():
        require(counters[timer] < 2**62 if is_set else counters[timer] == NEVER, timer)

    held, slots = arrays["lanes"], arrays["trace_slots"]
    starts, lengths = np.append(held["start"], slots.size), held["length"]
    _require_lists(starts, slots, features.size, "the traces")
    require((np.diff(starts) == lengths).all() and (held["room"] == lengths).all(), "lanes")
    owners = np.repeat(np.arange(held.size), lengths)
    require(np.diff(np.sort(owners << 32 | slots)).all(), "trace_slots")
    in_place = slots == np.arange(slots.size) - starts[owners]
    require(in_place[held["in_order"][owners] != 0].all(), "trace_slots")


def _require_lists(offsets: Array, slots: Array, seen: int, what: str) -> None:
    """Require that `offsets` cut `slots` into lists, each of at most all the seen slots."""
    lengths = np.diff(offsets)
    require(offsets[0] == 0 and offsets[-1] == slots.size, what)
    require(((lengths >= 0) & (lengths <= seen)).all(), what)
    require(not slots.size or slots.max() < seen, what)
