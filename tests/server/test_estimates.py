"""A session's error bars are an evaluator's, to the bit."""

import grpc
import numpy as np
import pytest

import ilstd
from ilstd_lab.bench.chains import Chain
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.support.servers import unchanged
from tests.support.streams import random_stream

CHAIN = Chain()


def taught(client, name, run, **settings):
    session = client.create_session(name, **run.settings, **settings)
    with session.writer() as writer:
        run.feed(writer)
    return session


def assert_same(session, evaluator, states):
    estimates = session.estimates(states, 0.9)
    assert np.isfinite(estimates.high).any()
    assert estimates == evaluator.estimates(states, 0.9)
    assert session.forecasts(states, 0.9) == evaluator.forecasts(states, 0.9)
    assert session.stats().surprise == evaluator.stats().surprise
    for over in (None, "starts", "visits"):
        assert session.policy_value(0.8, over=over) == evaluator.policy_value(0.8, over=over)
    assert session.stats().policy_value_low == evaluator.stats().policy_value_low


@pytest.mark.slow
def test_every_kind_of_session_gives_the_same_bits_before_and_after_a_kill(start_server):
    server, cases = start_server(), []
    with ilstd.connect(server.address) as client:
        for form, more in (("sparse", {"half_life": 700}), ("dense", {"lam": 0.5}), ("raw", {})):
            run = CHAIN.stream(1200, 0, lanes=2, exploring=0.3, form=form)
            session = taught(client, form, run, **more)
            session.checkpoint()
            evaluator, later = run.learn(**more), CHAIN.stream(50, 1, form=form)
            assert_same(session, evaluator, run.scored)
            with session.writer() as writer:
                for target in (writer, evaluator):
                    target.add_batch(later.phi, later.reward, later.next_phi, lane=7)
            cases.append((session, evaluator, run.scored))
            assert_same(*cases[-1])
        server.kill()
        server.start()
        for case in cases:
            assert_same(*case)


def test_several_signals_and_more_rows_than_a_message_holds(client, name):
    stream, settings = random_stream(0, 600, 6, signals=40), {"features": 6, "gamma": 0.9}
    session = client.create_session(name, signals=40, **settings)
    evaluator = ilstd.Evaluator(signals=40, **settings)
    with session.writer() as writer:
        stream.feed(writer)
    stream.feed(evaluator)
    with unchanged(session):
        assert_same(session, evaluator, np.tile(np.eye(6), (300, 1)))
    assert session.estimate(np.eye(6)[0]).low.shape == (40,)


def test_a_reset_forgets_the_intervals(client, name):
    session = taught(client, name, CHAIN.stream(1500, 0))
    assert np.isfinite(session.estimate(ilstd.sparse([0])).high)
    session.reset()
    assert session.estimate(ilstd.sparse([0])).high == session.policy_value().high == np.inf


def test_a_merged_session_is_surer_than_its_sources_and_still_right(client, name):
    runs = [CHAIN.stream(2000, seed) for seed in range(4)]
    sources = [taught(client, f"{name}-{at}", run) for at, run in enumerate(runs)]
    merged = client.merge_sessions(name, sources)
    whole = merged.estimates(runs[0].scored, 0.99)
    parts = [source.estimates(runs[0].scored).standard_error for source in sources]
    assert 0.35 < np.median(whole.standard_error / np.mean(parts, axis=0)) < 0.7
    assert np.mean((whole.low < CHAIN.values) & (CHAIN.values < whole.high)) >= 0.9
    assert merged.policy_value(0.99).low < CHAIN.mean_value < merged.policy_value(0.99).high


def test_other_languages_get_plain_numbers_at_95_percent(client, channel, name):
    session, stub = taught(client, name, CHAIN.stream(1500, 0)), EvaluatorServiceStub(channel)
    states = {"vectors": [{"indices": [3]}, {"indices": [5]}]}
    answer = stub.BatchGetEstimates(pb.BatchGetEstimatesRequest(name=name, plain=states))
    expected = session.estimates(ilstd.sparse([[3], [5]]))
    assert (answer.level, list(answer.low)) == (0.95, expected.low.tolist())
    assert stub.GetPolicyValue(pb.GetPolicyValueRequest(name=name)).high == [
        session.policy_value().high
    ]
    ranges = stub.BatchGetForecasts(pb.BatchGetForecastsRequest(name=name, plain=states))
    assert list(ranges.high) == session.forecasts(ilstd.sparse([[3], [5]])).high.tolist()
    for level in (0, 1, 95, np.nan):
        with pytest.raises(grpc.RpcError, match="level must be") as refusal:
            stub.GetPolicyValue(pb.GetPolicyValueRequest(name=name, level=level))
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_td_and_a_diverged_session_say_why_they_give_no_interval(client, name):
    run = CHAIN.stream(1500, 0)
    session = taught(client, name, run, method=ilstd.TD(ilstd.Schedule(0.1, 100)))
    with pytest.raises(ilstd.InvalidInput, match="TD keeps no A"):
        session.estimate(ilstd.sparse([0]))
    assert np.isfinite(session.policy_value().high)
    wild = taught(client, f"{name}-wild", run, method=ilstd.TD(step=ilstd.Schedule(1e4, 1e6)))
    with pytest.raises(ilstd.Diverged):
        wild.policy_value()
