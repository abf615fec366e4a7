"""TD, iLSTD and LSTD on the mountain car (§3.5.2)."""

from collections.abc import Callable, Iterator

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    CARS,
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
    compared,
    default,
    lstd,
    random,
    td,
)


def figures(scale: Scale) -> Iterator[Figure]:
    """Figure 3.4, and the same against rollouts."""
    for metric, title in (
        (Metric.LOSS, "the thesis's loss (Figure 3.4)"),
        (Metric.RMSE, "RMSE against rollouts"),
    ):
        rows = [by_episode_and_time(compared(car), metric) for car in CARS]
        yield Figure(f"mountain-car-{metric.name.lower()}", f"Mountain car, λ = 0: {title}", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §3.5.2 reads from that figure."""
    cases = {f"{d.name} {m.value}": (d, m) for m in (Metric.LOSS, Metric.RMSE) for d in CARS}

    def final(
        top: Callable[[Domain], Trial], bottom: Callable[[Domain], Trial]
    ) -> dict[str, tuple[Floats, Floats]]:
        return {
            name: (results.window_mean(top(car), metric), results.window_mean(bottom(car), metric))
            for name, (car, metric) in cases.items()
        }

    for name, method in (("LSTD", lstd), ("iLSTD", random)):
        yield claim(
            "Fig. 3.4",
            f"On the mountain car, {name} gets more from the data than TD.",
            f"final error, TD ÷ {name}",
            final(td, method),
            above=1,
        )
    yield claim(
        "Fig. 3.4",
        "On the mountain car, iLSTD ends close to LSTD.",
        "final error, iLSTD ÷ LSTD",
        final(random, lstd),
        below=CLOSE,
    )
    for name, method in (("TD", td), ("LSTD", lstd)):
        yield claim(
            "Fig. 3.4",
            f"In equal CPU time, iLSTD beats {name} on the mountain car.",
            f"error in equal time, {name} ÷ iLSTD",
            {k: results.in_equal_time(method(d), random(d), m) for k, (d, m) in cases.items()},
            above=1,
        )
    yield claim(
        "Ours",
        "The untuned default is close to LSTD on the mountain car.",
        "final error, default ÷ LSTD",
        final(default, lstd),
        below=CLOSE,
    )
