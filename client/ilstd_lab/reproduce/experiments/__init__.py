"""The experiments. Each module gives its `figures`, and the `claims` that their trials can test."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ilstd import InvalidInput
from ilstd_lab.reproduce.claims import Claim
from ilstd_lab.reproduce.experiments import (
    batch,
    boyan,
    conference,
    control,
    mountain_car,
    selection,
    steepest,
    timing,
    traces,
)
from ilstd_lab.reproduce.figures import Figure
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale

MODULES = {
    "boyan": boyan,
    "conference": conference,
    "mountain-car": mountain_car,
    "timing": timing,
    "steepest": steepest,
    "traces": traces,
    "selection": selection,
    "batch": batch,
    "control": control,
}


@dataclass(frozen=True)
class Experiment:
    """One part of the papers."""

    name: str
    figures: Sequence[Figure]
    claims: Callable[[Results], Iterable[Claim]]


def pick(names: Sequence[str], scale: Scale) -> list[Experiment]:
    """The named experiments, or all if none is named."""
    if unknown := [name for name in names if name not in MODULES]:
        raise InvalidInput(f"no experiment is called {unknown[0]!r}; try {', '.join(MODULES)}")
    return [
        Experiment(name, list(module.figures(scale)), module.claims)
        for name, module in MODULES.items()
        if name in names or not names
    ]
