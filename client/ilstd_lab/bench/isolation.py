"""What a session that is slow or large, or another program, does to the rest of a server."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import ilstd
from ilstd_lab.bench import workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope, latency, ratio, tail, wall_seconds
from ilstd_lab.local_server import LocalServer

_MIB, _LIMIT = 2**20, 256
_STEP = ilstd.sparse([0]), 1.0, ilstd.sparse([0])
_SPIN = "import time\nend = time.monotonic() + 60\nwhile time.monotonic() < end: pass"


def measure(scope: Scope) -> Figures:
    """Memory under a limit, busy cores, the pause of a refinement, and slow sessions."""
    with scope.serving("--max-memory", f"{_LIMIT}MiB") as (server, client):
        yield _gridworlds(scope, server, client)
    with scope.serving() as (server, client):
        yield _busy_cores(scope, client)
        yield from _refining(scope, client)
        yield from _slow_sessions(scope, server, client)


def _gridworlds(scope: Scope, server: LocalServer, client: ilstd.Client) -> Figure:
    count, side = (2, 10) if scope.quick else (20, 70)
    grid = workloads.gridworld(scope.size(40_000), side, 24, 0).using(lam=0.9)
    idle = server.peak_memory()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(grid.stream_to, [grid.session(client) for _ in range(count)]))
    used = (server.peak_memory() - idle) / _MIB
    return ratio(f"Peak memory over idle, {count} gridworlds", used, _LIMIT, 2, unit="MiB allowed")


def _busy_cores(scope: Scope, client: ilstd.Client) -> Figure:
    cars = workloads.cars(scope.size(5000)).using(lam=0.9)

    def seconds() -> float:
        return wall_seconds(lambda: cars.stream_to(cars.session(client)), repeats=2)[0]

    alone = seconds()
    with contextlib.ExitStack() as spinning:
        for _ in range(os.cpu_count() or 1):
            process = spinning.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            spinning.callback(process.kill)
        return ratio("Learning beside a spinning process per core", seconds(), alone, 3, unit="s")


def _refining(scope: Scope, client: ilstd.Client) -> Figures:
    """The longest wait for one of many small batches is that of the last refinement."""
    wide, rows = workloads.wide(scope.size(500_000), 0), 1000
    session = wide.session(client)

    def send(start: int) -> None:
        wide.part(start, start + rows).feed(writer)
        writer.flush()

    with session.writer() as writer, ThreadPoolExecutor(1) as pool:
        longest = pool.submit(max, (latency(send, start) for start in range(0, len(wide), rows)))
        others = _steps_until(longest.done, client)
    pause, millions = longest.result(), session.stats().entries / 1e6
    client.delete_session(session.name)
    detail = f"{pause:.2g} s at {millions:.1f}M entries"
    yield Figure("Longest pause of a session", pause / millions, "s per million entries", detail)
    yield Figure("Longest step of another session meanwhile", 1e3 * max(others), "ms")


def _slow_sessions(scope: Scope, server: LocalServer, client: ilstd.Client) -> Figures:
    """Two sessions get rows that take minutes to learn, and the server restarts meanwhile."""
    slow = workloads.scattered(scope.size(100_000), 400 if scope.quick else 4000, 8, 0)
    # This client does not retry, so its writers end with the server.
    with contextlib.suppress(ilstd.Unavailable), ilstd.connect(server.address, retry_for=0) as own:
        writers = [slow.using(lam=0.9, half_life=100).session(own).writer() for _ in range(2)]
        for writer in writers:
            slow.feed(writer)
        end = time.perf_counter() + (0.3 if scope.quick else 15)
        steps = _steps_until(lambda: time.perf_counter() > end, client)
        yield tail("writer.step beside two slow sessions", steps, 100)
        yield Figure("Stop, with two slow sessions", latency(server.stop), "s", at_most=10)
        for writer in writers:
            with contextlib.suppress(ilstd.Unavailable):
                writer.close()
    back = latency(server.start) + latency(_steps_until, lambda: True, client)
    yield Figure("Restart, until another session learns", back, "s", at_most=10)


def _steps_until(done: Callable[[], bool], client: ilstd.Client) -> list[float]:
    """The seconds that each `step` of a small session takes meanwhile."""
    session = client.create_session("bystander", features=2, gamma=0.9, exist_ok=True)
    with session.writer() as writer:
        seconds = [latency(writer.step, *_STEP)]
        while not done():
            time.sleep(0.005)
            seconds.append(latency(writer.step, *_STEP))
    return seconds
