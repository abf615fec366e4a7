"""Many writers on one stream, as a gateway in another language would send them."""

import numpy as np
import pytest

import ilstd
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_proto.batches import encode_batch
from ilstd_proto.v1 import evaluator_pb2 as pb
from tests.support.servers import eventually, served_bits
from tests.support.streams import learnt_bits
from tests.support.wire import RawFrames, plain

SETTINGS = {"features": 6, "gamma": 0.9, "lam": 0.5}


def packed(sequence, phi, reward, prediction=Prediction.NONE):
    """A last step, which is checked as if the session had many more features."""
    settings = ilstd.Settings.of(SETTINGS | {"features": 99})
    batch = make_batch(settings, ilstd.Limits(), phi, reward, phi, terminated=True)
    return encode_batch(batch, sequence, prediction)


def sessions_of(client, name, count):
    return [client.create_session(f"{name}-{at}", **SETTINGS) for at in range(count)]


def test_each_row_of_a_frame_reaches_its_own_session_in_order(client, channel, name):
    sessions, random = sessions_of(client, name, 12), np.random.default_rng(0)
    twins, requests = [ilstd.Evaluator(**SETTINGS) for _ in sessions], []
    for sequence in range(1, 9):
        for handle, twin in enumerate(twins):
            shape = random.integers(1, 5), random.integers(1, 4)
            values = random.normal(size=shape) if handle % 2 else None
            phi, reward = ilstd.sparse(random.integers(0, 6, shape), values), random.normal()
            twin.add_batch(phi, reward, phi, terminated=True)
            requests.append((handle, packed(sequence, phi, reward)))
    with RawFrames(channel) as frames:
        frames.open_each([session.name for session in sessions])
        frames.send_frame(requests + requests[-12:])  # The repeats are answered, and not learnt.
        for handle, session in enumerate(sessions):
            assert [frames.answer(handle).sequence for _ in range(9)] == [*range(1, 9), 8]
            assert served_bits(session) == learnt_bits(twins[handle])


def short_of_an_index():
    request = pb.IngestRequest.FromString(packed(1, ilstd.sparse([[0, 1], [2, 3]]), 1.0))
    request.batch.packed.phi.indices = request.batch.packed.phi.indices[:-4]
    return request.SerializeToString()


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (packed(1, ilstd.sparse([[0, 1], [2, 50]]), 1.0), "INVALID_INPUT"),
        (short_of_an_index(), "INVALID_INPUT"),
        (b"\xff\xff", "INVALID_INPUT"),
        ({"open": {"name": "other", "writer_id": "w"}}, "INVALID_INPUT"),
        (packed(3, ilstd.sparse([[0, 1], [2, 3]]), 1.0), "WRITER_LOST"),
    ],
    ids=["a feature too high", "an index too few", "no message", "a second open", "a gap"],
)
def test_a_refusal_ends_one_writer_and_not_its_frame(client, channel, name, bad, reason):
    sessions, good = sessions_of(client, name, 5), packed(1, ilstd.sparse([[0, 1], [2, 3]]), 1.0)
    with RawFrames(channel) as frames:
        frames.open_each([session.name for session in sessions])
        frames.send_frame([(0, good), (1, good), (2, bad), (2, good), (3, good), (4, good)])
        assert frames.answer(2).refusal.reason == reason
        assert [frames.answer(handle).sequence for handle in (0, 1, 3, 4)] == [1] * 4
        assert [session.stats().steps for session in sessions] == [2, 2, 0, 2, 2]

        frames.send_frame([(2, {"open": {"name": sessions[2].name, "writer_id": "w2"}}), (2, good)])
        assert [frames.answer(2).sequence for _ in range(2)] == [0, 1]


def test_a_deleted_or_unknown_session_ends_only_its_own_writers(client, channel, name):
    kept, deleted = sessions_of(client, name, 2)
    with RawFrames(channel) as frames:
        assert frames.open_each([kept.name, deleted.name, name])[2].refusal.reason == "NOT_FOUND"
        client.delete_session(deleted.name)
        assert frames.answer(1).refusal.reason == "NOT_FOUND"
        frames.send_frame([(1, {"batch": plain(1)}), (0, {"batch": plain(1)})])
        assert frames.answer(0).sequence == kept.stats().steps == 1


def test_a_writer_that_leaves_is_told_its_count_of_rows_when_it_returns(client, channel, name):
    session = client.create_session(name, **SETTINGS)
    with RawFrames(channel) as frames:
        frames.open_each([name])
        frames.send_frame(
            [(0, packed(1, ilstd.sparse([[0]] * 3), 1.0)), (0, {"close": {"keep": True}})]
        )
        assert [frames.answer(0).sequence for _ in range(2)] == [1, 1]
        assert (frames.open_each([name])[0].rows, session.stats().lanes) == (3, 1)
        frames.send_frame([(0, {"close": {}})])
        frames.answer(0)
        assert (frames.open_each([name])[0].rows, session.stats().lanes) == (0, 0)


def test_a_frame_with_unequal_columns_ends_the_stream(channel):
    with RawFrames(channel) as frames, pytest.raises(ilstd.InvalidInput, match="one handle"):
        frames.ask(pb.IngestFramesRequest(handles=[1, 2], requests=[b""]).SerializeToString())


def test_streams_that_vanish_in_mid_frame_harm_no_tick(client, channel, name):
    session, state = client.create_session(name, **SETTINGS), ilstd.sparse([0])
    batches = [packed(sequence, ilstd.sparse([[0]]), 1.0) for sequence in range(1, 60)]
    with client.create_session(f"{name}-other", **SETTINGS).writer() as writer:
        for _ in range(10):
            with RawFrames(channel) as frames:
                frames.open_each([name] * 20)
                frames.send_frame((handle, batch) for batch in batches for handle in range(20))
                writer.step(state, 1.0, state)
    eventually(lambda: not session.stats().backlog)


def test_a_frame_of_many_sessions_costs_one_commit(start_server):
    server, row = start_server(), packed(1, ilstd.sparse([[0]]), 1.0)
    with ilstd.connect(server.address) as client, RawFrames(client._connection.channel) as frames:
        frames.open_each([session.name for session in sessions_of(client, "s", 40)])
        before = server.metric("journal_duration_seconds_count")
        frames.send_frame((handle, row) for handle in range(40))
        assert {frames.answer(handle).sequence for handle in range(40)} == {1}
        assert server.metric("journal_duration_seconds_count") == before + 1
