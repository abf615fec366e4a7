"""How the commands show estimates, in tables and in JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
import typer

from ilstd_core.estimates import Caveat, Estimate, precision

Level = Annotated[float, typer.Option(help="The confidence level of the intervals.")]


def headers(level: float) -> tuple[str, str, str]:
    """Those of the columns that `cells` fills."""
    return "value", f"{100 * level:g}% interval", "warnings"


def cells(estimate: Estimate) -> tuple[str, str, str]:
    """An estimate of one state or policy as cells of a table."""
    texts = value_and_interval(estimate.value, estimate.low, estimate.high)
    return *texts, codes(estimate.warnings)


def value_and_interval(value: Any, low: Any, high: Any) -> tuple[str, str]:
    """Both as text, for each signal, with as many digits as the interval justifies."""
    values, intervals = [], []
    for middle, least, most in zip(*np.atleast_1d(value, low, high), strict=True):
        spec = "z" + precision(middle, (most - least) / 2)  # It shows no −0.
        values.append(f"{middle:{spec}}")
        intervals.append(f"{least:{spec}} to {most:{spec}}" if np.isfinite(least) else "unknown")
    return ", ".join(values), ", ".join(intervals)


def codes(warnings: Iterable[Caveat]) -> str:
    """The warnings' codes, for a cell."""
    return ", ".join(warning.code for warning in warnings)


def advice(subject: str, warnings: Iterable[Caveat]) -> list[str]:
    """One line for each warning, which says what to do."""
    return [f"{subject}: {warning}" if subject else str(warning) for warning in warnings]


def plain(estimate: Estimate) -> dict[str, Any]:
    """An estimate for JSON, which has no infinity: an unknown bound is null."""
    numbers = {
        name: np.where(np.isfinite(number := getattr(estimate, name)), number, np.array(None))
        for name in ("value", "low", "high", "standard_error")
    }
    warnings = [asdict(warning) for warning in estimate.warnings]
    if estimate.effective_share is not None:
        numbers["effective_share"] = np.array(estimate.effective_share)
    if estimate.over:
        numbers |= {"gamma": np.array(estimate.gamma), "over": np.array(estimate.over)}
    return {k: v.tolist() for k, v in numbers.items()} | {
        "level": estimate.level,
        "warnings": warnings,
    }
