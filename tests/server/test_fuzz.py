"""Whatever bytes arrive, they are refused or they work, with every index in the kernels checked."""

import copy
import functools
import io
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ilstd
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_core.data.features import as_rows
from ilstd_core.learning import memory_bound
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.stored import checkpoint
from ilstd_proto.batches import encode_batch
from ilstd_proto.sessions import SessionInfo, encode_session
from ilstd_proto.v1.evaluator_pb2 import IngestRequest
from ilstd_server.engine.decoding import Decoder
from ilstd_server.engine.machine import Machine, finish, first_record
from ilstd_server.engine.writers import Request
from ilstd_server.rpc.calls import parse
from ilstd_server.storage.records import Kind, Record
from tests.support.methods import METHODS
from tests.support.servers import SOAK
from tests.support.streams import random_stream

# Absurd numbers may overflow on their way to being caught.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FEATURES, LIMITS = 12, Limits()
methods = st.sampled_from(["default", "forgetting", "td", "lstd", "boltzmann", "steepest"])
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, 5e-324, 1e-300, 1e-160, 1e-12, 1e12, -1e12]
floats = st.sampled_from([*EXTREMES, 1e13, 1e79, 1e150, 1e289, -1e289, math.inf, math.nan])
wholes = st.sampled_from([0, 1, 2, 3, 11, 12, 255, 2**31 - 1, 2**32 - 1, 2**61, 2**63 - 1, -1])
edits = st.lists(
    st.tuples(st.integers(0, 2**20), st.binary(max_size=4), st.integers(0, 4)),
    min_size=1,
    max_size=3,
)


def edited(data, changes):
    for at, new, removed in changes:
        at %= len(data) + 1
        data = data[:at] + new + data[at + removed :]
    return data


@functools.cache
def sound_request(seed):
    stream = random_stream(seed, 20, FEATURES, extras=True)
    columns = stream.phi, stream.reward, stream.next_phi, *stream.options.values()
    batch = make_batch(Settings(features=FEATURES, gamma=0.9), LIMITS, *columns, single=False)
    return encode_batch(batch, 1, Prediction.BEFORE_EACH)


def saved(contents):
    checkpoint.write(contents, file := io.BytesIO())
    return file.getvalue()


def file_of(machine):
    return saved(machine.capture("fuzzed"))


def state_of(machine):
    contents = machine.capture("fuzzed")
    return contents.header, [array.tobytes() for array in contents.arrays.values()]


def opened(data):
    return Machine.read(io.BytesIO(data), "the file", LIMITS)


@functools.cache
def sound_file(method):
    chosen = Settings.of({"features": FEATURES, "gamma": 0.9, "lam": 0.8, **METHODS[method]})
    machine = Machine.created_by(first_record("uid", chosen))
    machine.apply([Record("uid", 2, Kind.OPEN, "w")])
    ingest(machine, sound_request(0))
    return file_of(machine)


def ingest(machine, data):
    """Do as the server does. Once a batch is let in, nothing may go wrong."""
    before = state_of(machine)
    try:
        numbered = Decoder(machine.learner.settings, LIMITS).decode(
            parse(IngestRequest, data).batch
        )
        memory_bound.check(
            machine.learner, memory_bound.bound(machine.learner, numbered.batch, "w"), LIMITS
        )
    except ilstd.InvalidInput:
        assert state_of(machine) == before
        return
    record = Record("uid", machine.revision + 1, Kind.BATCH, "w", data)
    request = Request(None, Kind.BATCH, None, data, 0.0, numbered, records=[record])
    assert np.isfinite(finish(machine.attempt(request)).values).all()


def check_answers(machine):
    learner = machine.learner
    encode_session(SessionInfo("", "", learner.settings, learner.stats(), LIMITS, "", 0))
    if not learner.value_function().divergence:
        rows = as_rows("phi", 1e12 * np.eye(FEATURES), FEATURES)
        assert np.isfinite(learner.value_function().values(rows)).all()


def check_reopens(machine):
    """What a session has become must never be a checkpoint that is refused."""
    check_answers(machine)
    assert opened(file_of(machine)).learner.stats().steps == machine.learner.stats().steps


@st.composite
def packed_requests(draw, numbers, *, well_formed):
    rows = draw(st.integers(0, 6))

    def column(dtype, elements, size, *, optional=True):
        sizes = [size] * 12 + [0] * 4 * optional + ([] if well_formed else [size + 1, size // 2])
        size = draw(st.sampled_from(sizes))
        return np.array(draw(st.lists(elements, min_size=size, max_size=size)), dtype).tobytes()

    def vectors():
        lengths = draw(st.lists(st.integers(0, 4), min_size=rows, max_size=rows))
        features = st.integers(0, FEATURES - well_formed)
        return {
            "rows": rows,
            "lengths": np.array(lengths, "<u4").tobytes(),
            "indices": column("<u4", features, sum(lengths), optional=False),
            "values": column("<f8", numbers, sum(lengths)),
        }

    packed = {
        "phi": vectors(),
        "next_phi": vectors(),
        "rewards": column("<f8", numbers, rows, optional=False),
        "flags": column("u1", st.sampled_from([0, 0, 0, 0, 1, 2, 3]), rows),
        "lanes": column("<u4", st.sampled_from([0, 1, 2**31 - well_formed]), rows),
        "discounts": column("<f8", st.sampled_from([0, 5e-324, 0.5, 1]), rows),
        "ratios": column("<f8", numbers.map(abs), rows),
    }
    batch = {"sequence": 2, "packed": packed, "prediction": draw(st.integers(0, 2))}
    return IngestRequest(batch=batch).SerializeToString()


@pytest.mark.long
@settings(max_examples=200)
@given(methods, edits)
def test_a_batch_with_damaged_bytes(method, changes):
    machine = opened(sound_file(method))
    ingest(machine, edited(sound_request(1), changes))
    check_reopens(machine)


@settings(max_examples=150)
@given(methods, packed_requests(st.sampled_from(EXTREMES) | floats, well_formed=False))
def test_a_batch_whose_columns_disagree(method, data):
    machine = opened(sound_file(method))
    ingest(machine, data)
    check_reopens(machine)


@pytest.mark.long
@settings(max_examples=100)
@given(methods, st.lists(packed_requests(st.sampled_from(EXTREMES), well_formed=True), max_size=3))
def test_valid_batches_of_extreme_numbers(method, requests):
    machine = opened(sound_file(method))
    for data in requests * 8:
        ingest(machine, data)
    check_reopens(machine)
    assert machine.revision == 3 + 8 * len(requests)
    if method != "td":
        machine.apply([Record("uid", 99, Kind.SOLVE, payload=machine.solution(None))])
        check_reopens(machine)


@settings(max_examples=200)
@given(methods, edits | st.integers(0, 2**20).map(lambda at: [(at, b"", 2**20)]))
def test_a_checkpoint_with_damaged_bytes_is_refused_or_means_the_same(method, changes):
    try:
        machine = opened(edited(sound_file(method), changes))
    except ilstd.Damaged:
        return
    assert state_of(machine) == state_of(opened(sound_file(method)))


@pytest.mark.long
def test_every_flipped_byte_of_a_checkpoints_directory_is_noticed_or_harmless():
    """The zip format's own records have no checksum."""
    sound = sound_file("default")
    expected, refused = state_of(opened(sound)), 0
    for at in range(sound.index(b"PK\x01\x02"), len(sound)):
        try:
            machine = opened(edited(sound, [(at, bytes([sound[at] ^ 1 << at % 8]), 1)]))
        except ilstd.Damaged:
            refused += 1
        else:
            assert state_of(machine) == expected
    assert refused > 100


def use_if_accepted(contents):
    try:
        machine = opened(saved(contents))
    except (ilstd.Damaged, ilstd.LimitExceeded):
        return
    if machine.learner.settings.features == FEATURES:
        check_answers(machine)
        machine.writers.setdefault("w", 0)
        ingest(machine, sound_request(2))
        check_answers(machine)
        machine.apply([Record("uid", 99, Kind.CLOSE, "w")])
        assert "w" not in state_of(machine)[0]["writers"]


@pytest.mark.long
@settings(max_examples=3000 if SOAK else 300)
@given(methods, st.data())
def test_a_well_formed_checkpoint_with_wrong_arrays(method, data):
    contents = checkpoint.read(io.BytesIO(sound_file(method)), "the file")
    places = [
        (name, field)
        for name, array in contents.arrays.items()
        for field in array.dtype.names or [None]
        if array.size
    ]
    name, field = data.draw(st.sampled_from(places))
    array = contents.arrays[name] = contents.arrays[name].copy()
    column = array[field] if field else array
    match data.draw(st.sampled_from(["one", "one", "one", "all", "all", "shape", "type", "gone"])):
        case "shape":
            contents.arrays[name] = array[1:]
        case "type":
            contents.arrays[name] = np.zeros(array.shape, data.draw(st.sampled_from("?fcUi")))
        case "gone":
            del contents.arrays[name]
        case extent:
            value = np.array(data.draw(floats if column.dtype.kind == "f" else wholes))
            at = slice(None) if extent == "all" else data.draw(st.integers(0, column.size - 1))
            column.flat[at] = value.astype(column.dtype)
    use_if_accepted(contents)


@pytest.mark.long
@settings(max_examples=200)
@given(methods, st.data())
def test_a_well_formed_checkpoint_with_a_wrong_header(method, data):
    contents = checkpoint.read(io.BytesIO(sound_file(method)), "the file")

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    listed = list(places(contents.header))
    node, key = listed[data.draw(st.integers(0, len(listed) - 1))]
    others = st.sampled_from([None, True, "", "w", "TD", [], ["w", "w"], {}, {"type": "LSTD"}])
    node[key] = copy.deepcopy(data.draw(wholes | floats | others))
    use_if_accepted(contents)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with np.load(io.BytesIO(sound_file("default"))) as archive:
        np.savez(tmp_path / "pickled.npz", **{**archive, "theta": np.array([Trap()])})
    with pytest.raises(ilstd.Damaged):
        ilstd.Evaluator.load(tmp_path / "pickled.npz")
    assert not (tmp_path / "sprung").exists()
