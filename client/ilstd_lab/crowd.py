"""Many small agents in a few processes, each adding one transition at a time to its session."""

import asyncio
import contextlib
import itertools
import multiprocessing
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ilstd
import ilstd.aio
from ilstd.simulators import MountainCar
from ilstd_core.data.features import Features, Floats, Rows
from ilstd_lab.load import PROBE_EVERY, Tally

Transition = tuple[Features, Any, Features]
"""φ, the reward, and φ′ or None at the end of an episode."""
EPISODES = 20
"""How many episodes of a simulator an agent repeats."""

# Agents that keep a rate are served in rounds this far apart, which is how finely lag is measured.
_ROUND_SECONDS = 0.005
# A writer that still owes transitions this long after its last is flushed, to learn why.
_LAST_LAG_SECONDS = 1.0
_PROCESSES, _READY_WITHIN, _MOST_ASKED = 4, 300.0, 200
_barrier: threading.Barrier  # In each process of a crowd, once `_join` has run there.


class Agent(NamedTuple):
    """A session that exists, and whole episodes to go through again and again."""

    session: str
    transitions: Sequence[Transition]


def transitions_of(states: Any, rewards: Floats, ends: NDArray[np.bool_]) -> list[Transition]:
    """Whole episodes, one transition at a time. `states` are rows of features or observations."""
    if isinstance(states, Rows):
        parts = (states.part(row, row + 1) for row in range(states.size))
        states = [ilstd.sparse(p.indices, p.values if p.values.size else None) for p in parts]
    following = [None if end else states[row + 1] for row, end in enumerate(ends)]
    return list(zip(states, rewards.tolist(), following, strict=True))


def raw_cars(seed: int, hard: bool = True) -> list[Transition]:
    """The mountain car's positions and velocities."""
    states, ends = MountainCar(hard).states(EPISODES, seed)
    return transitions_of(states, np.full(len(states), -1.0), ends)


def run(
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
        turns = itertools.cycle([(client.session(a.session), a.transitions[0][0]) for a in some])
        queries = []

        def probe(elapsed: float) -> None:
            (session, state), start = next(turns), time.perf_counter()
            session.value(state)
            queries.append(time.perf_counter() - start)
            report(elapsed / seconds)

        tally = share_out(_act, agents, connection, seconds, rate, meanwhile=probe)
    tally.queries = queries
    return tally


def share_out(
    work: Callable[..., Awaitable[Tally]],
    items: Sequence[Any],
    *arguments: Any,
    meanwhile: Callable[[float], None] = lambda _elapsed: None,
) -> Tally:
    """Run `work` on a share of `items` in each of a few processes. It must enter `together`."""
    context, count = multiprocessing.get_context("spawn"), min(len(items), _PROCESSES)
    barrier = context.Barrier(count + 1, timeout=_READY_WITHIN)
    with ProcessPoolExecutor(count, context, _join, (barrier,)) as pool:
        shares = [pool.submit(_run, work, items[n::count], *arguments) for n in range(count)]
        try:
            barrier.wait()
            began = time.perf_counter()
            meanwhile(0.0)
            while barrier.n_waiting < count and not wait(shares, PROBE_EVERY, FIRST_EXCEPTION).done:
                meanwhile(time.perf_counter() - began)
            barrier.wait()
        except threading.BrokenBarrierError:
            pass  # A share's failure tells the cause.
        except BaseException:
            barrier.abort()
            raise
    if failures := [failure for share in shares if (failure := share.exception())]:
        raise min(failures, key=lambda each: isinstance(each, threading.BrokenBarrierError))
    return sum((share.result() for share in shares), Tally())


@contextlib.asynccontextmanager
async def together(tally: Tally) -> AsyncIterator[float]:
    """Time a block that all of a crowd's processes enter and leave at once. Gives its start."""
    await asyncio.to_thread(_barrier.wait)
    yield (began := time.perf_counter())
    tally.seconds = time.perf_counter() - began
    await asyncio.to_thread(_barrier.wait)


def _join(barrier: threading.Barrier) -> None:
    global _barrier
    _barrier = barrier


def _run(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return asyncio.run(work(*arguments))
    except BaseException:
        _barrier.abort()
        raise


class _Actor:
    """An agent with its writer."""

    def __init__(self, writer: ilstd.aio.Writer, agent: Agent, tally: Tally) -> None:
        self.writer, self._tally = writer, tally
        self._transitions = itertools.cycle(agent.transitions)

    def send(self, call: Callable[..., Awaitable[Any]]) -> Awaitable[Any]:
        """Pass the next transition to one of the writer's methods."""
        phi, reward, next_phi = next(self._transitions)
        self._tally.sent += 1
        self._tally.episodes += next_phi is None
        return call(phi, reward, next_phi, terminated=next_phi is None)


async def _act(
    agents: Sequence[Agent], connection: dict[str, Any], seconds: float, rate: float | None
) -> Tally:
    tally = Tally()

    async def enter(agent: Agent) -> _Actor:
        return _Actor(await (await client.session(agent.session)).writer(), agent, tally)

    async def keep_stepping(actor: _Actor) -> None:
        while (start := time.perf_counter()) < began + seconds:
            await actor.send(actor.writer.step)
            tally.acknowledgements.append(time.perf_counter() - start)

    async with ilstd.aio.connect(**connection) as client:
        actors = await asyncio.gather(*map(enter, agents))
        async with together(tally) as began:
            if rate:
                await _keep_rate(actors, began, rate, max(1, int(seconds * rate)), tally)
            else:
                await asyncio.gather(*map(keep_stepping, actors))
        await asyncio.gather(*(actor.writer.close() for actor in actors))
    return tally


async def _keep_rate(
    actors: list[_Actor], began: float, rate: float, count: int, tally: Tally
) -> None:
    """Times count from when a transition was due until it and all before it are durable.

    So a crowd that falls behind hides no lag, and looking costs the same however many are owed.
    """
    total, gap, sent, timed = count * len(actors), 1 / rate / len(actors), 0, 0
    while timed < total:
        for _ in range(sent, min(total, int((time.perf_counter() - began) / gap) + 1)):
            await (actor := actors[sent % len(actors)]).send(actor.writer.add)
            sent += 1
        now = time.perf_counter() - began
        while timed < sent and actors[timed % len(actors)].writer.durable > timed // len(actors):
            tally.acknowledgements.append(now - timed * gap)
            timed += 1
        if timed < sent == total and now > total * gap + _LAST_LAG_SECONDS:
            await actors[timed % len(actors)].writer.flush()  # It raises, if the writer has failed.
        await asyncio.sleep(_ROUND_SECONDS)
