"""Batch LSTD, which the thesis discusses but does not run (§6.2)."""

from collections.abc import Iterator

from ilstd_lab.reproduce.claims import Claim, claim
from ilstd_lab.reproduce.domains import (
    EASY,
    LARGE,
    Domain,
    Metric,
)
from ilstd_lab.reproduce.figures import (
    Figure,
    by_episode_and_time,
)
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    batch_lstd,
    default,
    random,
)

# Each problem's features in use, from Table 4.2.
_SIZES = {LARGE: 100, EASY: 400}
_FREQUENT_PERIOD = 2000


def figures(scale: Scale) -> Iterator[Figure]:
    """Solves as seldom as §6.2 allows, and more often."""
    rows = [
        by_episode_and_time([random(d), _rare_solves(d), _frequent_solves(d), default(d)])
        for d in _SIZES
    ]
    yield Figure("batch", "Batch LSTD (§6.2)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §6.2 expects, on the problem whose runs are long enough for many such solves."""
    seldom, rival = _rare_solves(LARGE), random(LARGE)
    yield claim(
        "§6.2",
        "Batch LSTD costs about what iLSTD does if it solves every n² steps.",
        "time per step, batch ÷ iLSTD",
        {LARGE.name: (results.microseconds(seldom), results.microseconds(rival))},
        above=0.5,
        below=2,
    )
    yield claim(
        "§6.2",
        "Solving so rarely hurts as problems grow.",
        "final RMSE, batch ÷ iLSTD",
        {
            d.name: (
                results.window_mean(_rare_solves(d), Metric.RMSE),
                results.window_mean(random(d), Metric.RMSE),
            )
            for d in _SIZES
        },
        above=1,
    )


def _rare_solves(domain: Domain) -> Trial:
    return batch_lstd(domain, "batch LSTD, every n² steps", _SIZES[domain] ** 2)


def _frequent_solves(domain: Domain) -> Trial:
    return batch_lstd(domain, f"batch LSTD, every {_FREQUENT_PERIOD:,} steps", _FREQUENT_PERIOD)
