"""Raw observations as a client in another language sends them, with none of our client's checks."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ilstd
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_proto.batches import decode_batch, encode_batch
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.support.servers import served_bits, unchanged
from tests.support.wire import RawStream, plain, refusal, translated

SETTINGS = ilstd.Settings.of({"gamma": 0.9})


def vector(**cells):
    kinds = {str: "label", int: "number", float: "number"}
    listed = [{"name": k} | ({} if v is None else {kinds[type(v)]: v}) for k, v in cells.items()]
    return {"cells": listed}


def row(phi, next_phi=None):
    return {"phi": phi, "rewards": [1], "next_phi": next_phi, "terminated": next_phi is None}


def packed(values, rows=1, **more):
    phi = {"rows": rows, "values": np.array(values, float).tobytes(), **more}
    ends = {"next_phi": {"rows": rows}, "flags": b"\1" * rows, "rewards": np.ones(rows).tobytes()}
    return {"sequence": 1, "packed": {"phi": phi, **ends}}


@pytest.fixture
def session(client, name):
    session = client.create_session(name, gamma=0.9)
    with session.writer() as writer:
        writer.add({"level": 1, "mode": "idle"}, 1.0, None, terminated=True)
    return session


def test_settings_with_only_gamma_mean_auto_and_every_form_of_cells_is_taken(channel, client, name):
    stub = EvaluatorServiceStub(channel)
    created = stub.CreateSession(pb.CreateSessionRequest(name=name, settings={"gamma": 0.9}))
    assert (created.settings.WhichOneof("encoder"), created.settings.lam) == ("auto", 0.9)
    first, second = vector(level=2, mode="7"), vector(mode="fill", level=None)
    with RawStream(channel) as stream:
        stream.open(name)
        stream.ask(batch=plain(1, row(first, second), row(second)))
        stream.ask(batch=plain(2, row({"values": [math.nan, 7]})))
        labels = [{"column": 0, "text": "unused"}, {"column": 0, "text": "fill"}]
        columns = {"names": ["mode", "other", "level"], "labels": labels}
        stream.ask(batch=packed([1, 99, 4], columns=columns) | {"sequence": 3})
    evaluator = ilstd.Evaluator(gamma=0.9)
    rows = [{"level": x, "mode": m} for x, m in [(2, 7), (None, "fill"), (None, 7), (4, "fill")]]
    rows[0]["mode"] = "7"
    evaluator.add_batch(rows, 1.0, [rows[1], None, None, None], terminated=[0, 1, 1, 1])
    assert np.array_equal(client.session(name).weights(), evaluator.weights())
    answer = stub.GetValue(pb.GetValueRequest(name=name, phi=second))
    assert answer.values == [evaluator.value(rows[1])]
    schema = stub.GetEncoder(pb.GetEncoderRequest(name=name)).schema
    assert [label.text for label in schema.labels] == ["7", "fill"]


LABEL = {"labels": [{"column": 1, "text": "idle"}]}


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (plain(1, row(vector(level=1))), "no column named 'mode'"),
        (plain(1, row(vector(level="high", mode="new"))), "'level'.* holds numbers"),
        (plain(1, row(vector(level=1, mode=0.5))), "'mode'.* holds labels"),
        (plain(1, row(vector(level=math.inf, mode="new"))), "'level' of phi is inf"),
        (plain(1, row(vector(level=1, mode="x" * 300))), "limit of 256"),
        (plain(1, row({"values": [1, 2, 3]})), "3 columns but the session takes 2"),
        (plain(1, row({"values": [1, 2]}), row({"values": [1]})), "row 1: phi has 1"),
        (plain(1, row({"values": [1, 2]}, {})), "only when terminated"),
        (plain(1, row({})), "no cells"),
        (plain(1, row({"indices": [1]})), "has indices.*Auto"),
        (plain(1, row({"cells": [{"name": "level"}, {}]})), "each have a name"),
        (plain(1, row({"values": [1, 2], "history": [{"values": [1, 2]}]})), "for queries"),
        (packed([1, 2, 3], rows=2), "do not fill 2 rows"),
        (packed([]), "0 columns but the session takes 2"),
        (packed([1, 1], columns=LABEL), "not the index of one of its labels"),
        (packed([1, -math.inf], columns=LABEL), "not the index of one of its labels"),
        (packed([1], columns=LABEL), "1 columns but a label in 1"),
        (packed([1, 2], columns={"names": ["a", "a"]}), "two columns are named"),
        (packed(np.zeros(5000)), "limit of 4,096"),
        (packed(np.c_[np.ones(1024), np.arange(1024)], rows=1024), "'mode'.*limit of 1,024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_observation_is_refused_and_changes_nothing(session, channel, batch, cause):
    before = session.encoder
    with unchanged(session):
        refusal(channel, session.name, ilstd.InvalidInput, cause, batch=batch)
    assert session.encoder == before


def test_cells_are_refused_where_they_would_be_ignored(client, channel, name):
    client.create_session(name, gamma=0.9, features=2)
    refusal(channel, name, ilstd.InvalidInput, "only.*Auto", batch=plain(1, row(vector(a=1, b=2))))
    with pytest.raises(ilstd.InvalidInput, match=r"only.*Auto"), translated():
        EvaluatorServiceStub(channel).GetValue(pb.GetValueRequest(name=name, phi=vector(a=1)))


def test_a_batch_is_held_to_those_that_are_not_yet_learnt_and_never_reaches_the_journal(
    start_server,
):
    server = start_server()
    with ilstd.connect(server.address) as client:
        session = client.create_session("racing", gamma=0.9)
        with RawStream(client._connection.channel) as stream:
            stream.open("racing")
            stream.send(batch=packed(np.random.default_rng(0).random((2000, 3)), rows=2000))
            stream.send(batch=packed([1, 2]) | {"sequence": 2})
            assert stream.receive().sequence == 1
            with pytest.raises(ilstd.InvalidInput, match="2 columns but the session takes 3"):
                stream.receive()
        before = served_bits(session)
        server.restart()
        assert served_bits(session) == before
        with pytest.raises(ilstd.InvalidInput, match="takes 3"), session.writer() as writer:
            writer.add([1, 2], 1.0, [1, 2])
        session.reset()
        with session.writer() as writer:
            writer.add([1, 2], 1.0, [1, 2])
        assert (session.stats().steps, session.values([[1, 2]]).shape) == (1, (1,))


@pytest.mark.parametrize("settings", [{}, {"features": 2}], ids=["auto", "plain"])
def test_writers_that_start_together_may_order_their_columns_differently(client, name, settings):
    session = client.create_session(name, gamma=0, **settings)
    evaluator = ilstd.Evaluator(gamma=0, **settings)
    writers = session.writer(), session.writer()
    for writer, state in zip(writers, ({"a": 1, "b": 0}, {"b": 2, "a": 0}), strict=True):
        with writer:
            for feed in (writer, evaluator):
                feed.add(state, 3.0, None, terminated=True)
    assert np.array_equal(session.weights(), evaluator.weights())
    assert client.session(name).value({"b": 2, "a": 0}) == evaluator.value([0, 2])


CELLS = st.tuples(
    st.none() | st.floats(-1e6, 1e6), st.none() | st.sampled_from(["a", "b", "", "é"]), st.none()
)


@given(st.lists(st.tuples(CELLS, st.booleans()), min_size=1, max_size=50), st.integers(1, 50))
def test_the_schema_and_the_cells_do_not_depend_on_batching_or_on_the_wire(steps, size):
    states, ended = map(list, zip(*steps, strict=True))
    given = states, 1.0, states[1:] + states[:1]
    whole = make_batch(SETTINGS, ilstd.Limits(), *given, terminated=ended)
    expected = (schema := SETTINGS.encoding.schema).after(whole)
    cells = expected.conform(whole).next_phi.cells
    for start in range(0, len(whole), size):
        data = encode_batch(whole.part(start, min(start + size, len(whole))), 1, Prediction.NONE)
        part = decode_batch(pb.IngestRequest.FromString(data).batch, SETTINGS, ilstd.Limits())
        schema = schema.after(part)
        np.testing.assert_array_equal(schema.conform(part).next_phi.cells, cells[start:][:size])
    assert schema == expected
