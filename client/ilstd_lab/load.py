"""Agents that stream a simulator into a session."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import numpy as np

import ilstd
from ilstd.simulators import Problem, Trajectory

# Rows simulated together (speed against memory), and rows sent together (throughput against the
# latency of an acknowledgement).
_SIMULATED_ROWS, _BURST_ROWS = 200_000, 16_384
# At a set rate: an even load against the cost of each message.
_BURSTS_PER_SECOND = 50
# Seconds between timed queries: samples for the p99 against the load that they add.
_PROBE_EVERY = 0.02


@dataclass
class Load:
    """What to send, over all agents, and how far it has come. It stops at the first limit."""

    agents: int = 1
    episodes: float = math.inf
    seconds: float = math.inf
    rate: float = math.inf
    seed: int = 0

    sent: int = 0
    finished_episodes: int = 0
    elapsed: float = 0.0
    acknowledgements: list[float] = field(default_factory=list)
    """Seconds from adding each burst until it was durable and learnt."""
    queries: list[float] = field(default_factory=list)
    """Seconds that each value query took meanwhile."""

    def run(
        self, session: ilstd.Session, problem: Problem, report: Callable[[float], None]
    ) -> None:
        """Send the load, calling `report` now and then with the share that is done."""
        probe = problem.episodes(1).phi.part(0, 1)
        stop, counting, began = threading.Event(), threading.Lock(), time.perf_counter()

        def agent(number: int) -> None:
            rate, sent = self.rate / self.agents, 0
            with session.writer() as writer:
                for burst in self._bursts(problem, number):
                    due = min((sent + len(burst)) / rate, self.seconds)
                    stop.wait(max(0.0, began + due - time.perf_counter()))
                    if stop.is_set() or (start := time.perf_counter()) - began >= self.seconds:
                        return
                    burst.feed(writer)
                    writer.flush()
                    sent += len(burst)
                    with counting:
                        self.acknowledgements.append(time.perf_counter() - start)
                        self.sent += len(burst)
                        self.finished_episodes += int(burst.terminated.sum())

        with ThreadPoolExecutor(self.agents) as pool:
            running = {pool.submit(agent, number) for number in range(self.agents)}
            try:
                while running:
                    done, running = wait(running, _PROBE_EVERY, FIRST_EXCEPTION)
                    for each in done:
                        each.result()
                    self.elapsed = (start := time.perf_counter()) - began
                    session.values(probe)
                    self.queries.append(time.perf_counter() - start)
                    report(max(self.finished_episodes / self.episodes, self.elapsed / self.seconds))
            finally:
                stop.set()

    def _bursts(self, problem: Problem, number: int) -> Iterator[Trajectory]:
        random, left = np.random.default_rng([self.seed, number]), self.episodes
        if left < math.inf:
            left = len(range(number, int(left), self.agents))
        rows = int(max(1, min(_BURST_ROWS, self.rate / self.agents / _BURSTS_PER_SECOND)))
        count, most = 1, max(_SIMULATED_ROWS // self.agents, _BURST_ROWS)
        while count := int(min(count, left)):
            episodes = problem.episodes(count, random)
            for start in range(0, len(episodes), rows):
                yield episodes.part(start, start + rows)
            left, count = left - count, max(1, count * most // len(episodes))


def percentiles(seconds: list[float]) -> dict[str, float | None]:
    """The median and the tail, in milliseconds."""
    return {
        f"p{q}": 1e3 * float(np.percentile(seconds, q)) if seconds else None for q in (50, 90, 99)
    }
