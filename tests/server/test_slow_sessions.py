"""Sessions whose batches take far longer than any test, and what goes on beside them."""

import contextlib

import numpy as np
import pytest

import ilstd
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_lab.bench import workloads
from ilstd_proto.batches import encode_batch
from tests.support.servers import eventually
from tests.support.wire import RawStream

pytestmark = pytest.mark.slow
STATE, ROWS = ilstd.sparse([0]), 40_000
COMMITS = "journal_duration_seconds_count"
WORK = workloads.scattered(ROWS, 2000, 8, 0)
SETTINGS = WORK.settings | {"lam": 0.9, "half_life": 10}


@contextlib.contextmanager
def stalled(server, client, *names):
    """Sessions that have each journalled one batch, and are far from having learnt it."""
    given = ilstd.Settings.of(SETTINGS), ilstd.Limits(), WORK.phi, WORK.reward, WORK.next_phi
    data = encode_batch(make_batch(*given), 1, Prediction.NONE)
    with contextlib.ExitStack() as streams:
        sessions = [client.create_session(name, **SETTINGS) for name in names]
        for session in sessions:
            stream = streams.enter_context(RawStream(client._connection.channel))
            stream.open(session.name)
            commits = server.metric(COMMITS)
            stream.send(data)
            eventually(lambda session=session: session.stats().backlog == ROWS)
            eventually(lambda commits=commits: server.metric(COMMITS) > commits)
        yield sessions


def learn_a_step(session):
    with session.writer() as writer:
        return writer.step(STATE, 1.0, STATE)


def is_told_why(ask):
    """False if the deadline passed with the explanation on its way, as on a busy machine."""
    with pytest.raises(ilstd.Unavailable, match=r"'a' is recovering|(?i:deadline)") as refusal:
        eventually(ask)
    return "'a' is recovering" in str(refusal.value)


def test_they_show_their_lag_hold_up_nothing_and_can_be_deleted(start_server):
    server = start_server("--checkpoint-interval=0.05")
    with ilstd.connect(server.address) as client, stalled(server, client, "a", "b", "c") as slow:
        other = client.create_session("other", features=2, gamma=0.5)
        assert learn_a_step(other) == other.value(STATE) > 0
        eventually(lambda: server.checkpoints(other))
        assert not np.any(slow[0].values(WORK.phi.part(0, 100)))  # No batch is seen in part.

        lag = slow[0].stats().lag
        assert server.metric("lag_seconds") > lag > 0 == other.stats().lag
        assert server.metric("backlog_transitions") == 3 * ROWS
        assert server.metric("session_backlog_transitions") == 3 * ROWS
        for session in slow:
            client.delete_session(session.name)
        eventually(lambda: server.metric("backlog_transitions") == 0)


def test_one_costs_the_other_writers_on_its_stream_nothing(start_server):
    server = start_server()
    with ilstd.connect(server.address) as client:
        slow = client.create_session("slow", **SETTINGS)
        WORK.feed(writer := slow.writer())
        eventually(lambda: slow.stats().backlog)
        other = client.create_session("other", features=2, gamma=0.5)
        for _ in range(20):
            assert learn_a_step(other) > 0
        assert writer.durable < ROWS
        client.delete_session("slow")
        with pytest.raises(ilstd.NotFound):
            writer.close()


@pytest.mark.long
def test_a_stop_does_not_wait_for_them_and_neither_does_the_next_start(start_server):
    server = start_server()
    with ilstd.connect(server.address) as client, stalled(server, client, "a", "b"):
        other = client.create_session("other", features=2, gamma=0.5)
        learn_a_step(other)
        assert server.stop() == 0
        server.start()
        learn_a_step(other)
        assert other.stats().steps == 2
        states = {each.name: each.info.stats.state for each in client.sessions()}
        assert states == {"a": "recovering", "b": "recovering", "other": "learning"}
        with ilstd.connect(server.address, timeout=1, retry_for=0) as hasty:
            for ask in (lambda: hasty.session("a"), lambda: hasty.sessions()[0].settings):
                eventually(lambda ask=ask: is_told_why(ask))
        client.delete_session("a")
        assert server.stop() == 0
