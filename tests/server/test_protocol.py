"""The server checks everything itself, whatever the client: these tests speak raw gRPC."""

import json
import math
import subprocess

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import ilstd
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.support.programs import need
from tests.support.servers import served_bits, unchanged
from tests.support.wire import PREFIX, RawStream, plain, refusal, transition, translated

SERVICE = pb.DESCRIPTOR.services_by_name["EvaluatorService"]
SETTINGS = {"features": 4, "gamma": 0.9, "lam": 0.5}


@pytest.fixture
def session(client, name):
    return client.create_session(name, **SETTINGS)


@pytest.fixture
def stub(channel):
    return EvaluatorServiceStub(channel)


def u4(*values):
    return np.array(values, "<u4").tobytes()


def f8(*values):
    return np.array(values, "<f8").tobytes()


def packed(**columns):
    """A valid packed batch of two rows, but for `columns`."""
    rows = {"rows": 2, "indices": u4(0, 1)}
    return {
        "sequence": 1,
        "packed": {"phi": rows, "rewards": f8(1, 2), "next_phi": rows, **columns},
    }


def test_plain_packed_and_dense_forms_teach_the_same(client, channel, name):
    first, second = {"indices": [0, 2], "values": [1, 0.5]}, {"indices": [3]}
    forms = {
        "plain": plain(
            1,
            {"phi": first, "rewards": [1], "next_phi": second, "lane": 7, "ratio": 2},
            {"phi": second, "rewards": [2], "terminated": True, "lane": 7},
        ),
        **{
            form: packed(
                phi={"rows": 2, **phi},
                next_phi={"rows": 2, "lengths": u4(1, 0), "indices": u4(3)},
                flags=bytes([0, 1]),
                lanes=u4(7, 7),
                ratios=f8(2, 1),
            )
            for form, phi in {
                "packed": {"lengths": u4(2, 1), "indices": u4(0, 2, 3), "values": f8(1, 0.5, 1)},
                "dense": {"values": f8(1, 0, 0.5, 0, 0, 0, 0, 1)},
            }.items()
        },
    }
    learnt = []
    for form, batch in forms.items():
        session = client.create_session(f"{name}-{form}", **SETTINGS)
        with RawStream(channel) as stream:
            stream.open(session.name)
            assert stream.ask(batch=batch).sequence == stream.ask(close={}).sequence == 1
        assert session.weights().any()
        learnt.append(served_bits(session))
    assert learnt[0] == learnt[1] == learnt[2]


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ({"phi": {"indices": [4]}}, "phi has index 4, outside 0 to 3"),
        ({"next_phi": {"indices": [2**32 - 1]}}, "4294967295"),
        ({"phi": {"indices": [0], "values": [math.nan]}}, "phi at 0 is nan"),
        ({"phi": {"indices": [0, 1], "values": [1]}}, "values has shape"),
        ({"phi": {"values": [1, 2]}}, "phi is dense, so it must have 4 values"),
        ({"phi": None}, "phi is missing"),
        ({"next_phi": None}, "next_phi may be left out only when terminated"),
        ({"rewards": []}, "0 rewards, not 1"),
        ({"rewards": [math.inf]}, "reward is inf"),
        ({"discount": 1.5}, "discount is 1.5"),
        ({"ratio": -1}, "ratio is -1"),
        ({"lane": 2**31}, "lane is 2147483648"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_plain_batch_with_one_bad_row_is_refused_whole(session, channel, fault, report):
    with unchanged(session):
        batch = plain(1, transition(), transition(**fault))
        error = refusal(
            channel, session.name, ilstd.InvalidInput, f"row 1: .*{report}", batch=batch
        )
    assert error.code == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ({"phi": {"rows": 2, "indices": u4(0, 9)}}, "row 1: phi has index 9"),
        ({"phi": {"rows": 2, "indices": u4(0, 1)[:-1]}}, "phi.indices has 7 bytes"),
        ({"phi": {"rows": 2, "indices": u4(0, 1, 2)}}, "do not fill its 2 rows"),
        ({"phi": {"rows": 2, "indices": u4(0, 1), "lengths": u4(2)}}, "phi.lengths has 4 bytes"),
        ({"phi": {"rows": 2, "indices": u4(0, 1), "lengths": u4(2**32 - 1, 3)}}, "do not fill"),
        ({"phi": {"rows": 2, "indices": u4(0, 1), "values": f8(1)}}, "phi.values has 8 bytes"),
        ({"phi": {"rows": 2, "values": f8(1, 2, 3)}}, "dense phi.values has 24 bytes, not 64"),
        ({"phi": {"rows": 2**32 - 1}}, "max-batch-rows"),
        ({"next_phi": {"rows": 3}}, "phi has 2 rows but next_phi has 3"),
        ({"rewards": b""}, "rewards are missing"),
        ({"rewards": f8(1, math.nan)}, "row 1: reward is nan"),
        ({"flags": bytes([0, 4])}, "row 1: flags is 4"),
        ({"lanes": u4(0)}, "lanes has 4 bytes, not 8"),
        ({"discounts": f8(1, math.nan)}, "row 1: discount is nan"),
        ({"ratios": f8(1, math.inf)}, "row 1: ratio is inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_packed_batch_is_refused_whole(session, channel, fault, report):
    with unchanged(session):
        refusal(channel, session.name, ilstd.InvalidInput, report, batch=packed(**fault))


def test_batches_before_a_refusal_are_all_acknowledged_and_none_after_it_is_learnt(
    session, channel
):
    for attempt in range(1, 31):
        with RawStream(channel) as stream:
            stream.send(open={"name": session.name, "writer_id": f"w{attempt}"})
            for number in range(1, 9):
                stream.send(batch=plain(number, transition(9 if number == 6 else 0)))
            assert [stream.receive().sequence for _ in range(6)] == [0, 1, 2, 3, 4, 5]
            with pytest.raises(ilstd.InvalidInput):
                stream.receive()
        assert session.stats().steps == 5 * attempt


def test_requests_out_of_turn_are_refused(session, channel):
    name = session.name
    with unchanged(session):
        for first, kind, report in [
            ({"batch": plain(1)}, ilstd.InvalidInput, "must begin with `open`"),
            ({"open": {"name": name, "writer_id": "../w"}}, ilstd.InvalidInput, "writer_id"),
            ({"open": {"name": "nobody", "writer_id": "w"}}, ilstd.NotFound, "no session"),
            ({"open": {"name": name, "uid": "0", "writer_id": "w"}}, ilstd.NotFound, "deleted"),
        ]:
            with RawStream(channel) as stream, pytest.raises(kind, match=report):
                stream.ask(**first)
        for later, report in [
            ({"open": {"name": name, "writer_id": "w"}}, "only `batch` and `close`"),
            ({"batch": plain(0)}, "numbered from 1"),
            ({"batch": {**plain(1), "prediction": 9}}, "prediction 9 is unknown"),
            ({"data": b"\xff\xff"}, "not a valid IngestRequest"),
        ]:
            refusal(channel, name, ilstd.InvalidInput, report, **later)


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_bytes_that_are_no_request_are_the_clients_fault(channel, method):
    with pytest.raises(ilstd.InvalidInput, match="not a valid"), translated():
        list(channel.stream_stream(PREFIX + method.name)(iter([b"\xff\xff"]), timeout=60))


@pytest.mark.parametrize(
    ("settings", "report"),
    [
        ({"features": 4}, "gamma"),
        ({"gamma": 1, "auto": {"size": 10**6}}, "size"),
        ({"features": 4, "gamma": math.nan}, "gamma"),
        ({"features": 2**31, "gamma": 1}, "features"),
        ({**SETTINGS, "signals": 0}, "signals"),
        ({**SETTINGS, "td": {}}, "step"),
        ({**SETTINGS, "ilstd": {"selection_rule": "best"}}, "selection"),
        ({**SETTINGS, "lstd": {"omega": 0}}, "omega"),
        ({"gamma": 1, "tiles": {}}, "low"),
        ({"gamma": 1, "tiles": {"low": [0], "high": [1], "groups": [{"columns": [3]}]}}, "group"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_create_nothing(stub, client, name, settings, report):
    with pytest.raises(ilstd.InvalidInput, match=report), translated():
        stub.CreateSession(pb.CreateSessionRequest(name=name, settings=settings))
    with pytest.raises(ilstd.NotFound):
        client.session(name)


@pytest.mark.parametrize("bad", ["", "../escape", "/tmp/x", "a\0b", "é" * 5000], ids=range(5))
def test_a_name_cannot_be_a_path(stub, bad):
    with pytest.raises(ilstd.InvalidInput, match="session name"), translated():
        stub.CreateSession(pb.CreateSessionRequest(name=bad, settings=SETTINGS))
    with pytest.raises(ilstd.InvalidInput, match="session name"), translated():
        stub.ImportSession(iter([pb.ImportSessionRequest(name=bad)]))


def test_bad_queries_and_solves_are_refused(session, stub):
    name = session.name
    for call, request in [
        (stub.GetValue, pb.GetValueRequest(name=name, phi={"indices": [4]})),
        (stub.GetValue, pb.GetValueRequest(name=name, phi={"values": [math.inf, 0, 0, 0]})),
        (stub.BatchGetValues, pb.BatchGetValuesRequest(name=name, packed={"indices": u4(0)})),
        (stub.BatchGetCoverage, pb.BatchGetCoverageRequest(name=name, packed={"rows": 2**31})),
        (stub.SolveSession, pb.SolveSessionRequest(name=name, ridge=math.nan)),
        (stub.ResetSession, pb.ResetSessionRequest(name=name, request_id="x" * 129)),
    ]:
        with pytest.raises(ilstd.InvalidInput), translated():
            call(request)
    assert not stub.BatchGetValues(pb.BatchGetValuesRequest(name=name)).values
    assert stub.GetSession(pb.GetSessionRequest(name=name)).revision == 1


def test_an_upload_that_is_not_whole_creates_nothing(stub, client, name, tmp_path):
    ilstd.Evaluator(**SETTINGS).save(tmp_path / "sound.npz")
    sound = (tmp_path / "sound.npz").read_bytes()
    whole = {"chunk": sound, "end_of_file": True}
    for parts, kind, report in [
        ([whole], ilstd.InvalidInput, "without `finish`"),
        ([{"chunk": sound, "finish": True}], ilstd.InvalidInput, "end_of_file"),
        ([whole, {**whole, "finish": True}], ilstd.InvalidInput, "at most 1"),
        ([{**whole, "chunk": sound[:-50], "finish": True}], ilstd.Damaged, "uploaded file"),
        ([{**whole, "finish": True, "mode": "MODE_MOVE"}], ilstd.Damaged, "uploaded file"),
        ([{**whole, "finish": True, "mode": 9}], ilstd.InvalidInput, "mode 9"),
    ]:
        with pytest.raises(kind, match=report), translated():
            stub.ImportSession(pb.ImportSessionRequest(name=name, **part) for part in parts)
    with pytest.raises(ilstd.NotFound):
        client.session(name)


def test_health_and_reflection(channel):
    for service in ("", SERVICE.full_name):
        request = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(channel).Check(request)
        assert answer.status == answer.SERVING
    ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    (listed,) = ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    assert SERVICE.full_name in [each.name for each in listed.list_services_response.service]


def test_grpcurl_can_teach_and_ask_with_no_proto_files(server, session):
    def grpcurl(method, *messages):
        command = [need("grpcurl"), "-plaintext", "-d", "@", server.address, PREFIX[1:] + method]
        given = "".join(map(json.dumps, messages))
        return subprocess.run(command, input=given, text=True, capture_output=True, check=True)

    opening = {"open": {"name": session.name, "writer_id": "curl"}}
    grpcurl("Ingest", opening, {"batch": plain(1)}, {"close": {}})
    answer = grpcurl("GetValue", {"name": session.name, "phi": {"indices": [0]}})
    assert json.loads(answer.stdout)["values"] == [session.value(ilstd.sparse([0]))] != [0]
