"""The server's counters and histograms, as plain numbers that `metrics` reads at each scrape."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ilstd_core.kernels.stepping import BUCKET_NANOSECONDS

_SECONDS = tuple(float(f"{m}e{e}") for e in range(-5, 2) for m in (1, 2.5, 5))


class Histogram:
    """Counts by upper bound, with one more count for what is beyond the last."""

    def __init__(self, bounds: Sequence[float] = _SECONDS) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, seconds: float) -> None:
        """Count one duration."""
        self.counts[bisect.bisect_left(self.bounds, seconds)] += 1
        self.total += seconds


def _step_histogram() -> Histogram:
    return Histogram([bound / 1e9 for bound in BUCKET_NANOSECONDS])


@dataclass
class Instruments:
    """Written only by the event loop."""

    step: Histogram = field(default_factory=_step_histogram)
    refinement: Histogram = field(default_factory=Histogram)
    acknowledgement: Histogram = field(default_factory=Histogram)
    query: Histogram = field(default_factory=Histogram)
    journal: Histogram = field(default_factory=Histogram)
    checkpoint: Histogram = field(default_factory=Histogram)
    refusals: Counter[str] = field(default_factory=Counter)
    transitions: int = 0
    journal_failures: int = 0
    checkpoint_failures: int = 0
    queued: int = 0
    streams: int = 0

    def add_timings(self, steps: Any, refinements: Sequence[float]) -> None:
        """Take in what `Learner.drain_timings` gave."""
        *counts, nanoseconds = steps.tolist()
        self.step.counts = [a + b for a, b in zip(self.step.counts, counts, strict=True)]
        self.step.total += nanoseconds / 1e9
        for seconds in refinements:
            self.refinement.observe(seconds)
