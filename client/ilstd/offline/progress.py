"""Showing how far the work has come."""

import sys
from collections.abc import Callable
from typing import Self, TypeAlias

Shown: TypeAlias = bool | Callable[[int, int], None] | None
"""The argument `progress`: a function, or whether to write to standard error."""


class Progress:
    """Reports all the work as a share of the log's steps. Reading is its first part."""

    def __init__(self, shown: Shown, steps: int, ticks: int) -> None:
        """`ticks` is about how often `tick` will be called."""
        self._shown = sys.stderr.isatty() if shown is None else shown
        self._steps, self._ticks, self._ticked, self._done = steps, ticks, 0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._reach(0 if failure else self._steps)
        if self._done and self._shown and not callable(self._shown):
            print(file=sys.stderr)

    def read(self, steps: int) -> None:
        """So many steps have been read. That is all the work, or else a quarter of it."""
        self._reach(steps // 4 if self._ticks else steps)

    def tick(self) -> None:
        """Another piece of the work after reading is done."""
        self._ticked += 1
        self._reach(int(self._steps * min(0.25 + 0.75 * self._ticked / self._ticks, 0.99)))

    def _reach(self, done: int) -> None:
        before, self._done, total = self._done, max(done, self._done), self._steps
        if done > before and callable(self._shown):
            self._shown(done, total)
        elif (
            self._shown
            and done > before
            and (not before or 100 * done // total > 100 * before // total)
        ):
            line = f"\rEvaluating: {100 * done // total}% of {total:,} steps"
            print(line, end="", file=sys.stderr, flush=True)
