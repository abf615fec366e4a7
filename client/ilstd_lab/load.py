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
PROBE_EVERY = 0.02


@dataclass
class Tally:
    """What agents have done."""

    sent: int = 0
    episodes: int = 0
    seconds: float = 0.0
    acknowledgements: list[float] = field(default_factory=list)
    """Seconds from when a transition was due, or a burst added, until it was acknowledged."""
    queries: list[float] = field(default_factory=list)
    """Seconds that each value query took meanwhile."""

    @property
    def rate(self) -> float:
        """Transitions per second."""
        return self.sent / self.seconds

    def __add__(self, other: "Tally") -> "Tally":
        """What two processes did in the same time."""
        counts = self.sent + other.sent, self.episodes + other.episodes
        lags = self.acknowledgements + other.acknowledgements
        return Tally(*counts, max(self.seconds, other.seconds), lags)


@dataclass(frozen=True)
class Load:
    """What to send, over all agents. It stops at the first limit."""

    agents: int = 1
    episodes: float = math.inf
    seconds: float = math.inf
    rate: float = math.inf
    seed: int = 0

    def run(
        self, session: ilstd.Session, problem: Problem, report: Callable[[float], None]
    ) -> Tally:
        """Send the load, calling `report` now and then with the share that is done."""
        probe, tally = problem.episodes(1).phi.part(0, 1), Tally()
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
                        tally.acknowledgements.append(time.perf_counter() - start)
                        tally.sent += len(burst)
                        tally.episodes += int(burst.terminated.sum())

        with ThreadPoolExecutor(self.agents) as pool:
            running = {pool.submit(agent, number) for number in range(self.agents)}
            try:
                while running:
                    done, running = wait(running, PROBE_EVERY, FIRST_EXCEPTION)
                    for each in done:
                        each.result()
                    tally.seconds = (start := time.perf_counter()) - began
                    session.values(probe)
                    tally.queries.append(time.perf_counter() - start)
                    report(max(tally.episodes / self.episodes, tally.seconds / self.seconds))
            finally:
                stop.set()
        return tally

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
