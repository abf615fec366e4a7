"""Jobs take turns, can be stopped, and wait for memory. Each test has one core's place to share."""

import asyncio
import functools
import threading
import time
from collections import Counter

import pytest

from ilstd_core import pausing
from ilstd_core.errors import Unavailable
from ilstd_server.engine.memory import Memory
from ilstd_server.engine.scheduler import Scheduler, Share
from tests.support.loops import on_a_loop, until

MIB = 2**20
STOP = Unavailable("enough")


class Jobs:
    def __init__(self):
        self.memory = Memory(8 * MIB, asyncio.create_task)
        self.scheduler, self.turns = Scheduler(self.memory, cores=1), Counter()

    def start(self, work, share=None, **options):
        return asyncio.create_task(self.scheduler.run(share or Share(), work, **options))

    def endless(self, share, **options):
        def work():
            while True:
                sum(range(10_000))
                self.turns[share] += 1
                pausing.pause()

        return self.start(work, share, **options)


async def stopped(shares, futures):
    for share in shares:
        share.stopped = STOP
    for future in futures:
        with pytest.raises(Unavailable, match="enough"):
            await future


@on_a_loop
async def test_endless_jobs_all_get_on_hold_up_no_other_and_can_be_stopped():
    jobs, shares, slow = Jobs(), [Share() for _ in range(3)], []
    endless = [jobs.endless(each, on_slow=functools.partial(slow.append, each)) for each in shares]
    await until(lambda: len(set(slow)) == 3)
    before = jobs.turns.copy()
    await until(lambda: len(jobs.turns - before) == 3)
    assert await jobs.start(lambda: "quick") == "quick"
    await stopped(shares, endless)
    assert await jobs.start(lambda: "later") == "later"


@on_a_loop
async def test_a_session_gets_one_share_however_many_jobs_it_has():
    jobs, lone, many = Jobs(), Share(), Share()
    endless = [jobs.endless(share) for share in [lone] + [many] * 8]
    # If jobs took turns, and not sessions, `many` would stay eight times ahead.
    await until(lambda: lone.seconds > 0.1 and jobs.turns[many] < 3 * jobs.turns[lone])
    await stopped([lone, many], endless)


@on_a_loop
async def test_a_job_that_is_stuck_between_pauses_loses_its_place():
    jobs, freed = Jobs(), threading.Event()
    stuck = jobs.start(freed.wait)
    await jobs.start(freed.set)
    assert await stuck


@on_a_loop
async def test_an_error_belongs_to_its_own_job():
    jobs = Jobs()
    futures = [jobs.start(functools.partial(divmod, 6, number)) for number in (1, 0, 4)]
    first, error, last = await asyncio.gather(*futures, return_exceptions=True)
    assert (first, type(error), last) == ((6, 0), ZeroDivisionError, (1, 2))


@on_a_loop
async def test_one_job_at_a_time_overdraws_and_one_that_waits_can_be_stopped():
    jobs, inside, leave, shares = Jobs(), [], threading.Event(), [Share() for _ in range(3)]

    def borrow(name, size):
        with pausing.borrowing(size):
            inside.append(name)
            while name == 0 and not leave.is_set():
                time.sleep(0.001)
                pausing.pause()

    large = [jobs.start(functools.partial(borrow, 0, 20 * MIB), shares[0])]
    await until(lambda: inside)
    large += [jobs.start(functools.partial(borrow, n, 20 * MIB), shares[n]) for n in (1, 2)]
    await until(lambda: jobs.memory.waiting == 2)
    await jobs.start(functools.partial(borrow, "small", 2 * MIB))
    await stopped([shares[1]], [large.pop(1)])
    assert inside == [0, "small"]

    leave.set()
    await asyncio.gather(*large)
    assert inside == [0, "small", 2]
    assert (jobs.memory.lent, jobs.memory.overdrafts, jobs.memory.waiting) == (0, [], 0)
