"""However a program ends, forks or copies things, no transition is lost without a word."""

import copy
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ilstd
from tests.support.proxy import Proxy
from tests.support.servers import eventually, served_bits
from tests.support.streams import learnt_bits, random_stream

SETTINGS = {"features": 12, "gamma": 0.9, "lam": 0.5}
ROW = ilstd.sparse([1]), 1.0, ilstd.sparse([1])
START = """
import atexit, multiprocessing, os, signal, sys, threading
late = []
atexit.register(lambda: [call() for call in late])  # So it runs after any handler of ours.
import ilstd, ilstd.stream.lifetime, ilstd.stream.loop as loop
loop._LINGER = loop._LONGEST_LINGER = loop.loop._linger = 1000
client = ilstd.connect(sys.argv[1])
session = client.session(sys.argv[2])

def add(writer=None):
    writer = writer or session.writer()
    for _ in range(5):
        writer.add([1.0], 1.0, [1.0])
    return writer

def fork(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    return child.exitcode
"""
# Each ending, with the transitions that it adds and the program's exit status.
ENDINGS = {
    "an exception, after handlers that add": (
        """
        writer = add()
        late += [lambda: add(writer), add]
        threading.Thread(target=lambda: (threading.main_thread().join(), add())).start()
        raise SystemExit(3)
        """,
        20,
        3,
    ),
    "SIGTERM": ("writer = add()\nsignal.raise_signal(signal.SIGTERM)", 5, -signal.SIGTERM),
    "a fork, with a writer of its own left open on each side": (
        """
        writer, kept = add(), []
        assert fork(lambda: kept.append(add())) == 0
        def use_inherited():
            try:
                add(writer)
            except ilstd.WriterLost as error:
                writer.close(), client.close()
                sys.exit(7 if "fork" in str(error) else 1)
        assert fork(use_inherited) == 7
        add(writer)
        """,
        15,
        0,
    ),
}


def run(program, address, name):
    command = [sys.executable, "-c", START + textwrap.dedent(program), address, name]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_open_writer_delivers_at_the_end(server, client, name, ending):
    session, (program, rows, status) = (
        client.create_session(name, features=1, gamma=0.9),
        ENDINGS[ending],
    )
    done = run(program, server.address, name)
    assert (done.returncode, session.stats().steps) == (status, rows), done.stderr
    assert "ilstd" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_what_cannot_be_delivered_at_the_end_is_counted_on_standard_error(start_server):
    server = start_server()
    ilstd.connect(server.address).create_session("s", features=1, gamma=0.9)
    program = f"""
        add(writer := session.writer()).flush()
        os.kill({server.process.pid}, signal.SIGKILL)
        add(add(writer))
        ilstd.stream.lifetime.EXIT_PATIENCE = 0.1
    """
    said = run(program, server.address, "s").stderr
    assert "ilstd: 10 transitions were not delivered to session 's'" in said


def test_a_writer_that_is_dropped_delivers_and_closes(server, client, name):
    session = client.create_session(name, **SETTINGS)
    ilstd.connect(server.address).session(name).writer().add(*ROW)
    gc.collect()
    eventually(lambda: session.stats().steps == 1 and session.stats().lanes == 0)


def test_a_loss_is_raised_or_else_reported_and_only_once(server, client, name, capsys):
    client.create_session(name, **SETTINGS)
    with Proxy(server.address) as proxy:
        far = ilstd.connect(proxy.address, retry_for=0.2)
        writers = [far.session(name).writer() for _ in range(4)]
        proxy.refusing = True
        proxy.cut()
        eventually(lambda: not any(w._sender.state.name == "STREAMING" for w in writers))
        for count, writer in enumerate(writers, 1):
            writer.add_batch(np.ones((count, 12)), 1.0, np.ones((count, 12)))
        with pytest.raises(ilstd.Unavailable, match="1 were not delivered"):
            writers[0].close()
        with pytest.raises(KeyError), writers[1]:
            raise KeyError
        assert "ilstd: 2 transitions were not delivered" in capsys.readouterr().err
        with pytest.raises(ilstd.Unavailable, match=r"[34] were not delivered"):
            far.close()
        assert capsys.readouterr().err.count("were not delivered") == 1


@pytest.mark.slow
def test_hundreds_of_writers_share_a_few_threads(client, name):
    def count():
        return len(list(Path("/proc/self/task").iterdir()))

    session = client.create_session(name, **SETTINGS)
    writers = [session.writer()]
    before = count()
    writers += [session.writer() for _ in range(199)]
    for writer in writers:
        writer.add(*ROW)
    assert count() < before + 20
    client.close()
    assert sum(writer.durable for writer in writers) == 200


def test_a_named_writer_skips_what_an_earlier_run_delivered(client, name):
    session, stream = client.create_session(name, **SETTINGS), random_stream(0, 60, 12)

    def repeatable(writer, stop):
        for t in range(10):
            stream.feed_one(writer, t)
        stream.feed(writer, 10, 20)
        return np.concatenate(
            [stream.feed(writer, t, t + 10, "replay") for t in range(20, stop, 10)]
        )

    with pytest.raises(KeyboardInterrupt), session.writer(resume="log") as writer:
        first = repeatable(writer, 40)
        raise KeyboardInterrupt
    with session.writer(resume="log") as writer:
        second = repeatable(writer, 60)
    expected = repeatable(evaluator := ilstd.Evaluator(**SETTINGS), 60)
    assert np.isnan(second[:20]).all() and [*first, *second[20:]] == expected.tolist()
    assert served_bits(session) == learnt_bits(evaluator)
    with session.writer(resume="log") as writer:  # The name was freed.
        writer.add(*ROW)
    assert session.stats().steps == 61


def crash_after(session, rows):
    with pytest.raises(KeyboardInterrupt), session.writer(resume="log") as writer:
        add_rows(writer, rows)
        raise KeyboardInterrupt


def add_rows(writer, rows):
    for _ in range(rows):
        writer.add(*ROW)


def test_a_resumed_run_that_is_too_short_raises_and_the_count_is_kept(client, name):
    session = client.create_session(name, **SETTINGS)
    crash_after(session, 10)
    crash_after(session, 3)  # A second crash has nothing to complain of.
    short = pytest.raises(ilstd.WriterLost, match="delivered 10 transitions")
    with short as caught, session.writer(resume="log") as writer:
        add_rows(writer, 4)
    assert (caught.value.durable, session.stats().steps) == (0, 10)
    with session.writer(resume="log") as writer:
        add_rows(writer, 12)
    assert session.stats().steps == 12


def test_a_resumed_run_with_other_rows_raises_and_learns_nothing(start_server):
    def add(rewards, rows_per_call):
        with session.writer(resume="log") as writer:
            for part in np.split(rewards, len(rewards) // rows_per_call):
                phi = np.ones((len(part), 12))
                writer.add_batch(phi, part, phi)
            writer.flush()
            raise KeyboardInterrupt

    server, rewards = start_server(), np.random.default_rng(0).normal(size=120)
    with ilstd.connect(server.address) as client:
        session = client.create_session("a", **SETTINGS)
        for count in (
            20,
            40,
        ):  # Half of the rows end up in a checkpoint, and half in the journal.
            session.checkpoint()
            with pytest.raises(KeyboardInterrupt):
                add(rewards[:count], 10)
        server.kill()
        server.start()
        with pytest.raises(ilstd.WriterLost, match="40 transitions, and this one began") as caught:
            add(rewards[60:], 6)
        assert (caught.value.durable, session.stats().steps) == (0, 40)
        with pytest.raises(KeyboardInterrupt):
            add(rewards, 12)
        assert session.stats().steps == 120


def test_closing_a_writer_that_added_nothing_frees_its_name(client, name):
    crash_after(session := client.create_session(name, **SETTINGS), 10)
    session.writer(resume="log").close()
    crash_after(session, 3)
    assert session.stats().steps == 13


def test_a_close_with_the_server_away_raises_only_if_a_name_stays_taken(server, client, name):
    client.create_session(name, **SETTINGS)
    with Proxy(server.address) as proxy, ilstd.connect(proxy.address, retry_for=0.2) as far:
        plain, named = (far.session(name).writer(resume=each) for each in (None, "log"))
        for writer in (plain, named):
            writer.step(*ROW)
        proxy.refusing = True
        proxy.cut()
        plain.close()
        with pytest.raises(ilstd.Unavailable, match="first 1 transitions"):
            named.close()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]
)
def test_a_copy_of_an_evaluator_goes_on_by_itself(duplicate):
    stream, limits = random_stream(0, 200, 12), ilstd.Limits(lanes=3)
    original = ilstd.Evaluator(**SETTINGS)
    for t in range(100):
        stream.feed_one(original, t)
    twin = duplicate(original)
    stream.feed(twin, 100)
    assert original.stats().steps == 100
    stream.feed(original, 100)
    assert learnt_bits(twin) == learnt_bits(original)
    with pytest.raises(ilstd.LimitExceeded):
        duplicate(ilstd.Evaluator(**SETTINGS, limits=limits)).add_batch(
            np.ones((4, 12)), 1.0, np.ones((4, 12)), lane=range(4)
        )


def test_clients_and_sessions_are_pickled_and_writers_refuse(client, name):
    session = client.create_session(name, gamma=0.9)
    with session.writer() as writer:
        writer.add([1.0, 2.0], 1.0, [2.0, 1.0])
        with pytest.raises(TypeError, match="send its session"):
            pickle.dumps(writer)
    value = session.value([1.0, 2.0])
    sent_client, sent_session = pickle.loads(pickle.dumps((client, session)))
    client.close()
    with sent_client:
        assert sent_session.value([1.0, 2.0]) == sent_client.session(name).value([1, 2]) == value


def in_a_fork(work):
    def report():
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                result = work()
            except ilstd.Error as error:
                result = str(error)
        theirs.send((result, [str(warning.message) for warning in said]))
        os._exit(0)

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    try:
        assert ours.poll(200)
        return ours.recv()
    finally:
        child.kill()
        child.join()


def test_a_forked_evaluator_answers_and_warns_if_it_is_fed():
    evaluator = ilstd.Evaluator(**SETTINGS)
    evaluator.add(*ROW)
    assert in_a_fork(lambda: evaluator.value(ROW[0])) == (evaluator.value(ROW[0]), [])
    steps, said = in_a_fork(lambda: [evaluator.add(*ROW), evaluator.add(*ROW), evaluator.stats()])
    assert steps[2].steps == 3 and len(said) == 1 and "fork" in said[0]


def test_an_evaluator_that_was_busy_in_a_fork_says_so():
    evaluator, busy, forked = ilstd.Evaluator(**SETTINGS), threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(evaluator._embedded.change, lambda _: (busy.set(), forked.wait()))
        busy.wait()
        try:
            assert "during a fork" in in_a_fork(evaluator.stats)[0]
        finally:
            forked.set()
