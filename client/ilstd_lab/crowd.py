"""Many small agents in a few processes, each adding one transition at a time to its session."""

import asyncio
import contextlib
import itertools
import multiprocessing
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ProcessPoolExecutor, wait
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import ilstd
import ilstd.aio
from ilstd_core.data.features import Features, Floats, Rows
from ilstd_lab.load import PROBE_EVERY, Tally

Transition = tuple[Features, Any, Features]
"""φ, the reward, and φ′ or None at the end of an episode."""

# Agents that keep a rate are served in rounds this far apart, which is how finely lag is measured.
_ROUND_SECONDS = 0.005
# A writer that still owes transitions this long after its last is flushed, to learn why.
_LAST_LAG_SECONDS = 1.0
_READY_WITHIN, _MOST_ASKED = 300.0, 200
_start_line: threading.Barrier  # In each process of a crowd, once `_join` has run there.


class Agent(NamedTuple):
    """A session that exists, and whole episodes to go through again and again."""

    session: str
    transitions: Sequence[Transition]


def transitions_of(states: Any, rewards: Floats, ends: NDArray[np.bool_]) -> list[Transition]:
    """Whole episodes, one transition at a time. `states` are rows of features or observations."""
    if isinstance(states, Rows):
        parts = (states.part(row, row + 1) for row in range(states.size))
        states = [
            ilstd.sparse(part.indices, part.values if part.values.size else None) for part in parts
        ]
    following = [None if end else states[row + 1] for row, end in enumerate(ends)]
    return list(zip(states, rewards.tolist(), following, strict=True))


class Crowd:
    """The processes, which serve one load after another."""

    def __init__(self, processes: int) -> None:
        context, self._processes = multiprocessing.get_context("spawn"), processes
        self._start_line = context.Barrier(processes + 1, timeout=_READY_WITHIN)
        self._pool = ProcessPoolExecutor(processes, context, _join, (self._start_line,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self._start_line.abort()
        self._pool.shutdown()

    def run(
        self,
        connection: dict[str, Any],
        agents: Sequence[Agent],
        seconds: float,
        rate: float | None,
        report: Callable[[float], None] = lambda _share: None,
    ) -> Tally:
        """Have each agent `add` at `rate`, or else `step` as fast as it can, while this queries.

        `connection` has the arguments of `ilstd.connect`. `report` is told the share that is done.
        """
        with ilstd.connect(**connection) as client:
            some = agents[:: 1 + len(agents) // _MOST_ASKED]
            asked = [(client.session(each.session), each.transitions[0][0]) for each in some]
            turns, began, queries = itertools.cycle(asked), 0.0, list[float]()

            def probe() -> None:
                nonlocal began
                (session, state), start = next(turns), time.perf_counter()
                session.value(state)
                queries.append(time.perf_counter() - start)
                began = began or start
                report((start - began) / seconds)

            tally = self.share_out(_act, agents, connection, seconds, rate, meanwhile=probe)
        tally.queries = queries
        return tally

    def share_out(
        self,
        work: Callable[..., Awaitable[Tally]],
        items: Sequence[Any],
        *arguments: Any,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Tally:
        """Run `work` on a share of `items` in each process. It awaits `all_ready` at both ends."""
        count, total = self._processes, Tally()
        shares: list[Future[Tally]] = [
            self._pool.submit(_run, work, items[number::count], *arguments)
            for number in range(count)
        ]
        with contextlib.suppress(threading.BrokenBarrierError):  # A result tells the cause.
            self._start_line.wait()
            while self._start_line.n_waiting < count:
                if wait(shares, PROBE_EVERY, FIRST_EXCEPTION).done:
                    break
                meanwhile()
            self._start_line.wait()
        if failures := [failure for share in shares if (failure := share.exception())]:
            raise min(failures, key=lambda each: isinstance(each, threading.BrokenBarrierError))
        for share in shares:
            total.add(share.result())
        return total


async def all_ready() -> float:
    """Wait for the crowd's other processes, and return the time at which they go on."""
    await asyncio.to_thread(_start_line.wait)
    return time.perf_counter()


def _join(start_line: threading.Barrier) -> None:
    global _start_line
    _start_line = start_line


def _run(work: Callable[..., Any], *arguments: Any) -> Tally:
    try:
        tally: Tally = asyncio.run(work(*arguments))
    except BaseException:
        _start_line.abort()
        raise
    return tally


class _Actor:
    """An agent with its writer."""

    def __init__(self, writer: ilstd.aio.Writer, agent: Agent, tally: Tally) -> None:
        self.writer, self._tally = writer, tally
        self._transitions: Iterator[Transition] = itertools.cycle(agent.transitions)
        self.sent = self.timed = 0

    def send(self, call: Callable[..., Awaitable[Any]]) -> Awaitable[Any]:
        """Pass the next transition to one of the writer's methods."""
        phi, reward, next_phi = next(self._transitions)
        self.sent += 1
        self._tally.sent += 1
        self._tally.episodes += next_phi is None
        return call(phi, reward, next_phi, terminated=next_phi is None)


async def _act(
    agents: Sequence[Agent], connection: dict[str, Any], seconds: float, rate: float | None
) -> Tally:
    tally = Tally()
    async with ilstd.aio.connect(**connection) as client:

        async def enter(agent: Agent) -> _Actor:
            return _Actor(await (await client.session(agent.session)).writer(), agent, tally)

        actors = await asyncio.gather(*map(enter, agents))
        began = await all_ready()
        if rate:
            await _keep_rate(actors, began, rate, max(1, int(seconds * rate)), tally)
        else:
            await asyncio.gather(*(_step_until(began + seconds, each, tally) for each in actors))
        tally.seconds = time.perf_counter() - began
        await all_ready()
        await asyncio.gather(*(actor.writer.close() for actor in actors))
    return tally


async def _keep_rate(
    actors: list[_Actor], began: float, rate: float, count: int, tally: Tally
) -> None:
    """Times count from when a transition was due, so a crowd that falls behind hides no lag."""
    total, gap, turn, owing = count * len(actors), 1 / rate / len(actors), 0, dict[_Actor, float]()
    while turn < total or owing:
        due = min(total, int((time.perf_counter() - began) / gap) + 1)
        for place in (each % len(actors) for each in range(turn, due)):
            await (actor := actors[place]).send(actor.writer.add)
            owing[actor] = began + place * gap
        turn, now = due, time.perf_counter()
        for actor in [each for each in owing if each.writer.durable > each.timed]:
            start, durable = owing[actor], actor.writer.durable
            tally.acknowledgements += [now - start - t / rate for t in range(actor.timed, durable)]
            actor.timed = durable
            if durable == actor.sent:
                del owing[actor]
        if owing and turn == total and now > began + total * gap + _LAST_LAG_SECONDS:
            await next(iter(owing)).writer.flush()  # It raises, if the writer has failed.
        await asyncio.sleep(_ROUND_SECONDS)


async def _step_until(end: float, actor: _Actor, tally: Tally) -> None:
    while (start := time.perf_counter()) < end:
        await actor.send(actor.writer.step)
        tally.acknowledgements.append(time.perf_counter() - start)
