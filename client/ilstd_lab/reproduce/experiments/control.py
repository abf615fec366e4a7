"""Control, which the thesis proposes but does not run (§6.3.3)."""

from collections.abc import Iterable, Iterator

import numpy as np

from ilstd import ILSTD
from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.drivers import EPISODE_COUNT, TIME_LIMIT, Decaying, Driver, Sarsa, Zeroed
from ilstd_lab.reproduce.figures import EPISODES, Figure, Plot
from ilstd_lab.reproduce.intervals import mean_of
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import Trial

# A ridge holds the zeroed agent's corrections small, and keeps the others' untried actions near 0.
# The default method gives an untried action the common level, so it does not explore.
SARSA = Sarsa("SARSA", alpha=0.5, lam=0.9)
ZEROED = Zeroed("iLSTD, zeroed", ILSTD(ridge=3.0))
DECAYING = Decaying("iLSTD, decaying", ILSTD(ridge=0.1), half_life=2000)
_KEEPING = Decaying("iLSTD, forgetting nothing", DECAYING.method, half_life=None)
_DEFAULT = Decaying("untuned default", ILSTD(), DECAYING.half_life)
_DRIVERS = SARSA, ZEROED, DECAYING, _KEEPING, _DEFAULT
_FINAL_EPISODES = 20


class _Lengths:
    """A panel of each driver's steps to the goal."""

    def scored(self) -> Iterable[Trial]:
        return ()

    def timed(self) -> Iterable[Trial]:
        return ()

    def plot(self, results: Results) -> Plot:
        plot = Plot("Mountain car", EPISODES, f"steps to the goal, up to {TIME_LIMIT}")
        for driver in _DRIVERS:
            for episode, lengths in enumerate(results.episode_lengths[driver].T, 1):
                plot.add(driver.name, episode, mean_of(lengths))
        return plot


def figures(scale: Scale) -> Iterator[Figure]:
    """The learning curves."""
    yield Figure("control", "Learning to drive (§6.3.3)", [[_Lengths()]], _DRIVERS)


def claims(results: Results) -> Iterator[Claim]:
    """What §6.3.3 hopes for."""

    def final(driver: Driver) -> Floats:
        return np.asarray(results.episode_lengths[driver][:, -_FINAL_EPISODES:].mean(axis=1))

    proposals = {"zeroed": ZEROED, "decaying": DECAYING}
    yield claim(
        "§6.3.3",
        "Either way of forgetting learns to drive about as well as SARSA.",
        f"steps in the last {_FINAL_EPISODES} of {EPISODE_COUNT} episodes, iLSTD ÷ SARSA",
        {name: (final(driver), final(SARSA)) for name, driver in proposals.items()},
        below=CLOSE,
    )
    yield claim(
        "§6.3.3",
        "Keeping the A and b of earlier policies is worse.",
        f"steps in the last {_FINAL_EPISODES} of {EPISODE_COUNT} episodes, keeping ÷ forgetting",
        {name: (final(_KEEPING), final(driver)) for name, driver in proposals.items()},
        above=1,
    )
