"""The papers' problems."""

from dataclasses import dataclass

from ilstd.simulators import BoyanChain, MountainCar, Problem

RMSE, LOSS = "RMSE", "loss"


@dataclass(frozen=True)
class Domain:
    """A problem, and what the experiments need to know about it."""

    name: str
    title: str
    problem: Problem
    active: int = 2
    """The papers' k: features that are active at once."""
    alpha_divisor: int = 1
    """What iLSTD's α₀ is divided by. Ten tilings diverge at the printed values."""
    metric: str = RMSE
    """The error that the thesis reports."""
    timed_episodes: int | None = None
    """Where timing stops, on a problem too slow to run in full."""


def _chain(name: str, features: int, timed_episodes: int | None = None) -> Domain:
    title = f"Boyan chain, {features} features"
    return Domain(name, title, BoyanChain(features), timed_episodes=timed_episodes)


def _car(name: str) -> Domain:
    problem, title = MountainCar(hard=name == "hard"), f"Mountain car, {name}"
    return Domain(name, title, problem, active=10, alpha_divisor=10, metric=LOSS)


CHAINS = SMALL, _, LARGE = _chain("small", 4), _chain("medium", 25), _chain("large", 100)
CARS = EASY, HARD = _car("easy"), _car("hard")
THESIS = (*CHAINS, *CARS)

CONFERENCE = SMALL, _chain("102-states", 26), _chain("402-states", 101)
LONGER = _chain("802-states", 201, 100), _chain("1602-states", 401, 100)
