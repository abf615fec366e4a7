"""Answers with error bars, and the warnings that go with them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from ilstd_core.errors import InvalidInput

DEFAULT_LEVEL = 0.95

LITTLE_DATA = "little_data"
UNSEEN_STATE = "unseen_state"
NO_EPISODE_ENDED = "no_episode_ended"
WORSE_THAN_CONSTANT = "worse_than_constant"
DRIFTING = "drifting"
POOR_SUPPORT = "poor_support"
MESSAGES = {
    LITTLE_DATA: "There is too little independent data to judge the error, so add more episodes "
    "or a longer stream.",
    UNSEEN_STATE: "The data holds nothing like this state, so collect some that does before you "
    "rely on its value.",
    NO_EPISODE_ENDED: "With gamma 1 no value is defined until an episode terminates, so set "
    "terminated at real endings or use a gamma under 1.",
    WORSE_THAN_CONSTANT: "Recent predictions were worse than a constant, so add data, use fewer "
    "or better features, or raise lam.",
    DRIFTING: "The rewards or dynamics have changed and the answer mixes old with new, so set a "
    "half_life or reset the session.",
    POOR_SUPPORT: "Little of the data is what the evaluated policy would have done, so collect "
    "some with a policy closer to it.",
}


@dataclass(frozen=True)
class Caveat:
    """A reason to distrust an answer."""

    code: str
    """A stable name, for programs."""
    message: str
    """One sentence on what to do, for people."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def caveats(*codes: str) -> tuple[Caveat, ...]:
    """The warnings with these codes, once each and in a fixed order."""
    return tuple(Caveat(code, message) for code, message in MESSAGES.items() if code in codes)


def in_order(warnings: Iterable[Caveat]) -> tuple[Caveat, ...]:
    """The warnings once each, in that same order. Codes from a later release come last."""
    places = {code: place for place, code in enumerate(MESSAGES)}
    return tuple(sorted(set(warnings), key=lambda w: (places.get(w.code, len(places)), w.code)))


def checked_level(level: object) -> float:
    """Return a confidence level as a float."""
    if isinstance(level, float | np.floating) and 0 < level < 1:
        return float(level)
    raise InvalidInput(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A value with its confidence interval. For several states or signals, the numbers are arrays.

    Where too little is known, the interval is infinite and `warnings` say why.
    """

    value: Any
    low: Any
    high: Any
    standard_error: Any
    level: float = DEFAULT_LEVEL
    warnings: tuple[Caveat, ...] = ()
    degrees_of_freedom: Any = math.inf
    """Of the Student's t distribution that turns `standard_error` into the interval."""
    effective_share: float | None = None
    """For the value of a policy that did not act, the part of the data that bears on it."""

    @classmethod
    def of(
        cls, value: Any, error: Any, freedom: Any, level: float, warnings: tuple[Caveat, ...]
    ) -> Self:
        """The estimate with this standard error and these degrees of freedom."""
        from scipy.special import stdtrit  # noqa: PLC0415 - slow to load, and seldom needed.

        reach = error * np.maximum(-stdtrit(freedom, (1 - level) / 2), 1e-300)
        parts = value, value - reach, value + reach, error
        value, low, high, error = map(_plain, parts)
        return cls(value, low, high, error, level, warnings, _plain(freedom))

    def __getitem__(self, index: Any) -> Self:
        """The estimate for some of the states or signals. It keeps all the warnings."""
        freedom = self.degrees_of_freedom
        parts = self.value, self.low, self.high, self.standard_error
        value, low, high, error = (_plain(part[index]) for part in parts)
        freedom = _plain(freedom[index]) if np.ndim(freedom) else freedom
        return type(self)(
            value, low, high, error, self.level, self.warnings, freedom, self.effective_share
        )

    def __float__(self) -> float:
        return float(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Estimate) and all(
            np.array_equal(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)
        )

    def __hash__(self) -> int:
        return hash((np.shape(self.value), self.level, self.warnings))

    def __format__(self, spec: str) -> str:
        """With a format such as `.3f`, all three numbers are written that way."""
        if np.ndim(self.value):
            texts = np.array2string(
                np.arange(self.value.size).reshape(self.value.shape),
                separator=", ",
                formatter={
                    "int": lambda at: self._text(np.unravel_index(at, self.value.shape), spec)
                },
            )
        else:
            texts = self._text((), spec)
        codes = ", ".join(warning.code for warning in self.warnings)
        return f"{texts} [{codes}]" if codes else texts

    def __repr__(self) -> str:
        return format(self)

    def _text(self, index: Any, spec: str) -> str:
        value, low, high = (np.asarray(part)[index] for part in (self.value, self.low, self.high))
        spec = spec or precision(value, (high - low) / 2)
        return f"{value:{spec}} ({100 * self.level:g}%: {low:{spec}} to {high:{spec}})"


def difference(a: Estimate, b: Estimate, level: float) -> Estimate:
    """a less b, for estimates from separate data, by Welch's method."""
    if np.shape(a.value) != np.shape(b.value):
        shapes = f"{np.shape(a.value)} and {np.shape(b.value)}"
        raise InvalidInput(f"cannot compare estimates of shapes {shapes}: their signals differ")
    error = np.hypot(a.standard_error, b.standard_error)
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = 1 / sum((e.standard_error / error) ** 4 / e.degrees_of_freedom for e in (a, b))
    warnings = in_order((*a.warnings, *b.warnings))
    return Estimate.of(a.value - b.value, error, np.fmax(freedom, 1.0), level, warnings)


def _plain(number: Any) -> Any:
    return number if np.ndim(number) else float(number)


def precision(value: float, reach: float) -> str:
    """A format that shows two digits of the interval's half-width."""
    if not 0 < reach < math.inf:
        return ".6g"
    decimals = 1 - math.floor(math.log10(reach))
    return f".{max(decimals, 0)}f" if -6 < decimals < 8 and abs(value) < 1e12 else ".6g"
