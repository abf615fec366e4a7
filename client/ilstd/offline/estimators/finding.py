"""What one estimator says of one policy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_core.inference.support import Lack


class Finding(NamedTuple):
    """A value, with its sampling noise and its likely bias apart."""

    value: float
    influence: Floats
    """How far each batch of the log moves the value. Two findings are paired through these."""
    doubt: float = 0.0
    """The size of the error that `influence` does not show, as a standard deviation."""
    share: float | None = None
    """The part of the data that bears on the value, if the estimator can tell."""
    lacks: Sequence[Lack] = ()
    values: tuple[Floats, Floats, Floats] | None = None
    """By step, if the estimator has them: V of its state, Q of its action, and V of the next."""

    @property
    def error(self) -> float:
        """The standard error, with the doubt."""
        count = self.influence.size
        noise = np.linalg.norm(self.influence) * (count / max(count - 1, 1)) ** 0.5
        return float(np.hypot(noise, self.doubt))

    def beyond_noise(self, errors: float) -> float:
        """The value, less as much of it as so many standard errors would explain."""
        square = self.value**2 - (errors * self._replace(doubt=0.0).error) ** 2
        return float(np.sign(self.value) * np.sqrt(max(square, 0.0)))

    def less(self, other: "Finding") -> "Finding":
        """The paired difference."""
        apart = Finding(self.value - other.value, self.influence - other.influence, self.doubt)
        return apart.doubted(other.doubt)

    def doubted(self, *more: float) -> "Finding":
        """With further, independent doubts."""
        return self._replace(doubt=float(np.linalg.norm([self.doubt, *more])))
