"""The memory budget: who waits, who leaves, and that a session comes back as it was."""

import asyncio
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ilstd
from ilstd_core.data.conversion import make_batch
from ilstd_core.learning.frames import Frame, attempt
from ilstd_core.learning.learner import Learner
from ilstd_lab.bench import workloads
from ilstd_server.engine.memory import Memory
from tests.support.loops import on_a_loop, until
from tests.support.servers import eventually, served_bits
from tests.support.streams import learnt_bits

MIB = 2**20


class Tenant:
    def __init__(self, memory, size, *, busy=False):
        self.memory, self.busy, self.loaded = memory, busy, True
        self.free_to_go = asyncio.Event()
        if not busy:
            self.free_to_go.set()
        memory.hold(self, size)
        self.last_used = time.monotonic()

    async def unload(self, needed):
        await self.free_to_go.wait()
        if needed():
            self.loaded = False
            self.memory.hold(self, 0)


@on_a_loop
async def test_the_least_recently_used_idle_session_leaves_and_no_more_than_need_be():
    memory = Memory(100, asyncio.create_task)
    busy, first, second, third = (Tenant(memory, 20, busy=not n) for n in range(4))
    first.last_used = time.monotonic()
    assert await memory.claim(None, lambda: 25) == 25
    assert [each.loaded for each in (busy, first, second, third)] == [True, True, False, True]
    assert memory.free == 15


@on_a_loop
async def test_a_busy_session_that_is_slow_to_leave_holds_up_no_claim():
    memory = Memory(100, asyncio.create_task)
    slow, other = Tenant(memory, 40, busy=True), Tenant(memory, 40, busy=True)
    other.free_to_go.set()
    large = asyncio.create_task(memory.claim(None, lambda: 45))
    await until(lambda: memory.waiting or large.done())
    assert await memory.claim(None, lambda: 1) == 1
    assert await large == 45
    assert (slow.loaded, other.loaded) == (True, False)


@on_a_loop
async def test_a_claim_waits_for_queued_input_and_for_what_others_were_promised():
    memory = Memory(100, asyncio.create_task)
    memory.promise(30)
    memory.buffer(50)
    claim = asyncio.create_task(memory.claim(None, lambda: 60))
    await until(lambda: memory.waiting)
    memory.buffer(-30)
    assert memory.waiting
    memory.buffer(-20)
    assert (await claim, memory.free) == (60, 10)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a phi is not")
def test_more_sessions_than_fit_learn_at_once_and_come_back_with_the_same_bits(start_server):
    server, grid = start_server("--max-memory=12MiB"), workloads.gridworld(1500, 20, 8, 0)
    raw = np.random.default_rng(0).normal(size=(101, 2))
    kinds = [
        (grid.settings | {"lam": 0.5}, grid.feed),
        (
            {"encoder": ilstd.Auto(size=32), "gamma": 0.9},
            lambda target: target.add_batch(raw[:-1], raw[1:, 0], raw[1:]),
        ),
    ]
    expected = []
    for settings, feed in kinds:
        twin = ilstd.Evaluator(**settings)
        for _ in range(3):
            feed(twin)
        expected.append(learnt_bits(twin))

    with ilstd.connect(server.address) as client, ThreadPoolExecutor(12) as pool:

        def learn(number):
            settings, feed = kinds[number % 4 == 0]
            session = client.create_session(f"s{number}", **settings)
            with session.writer() as writer:  # Its trace must outlive the session's leaving.
                for _ in range(3):
                    feed(writer)
                    writer.flush()
            return session

        sessions = list(pool.map(learn, range(12)))
        assert sum(session.stats().memory for session in sessions) > 12 * MIB
        assert server.metric("unloads_total") and server.metric("memory_bytes") <= 12 * MIB
        assert {each.info.stats.steps for each in client.sessions()} == {300, 4500}
        for number, session in enumerate(sessions):
            assert served_bits(session) == expected[number % 4 == 0]
        for session in sessions:
            client.delete_session(session.name)
    eventually(lambda: not any(each.value for each in server.samples("ilstd_memory_budget_bytes")))


def test_a_learner_that_leaves_is_freed_without_the_collector():
    settings = ilstd.Settings.of({"gamma": 0.9, "encoder": ilstd.Tiles([0], [1])})
    learner = Learner(settings)
    frame = Frame(make_batch(settings, ilstd.Limits(), [[0.5]], 1.0, [[0.5]]))
    learner.learn(frame.batch, "w")
    attempt(learner, frame, 0, 1, "w")
    assert learner.steps == 2
    gone = weakref.ref(learner)
    del learner
    assert gone() is None


def test_a_batch_that_could_never_fit_is_refused_by_name(start_server):
    server, wide = start_server("--max-memory=4MiB"), workloads.scattered(2000, 10**9, 8, 0)
    with ilstd.connect(server.address) as client:
        session = client.create_session("wide", **wide.settings)
        with pytest.raises(ilstd.LimitExceeded, match=r"\(max-memory\)"), session.writer() as to:
            wide.feed(to)
        assert session.stats().steps == 0
