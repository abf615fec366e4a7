"""How long a server takes to answer, when it is idle and when it is busy."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np

import ilstd
from ilstd_lab.bench import null_server, workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope, latency, ratio, tail

_CALLS = 3000


def measure(scope: Scope, null: Any) -> Figures:
    """`null` reaches the server that does nothing."""
    with scope.serving() as (server, client):
        yield from _values(scope, server.address, client, null)
    with scope.serving() as (_, client):
        yield from _estimates(scope, client)
        for signals in (1, 24):
            robot = workloads.robot(scope.size(_CALLS), signals)
            with robot.session(client).writer() as writer:
                rows = zip(robot.phi, robot.reward, robot.next_phi, strict=True)
                seconds = [latency(writer.step, *row) for row in rows]
            yield tail(f"writer.step, 24 sensors, signals={signals}", seconds, 10)


def _estimates(scope: Scope, client: ilstd.Client) -> Figures:
    work = workloads.fourier(8000, 256)
    work.stream_to(session := work.session(client))
    states = work.phi[: scope.size(_CALLS)]
    rounds = [(latency(session.estimate, each), latency(session.value, each)) for each in states]
    estimate, value = 1e6 * np.median(rounds, axis=0)
    yield ratio("A served estimate against a value", estimate, value, 2, unit="µs")
    with session.writer() as writer:
        seconds = []
        for row in range(scope.size(100)):
            writer.step(work.phi[row], 0.0, work.next_phi[row])
            seconds.append(latency(session.estimate, work.phi[row]))
    yield Figure("The first estimate after a change", 1e3 * float(np.median(seconds)), "ms")


def _values(scope: Scope, address: str, client: ilstd.Client, null: Any) -> Figures:
    sample, empty, busy = workloads.wide(2, 0), null.unary_unary(null_server.CALL), list[float]()
    session, phi = sample.session(client), ilstd.sparse(sample.phi.part(0, 1).indices)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        load = pool.submit(_ingest_and_checkpoint, address, session.name, scope.size(1_000_000))
        while not (session.stats().steps or load.done()):
            time.sleep(0.005)
        while not (busy and load.done()):
            busy.append(latency(session.value, phi))
            empty(b"")  # A pause between queries, as when the two take turns below.
    yield tail(f"Value query under wide ingest and {load.result()} checkpoints", busy)
    rounds = [(latency(session.value, phi), latency(empty, b"")) for _ in range(scope.size(_CALLS))]
    value, floor = 1e6 * np.median(rounds, axis=0)
    yield ratio("Value query, idle, median, against an empty call", value, floor, 1.5, unit="µs")


def _ingest_and_checkpoint(address: str, name: str, steps: int) -> int:
    wide, count = workloads.wide(steps, 0), 0
    with ilstd.connect(address) as client, ThreadPoolExecutor(1) as pool:
        ingesting = pool.submit(wide.stream_to, session := client.session(name))
        while not ingesting.done():
            time.sleep(steps / 1e6)
            session.checkpoint()
            count += 1
        ingesting.result()
    return count
