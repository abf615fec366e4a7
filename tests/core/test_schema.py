"""The stored format is complete, and can grow without harming what is stored already."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ilstd
from ilstd_core.stored import checkpoint, snapshot
from tests.support.streams import random_stream

TESTS = Path(__file__).parents[1]
RELEASED = [*TESTS.glob("core/release_1/*.npz"), *TESTS.glob("release/1.1.0/*.npz")]
# What a release stored and is no longer wanted.
DROPPED = {"counters work", "lanes expected"}
DROPPED |= {"batch_signals return_squares_2", "batch_signals returns_2"}


@pytest.fixture
def contents():
    evaluator = ilstd.Evaluator(features=9, gamma=0.9, lam=0.5)
    random_stream(0, 50, 9).feed(evaluator)
    return snapshot.capture(evaluator._learner)


def names(arrays):
    return {f"{name} {field}" for name in arrays for field in arrays[name].dtype.names or [""]}


def test_nothing_that_a_release_stored_is_left_behind_by_a_change_of_name():
    left = set()
    for path in (path for path in RELEASED if path.stem != "answers"):
        with path.open("rb") as file:
            old = checkpoint.read(file, path.name)
        left |= names(old.arrays) - names(snapshot.capture(snapshot.restore(old, "old")).arrays)
    assert left == DROPPED


def test_a_field_that_a_file_lacks_starts_at_zero(contents):
    counters = contents.arrays["counters"]
    contents.arrays["counters"] = counters[[n for n in counters.dtype.names if n != "episodes"]]
    stats = snapshot.restore(contents, "old").stats()
    assert counters["episodes"] and (stats.episodes, stats.steps) == (0, 50)


def test_so_does_an_array_unless_every_format_has_it(contents):
    assert np.any(contents.arrays.pop("solved_theta"))
    assert not snapshot.restore(contents, "old").state.weights.solved_theta.any()
    del contents.arrays["ridge"]
    with pytest.raises(ilstd.Damaged):
        snapshot.restore(contents, "old")


def test_an_array_that_a_file_has_lost_is_damage(contents):
    whole, cut = io.BytesIO(), io.BytesIO()
    checkpoint.write(contents, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(cut, "w") as target:
        for name in set(source.namelist()) - {"ridge.npy"}:
            target.writestr(name, source.read(name))
    with pytest.raises(ilstd.Damaged, match="lost ridge"):
        checkpoint.read(cut, "the file")
