"""Showing how far the work has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Shown: TypeAlias = bool | Callable[[int, int], None] | None
"""The argument `progress`: a function, or whether to write to standard error."""
Advance: TypeAlias = Callable[[float], None]
"""Is told of each further share of a task: a pass over the log, a fit or an estimator's answer."""


@contextmanager
def showing(shown: Shown, steps: int, tasks: int) -> Iterator[Advance]:
    """Report about so many `tasks` as a share of the log's steps."""
    done, prints = 0.0, sys.stderr.isatty() if shown is None else shown and not callable(shown)

    def show(count: int) -> None:
        if callable(shown):
            shown(count, steps)
        elif prints:
            line = f"\rEvaluating: {100 * count // steps}% of {steps:,} steps"
            print(line, end="", file=sys.stderr, flush=True)

    def advance(share: float) -> None:
        nonlocal done
        if (count := round(steps * (done := done + share) / tasks)) < steps:
            show(count)

    try:
        yield advance
        show(steps)
    finally:
        if prints and done:
            print(file=sys.stderr)
