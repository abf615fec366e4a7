"""How long queries take, on an idle server and on one that is busy with the wide workload."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import ilstd
from ilstd_core.data.features import Floats
from ilstd_lab.bench import workloads
from ilstd_lab.bench.figures import Figure, Scope
from ilstd_lab.bench.null_server import CALL

_CALLS = 5000
_NAME = "wide"


def measure(scope: Scope, address: str, client: ilstd.Client, null: Any) -> Iterator[Figure]:
    """Each kind of call takes turns with an empty one to the server that does nothing."""
    steps, sample = scope.size(1_000_000), workloads.wide(2, 0)
    session = client.create_session(_NAME, **sample.settings)
    phi = ilstd.sparse(sample.phi.part(0, 1).indices)
    calls = {"empty": partial(null.unary_unary(CALL), b""), "value": partial(session.value, phi)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        load = pool.submit(_ingest_and_checkpoint, address, steps)
        while not (session.stats().steps or load.done()):
            time.sleep(0.005)
        busy = _sample(calls, lambda count: count > 0 and load.done())
        checkpoints = load.result()
    idle = _sample(calls, lambda count: count >= scope.size(_CALLS))
    yield _ratio("Value query, idle, median", idle["value"], idle["empty"], 50, 1.5)
    under = f"Value query p99 under ingest and {checkpoints} checkpoints"
    yield _ratio(f"{under}, against an idle empty call", busy["value"], idle["empty"], 99, 10)
    yield _ratio("The same, against an empty call meanwhile", busy["value"], busy["empty"], 99, 10)
    client.delete_session(_NAME)
    for signals in (1, 24):
        yield _stepping(scope, client, signals)


def _ingest_and_checkpoint(address: str, steps: int) -> int:
    wide, count = workloads.wide(steps, 0), 0
    with ilstd.connect(address) as client, ThreadPoolExecutor(1) as pool:
        session = client.session(_NAME)
        ingesting = pool.submit(wide.stream_to, session)
        while not ingesting.done():
            time.sleep(steps / 1e6)
            session.checkpoint()
            count += 1
        ingesting.result()
    return count


def _stepping(scope: Scope, client: ilstd.Client, signals: int) -> Figure:
    sensors = workloads.wander(scope.size(_CALLS), 24, 0.95, 0.9, 0)[0]
    tiles, rows = ilstd.Tiles([-3] * 24, [3] * 24), iter(range(len(sensors)))
    session = client.create_session(
        f"robot-{signals}", encoder=tiles, gamma=0.9, lam=0.9, signals=signals
    )
    with session.writer() as writer:

        def step() -> None:
            t = next(rows)
            writer.step(sensors[t], sensors[t + 1, :signals], sensors[t + 1])

        times = 1e3 * _sample({"step": step}, lambda count: count >= len(sensors) - 1)["step"]
    detail = f"median {np.median(times):.2g} ms, worst {times.max():.3g}"
    return Figure(
        f"writer.step p99, 24 sensors, signals={signals}",
        float(np.percentile(times, 99)),
        "ms",
        detail,
        at_most=10,
    )


def _sample(
    calls: Mapping[str, Callable[[], object]], enough: Callable[[int], bool]
) -> dict[str, Floats]:
    rounds: list[list[float]] = []
    while not enough(len(rounds)):
        rounds.append([])
        for call in calls.values():
            began = time.perf_counter()
            call()
            rounds[-1].append(time.perf_counter() - began)
    return dict(zip(calls, np.array(rounds).T, strict=True))


def _ratio(name: str, ours: Floats, empty: Floats, percentile: int, target: float) -> Figure:
    top, bottom = (1e6 * float(np.percentile(times, percentile)) for times in (ours, empty))
    return Figure(
        name, top / bottom, "× empty call", f"{top:,.0f} µs against {bottom:,.0f}", target
    )
