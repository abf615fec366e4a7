"""A real, durable server on loopback, beside one that does nothing. Times are by the wall clock."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ilstd
from ilstd.simulators import MountainCar
from ilstd_lab.bench import latency, workloads
from ilstd_lab.bench.figures import Figure, Scope, best_seconds
from ilstd_lab.bench.null_server import STREAM, null_server
from ilstd_lab.bench.workloads import Workload
from ilstd_lab.local_server import LocalServer
from ilstd_proto.v1 import evaluator_pb2 as pb

_REPEATS = 3
_best = partial(best_seconds, repeats=_REPEATS, clock=time.perf_counter)


def measure(scope: Scope) -> Iterator[Figure]:
    """Throughput, latency, start-up and sizes."""
    with (
        tempfile.TemporaryDirectory(dir=scope.directory) as directory,
        LocalServer(Path(directory)) as server,
        ilstd.connect(server.address) as client,
        null_server() as null,
    ):
        yield from _starting(scope, server, Path(directory))
        cars = workloads.episodes(MountainCar(), scope.size(20_000), 0)
        yield _disk(server, client, workloads.episodes(MountainCar(), scope.size(5000), 0))
        for lam in (0.0, 0.9):
            yield from _streaming(server, client, cars, lam)
        yield from _adding(client, null, workloads.episodes(MountainCar(), scope.size(2000), 0))
        yield _two_sessions(scope, client)
        yield from latency.measure(scope, server.address, client, null)
        yield _scraping(scope, server, client)


def _session(client: ilstd.Client, workload: Workload, **settings: Any) -> ilstd.Session:
    return client.create_session(uuid.uuid4().hex, **workload.settings, **settings)


def _delete_all(client: ilstd.Client) -> None:
    for session in client.sessions():
        client.delete_session(session.name)


def _starting(scope: Scope, server: LocalServer, directory: Path) -> Iterator[Figure]:
    server.stop()
    began = time.perf_counter()
    server.start()
    yield Figure("Start, once compiled", time.perf_counter() - began, "s", at_most=3)
    if not scope.quick:
        began = time.perf_counter()
        with LocalServer(
            directory / "cold", environment={"NUMBA_CACHE_DIR": str(directory / "cache")}
        ):
            elapsed = time.perf_counter() - began
        yield Figure("First start, which compiles", elapsed, "s")
        for name, settings in (("features", "features=1"), ("Auto", "")):
            code = f"import ilstd; e = ilstd.Evaluator(gamma=0.9, {settings}); e.step([1], 1, [2])"
            empty = {**os.environ, "NUMBA_CACHE_DIR": str(directory / name)}
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], env=empty, check=True, capture_output=True)
            yield Figure(f"First value after installing, {name}", time.perf_counter() - began, "s")


def _disk(server: LocalServer, client: ilstd.Client, cars: Workload) -> Figure:
    def size() -> int:
        server.stop()  # That folds SQLite's log into its file. The records stay.
        size = (server.data_dir / "journal.db").stat().st_size
        server.start()
        return size

    session, before = _session(client, cars), size()
    cars.stream_to(session)
    return Figure(
        "Journal",
        (size() - before) / len(cars),
        "bytes per transition",
        "10 binary features, one lane",
    )


def _streaming(
    server: LocalServer, client: ilstd.Client, cars: Workload, lam: float
) -> Iterator[Figure]:
    def serve() -> None:
        cars.stream_to(_session(client, cars, lam=lam))

    before = server.cpu_seconds()
    best = _best({"served": serve, "embedded": partial(cars.learn, lam=lam)})
    used = max(server.cpu_seconds() - before, 0.01)
    _delete_all(client)
    detail = " against ".join(f"{len(cars) / took / 1e6:.2f}M per second" for took in best.values())
    share, target = 100 * best["embedded"] / best["served"], 75 if lam else None
    yield Figure(f"Streamed, λ = {lam:g}", share, "% of embedded", detail, at_least=target)
    yield Figure(
        f"A server's core, λ = {lam:g}", _REPEATS * len(cars) / used, "transitions per second"
    )


def _adding(client: ilstd.Client, null: Any, cars: Workload) -> Iterator[Figure]:
    phi, next_phi = (
        rows.indices.reshape(len(cars), -1).tolist() for rows in (cars.phi, cars.next_phi)
    )
    rows = list(
        zip(phi, cars.reward.tolist(), next_phi, cars.options["terminated"].tolist(), strict=True)
    )
    few = rows[: len(rows) // 40]

    def add() -> None:
        with _session(client, cars).writer() as writer:
            for active, reward, following, ended in rows:
                writer.add(ilstd.sparse(active), reward, ilstd.sparse(following), terminated=ended)

    def carry() -> None:
        with _session(client, cars).writer() as writer:
            state = None
            for active, reward, following, ended in rows:
                after = ilstd.sparse(following)
                writer.add(state or ilstd.sparse(active), reward, after, terminated=ended)
                state = None if ended else after

    def messages() -> Iterator[bytes]:
        for active, reward, following, ended in few:
            request = pb.IngestRequest()
            row = request.batch.plain.transitions.add(rewards=[reward], terminated=ended)
            row.phi.indices.extend(active)
            row.next_phi.indices.extend(following)
            yield request.SerializeToString()

    loops = {"passing φ′ on as the next φ": carry, "making both vectors anew": add}
    best = _best({**loops, "messages": lambda: list(null.stream_stream(STREAM)(messages()))})
    theirs = len(few) / best["messages"]
    for loop in loops:
        ours = len(rows) / best[loop]
        detail = f"{ours:,.0f} per second against {theirs:,.0f}"
        yield Figure(f"writer.add, {loop}", ours / theirs, "× a message each", detail, at_least=40)


def _two_sessions(scope: Scope, client: ilstd.Client) -> Figure:
    # With many updates per step, the learners are the bottleneck, not the client or the disk.
    cars = workloads.episodes(MountainCar(), scope.size(2000), 0)
    method = ilstd.ILSTD(updates=20, refine=False)

    def run(count: int) -> None:
        sessions = [_session(client, cars, method=method) for _ in range(count)]
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(cars.stream_to, sessions))

    best = _best({"one": partial(run, 1), "two": partial(run, 2)})
    _delete_all(client)
    return Figure("Two busy sessions against one", 2 * best["one"] / best["two"], "× throughput")


def _scraping(scope: Scope, server: LocalServer, client: ilstd.Client) -> Figure:
    cars, count, scrapes = workloads.episodes(MountainCar(), 1, 0), scope.size(1000), 20
    for _ in range(count):
        cars.stream_to(_session(client, cars))
    server.stop()  # So that no checkpoint falls due meanwhile.
    server.start()
    before = server.cpu_seconds()
    for _ in range(scrapes - 1):
        server.scrape()
    seconds = server.cpu_seconds() - before
    return Figure(
        f"A scrape at {count:,} sessions", 1e3 * seconds / scrapes, "ms of CPU", at_most=100
    )
