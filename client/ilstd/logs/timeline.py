"""The rows' order in time, their usual step, and their gaps."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ilstd.logs.episodes import mark_episodes
from ilstd.logs.options import Layout
from ilstd.logs.reading.sorting import sorted_on_disk
from ilstd.logs.reading.times import FIRST_DATE, Clock
from ilstd.logs.spool import Spool
from ilstd.logs.wording import duration, excerpt
from ilstd_core.errors import InvalidInput

# A gap is this many usual steps. Fewer would cut logs of events, whose steps vary by chance.
GAP_STEPS = 10
# The usual step is the median of this many, from the start, so that later rows cannot change it.
_SAMPLED_STEPS = 1000
_HALF_DAY = 43_200


@dataclass
class Timeline:
    """The steps of time within episodes. Without a clock, nothing is known of them."""

    lanes: int
    usual_step: float = math.nan
    max_gap: float = math.inf
    forwards: int = 0
    backwards: int = 0
    repeats: int = 0
    gaps: int = 0
    longest: float = 0.0
    dated: bool = False
    in_order: bool = True
    """Whether the times never fall from one row to the next, whatever their episodes."""
    reordered: bool = False


def arrange(spool: Spool, layout: Layout, clock: Clock | None) -> Timeline:
    """Find the episodes and measure their steps, after sorting the rows if --time calls for it."""
    timeline = _measure(spool, layout, clock)
    if not layout.time or clock is None:
        return timeline
    if clock.dateless and timeline.longest > _HALF_DAY:
        raise InvalidInput(
            f"--time: {excerpt(clock.name)} holds times of day that pass midnight: name the date's "
            "column too, as in --time date,time"
        )
    # Episodes that each count time from their own start keep their order.
    if timeline.backwards or (timeline.dated and not timeline.in_order):
        _sort(spool, newest_first=timeline.backwards > timeline.forwards)
        timeline = _measure(spool, layout, clock)
        timeline.reordered = True
    return timeline


def discount(layout: Layout, timeline: Timeline, clock: Clock | None) -> float:
    """γ: as given, or such that --horizon is 1/(1 − γ) usual steps."""
    if layout.gamma is not None:
        return layout.gamma
    horizon = layout.seconds("horizon", (clock and clock.unit) or 1.0) or 0.0
    if math.isnan(timeline.usual_step):
        raise InvalidInput("--horizon needs times that differ within an episode")
    if horizon < timeline.usual_step:
        step = duration(timeline.usual_step)
        raise InvalidInput(f"--horizon must be at least the log's usual step, {step}")
    return round(1 - timeline.usual_step / horizon, 12)


def _measure(spool: Spool, layout: Layout, clock: Clock | None) -> Timeline:
    timeline = Timeline(mark_episodes(spool, layout))
    if clock is None:
        return timeline
    lengths = (np.abs(chunk["elapsed"]) for chunk in spool.chunks("Timing"))
    sample = list(islice((step for each in lengths for step in each[each > 0]), _SAMPLED_STEPS))
    if sample:
        # Seconds since 1970 are floats, so a step of 0.1 s is only near that.
        timeline.usual_step = float(f"{np.quantile(sample, 0.5, method='lower'):.5g}")
        timeline.max_gap = GAP_STEPS * timeline.usual_step
    timeline.max_gap = layout.seconds("max_gap", clock.unit or 1.0) or timeline.max_gap
    latest = -math.inf
    for chunk in spool.chunks("Timing"):
        elapsed, times = chunk["elapsed"], chunk["time"]
        timeline.forwards += int((elapsed > 0).sum())
        timeline.backwards += int((elapsed < 0).sum())
        timeline.repeats += int((elapsed == 0).sum())
        timeline.gaps += int((np.abs(elapsed) > timeline.max_gap).sum())
        timeline.longest = float(np.fmax.reduce(np.abs(elapsed), initial=timeline.longest))
        timeline.dated |= bool((np.abs(times) > FIRST_DATE).any())
        timeline.in_order &= bool((np.diff(times, prepend=latest) >= 0).all())
        latest = times[-1]
    return timeline


def _sort(spool: Spool, *, newest_first: bool) -> None:
    """Rows of one time keep their order, which in a log written newest first is the reverse."""
    records = (
        (time, -number if newest_first else number, row.tobytes())
        for chunk in spool.chunks("Sorting")
        for (time, number), row in zip(chunk[["time", "row"]].tolist(), chunk, strict=True)
    )
    rows = (content for _, _, content in sorted_on_disk(records))
    for start in range(0, spool.rows, spool.chunk_rows):
        spool.write(start, np.frombuffer(b"".join(islice(rows, spool.chunk_rows)), spool.dtype))
