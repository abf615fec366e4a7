"""A writer's forecasts are an evaluator's, to the bit."""

import asyncio

import grpc
import numpy as np
import pytest

import ilstd
from ilstd import aio
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub

X = np.random.default_rng(0).normal(size=(421, 3))
ROW = {"phi": {"values": [1]}, "rewards": [1], "next_phi": {"values": [1]}}


def forecasts_of(target, signals):
    rewards, ends = X[1:, :signals], np.arange(420) % 9 == 8
    for at in (slice(0, 390), *range(390, 410), slice(410, 415), slice(415, 420)):
        feed = target.replay if at in (slice(0, 390), slice(415, 420)) else target.step
        yield feed(X[:-1][at], rewards[at], X[1:][at], terminated=ends[at], level=0.9)


@pytest.mark.parametrize("signals", [1, 2])
@pytest.mark.parametrize("more", [{"features": 3}, {"encoder": ilstd.Auto(size=16, history=True)}])
def test_steps_and_replays_give_the_same_forecasts(client, name, signals, more):
    settings = {"gamma": 0.5, "signals": signals, **more}
    expected = list(forecasts_of(ilstd.Evaluator(**settings), signals))
    assert np.isfinite(expected[-1].high).all() and expected[-1].surprise.all()
    with client.create_session(name, **settings).writer() as writer:
        assert list(forecasts_of(writer, signals)) == expected


def test_an_asyncio_writer_gets_forecasts_with_the_session_s_warnings(server, name):
    phi = np.random.default_rng(0).normal(size=(2, 200, 3))  # No row follows the last.
    evaluator = ilstd.Evaluator(features=3, gamma=0.5)
    expected = evaluator.step(phi[0], X[:200, 0], phi[1], level=0.9)
    assert "broken_episodes" in [warning.code for warning in expected.warnings]

    async def main():
        async with aio.connect(server.address) as client:
            session = await client.create_session(name, features=3, gamma=0.5)
            async with session.writer() as writer:
                assert await writer.step(phi[0], X[:200, 0], phi[1], level=0.9) == expected
            assert await session.forecasts(X) == evaluator.forecasts(X)

    asyncio.run(main())


def test_a_replay_of_more_forecasts_than_a_message_holds(client, name):
    settings, ones = {"features": 1, "gamma": 0.5, "signals": 64}, np.ones((3000, 1))
    given = ones, np.random.default_rng(0).normal(size=(3000, 64)), ones
    with client.create_session(name, **settings).writer() as writer:
        found = writer.replay(*given, level=0.9)
    assert found == ilstd.Evaluator(**settings).replay(*given, level=0.9)


def sent(channel, name, level):
    batch = {"sequence": 1, "plain": {"transitions": [ROW]}, "prediction": 1, "level": level}
    opening = {"name": name, "writer_id": "w"}
    requests = [pb.IngestRequest(open=opening), pb.IngestRequest(batch=batch)]
    return list(EvaluatorServiceStub(channel).Ingest(iter(requests)))[1]


def test_other_languages_get_four_numbers_a_row_and_a_bad_level_teaches_nothing(
    client, channel, name
):
    session = client.create_session(name, features=1, gamma=0.0)
    for level in (0, 1, np.nan):
        with pytest.raises(grpc.RpcError, match="level must be"):
            sent(channel, name, level)
    assert session.stats().steps == 0
    for _ in ("sent", "sent again"):
        assert sent(channel, name, 0.9).values == [session.value([1]), np.inf, np.inf, 0]
        session.checkpoint()
    assert session.stats().steps == 1


def test_a_session_with_actions_refuses_them(client, channel, name):
    client.create_session(name, features=1, gamma=0.5, actions=2)
    request = pb.BatchGetForecastsRequest(name=name, plain={"vectors": [ROW["phi"]]})
    with pytest.raises(grpc.RpcError, match="actions gives no forecasts"):
        EvaluatorServiceStub(channel).BatchGetForecasts(request)
