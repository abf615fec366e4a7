"""A benchmark's results, and how they are timed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Scope:
    """How much to run, and where files may go."""

    quick: bool
    directory: Path

    def size(self, full: int) -> int:
        """A workload's length."""
        return max(1, full // 50) if self.quick else full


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
    def met(self) -> bool | None:
        """Whether it is on target."""
        if self.at_most is None and self.at_least is None:
            return None
        low_enough = self.at_most is None or self.value <= self.at_most
        return bool(low_enough and (self.at_least is None or self.value >= self.at_least))

    @property
    def target(self) -> str:
        """The target, for people."""
        if self.at_most is not None and self.at_least is not None:
            return f"{self.at_least:g} to {self.at_most:g}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}"
        return "" if self.at_least is None else f"≥ {self.at_least:g}"


def ratio(measure: str, ours: float, theirs: float, at_most: float | None = None) -> Figure:
    """One figure over another."""
    return Figure(measure, ours / theirs, "×", f"{ours:.3g} against {theirs:.3g}", at_most)


def best_seconds(
    runs: Mapping[str, Callable[[], object]],
    repeats: int,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Each run's least time. They take turns, so that a slow spell falls on all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(repeats):
        for name, run in runs.items():
            began = clock()
            run()
            best[name] = min(best[name], clock() - began)
    return best
