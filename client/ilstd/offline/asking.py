"""Calling a candidate, and saying where it went wrong."""

import bisect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd import policies
from ilstd.offline.coding import rows_of, shape_of
from ilstd.offline.sample import Sample, Whole, in_chunks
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

    def answer(self, observations: Any, rows: Whole, where: Where) -> NDArray[Any]:
        """What the policy returns for some rows of a batch, unchecked. It gets a copy of them."""
        with self._naming(lambda at: where(rows[at])):
            try:
                return policies.ask(self.policy, rows_of(observations, rows))
            except (InvalidInput, MemoryError):
                raise
            except Exception as error:
                cause = f"the policy raised {type(error).__name__}: {error}"
                raise InvalidInput(f"row {self._culprit(observations, rows)}: {cause}") from error

    def choices(self, observations: Any, where: Where, space: Actions, first: int) -> Floats:
        """Checked probabilities, or continuous actions. Discrete actions count from `first`."""

        def checked(chunk: slice) -> Floats:
            rows = np.arange(*chunk.indices(count))
            answer = self.answer(observations, rows, where)
            with self._naming(lambda at: where(rows[at])):
                answer = policies.one_row_each(answer, rows.size, space)
                answer = answer - first if answer.shape[1] == 1 else answer
                policy = as_policy("policy", answer, rows.size, space)
                check_policy("policy", policy, space, Limits())
            return policy

        count = shape_of(observations)[0]
        return in_chunks(checked, count)

    def at(self, sample: Sample, cells: Floats) -> Floats:
        """The `choices` for simulated observations."""
        form, observations = (sample.space, sample.first_action), sample.coding.observations(cells)
        return self.choices(observations, lambda at: f"at the simulated {cells[at]}", *form)

    def _culprit(self, observations: Any, rows: Whole) -> int:
        """The place of the first row at which the policy raises, by bisection."""

        def raises(last: int) -> bool:
            with suppress(Exception):
                self.policy(rows_of(observations, rows[: last + 1]))
                return False
            return True

        return bisect.bisect_left(range(rows.size - 1), True, key=raises)

    def _naming(self, where: Where) -> AbstractContextManager[None]:
        return naming_rows(where, "" if self.name is None else f"candidate {self.name!r}: ")


@contextmanager
def naming_rows(where: Where, prefix: str = "") -> Iterator[None]:
    """Have an error name the log's row, not the batch's."""
    try:
        yield
    except InvalidInput as error:
        named = re.sub(r"^row (\d+)", lambda found: where(int(found[1])), str(error))
        raise type(error)(prefix + named) from error.__cause__
