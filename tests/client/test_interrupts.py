"""Ctrl-C at every line of a call, and in the middle of long work."""

import copy
import itertools
import signal
import sys
import threading

import numpy as np
import pytest

import ilstd
from ilstd import sparse
from ilstd_core.learning.learner import Learner
from tests.support.interrupting import interrupt
from tests.support.servers import served_bits
from tests.support.streams import learnt_bits, random_stream

SETTINGS = {"features": 300, "gamma": 0.9, "lam": 0.5, "half_life": 20}
STREAM = random_stream(0, 12_000, 300, active=2)


def one(target, t, method):
    options = {name: column[t].item() for name, column in STREAM.options.items()}
    getattr(target, method)(STREAM.phi[t], STREAM.reward[t], STREAM.next_phi[t], **options)


def then(first, second):
    return lambda target, t: (first(target, t), second(target))


def add(target, t):
    one(target, t, "add")


FEEDING = {
    "add": add,
    "step": lambda target, t: one(target, t, "step"),
    "add_batch": lambda target, t: STREAM.feed(target, t, t + 2),
    "replay": lambda target, t: STREAM.feed(target, t, t + 2, "replay"),
}
ASKING = {
    "value": then(add, lambda target: target.value(sparse([1]))),
    "estimate": then(add, lambda target: target.estimate(sparse([1]))),
}


def bits_of_first(rows):
    whole = ilstd.Evaluator(**SETTINGS)
    STREAM.feed(whole, 0, rows)
    return learnt_bits(whole)


@pytest.mark.parametrize("method", [*FEEDING, *ASKING])
def test_an_evaluator_holds_a_prefix_and_goes_on_from_it(method):
    evaluator, call, steps = ilstd.Evaluator(**SETTINGS), (FEEDING | ASKING)[method], 0
    for line in itertools.count():
        error = interrupt(lambda: call(evaluator, steps), line)  # noqa: B023
        before, steps = steps, evaluator.stats().steps
        assert steps - before in ((0, 2) if method in ("add_batch", "replay") else (0, 1))
        for note in getattr(error, "__notes__", ()):
            assert f"first {steps:,} transitions" in note
        if not error:
            break
    assert line > 20 and steps > before
    assert learnt_bits(evaluator) == bits_of_first(steps)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["step", "value"])
def test_single_steps_leave_a_prefix_too(method):
    settings = {"features": 2, "gamma": 0.9, "half_life": 3, "method": ilstd.ILSTD(refine=False)}
    row = ilstd.sparse([0]), 1.0, ilstd.sparse([0, 1], [1, 0.5])
    evaluator, whole = ilstd.Evaluator(**settings), ilstd.Evaluator(**settings)

    def call():
        if method == "step":
            return evaluator.step(*row)
        evaluator.add(*row)
        return evaluator.value(row[0])

    for _ in range(70):
        call()
    for line in itertools.count():
        errors = []
        for place in (0, 2):  # Forgetting is due after every third step.
            while evaluator._learner.steps % 3 != place:
                call()
            errors.append(interrupt(call, line))
            call()
        if not any(errors):
            break
    steps = evaluator.stats().steps
    whole.add_batch([row[0]] * steps, row[1], [row[2]] * steps)
    assert learnt_bits(evaluator) == learnt_bits(whole)


@pytest.mark.parametrize("method", ["solve", "reset"])
def test_a_solve_or_a_reset_happens_whole_or_not_at_all(method):
    start = ilstd.Evaluator(**SETTINGS)
    STREAM.feed(start, 0, 30)
    getattr(done := copy.copy(start), method)()
    outcomes = learnt_bits(start), learnt_bits(done)
    for line in itertools.count():
        error = interrupt(getattr(evaluator := copy.copy(start), method), line)
        assert learnt_bits(evaluator) in outcomes
        if not error:
            break


def test_a_signal_stops_a_long_batch_between_two_parts(monkeypatch):
    evaluator, learn, parts = ilstd.Evaluator(**SETTINGS), Learner.learn, itertools.count()
    noting, note = threading.Event(), evaluator._embedded._note_length

    def learn_and_signal(*arguments):
        if next(parts) == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            noting.wait()
        return learn(*arguments)

    monkeypatch.setattr(Learner, "learn", learn_and_signal)
    monkeypatch.setattr(evaluator._embedded, "_note_length", lambda e: (noting.set(), note(e)))
    monkeypatch.setattr("ilstd.embedded._STOP_WITHIN", 200)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            STREAM.feed(evaluator, 0, 2000)
    finally:
        signal.signal(signal.SIGINT, earlier)
    steps = evaluator.stats().steps
    assert 0 < steps < 2000
    assert caught.value.__notes__ == [f"The Evaluator holds the first {steps} transitions added."]
    assert learnt_bits(evaluator) == bits_of_first(steps)


@pytest.mark.parametrize("method", FEEDING)
def test_a_writer_takes_all_of_a_call_or_none(client, name, method):
    session, size = client.create_session(name, **SETTINGS), 1 if method in "add step" else 2
    with session.writer() as writer:
        for line in itertools.count():
            steps = writer.durable
            error = interrupt(lambda: FEEDING[method](writer, steps), line)  # noqa: B023
            writer.flush()
            assert writer.durable - steps in ((0, size) if error else (size,))
            if not error:
                break
    assert served_bits(session) == bits_of_first(writer.durable)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flush", "close", "the client's close"])
def test_what_a_writer_accepted_outlasts_an_interrupted_wait(server, client, name, method):
    session = client.create_session(name, features=1, gamma=0.9)
    for line in itertools.count():
        own = ilstd.connect(server.address) if "client" in method else None
        writer = (own.session(name) if own else session).writer()
        writer.add_batch(np.ones((3, 1)), 1.0, np.ones((3, 1)))
        error = interrupt(own.close if own else getattr(writer, method), line)
        (own or writer).close()
        assert writer.durable == 3
        if not error:
            break
    assert session.stats().steps == 3 * (line + 1)


def test_an_interrupt_that_leaves_grpcs_lock_held_blocks_nobody(server, client, name):
    client.create_session(name, **SETTINGS)
    session = (own := ilstd.connect(server.address)).session(name)

    def before_the_release(frame, _event, _argument):
        if frame.f_code is threading.Condition.__exit__.__code__:
            raise KeyboardInterrupt

    earlier = sys.gettrace()
    try:
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(before_the_release)
            session.stats()
    finally:
        sys.settrace(earlier)
    other = threading.Thread(target=lambda: (session.stats(), own.close()), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()
