"""The server's counters and histograms, as plain numbers that are read at each scrape."""

import bisect
import threading
from collections import Counter
from collections.abc import Sequence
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


class Instruments:
    """Written only by the event loop, except through `add_timings`."""

    def __init__(self) -> None:
        self.step = Histogram([bound / 1e9 for bound in BUCKET_NANOSECONDS])
        self.refinement, self.acknowledgement, self.query = Histogram(), Histogram(), Histogram()
        self.journal, self.checkpoint = Histogram(), Histogram()
        self.transitions = self.journal_failures = self.checkpoint_failures = self.streams = 0
        self.refusals = Counter[str]()
        self._adding = threading.Lock()

    def add_timings(self, steps: Any, refinements: Sequence[float]) -> None:
        """Take in what `Learner.drain_timings` gave."""
        *counts, nanoseconds = steps.tolist()
        with self._adding:
            self.step.counts = [a + b for a, b in zip(self.step.counts, counts, strict=True)]
            self.step.total += nanoseconds / 1e9
            for seconds in refinements:
                self.refinement.observe(seconds)
