"""The stored format is complete, and can grow without harming what is stored already."""

import dataclasses
import io
import zipfile

import numpy as np
import pytest

import ilstd
from ilstd_core.kernels import state
from ilstd_core.stored import checkpoint, schema, settings, snapshot
from tests.support.streams import random_stream


@pytest.fixture
def contents():
    evaluator = ilstd.Evaluator(features=9, gamma=0.9, lam=0.5)
    random_stream(0, 50, 9).feed(evaluator)
    return snapshot.capture(evaluator._learner)


@pytest.mark.parametrize(
    "record", [name for name in vars(schema) if hasattr(state, name) and name.isupper()]
)
def test_every_field_of_a_kernel_record_is_stored(record):
    stored = {f.runtime or f.name: np.dtype(f.dtype) for f in getattr(schema, record)}
    assert stored == {name: dtype for name, (dtype, _) in getattr(state, record).fields.items()}


@pytest.mark.parametrize("kind", settings.STORED)
def test_every_setting_is_stored(kind):
    assert set(settings.attributes(kind).values()) == {f.name for f in dataclasses.fields(kind)}


def test_a_setting_keeps_its_stored_name_when_python_s_changes(monkeypatch):
    monkeypatch.setitem(settings.STORED, ilstd.LSTD, ("Recursive", "w=omega"))
    assert settings.to_plain(ilstd.LSTD(2)) == {"type": "Recursive", "w": 2}
    assert settings.from_plain({"type": "Recursive", "w": 2}) == ilstd.LSTD(2)


def test_a_file_from_before_a_field_was_added_gets_its_default(contents, monkeypatch):
    counters = contents.arrays["counters"]
    contents.arrays["counters"] = counters[[n for n in counters.dtype.names if n != "clipped"]]
    with pytest.raises(ilstd.Damaged):
        snapshot.restore(contents, "old")
    fields = [f._replace(default=7) if f.name == "clipped" else f for f in schema.COUNTERS]
    monkeypatch.setitem(schema.MEMBERS, "counters", schema.Member(tuple(fields), "1", "counters"))
    assert snapshot.restore(contents, "old").stats().clipped == 7


def test_a_file_from_before_an_array_was_added_gets_its_default(contents, monkeypatch):
    del contents.arrays["ridge"]
    with pytest.raises(ilstd.Damaged):
        snapshot.restore(contents, "old")
    monkeypatch.setitem(schema.MEMBERS, "ridge", schema.MEMBERS["ridge"]._replace(default=0.5))
    assert (snapshot.restore(contents, "old").state.weights.ridge[:, :9] == 0.5).all()


def test_an_array_that_a_file_has_lost_is_damage(contents):
    whole, cut = io.BytesIO(), io.BytesIO()
    checkpoint.write(contents, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(cut, "w") as target:
        for name in set(source.namelist()) - {"ridge.npy"}:
            target.writestr(name, source.read(name))
    with pytest.raises(ilstd.Damaged, match="lost ridge"):
        checkpoint.read(cut, "the file")
