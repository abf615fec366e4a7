"""A real, durable server on loopback, beside one that does nothing. Times are by the wall clock."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc

import ilstd
from ilstd_lab.bench import null_server, queries
from ilstd_lab.bench.measuring import Figure, Figures, Scope, latency, ratio, wall_seconds
from ilstd_lab.bench.workloads import Workload, cars
from ilstd_lab.local_server import LocalServer
from ilstd_proto.v1.evaluator_pb2 import IngestRequest


def measure(scope: Scope) -> Figures:
    """Sizes, throughput, latency and start-up."""
    with null_server.running() as (address, _), grpc.insecure_channel(address) as null:
        for lam in (0.0, 0.9):
            with scope.serving() as (server, client):
                yield from _streaming(server, client, cars(scope.size(20_000)).using(lam=lam))
        with scope.serving() as (server, client):
            yield from _restarting(server, client, cars(scope.size(5000)))
            yield from _adding(client, null, cars(scope.size(2000)))
            yield _two_sessions(client, cars(scope.size(2000)))
        yield from queries.measure(scope, null)
    if not scope.quick:
        with tempfile.TemporaryDirectory(dir=scope.directory) as directory:
            yield from _compiling(Path(directory))


def _restarting(server: LocalServer, client: ilstd.Client, work: Workload) -> Figures:
    session, journal = work.session(client), server.data_dir / "journal.db"
    server.stop()  # That folds SQLite's log into its file. The records stay.
    before = journal.stat().st_size
    yield Figure("Start, once compiled", latency(server.start), "s", at_most=3)
    work.stream_to(session)
    server.stop()
    grown = journal.stat().st_size - before
    yield Figure("Journal, 10 binary features", grown / len(work), "bytes per transition")
    server.start()


def _compiling(directory: Path) -> Figures:
    began = time.perf_counter()
    with LocalServer(directory, environment={"NUMBA_CACHE_DIR": str(directory / "cache")}):
        yield Figure("First start, which compiles", time.perf_counter() - began, "s")
    for name, settings in (("features", "features=1"), ("Auto", "")):
        code = f"import ilstd; e = ilstd.Evaluator(gamma=0.9, {settings}); e.step([1], 1, [2])"
        empty = {**os.environ, "NUMBA_CACHE_DIR": str(directory / name)}
        run = partial(subprocess.run, env=empty, check=True, capture_output=True)
        seconds = latency(run, [sys.executable, "-c", code])
        yield Figure(f"First value after installing, {name}", seconds, "s")


def _streaming(server: LocalServer, client: ilstd.Client, work: Workload) -> Figures:
    before, lam, repeats = server.cpu_seconds(), work.settings["lam"], 3
    runs = lambda: work.stream_to(work.session(client)), work.learn
    served, embedded = (len(work) / took for took in wall_seconds(*runs, repeats=repeats))
    name, least = f"Streamed against embedded, λ = {lam:g}", 0.75 if lam else None
    yield ratio(name, served, embedded, None, least, unit="per second")
    rate = repeats * len(work) / max(server.cpu_seconds() - before, 0.01)
    yield Figure(f"A server's core, λ = {lam:g}", rate, "transitions per second")


def _adding(client: ilstd.Client, null: Any, work: Workload) -> Figures:
    rows = work.lists()
    few = rows[: len(rows) // 40]

    def add(passing_on: bool) -> None:
        with work.session(client).writer() as writer:
            state = None
            for active, reward, following, ended in rows:
                after = ilstd.sparse(following)
                writer.add(state or ilstd.sparse(active), reward, after, terminated=ended)
                state = after if passing_on and not ended else None

    def messages() -> Iterator[bytes]:
        for active, reward, following, ended in few:
            request = IngestRequest()
            row = request.batch.plain.transitions.add(rewards=[reward], terminated=ended)
            row.phi.indices.extend(active)
            row.next_phi.indices.extend(following)
            yield request.SerializeToString()

    send = null.stream_stream(null_server.STREAM)
    *ours, theirs = wall_seconds(lambda: add(True), lambda: add(False), lambda: [*send(messages())])
    for how, took in zip(("passing φ′ on", "making both vectors anew"), ours, strict=True):
        name = f"writer.add, {how}, against a message each"
        yield ratio(name, len(rows) / took, len(few) / theirs, None, 40, unit="per second")


def _two_sessions(client: ilstd.Client, work: Workload) -> Figure:
    # With many updates per step, the learners are the bottleneck, not the client or the disk.
    work = work.using(method=ilstd.ILSTD(updates=20, refine=False))

    def run(count: int) -> None:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(work.stream_to, [work.session(client) for _ in range(count)]))

    one, two = wall_seconds(lambda: run(1), lambda: run(2))
    return Figure("Two busy sessions against one", 2 * one / two, "× throughput")
