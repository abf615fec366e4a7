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
    by_episode_and_clock,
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
_OFTEN = 2000


def figures(scale: Scale) -> Iterator[Figure]:
    """Solves as seldom as §6.2 allows, and more often."""
    rows = [by_episode_and_clock([random(d), _seldom(d), _often(d), default(d)]) for d in _SIZES]
    yield Figure("batch", "Batch LSTD (§6.2)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §6.2 expects, on the problem whose runs are long enough for many such solves."""
    seldom, rival = _seldom(LARGE), random(LARGE)
    yield claim(
        "§6.2",
        "Batch LSTD costs about what iLSTD does if it solves every n² steps.",
        "time a step, batch ÷ iLSTD",
        {LARGE.name: (results.microseconds(seldom), results.microseconds(rival))},
        above=0.5,
        below=2,
    )
    yield claim(
        "§6.2",
        "Solving that seldom hurts as problems grow.",
        "final RMSE, batch ÷ iLSTD",
        {
            d.name: (
                results.recent(_seldom(d), Metric.RMSE),
                results.recent(random(d), Metric.RMSE),
            )
            for d in _SIZES
        },
        above=1,
    )


def _seldom(domain: Domain) -> Trial:
    return batch_lstd(domain, "batch LSTD, every n² steps", _SIZES[domain] ** 2)


def _often(domain: Domain) -> Trial:
    return batch_lstd(domain, f"batch LSTD, every {_OFTEN:,} steps", _OFTEN)
