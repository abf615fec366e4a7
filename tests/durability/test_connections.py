"""Connections break, answers get lost and clients die, and each change is still made once."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import ilstd
from ilstd_core.errors import Superseded
from tests.support.proxy import Proxy
from tests.support.servers import SOAK, eventually, served_bits
from tests.support.streams import learnt_bits, random_stream
from tests.support.wire import RawStream, plain, transition

SETTINGS = {"features": 60, "gamma": 0.9, "lam": 0.7}


@pytest.fixture
def proxy(server):
    with Proxy(server.address) as running:
        yield running


@pytest.fixture
def far_client(proxy):
    """A client behind the proxy."""
    with ilstd.connect(proxy.address, retry_for=60) as connected:
        connected.sessions()  # The first call also asks which release the server is.
        yield connected


def with_answer_lost(proxy, call, has_happened, meanwhile=lambda: None):
    """Let `call` take effect unheard, do something else, then cut it off so that it is retried."""
    with ThreadPoolExecutor() as pool:
        proxy.deaf = True
        result = pool.submit(call)
        try:
            eventually(has_happened)
            meanwhile()
            assert not result.done()
        finally:
            proxy.cut()
        return result.result()


def exists(client, name):
    return name in [session.name for session in client.sessions()]


def teach(session, count=1):
    with session.writer() as writer:
        for _ in range(count):
            writer.add(ilstd.sparse([0]), 1.0, None, terminated=True)


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_cuts_in_the_middle_of_batches_and_answers_change_no_bit(proxy, far_client, name, seed):
    chance, stream = random.Random(seed), random_stream(seed, 6000, 60, extras=True)
    session, twin = far_client.create_session(name, **SETTINGS), ilstd.Evaluator(**SETTINGS)
    proxy.budgets = iter(lambda: (chance.randint(200, 60_000), chance.randint(100, 3000)), None)
    proxy.cut()
    with session.writer() as writer:
        for start in range(0, len(stream), 40):
            call = ("add_batch", "step", "add_batch", "add_batch", "replay")[start // 40 % 5]
            served, expected = (stream.feed(to, start, start + 40, call) for to in (writer, twin))
            assert np.array_equal(served, expected)
    assert proxy.connections > 10
    assert writer.durable == len(stream)
    proxy.budgets = iter(())
    assert served_bits(session) == learnt_bits(twin)


@pytest.mark.parametrize("call", ["add_batch", "step", "replay"])
def test_a_batch_whose_acknowledgement_is_lost_is_learnt_once(
    proxy, far_client, client, name, call
):
    stream, twin = random_stream(4, 50, 60), ilstd.Evaluator(**SETTINGS)
    near = client.create_session(name, **SETTINGS)
    with far_client.session(name).writer() as writer:
        values, _ = with_answer_lost(
            proxy,
            lambda: (stream.feed(writer, method=call), writer.flush()),
            lambda: near.stats().steps,
        )
    assert np.array_equal(values, stream.feed(twin, method=call))
    assert served_bits(near) == learnt_bits(twin)


def test_a_retried_create_finds_the_session_that_it_made(proxy, far_client, client, name):
    session = with_answer_lost(
        proxy,
        lambda: far_client.create_session(name, **SETTINGS),
        lambda: exists(client, name),
        lambda: teach(client.session(name)),
    )
    assert session.stats().steps == 1


def test_a_retried_reset_spares_what_was_learnt_since(proxy, far_client, client, name):
    near = client.create_session(name, **SETTINGS)
    teach(near, 5)
    reset = far_client.session(name).reset
    with_answer_lost(proxy, reset, lambda: not near.stats().steps, lambda: teach(near, 2))
    assert near.stats().steps == 2


def test_a_retried_solve_does_not_solve_again(proxy, far_client, client, name):
    near = client.create_session(name, **SETTINGS, method=ilstd.ILSTD(updates=0, refine=False))
    teach(near)
    far, state = far_client.session(name), ilstd.sparse([0])
    with_answer_lost(proxy, lambda: far.solve(1.0), lambda: near.value(state), lambda: teach(near))
    assert near.value(state) == pytest.approx(1 / 2)  # A second solve would give 2/3.


def test_a_retried_delete_spares_the_next_session_of_that_name(proxy, far_client, client, name):
    client.create_session(name, **SETTINGS)
    with_answer_lost(
        proxy,
        lambda: far_client.delete_session(name),
        lambda: not exists(client, name),
        lambda: client.create_session(name, **SETTINGS),
    )
    assert exists(client, name)


def test_a_retried_restore_restores_once(proxy, far_client, client, name, tmp_path):
    ilstd.Evaluator(**SETTINGS).save(tmp_path / "empty.npz")
    session = with_answer_lost(
        proxy,
        lambda: far_client.restore_session(name, tmp_path / "empty.npz"),
        lambda: exists(client, name),
        lambda: teach(client.session(name)),
    )
    assert session.stats().steps == 1


def test_a_retry_is_recognised_after_a_kill(start_server):
    server = start_server()
    with (
        Proxy(server.address) as proxy,
        ilstd.connect(proxy.address) as far_client,
        ilstd.connect(server.address) as client,
    ):
        near = client.create_session("kept", **SETTINGS)
        teach(near, 5)

        def teach_and_kill():
            teach(near, 2)
            server.restart()

        reset = far_client.session("kept").reset
        with_answer_lost(proxy, reset, lambda: not near.stats().steps, teach_and_kill)
        assert near.stats().steps == 2


def test_broken_transfers_start_again(proxy, far_client, client, name, tmp_path):
    twin = ilstd.Evaluator(features=600, gamma=0.9, lam=0.9)
    random_stream(5, 3000, 600, active=8).feed(twin)
    twin.save(tmp_path / "sent.npz")
    half = (tmp_path / "sent.npz").stat().st_size // 2
    proxy.budgets = iter([(half, 2**30), (2**30, half)])
    proxy.cut()
    assert served_bits(far_client.restore_session(name, tmp_path / "sent.npz")) == learnt_bits(twin)
    assert proxy.connections >= 4


@pytest.mark.parametrize("connected", [True, False], ids=["connected", "away"])
def test_a_writer_never_writes_to_the_next_session_of_its_name(
    proxy, far_client, client, name, connected
):
    old = far_client.create_session(name, **SETTINGS)
    writer = old.writer()
    writer.step(ilstd.sparse([0]), 1.0, ilstd.sparse([1]))
    proxy.refusing = not connected
    client.delete_session(name)
    new = client.create_session(name, **SETTINGS)
    proxy.refusing = False
    with pytest.raises(ilstd.NotFound, match="deleted") as caught:
        writer.step(ilstd.sparse([1]), 1.0, ilstd.sparse([2]))
    assert caught.value.durable == 1
    for call in (old.reset, old.writer, old.weights):
        with pytest.raises(ilstd.NotFound):
            call()
    assert new.stats().steps == 0


def test_a_session_deleted_in_full_flow_leaves_no_files(server, client, name):
    session, stream = client.create_session(name, features=60, gamma=0.9), random_stream(6, 500, 60)

    def flow():
        with pytest.raises(ilstd.NotFound), session.writer() as writer:
            for _ in range(100_000):
                stream.feed(writer)

    with ThreadPoolExecutor() as pool:
        flows = [pool.submit(flow) for _ in range(2)]
        eventually(lambda: session.stats().lanes == 6)
        session.checkpoint()
        client.delete_session(name)
        for each in flows:
            each.result()
    assert not (server.data_dir / "sessions" / session.info.uid).exists()


def test_a_killed_client_leaves_a_whole_prefix_with_all_that_it_flushed(server, client, name):
    session, stream = client.create_session(name, **SETTINGS), random_stream(8, 20_000, 60)
    program = f"""
import time, ilstd
from tests.support.streams import random_stream
stream = random_stream(8, 20_000, 60)
writer = ilstd.connect({server.address!r}).session({name!r}).writer()
for t in range(len(stream)):
    stream.feed_one(writer, t)
    if t == 999:
        writer.flush()
    if t == 3000:
        print("under way", flush=True)
time.sleep(200)
"""
    root, others = Path(__file__).parents[2], server.metric("streams")
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=root) as run:
        said = run.stdout.readline()
        run.kill()
    assert said == b"under way\n"
    eventually(lambda: server.metric("streams") <= others)
    session.checkpoint()  # It waits for what was admitted.
    twin = ilstd.Evaluator(**SETTINGS)
    stream.feed(twin, 0, session.stats().steps)
    assert twin.stats().steps >= 1000
    assert served_bits(session) == learnt_bits(twin)


def test_a_new_stream_shuts_out_the_old_and_repeats_are_ignored(client, channel, name):
    session = client.create_session(name, **SETTINGS)
    with RawStream(channel) as old, RawStream(channel) as new:
        assert old.open(name) == 0
        assert old.ask(batch=plain(1)).sequence == 1
        assert new.open(name, resume=True) == 1
        with pytest.raises(Superseded):
            old.ask(batch=plain(2, transition(), transition()))
        assert [new.ask(batch=plain(number)).sequence for number in (1, 2, 2)] == [1, 2, 2]
        session.reset()
        assert [new.ask(batch=plain(number)).sequence for number in (2, 3)] == [2, 3]
        with pytest.raises(ilstd.WriterLost, match="got batch 5 where 4 was due"):
            new.ask(batch=plain(5))
    assert session.stats().steps == 1


def test_absent_writers_make_way_and_are_refused_if_they_return(start_server):
    server = start_server("--max-writers", "3", "--max-lanes", "10")

    def abandon(writer, lanes):
        with RawStream(channel) as stream:
            stream.open("crowded", writer)
            stream.ask(batch=plain(1, *(transition(lane=lane) for lane in range(lanes))))
            stream.hang_up()

    def is_remembered(writer):
        with grpc.insecure_channel(server.address, fresh) as again, RawStream(again) as stream:
            try:
                stream.open("crowded", writer, resume=True)
            except ilstd.WriterLost as error:
                assert "evicted" in str(error)
                return False
            stream.hang_up()
            return True

    fresh = [("grpc.use_local_subchannel_pool", 1)]
    with ilstd.connect(server.address) as client, grpc.insecure_channel(server.address) as channel:
        session = client.create_session("crowded", **SETTINGS)
        with session.writer() as present:
            present.step(ilstd.sparse([0]), 1.0, ilstd.sparse([1]))
            abandon("first", 1)
            abandon("second", 4)
            abandon("third", 4)  # One writer too many.
            assert session.stats().lanes == 9
            with pytest.raises(ilstd.LimitExceeded, match="max-lanes"), RawStream(channel) as third:
                third.open("crowded", "third", resume=True)
                third.ask(batch=plain(2, *(transition(lane=lane) for lane in range(10))))
            assert session.stats().lanes == 9  # No eviction would have been enough.
            present.step([ilstd.sparse([1])] * 2, 1.0, [ilstd.sparse([2])] * 2, lane=[1, 2])
            assert session.stats().lanes == 7
            server.restart()
            assert list(map(is_remembered, ["first", "second", "third"])) == [False, False, True]
            present.step(ilstd.sparse([1]), 1.0, ilstd.sparse([2]))
        assert (session.stats().steps, session.stats().lanes) == (13, 4)
