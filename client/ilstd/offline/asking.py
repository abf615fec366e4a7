"""Calling a candidate, and saying where it went wrong."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd import policies
from ilstd.offline.coding import rows_of
from ilstd.offline.sample import CHUNK
from ilstd_core.data.actions import Actions, as_policy, check_policy
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits

Where = Callable[[int], str]
"""How an error names a row."""


@dataclass(frozen=True)
class Candidate:
    """A user's policy. The one policy of `evaluate` has no name."""

    policy: policies.Policy
    name: Any = None

    def __post_init__(self) -> None:
        with self._naming(str):
            policies.check_callable(self.policy)

    def answer(self, observations: Any, rows: NDArray[Any], where: Where) -> NDArray[Any]:
        """What the policy returns for some rows of a batch, unchecked. It gets a copy of them."""
        with self._naming(lambda at: where(rows[at])):
            try:
                return policies.ask(self.policy, rows_of(observations, rows))
            except (InvalidInput, MemoryError):
                raise
            except Exception as error:
                cause = f"the policy raised {type(error).__name__}: {error}"
                raise InvalidInput(f"row {self._culprit(observations, rows)}: {cause}") from error

    def choices(
        self, observations: Any, rows: NDArray[Any], where: Where, space: Actions, first: int
    ) -> Floats:
        """Checked probabilities, or continuous actions. Discrete actions count from `first`."""
        parts = []
        for part in np.split(rows, range(CHUNK, rows.size, CHUNK)):
            answer = self.answer(observations, part, where)
            with self._naming(lambda at: where(part[at])):  # noqa: B023 - it is used at once.
                answer = policies.one_row_each(answer, part.size, space)
                answer = answer - first if answer.shape[1] == 1 else answer
                parts.append(as_policy("policy", answer, part.size, space))
                check_policy("policy", parts[-1], space, Limits())
        return np.concatenate(parts)

    def _culprit(self, observations: Any, rows: NDArray[Any]) -> int:
        """The place of the first row at which the policy raises, by bisection."""
        good, bad = 0, rows.size
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self.policy(rows_of(observations, rows[:middle]))
                good = middle
            except Exception:
                bad = middle
        return good

    @contextmanager
    def _naming(self, where: Where) -> Iterator[None]:
        with naming_rows(where, "" if self.name is None else f"candidate {self.name!r}: "):
            yield


@contextmanager
def naming_rows(where: Where, prefix: str = "") -> Iterator[None]:
    """Have an error name the log's row, not the batch's."""
    try:
        yield
    except InvalidInput as error:
        named = re.sub(r"^row (\d+)", lambda found: where(int(found[1])), str(error))
        raise type(error)(prefix + named) from error.__cause__
