"""What a session that is slow or large, or another program, does to the rest of a server."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ilstd
from ilstd.simulators import MountainCar
from ilstd_lab.bench import workloads
from ilstd_lab.bench.figures import Figure, Scope, best_seconds
from ilstd_lab.local_server import LocalServer

_MIB = 2**20
_STATE = ilstd.sparse([0])
_SPIN = "import time\nend = time.monotonic() + 60\nwhile time.monotonic() < end: pass"


def measure(scope: Scope) -> Iterator[Figure]:
    """Memory under a limit, the pause of a refinement, busy cores, and slow sessions."""
    limit = 256
    with (
        tempfile.TemporaryDirectory(dir=scope.directory) as directory,
        LocalServer(Path(directory), "--max-memory", f"{limit}MiB") as server,
        ilstd.connect(server.address) as client,
    ):
        yield _gridworlds(scope, server, client, limit)
        if not scope.quick:
            server.stop()
            server.options = ()
            server.start()
        yield from _refining(scope, client)
        yield _busy_cores(scope, client)
        yield from _slow_sessions(scope, server, client)


def _delete_all(client: ilstd.Client) -> None:
    for session in client.sessions():
        client.delete_session(session.name)


def _steps_until(done: Callable[[], bool], client: ilstd.Client) -> list[float]:
    """The seconds that each `step` of a small session takes meanwhile."""
    session, seconds = client.create_session("bystander", features=2, gamma=0.9), list[float]()
    with session.writer() as writer:
        while not (seconds and done()):
            began = time.perf_counter()
            writer.step(_STATE, 1.0, _STATE)
            seconds.append(time.perf_counter() - began)
            time.sleep(0.005)
    return seconds


def _gridworlds(scope: Scope, server: LocalServer, client: ilstd.Client, limit: int) -> Figure:
    count, side = (2, 10) if scope.quick else (20, 70)
    idle, grid = server.peak_memory(), workloads.gridworld(scope.size(40_000), side, 24, 0)
    sessions = [client.create_session(f"grid-{n}", **grid.settings, lam=0.9) for n in range(count)]
    began = time.perf_counter()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(grid.stream_to, sessions))
    took, peak = time.perf_counter() - began, server.peak_memory()
    held = sum(session.stats().memory for session in sessions)
    _delete_all(client)
    return Figure(
        f"Peak memory over idle, {count} gridworlds under {limit} MiB",
        (peak - idle) / _MIB / limit,
        "× the limit",
        f"{peak / _MIB:,.0f} MiB against {idle / _MIB:,.0f}, for sessions of {held / _MIB:,.0f} "
        f"MiB, in {took:.0f} s",
        at_most=2,
    )


def _refining(scope: Scope, client: ilstd.Client) -> Iterator[Figure]:
    """The longest wait for one of many small batches is that of the last refinement."""
    wide, rows = workloads.wide(scope.size(500_000), 0), 1000
    session = client.create_session("wide", **wide.settings)

    def longest_wait() -> float:
        waits = []
        with session.writer() as writer:
            for start in range(0, len(wide), rows):
                phi, next_phi = (x.part(start, start + rows) for x in (wide.phi, wide.next_phi))
                began = time.perf_counter()
                writer.add_batch(phi, wide.reward[start : start + rows], next_phi)
                writer.flush()
                waits.append(time.perf_counter() - began)
        return max(waits)

    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(longest_wait)
        others = _steps_until(learning.done, client)
    pause, entries = learning.result(), session.stats().entries
    _delete_all(client)
    detail = f"{pause:.2g} s at {entries / 1e6:.1f}M entries"
    yield Figure(
        "Longest pause of a session", 1e6 * pause / entries, "s per million entries", detail
    )
    yield Figure("Longest step of another session meanwhile", 1e3 * max(others), "ms")


def _busy_cores(scope: Scope, client: ilstd.Client) -> Figure:
    cars, cores = workloads.episodes(MountainCar(), scope.size(5000), 0), os.cpu_count() or 1
    session = client.create_session("cars", **cars.settings, lam=0.9)

    def learn() -> None:
        session.reset()
        cars.stream_to(session)

    alone = best_seconds({"": learn}, 2, time.perf_counter)[""]
    with contextlib.ExitStack() as spinning:
        for _ in range(cores):
            process = spinning.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            spinning.callback(process.kill)
        beside = best_seconds({"": learn}, 2, time.perf_counter)[""]
    _delete_all(client)
    detail = "one spinning process per core"
    return Figure("Learning on busy cores", beside / alone, "× the time", detail, at_most=3)


def _slow_sessions(scope: Scope, server: LocalServer, client: ilstd.Client) -> Iterator[Figure]:
    """Two sessions get rows that take minutes to learn, and the server restarts meanwhile."""
    slow = workloads.scattered(scope.size(100_000), 400 if scope.quick else 4000, 8, 0)
    settings, end = {**slow.settings, "lam": 0.9, "half_life": 100}, 0.3 if scope.quick else 15
    # It does not retry, so its writers end with the server.
    with contextlib.suppress(ilstd.Unavailable), ilstd.connect(server.address, retry_for=0) as own:
        writers = [own.create_session(name, **settings).writer() for name in ("one", "two")]
        for writer in writers:
            slow.feed(writer)
        end += time.perf_counter()
        steps = 1e3 * np.array(_steps_until(lambda: time.perf_counter() > end, client))
        durable = min(writer.durable for writer in writers)
        began = time.perf_counter()
        server.stop()
        stopped = time.perf_counter()
        for writer in writers:
            with contextlib.suppress(ilstd.Unavailable):
                writer.close()
    restarted = time.perf_counter()
    server.start()
    with client.session("bystander").writer() as writer:
        writer.step(_STATE, 1.0, _STATE)
    back = time.perf_counter() - restarted
    yield Figure(
        "writer.step p99 beside two slow sessions",
        float(np.percentile(steps, 99)),
        "ms",
        f"median {np.median(steps):.2g} ms",
        at_most=100,
    )
    yield Figure("Acknowledged to each slow session meanwhile", durable, "transitions", at_least=1)
    yield Figure("Stop, with two slow sessions", stopped - began, "s", at_most=10)
    yield Figure("Restart, until another session learns", back, "s", at_most=10)
