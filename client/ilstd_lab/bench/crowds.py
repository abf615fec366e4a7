"""Many small agents on one server, a session each. Their processes share the machine with it."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

import ilstd
from ilstd.extras import MissingExtra
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_lab import crowd, plotting
from ilstd_lab.bench import null_server, workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope, ratio, tail
from ilstd_lab.crowd import Agent
from ilstd_lab.load import Tally
from ilstd_lab.local_server import LocalServer, cpu_seconds_of
from ilstd_proto.batches import encode_batch
from ilstd_proto.v1.evaluator_pb2 import IngestRequest

_CURVE, _RATE, _STREAMS = (10, 100, 500, 1000, 2000, 5000, 10_000), 10, 40
_JUDGED = 2000  # The targets are for this many agents. Larger crowds only get new sessions.
_INGEST = "/ilstd.v1.EvaluatorService/Ingest"
_WORK = workloads.scattered(1000, 100, 4, 0)
_TRANSITIONS = crowd.transitions_of(_WORK.phi, _WORK.reward, np.arange(1, 1001) % 100 == 0)


def measure(scope: Scope) -> Figures:
    """Lag and query latency against the number of agents, and the server's cost per message."""
    loads = Loads(scope)
    yield loads.streams()
    yield from loads.fast()
    yield from loads.raw()
    for count in scope.some(*_CURVE):
        yield from loads.point(count)
    with contextlib.suppress(MissingExtra):
        axes = plotting.new_figure(7, 4).add_subplot()
        for label, curve in loads.curves.items():
            axes.loglog([*curve], [*curve.values()], "o-" if "lag" in label else "o:", label=label)
        plotting.label(axes, "", f"agents at {_RATE} Hz", "p99, ms")
        axes.figure.savefig(scope.directory / "lag-by-agents.png")


class Loads:
    """Each load has a new server, and is compared with one that does nothing."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._seconds = scope, 0.2 if scope.quick else 6.0
        self.curves: dict[str, dict[int, float]] = defaultdict(dict)
        """The tail of each latency that `point` has measured, by the number of agents."""
        with null_server.running() as (address, process):
            self._empty_trips = self._bounce(address, null_server.STREAM, [[b""]]).rate
            before = cpu_seconds_of(process)
            sent = self._bounce(address, null_server.STREAM, [[b""]] * _STREAMS).sent
            self._empty_cost = max(cpu_seconds_of(process) - before, 0.01) / sent

    def point(self, count: int) -> Figures:
        """New sessions, which refine often and all at once, and then those of 200 to 600 rows."""
        with self._serving(count) as (server, client, agents):
            for kind in ("new", "older") if count <= _JUDGED else ("new",):
                if kind == "older":
                    _teach(client, agents)
                targets = (250, 50, 0.5) if (kind, count) == ("new", _JUDGED) else ()
                lag, query, cost = self._at_rate(server, kind, agents, _RATE, *targets)
                yield from (lag, query, cost)
                self.curves[f"lag, {kind} sessions"][count] = lag.value
                self.curves[f"query, {kind} sessions"][count] = query.value

    def fast(self) -> Figures:
        """Agents at 100 Hz, and agents that wait for a value at every step."""
        with self._serving(200) as (server, _, agents):
            yield from self._at_rate(server, "new", agents, 100, 150)
            rate = crowd.run({"address": server.address}, agents[:64], self._seconds, None).rate
        name = f"writer.step from {len(agents[:64])} agents, against an empty stream"
        yield ratio(name, rate, self._empty_trips, None, 0.6, unit="per second")

    def raw(self) -> Figures:
        """Mountain cars as raw observations, in sessions that are past their first refits."""
        transitions, pilot = crowd.raw_cars(0), ilstd.Evaluator(gamma=1)
        with self._serving(0) as (server, client, agents):
            for age in np.linspace(1100, 1900, self._scope.size(200), dtype=int):
                for phi, reward, next_phi in transitions[pilot.stats().steps : age]:
                    pilot.add(phi, reward, next_phi, terminated=next_phi is None)
                pilot.save(path := server.data_dir.with_name("pilot.npz"))
                agents.append(Agent(client.restore_session(f"{age}", path).name, transitions[age:]))
            yield from self._at_rate(server, "Auto", agents, _RATE, 250)

    def streams(self) -> Figure:
        """Agents with an `Ingest` stream each, as on separate machines, and a row a message."""
        given = ilstd.Settings.of(_WORK.settings), ilstd.Limits()
        batch = make_batch(*given, _WORK.phi, _WORK.reward, _WORK.next_phi)
        rows = [encode_batch(batch.part(t, t + 1), t + 1, Prediction.NONE) for t in range(1000)]
        with self._serving(_STREAMS) as (server, _, agents):
            openings = (IngestRequest(open={"name": a.session, "writer_id": "w"}) for a in agents)
            scripts = [[opening.SerializeToString(), *rows] for opening in openings]
            before = server.cpu_seconds()
            sent = self._bounce(server.address, _INGEST, scripts).sent
            cost = (server.cpu_seconds() - before) / sent
        return self._cost(f"{len(agents)} streams, CPU per message", cost, 3)

    @contextlib.contextmanager
    def _serving(self, count: int) -> Iterator[tuple[LocalServer, ilstd.Client, list[Agent]]]:
        with self._scope.serving("--checkpoint-interval", "3600") as (server, client):
            with ThreadPoolExecutor(16) as pool:
                sessions = pool.map(_WORK.session, [client] * (count and self._scope.size(count)))
            yield server, client, [Agent(session.name, _TRANSITIONS) for session in sessions]

    def _at_rate(
        self, server: LocalServer, kind: str, agents: list[Agent], rate: int, *targets: float
    ) -> Figures:
        """The tails of lag and of query latency, and the server's CPU, while agents `add`."""
        name, most, used = f"{len(agents):,} {kind} agents at {rate} Hz", iter(targets), []

        def note(_share: float) -> None:
            used.append(server.cpu_seconds())

        tally = crowd.run({"address": server.address}, agents, self._seconds, rate, note)
        yield tail(f"{name}, lag", tally.acknowledgements, next(most, None))
        yield tail(f"{name}, query", tally.queries, next(most, None))
        yield self._cost(f"{name}, CPU per row", np.ptp(used) / tally.sent, next(most, None))

    def _cost(self, measure: str, seconds: float, target: float | None) -> Figure:
        name = f"{measure}, against an empty message"
        return ratio(name, 1e6 * seconds, 1e6 * self._empty_cost, target, unit="µs")

    def _bounce(self, address: str, method: str, scripts: list[list[bytes]]) -> Tally:
        return crowd.share_out(_round_trips, scripts, address, method, self._seconds / 2)


def _teach(client: ilstd.Client, agents: list[Agent]) -> None:
    def teach(agent: Agent, rows: int) -> None:
        _WORK.part(0, rows).stream_to(client.session(agent.session))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(teach, agents, np.linspace(200, 600, len(agents), dtype=int)))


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
        async with crowd.together(tally) as began:
            await asyncio.gather(*map(bounce, scripts))
    return tally
