"""Many small agents on one server, a session each. Their processes share the machine with it."""

import asyncio
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import ilstd
from ilstd.simulators import MountainCar
from ilstd_lab.bench import workloads
from ilstd_lab.bench.figures import Figure, Scope, best_seconds
from ilstd_lab.bench.null_server import STREAM, null_address
from ilstd_lab.bench.workloads import Workload
from ilstd_lab.crowd import Agent, Crowd, Transition, all_ready, transitions_of
from ilstd_lab.load import Tally
from ilstd_lab.local_server import LocalServer

_PROCESSES, _SECONDS = 4, 6.0
# Agents, and each one's transitions per second.
_CURVE, _CURVE_RATE = (10, 50, 100, 200, 500, 1000, 2000), 10
_FAST_CROWD, _AUTO_CROWD, _STEPPING_AGENTS = (200, 100), (20, 10), 64
_FEATURES, _ACTIVE = 100, 4


def measure(scope: Scope) -> Iterator[Figure]:
    """Lag and query latency against the number of agents, and the cost of `step`."""
    with (
        tempfile.TemporaryDirectory(dir=scope.directory) as directory,
        LocalServer(Path(directory), "--checkpoint-interval", "3600") as server,
        ilstd.connect(server.address) as client,
        Crowd(1 if scope.quick else _PROCESSES) as crowd,
    ):
        loads = _Loads(scope, server, client, crowd)
        sparse = workloads.scattered(1000, _FEATURES, _ACTIVE, 0)
        ends = np.arange(1, len(sparse) + 1) % 100 == 0
        plain = sparse.settings, transitions_of(sparse.phi, sparse.reward, ends)
        for kind, lesson in (("new agents", None), ("agents", sparse)):
            agents = loads.agents(*plain, _FAST_CROWD[0], lesson)
            yield from loads.at_rate(kind, agents, _FAST_CROWD[1], targets=(500, 100))
        yield loads.stepping(agents[:_STEPPING_AGENTS])
        yield _step_by_size(scope, client)
        states, ends = MountainCar().states(5)
        raw = {"gamma": 1}, transitions_of(states, np.full(len(states), -1.0), ends)
        agents = loads.agents(*raw, _AUTO_CROWD[0], None)
        yield from loads.at_rate("new Auto agents", agents, _AUTO_CROWD[1])
        counts = _CURVE[:2] if scope.quick else _CURVE
        agents = loads.agents(*plain, counts[-1], sparse)
        for count in counts:
            yield from loads.at_rate("agents", agents[: scope.size(count)], _CURVE_RATE)


class _Loads:
    """Makes agents with their sessions, and runs them."""

    def __init__(
        self, scope: Scope, server: LocalServer, client: ilstd.Client, crowd: Crowd
    ) -> None:
        self._scope, self._server, self._client, self._crowd = scope, server, client, crowd
        self._seconds = 0.2 if scope.quick else _SECONDS

    def at_rate(
        self,
        kind: str,
        agents: list[Agent],
        rate: int,
        targets: tuple[float | None, float | None] = (None, None),
    ) -> Iterator[Figure]:
        """The tails of lag and of query latency, while agents `add` at a rate."""
        tally, cores = self._run(agents, rate)
        load = f"{len(agents):,} {kind} at {rate} Hz"
        samples = {"lag": tally.acknowledgements, "query": tally.queries or [np.nan]}
        for (what, seconds), target in zip(samples.items(), targets, strict=True):
            median, tail = 1e3 * np.percentile(seconds, [50, 99])
            detail = f"median {median:.3g} ms; the server used {cores:.2f} cores"
            yield Figure(f"{load}, {what} p99", float(tail), "ms", detail, at_most=target)

    def stepping(self, agents: list[Agent]) -> Figure:
        """Agents that each wait for a value at every step, against messages that do nothing."""
        ours, _ = self._run(agents, None)
        with null_address() as address:
            one, many = (
                self._crowd.share_out(_round_trips, range(count), address, self._seconds / 2)
                for count in (1, len(agents))
            )
        rates = [each.sent / each.seconds for each in (ours, one, many)]
        return Figure(
            f"writer.step from {len(agents)} agents",
            rates[0] / rates[1],
            "× an empty stream",
            "{:,.0f} per second against {:,.0f}, or {:,.0f} on as many streams".format(*rates),
            at_least=0.5,
        )

    def agents(
        self,
        settings: dict[str, Any],
        transitions: Sequence[Transition],
        count: int,
        lesson: Workload | None,
    ) -> list[Agent]:
        """Their sessions first learn the `lesson`, if any. New ones refine far more often."""

        def create(name: str) -> None:
            session = self._client.create_session(name, **settings)
            if lesson:
                lesson.stream_to(session)

        names = [uuid.uuid4().hex for _ in range(self._scope.size(count))]
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(create, names))
        return [Agent(name, transitions) for name in names]

    def _run(self, agents: list[Agent], rate: int | None) -> tuple[Tally, float]:
        """Also says how many cores the server used between the first query and the last."""
        server, used = self._server, list[tuple[float, float]]()

        def note(_share: float) -> None:
            used.append((time.perf_counter(), server.cpu_seconds()))

        tally = self._crowd.run({"address": server.address}, agents, self._seconds, rate, note)
        note(1.0)
        elapsed, cpu = np.subtract(used[-1], used[0])
        return tally, cpu / max(elapsed, 1e-9)


async def _round_trips(streams: Sequence[int], address: str, seconds: float) -> Tally:
    tally = Tally()

    async def bounce(call: Any) -> None:
        while time.perf_counter() < began + seconds:
            await call.write(b"")
            await call.read()
            tally.sent += 1
        await call.done_writing()

    async with grpc.aio.insecure_channel(address) as channel:
        await channel.channel_ready()
        began = await all_ready()
        await asyncio.gather(*(bounce(channel.stream_stream(STREAM)()) for _ in streams))
        tally.seconds = time.perf_counter() - began
    return tally


def _step_by_size(scope: Scope, client: ilstd.Client) -> Figure:
    """An acknowledgement should cost what its batch does, however large θ is."""
    signals, sizes, runs = 24, {"large": scope.size(150_000), "small": 100}, {}
    steps = workloads.scattered(scope.size(400), 100, _ACTIVE, 0, signals)
    transitions = transitions_of(steps.phi, steps.reward, np.arange(len(steps)) == len(steps) - 1)
    writers = []
    for name, size in sizes.items():
        session = client.create_session(name, features=size, gamma=0.9, signals=signals)
        writers.append(writer := session.writer())
        # As many rows go to both, so that neither is nearer to a refinement.
        phi = ilstd.sparse(np.arange(sizes["large"]).reshape(-1, _ACTIVE) % size)
        writer.add_batch(phi, np.ones((phi.size, signals)), phi, terminated=True)

        def step(writer: ilstd.Writer = writer) -> None:
            for phi, reward, next_phi in transitions:
                writer.step(phi, reward, next_phi, terminated=next_phi is None)

        runs[name] = step
    best = best_seconds(runs, 4, time.perf_counter)
    for writer in writers:
        writer.close()
    client.delete_session("large")
    return Figure(
        f"writer.step, {signals} signals, {sizes['large']:,} seen features",
        best["large"] / best["small"],
        "× with 100",
        " against ".join(f"{1e6 * took / len(steps):,.0f} µs" for took in best.values()),
        at_most=1.3,
    )
