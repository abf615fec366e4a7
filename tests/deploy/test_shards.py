"""Three servers behind a real HAProxy."""

import contextlib
import signal
import zlib

import grpc
import numpy as np
import pytest

import ilstd
from ilstd.stream.loop import loop
from ilstd.stream.states import Event
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.deploy.cluster import SETTINGS, Agent, Cluster, session_on
from tests.deploy.loopback import eventually
from tests.support.streams import random_stream


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.upgrade(shards=3)
        yield running


@pytest.fixture
def client(cluster):
    with cluster.connect() as connected:
        yield connected


def test_sessions_are_routed_by_crc32_and_listed_from_every_shard(cluster, client):
    names = [f"routed-{number}" for number in range(24)] + ["A", "x" * 128, "a.b_c-9"]
    for name in names:
        client.create_session(name, **SETTINGS)
    held = cluster.held()
    for index in range(3):
        expected = {name for name in names if zlib.crc32(name.encode()) % 3 == index}
        assert expected
        assert held[index] & set(names) == expected
    assert [session.name for session in client.sessions()] == sorted(set.union(*held))


def test_a_shard_refuses_anothers_session_and_names_its_owner(cluster, name):
    with (
        cluster.connect(cluster.shards[0].address) as direct,
        pytest.raises(ilstd.WrongShard, match="belongs to shard 2/3, and this is shard 0/3"),
    ):
        direct.create_session(session_on(name, of3=2), **SETTINGS)


def test_a_call_without_the_header_is_told_to_send_it(client):
    with pytest.raises(grpc.RpcError) as refusal:
        EvaluatorServiceStub(client._connection.channel).GetSession(
            pb.GetSessionRequest(name="any"), timeout=60
        )
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "ilstd-session" in refusal.value.details()


def test_errors_keep_their_kind_through_the_proxy(client, name):
    with pytest.raises(ilstd.NotFound, match=name):
        client.session(name)
    writer = client.create_session(name, **SETTINGS).writer()
    client.delete_session(name)
    with pytest.raises(ilstd.NotFound), writer:
        writer.add(ilstd.sparse([1]), 1.0, ilstd.sparse([2]))


def test_a_merge_across_shards_equals_one_session_fed_everything(client, name):
    whole, sources = ilstd.Evaluator(**SETTINGS), []
    for index in range(3):
        stream = random_stream(index, 600, SETTINGS["features"])
        stream.options["lane"] += index
        stream.feed(whole)
        sources.append(client.create_session(session_on(name, of3=index), **SETTINGS))
        with sources[-1].writer() as writer:
            stream.feed(writer)
    whole.solve()
    merged = client.merge_sessions(name, sources)
    assert merged.stats().steps == 1800
    np.testing.assert_allclose(merged.weights(), whole.weights(), rtol=1e-6)


@pytest.mark.long
def test_batches_and_checkpoints_of_many_messages_pass_through(client, name, tmp_path):
    rows = np.random.default_rng(0).integers(0, 100_000, (60_001, 3))
    session = client.create_session(name, features=100_000, gamma=0.5)
    with session.writer() as writer:
        writer.add_batch(ilstd.sparse(rows[:-1]), np.ones(60_000), ilstd.sparse(rows[1:]))
    session.save(tmp_path / "large.npz")
    assert (tmp_path / "large.npz").stat().st_size > 2**22
    copy = client.restore_session(f"{name}-copy", tmp_path / "large.npz")
    np.testing.assert_array_equal(copy.weights(), session.weights())
    with pytest.raises(ilstd.AlreadyExists):  # Refused while the client is still sending.
        client.restore_session(name, tmp_path / "large.npz")
    for each in (session, copy):
        client.delete_session(each.name)


def test_one_client_may_hold_over_a_hundred_writers_open(client, name):
    session = client.create_session(name, **SETTINGS)
    with contextlib.ExitStack() as opened:
        for _ in range(110):
            opened.enter_context(session.writer()).add(ilstd.sparse([1]), 1.0, ilstd.sparse([2]))
    assert session.stats().steps == 110


def test_the_streams_of_a_client_that_has_gone_are_freed(cluster, name):
    def streams():
        return cluster.shards[1].samples("ilstd_streams")[0].value

    client = cluster.connect()
    writer = client.create_session(session_on(name, of3=1), **SETTINGS).writer()
    assert streams() >= 1
    cut = []
    loop.post(lambda: cut.extend(writer._sender._line.close()))  # As if its process had died.
    eventually(lambda: cut and streams() == 0)
    loop.post(lambda: cut[0].handle(Event.STOPPED))
    client.close()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:a phi is not")
def test_a_killed_shard_holds_up_only_its_own_writers_which_lose_nothing(cluster, client, name):
    agents = [Agent(client, session_on(name, of3=index), index) for index in range(3)]
    for agent in agents:
        agent.advance()
    victim = zlib.crc32(b"shard-0") % 3  # Where the header of a health check points.
    cluster.shards[victim].kill()

    def reported_down():
        with cluster.connect(retry_for=0) as hasty, pytest.raises(ilstd.Unavailable) as refusal:
            hasty.create_session(agents[victim].session.name, **SETTINGS)  # Never failed over.
        return f"shard {victim} is down" in str(refusal.value)

    eventually(reported_down)
    client.wait_until_ready(60)
    for agent in agents[:victim] + agents[victim + 1 :]:
        agent.advance()
        assert np.isfinite(agent.session.value(ilstd.sparse([1])))
    cluster.shards[victim].start()
    for agent in agents:
        agent.advance()
        agent.finish()


@pytest.mark.filterwarnings("ignore:a phi is not")
def test_writers_lose_nothing_when_the_proxy_is_killed(cluster, client, name):
    agent = Agent(client, name, 0)
    agent.advance()
    cluster.restart_proxy()
    agent.advance()
    agent.finish()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:a phi is not")
def test_the_streams_of_a_shard_that_hangs_are_cut(cluster, client, name):
    agent, process = Agent(client, session_on(name, of3=1), 0), cluster.shards[1].process
    agent.advance()
    process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: agent.writer._sender.state.name != "STREAMING")
    finally:
        process.send_signal(signal.SIGCONT)
    agent.advance()
    agent.finish()
