"""Many small agents on one server, a session each. Their processes share the machine with it."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import ilstd
from ilstd.extras import MissingExtra
from ilstd.simulators import MountainCar
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_lab.bench import workloads
from ilstd_lab.bench.figures import Figure, Scope, best_seconds
from ilstd_lab.bench.null_server import STREAM, null_process
from ilstd_lab.crowd import Agent, Crowd, all_ready, transitions_of
from ilstd_lab.load import Tally
from ilstd_lab.local_server import LocalServer, cpu_seconds_of
from ilstd_lab.plotting import new_figure
from ilstd_proto.batches import encode_batch
from ilstd_proto.v1.evaluator_pb2 import IngestRequest

_PROCESSES, _SECONDS = 4, 6.0
_CURVE, _CURVE_RATE = (10, 100, 500, 1000, 2000, 5000, 10_000), 10
_FEATURES, _ACTIVE, _STREAMS = 100, 4, 40
_INGEST = "/ilstd.v1.EvaluatorService/Ingest"
_SPARSE = workloads.scattered(1000, _FEATURES, _ACTIVE, 0)


def measure(scope: Scope) -> Iterator[Figure]:
    """Lag and query latency against the number of agents, and the server's cost per message."""
    with Crowd(1 if scope.quick else _PROCESSES) as crowd:
        loads, tails = Loads(scope, crowd), {}
        yield from loads.streams()
        yield from loads.fast()
        yield from loads.raw()
        for count in _CURVE[:2] if scope.quick else _CURVE:
            yield from (figures := list(loads.point(count)))
            tails[count] = [each.value for each in figures if each.unit == "ms"]
    with contextlib.suppress(MissingExtra):
        draw(tails, scope.directory / "lag-by-agents.png")


def draw(tails: dict[int, list[float]], path: Path) -> None:
    """Plot the milliseconds that `Loads.point` gives for each number of agents."""
    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel=f"agents at {_CURVE_RATE} Hz", ylabel="p99, ms")
    labels = [f"{what}, {age} sessions" for age in ("new", "older") for what in ("lag", "query")]
    lines = zip(*tails.values(), strict=True)
    for line, label, style in zip(lines, labels, ("C0o-", "C0o:", "C1o-", "C1o:"), strict=True):
        axes.loglog(list(tails), line, style, label=label)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)


class Loads:
    """Each load has a new server."""

    def __init__(self, scope: Scope, crowd: Crowd) -> None:
        self._scope, self._crowd = scope, crowd
        self._seconds = 0.2 if scope.quick else _SECONDS
        with null_process() as (address, process):
            self._empty_trips = self._bounce(address, STREAM, [[b""]]).rate
            before = cpu_seconds_of(process)
            sent = self._bounce(address, STREAM, [[b""]] * _STREAMS).sent
            self._empty_cost = max(cpu_seconds_of(process) - before, 0.01) / sent

    def point(self, count: int) -> Iterator[Figure]:
        """New sessions, which refine often and all at once, and then sessions of mixed ages."""
        with self._serving(count, _SPARSE.settings) as (server, sessions):
            targets = (250, 50, 0.5) if count == 2000 else ()
            yield from self._at_rate(server, "new", _sparse(sessions), _CURVE_RATE, *targets)
            _teach(sessions)
            yield from self._at_rate(server, "older", _sparse(sessions), _CURVE_RATE)

    def fast(self) -> Iterator[Figure]:
        """Agents at 100 Hz, and agents that wait for a value at every step."""
        with self._serving(200, _SPARSE.settings) as (server, sessions):
            yield from self._at_rate(server, "new", agents := _sparse(sessions), 100, 150)
            rate = self._crowd.run(
                {"address": server.address}, agents[:64], self._seconds, None
            ).rate
            yield Figure(
                f"writer.step from {len(agents[:64])} agents",
                rate / self._empty_trips,
                "× an empty stream",
                f"{rate:,.0f} per second against {self._empty_trips:,.0f}",
                at_least=0.6,
            )
            with ilstd.connect(server.address) as client:
                yield _step_by_size(self._scope, client)

    def raw(self) -> Iterator[Figure]:
        """Mountain cars as raw observations, in sessions that are past their first refits."""
        states, ends = MountainCar().states(20)
        transitions, agents = transitions_of(states, np.full(len(states), -1.0), ends), []
        pilot, ages = ilstd.Evaluator(gamma=1), np.linspace(1100, 1900, self._scope.size(200))
        with self._serving(0, {}) as (server, _), ilstd.connect(server.address) as client:
            for age in map(int, ages):
                for phi, reward, next_phi in transitions[pilot.stats().steps : age]:
                    pilot.add(phi, reward, next_phi, terminated=next_phi is None)
                pilot.save(path := server.data_dir.with_name("pilot.npz"))
                name = client.restore_session(f"aged-{age}", path).name
                agents.append(Agent(name, transitions[age:]))
            yield from self._at_rate(server, "Auto", agents, 10, 250)

    def streams(self) -> Iterator[Figure]:
        """Agents with an `Ingest` stream each, as on separate machines, and a row a message."""
        given = ilstd.Settings.of(_SPARSE.settings), ilstd.Limits()
        batch = make_batch(*given, _SPARSE.phi, _SPARSE.reward, _SPARSE.next_phi)
        rows = [encode_batch(batch.part(t, t + 1), t + 1, Prediction.NONE) for t in range(1000)]
        with self._serving(_STREAMS, _SPARSE.settings) as (server, sessions):
            openings = (IngestRequest(open={"name": s.name, "writer_id": "w"}) for s in sessions)
            scripts = [[opening.SerializeToString(), *rows] for opening in openings]
            before = server.cpu_seconds()
            sent = self._bounce(server.address, _INGEST, scripts).sent
            cost = (server.cpu_seconds() - before) / sent
            yield self._cost(f"{len(sessions)} streams, CPU per message", cost, 3)

    @contextlib.contextmanager
    def _serving(
        self, count: int, settings: dict[str, Any]
    ) -> Iterator[tuple[LocalServer, list[ilstd.Session]]]:
        with (
            tempfile.TemporaryDirectory(dir=self._scope.directory) as directory,
            LocalServer(Path(directory), "--checkpoint-interval", "3600") as server,
            ilstd.connect(server.address) as client,
            ThreadPoolExecutor(16) as pool,
        ):
            names = (f"agent-{number}" for number in range(count and self._scope.size(count)))
            yield server, list(pool.map(lambda n: client.create_session(n, **settings), names))

    def _at_rate(
        self, server: LocalServer, kind: str, agents: list[Agent], rate: int, *targets: float
    ) -> Iterator[Figure]:
        """The tails of lag and of query latency, and the server's CPU, while agents `add`."""
        used, load = list[float](), f"{len(agents):,} {kind} agents at {rate} Hz"
        limits = iter(targets)

        def note(_share: float) -> None:
            used.append(server.cpu_seconds())

        tally = self._crowd.run({"address": server.address}, agents, self._seconds, rate, note)
        for what, seconds in (("lag", tally.acknowledgements), ("query", tally.queries)):
            median, tail = 1e3 * np.percentile(seconds or [np.nan], [50, 99])
            detail = f"median {median:.3g} ms"
            yield Figure(f"{load}, {what} p99", float(tail), "ms", detail, next(limits, None))
        cost = (max(used, default=0) - min(used, default=0)) / tally.sent
        yield self._cost(f"{load}, CPU per row", cost, next(limits, None))

    def _cost(self, measure: str, seconds: float, target: float | None) -> Figure:
        detail = f"{1e6 * seconds:.0f} µs against {1e6 * self._empty_cost:.0f}"
        return Figure(measure, seconds / self._empty_cost, "× an empty message", detail, target)

    def _bounce(self, address: str, method: str, scripts: list[list[bytes]]) -> Tally:
        return self._crowd.share_out(_round_trips, scripts, address, method, self._seconds / 2)


def _sparse(sessions: list[ilstd.Session]) -> list[Agent]:
    ends = np.arange(1, len(_SPARSE) + 1) % 100 == 0
    transitions = transitions_of(_SPARSE.phi, _SPARSE.reward, ends)
    return [Agent(session.name, transitions) for session in sessions]


def _teach(sessions: list[ilstd.Session]) -> None:
    """Give each session from 200 to 600 rows, so that they differ in age."""

    def teach(session: ilstd.Session, count: int) -> None:
        phi, next_phi = _SPARSE.phi.part(0, count), _SPARSE.next_phi.part(0, count)
        with session.writer() as writer:
            writer.add_batch(phi, _SPARSE.reward[:count], next_phi)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(teach, sessions, np.linspace(200, 600, len(sessions), dtype=int)))


async def _round_trips(
    scripts: Sequence[list[bytes]], address: str, method: str, seconds: float
) -> Tally:
    """Send each script on a stream of its own, a message at a time, and then repeat its last."""
    tally = Tally()

    async def bounce(script: list[bytes]) -> None:
        call: Any = channel.stream_stream(method)()
        messages = iter(script)
        while time.perf_counter() < began + seconds:
            await call.write(next(messages, script[-1]))
            await call.read()
            tally.sent += 1
        await call.done_writing()

    async with grpc.aio.insecure_channel(address) as channel:
        await channel.channel_ready()
        began = await all_ready()
        await asyncio.gather(*map(bounce, scripts))
        tally.seconds = time.perf_counter() - began
        await all_ready()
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
