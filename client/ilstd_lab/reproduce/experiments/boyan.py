"""TD, iLSTD and LSTD on the Boyan chain (§3.5.1)."""

from collections.abc import Iterator
from itertools import pairwise

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    CHAINS,
    LARGE,
)
from ilstd_lab.reproduce.figures import (
    Figure,
    by_episode_and_time,
)
from ilstd_lab.reproduce.intervals import quotient
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    compared,
    default,
    lstd,
    random,
    td,
)

_EPISODES = 500


def figures(scale: Scale) -> Iterator[Figure]:
    """Figure 3.2."""
    rows = [by_episode_and_time(compared(chain)) for chain in CHAINS]
    yield Figure("boyan", "The Boyan chain, λ = 0 (Figure 3.2)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §3.5.1 reads from that figure."""

    def error(trial: Trial) -> Floats:
        return results.after(trial, _EPISODES)

    rmse = f"RMSE after {_EPISODES} episodes"
    yield claim(
        "Fig. 3.2",
        "On the Boyan chain, iLSTD's error is close to LSTD's.",
        f"{rmse}, iLSTD ÷ LSTD",
        {d.name: (error(random(d)), error(lstd(d))) for d in CHAINS},
        below=CLOSE,
    )
    yield claim(
        "Fig. 3.2",
        "On the large chain, TD is far behind.",
        f"{rmse}, TD ÷ iLSTD",
        {LARGE.name: (error(td(LARGE)), error(random(LARGE)))},
        above=10,
    )
    gaps = {d.name: quotient(error(td(d)), error(random(d))) for d in CHAINS}
    yield claim(
        "Fig. 3.2",
        "TD falls further behind as the chain grows.",
        "the growth of TD ÷ iLSTD from one size to the next",
        {f"{a} to {b}": (gaps[b], gaps[a]) for a, b in pairwise(gaps)},
        above=1,
    )
    yield claim(
        "Fig. 3.2",
        "In equal CPU time, iLSTD is best on the large chain.",
        "RMSE in equal time, other ÷ iLSTD",
        {t.name: results.in_equal_time(t, random(LARGE)) for t in (td(LARGE), lstd(LARGE))},
        above=1,
    )
    yield claim(
        "Ours",
        "The untuned default is close to LSTD on the Boyan chain.",
        f"{rmse}, default ÷ LSTD",
        {d.name: (error(default(d)), error(lstd(d))) for d in CHAINS},
        below=CLOSE,
    )
