"""What every group of benchmarks shares: its scope, its figures and its clocks."""

import contextlib
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import ilstd
from ilstd_lab.local_server import LocalServer
from ilstd_lab.terminal import cell

Item = TypeVar("Item")
_Clock = Callable[[], float]


@dataclass(frozen=True)
class Scope:
    """How much to run, and where files may go."""

    quick: bool
    directory: Path

    def size(self, full: int) -> int:
        """A workload's length."""
        return max(1, full // 50) if self.quick else full

    def some(self, *cases: Item) -> Sequence[Item]:
        """All the cases, or only the first in a quick run."""
        return cases[:1] if self.quick else cases

    def compares_with(self, package: str) -> bool:
        """Whether a rival is installed, and there is time for it."""
        return not self.quick and bool(importlib.util.find_spec(package))

    @contextlib.contextmanager
    def serving(self, *options: str) -> Iterator[tuple[LocalServer, ilstd.Client]]:
        """A new, durable server, and a client of it."""
        with (
            tempfile.TemporaryDirectory(dir=self.directory) as directory,
            LocalServer(Path(directory), *options) as server,
            ilstd.connect(server.address) as client,
        ):
            yield server, client


@dataclass(frozen=True)
class Figure:
    """One measurement, with its target if it has one."""

    measure: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def target(self) -> str:
        """The target, for people."""
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound)

    @property
    def met(self) -> bool | None:
        """Whether it is on target."""
        low, high = self.at_least or -math.inf, self.at_most or math.inf
        return bool(low <= self.value <= high) if self.target else None


Figures = Iterator[Figure]


def ratio(name: str, ours: float, theirs: float, *bounds: float | None, unit: str = "") -> Figure:
    """One quantity over another, which should be within `bounds`: at most, and at least."""
    detail = f"{cell(ours)} against {cell(theirs)} {unit}"
    return Figure(name, ours / theirs, "×", detail.strip(), *bounds)


def tail(measure: str, seconds: Any, at_most: float | None = None) -> Figure:
    """The 99th percentile of some latencies."""
    median, p99 = np.percentile(1e3 * np.array(seconds), [50, 99]).tolist()
    return Figure(f"{measure}, p99", p99, "ms", f"median {median:.3g} ms", at_most)


def timed(run: Callable[[], Item], clock: _Clock) -> tuple[Item, float]:
    """A call's result, and its seconds."""
    began = clock()
    return run(), clock() - began


def _least(clock: _Clock, *runs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each run's least time. They take turns, so that a slow spell falls on all alike."""
    rounds = [[timed(run, clock)[1] for run in runs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


cpu_seconds, wall_seconds = partial(_least, time.process_time), partial(_least, time.perf_counter)


def latency(call: Callable[..., object], *arguments: Any) -> float:
    """The seconds of one call, by the wall clock."""
    return timed(partial(call, *arguments), time.perf_counter)[1]
