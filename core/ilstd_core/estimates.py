"""Answers with error bars, and the warnings that go with them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, cast

import numpy as np

from ilstd_core.errors import InvalidInput

DEFAULT_LEVEL = 0.95

Over: TypeAlias = Literal["starts", "visits"]
"""The states that a policy's value is the mean over: the episodes' first ones, or all."""

LITTLE_DATA = "little_data"
UNSEEN_STATE = "unseen_state"
NO_EPISODE_ENDED = "no_episode_ended"
WORSE_THAN_CONSTANT = "worse_than_constant"
DRIFTING = "drifting"
POOR_SUPPORT = "poor_support"
BROKEN_EPISODES = "broken_episodes"
HEAVY_TAILS = "heavy_tails"
ESTIMATORS_DISAGREE = "estimators_disagree"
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
    BROKEN_EPISODES: "Many rows did not start where their lane's last one ended, so keep the rows "
    "in order, give each agent its own lane, and set terminated or truncated at each episode's "
    "end.",
    HEAVY_TAILS: "A few returns carry so much of the mean that the interval may be too narrow, so "
    "add many more episodes or a longer stream.",
    ESTIMATORS_DISAGREE: "The off-policy estimators differ by more than their noise, so collect "
    "data with a policy closer to the evaluated one.",
}
_CATCHING_UP = (
    "The rewards or dynamics have changed and the answer still mixes old with new, so wait until "
    "the old data is forgotten or reset the session."
)


@dataclass(frozen=True)
class Caveat:
    """A reason to distrust an answer."""

    code: str
    """A stable name, for programs."""
    message: str
    """One sentence on what to do, for people."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def caveats(*codes: str, forgets: bool = False) -> tuple[Caveat, ...]:
    """The warnings with these codes, once each and in order. A session `forgets` by a half-life."""
    messages = MESSAGES | {DRIFTING: _CATCHING_UP} if forgets else MESSAGES
    return tuple(Caveat(code, message) for code, message in messages.items() if code in codes)


def in_order(warnings: Iterable[Caveat]) -> tuple[Caveat, ...]:
    """The warnings once each, in that same order. Codes from a later release come last."""
    places = {code: place for place, code in enumerate(MESSAGES)}
    return tuple(sorted(set(warnings), key=lambda w: (places.get(w.code, len(places)), w.code)))


def checked_level(level: object) -> float:
    """Return a confidence level as a float."""
    if isinstance(level, float | np.floating) and 0 < level < 1:
        return float(level)
    raise InvalidInput(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")


def checked_over(over: object) -> Over | None:
    """Return what a policy's value is to be the mean over, or None to let the data decide."""
    if over is None or (isinstance(over, str) and over in ("starts", "visits")):
        return cast(Over | None, over)
    raise InvalidInput(f"over must be 'starts' or 'visits', not {over!r}")


class Ranged:
    """How a value with two ends is indexed, compared and printed."""

    value: Any
    low: Any
    high: Any
    level: float
    warnings: tuple[Caveat, ...]

    def __getitem__(self, index: Any) -> Self:
        """The answer for some of the states or signals. It keeps all the warnings."""
        names = [name for name, part in vars(self).items() if isinstance(part, np.ndarray)]
        chosen = {name: plain(getattr(self, name)[index]) for name in ("value", *names)}
        return type(self)(**vars(self) | chosen)

    def __float__(self) -> float:
        return float(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(own, getattr(other, name)) for name, own in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash((np.shape(self.value), self.level, self.warnings))

    def __format__(self, spec: str) -> str:
        """With a format such as `.3f`, all three numbers are written that way."""
        if np.ndim(self.value):
            places = np.arange(self.value.size).reshape(self.value.shape)
            each: Any = {"int": lambda at: self._text(at, spec)}
            texts = np.array2string(places, separator=", ", formatter=each)
        else:
            texts = self._text(0, spec)
        codes = ", ".join(warning.code for warning in self.warnings)
        return f"{texts} [{codes}]" if codes else texts

    def __repr__(self) -> str:
        return format(self)

    def _text(self, at: int, spec: str) -> str:
        value, low, high = (np.asarray(part).flat[at] for part in (self.value, self.low, self.high))
        spec = spec or precision(value, (high - low) / 2)
        return f"{value:{spec}} ({100 * self.level:g}%: {low:{spec}} to {high:{spec}})"


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Ranged):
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
    gamma: float | None = None
    """For a policy's value, the discount."""
    over: Over | None = None
    """For a policy's value, whether it is the mean over the episodes' `"starts"` or `"visits"`."""

    @classmethod
    def of(
        cls,
        value: Any,
        error: Any,
        freedom: Any,
        level: float,
        warnings: tuple[Caveat, ...],
        *,
        skew: Any = 0.0,
    ) -> Self:
        """Student's interval for this standard error and these degrees of freedom.

        With a `skew` k, the error is taken to grow with the value as a lognormal's does. So for the
        normal quantile z, the long side is stretched by (eˣ − 1)/x at x = |k|z. The short side is
        shrunk only by that at x = −|k|z/2, as a sample's skew may be chance.
        """
        from scipy.special import exprel, ndtri  # noqa: PLC0415 - slow to load, and seldom needed.

        reach, x = error * student_quantile(freedom, level), -skew * ndtri((1 - level) / 2)
        below, above = (exprel(np.maximum(side, side / 2)) for side in (-x, x))
        parts = value, value - reach * below, value + reach * above, error
        value, low, high, error = map(plain, parts)
        return cls(value, low, high, error, level, warnings, plain(freedom))


def student_quantile(freedom: Any, level: float) -> Any:
    """The t for which Student's distribution has a share `level` between −t and t."""
    from scipy.special import stdtrit  # noqa: PLC0415 - slow to load, and seldom needed.

    return np.maximum(-stdtrit(freedom, (1 - level) / 2), 1e-300)


def difference(a: Estimate, b: Estimate, level: float) -> Estimate:
    """a less b, for estimates from separate data, with Welch's degrees of freedom.

    Each end comes from the two ends that bear on it, so a lopsided interval stays so (Zou and
    Donner, "Construction of Confidence Limits about Effect Measures: A General Approach").
    """
    _check_comparable(a, b)
    error = np.hypot(a.standard_error, b.standard_error)
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = 1 / sum((e.standard_error / error) ** 4 / e.degrees_of_freedom for e in (a, b))
    value, freedom = a.value - b.value, np.fmax(freedom, 1.0)
    (a_below, a_above), (b_below, b_above) = _one_sided_errors(a), _one_sided_errors(b)
    t = student_quantile(freedom, level)
    ends = value - t * np.hypot(a_below, b_above), value + t * np.hypot(a_above, b_below)
    value, low, high, error, freedom = map(plain, (value, *ends, error, freedom))
    warnings, gamma = in_order((*a.warnings, *b.warnings)), b.gamma if a.gamma is None else a.gamma
    return Estimate(
        value, low, high, error, level, warnings, freedom, None, gamma, a.over or b.over
    )


def _check_comparable(a: Estimate, b: Estimate) -> None:
    if np.shape(a.value) != np.shape(b.value):
        shapes = f"{np.shape(a.value)} and {np.shape(b.value)}"
        raise InvalidInput(f"cannot compare estimates of shapes {shapes}: their signals differ")
    if a.gamma is not None and b.gamma is not None and a.gamma != b.gamma:
        raise InvalidInput(
            f"cannot compare values with gamma {a.gamma} and {b.gamma}: give both the same gamma"
        )
    if a.over and b.over and a.over != b.over:
        raise InvalidInput(
            f"cannot compare a value over {a.over} with one over {b.over}: collect more episodes, "
            "or compare what policy_value(over=...) gives for each"
        )


def _one_sided_errors(estimate: Estimate) -> tuple[Any, Any]:
    """The standard errors that would give the interval's lower end, and its upper end."""
    t = student_quantile(estimate.degrees_of_freedom, estimate.level)
    return (estimate.value - estimate.low) / t, (estimate.high - estimate.value) / t


def plain(number: Any) -> Any:
    """An array as it is, and a single number as a float."""
    return number if np.ndim(number) else float(number)


def precision(value: float, reach: float) -> str:
    """A format that shows two digits of the interval's half-width."""
    if not 0 < reach < math.inf:
        return ".6g"
    decimals = 1 - math.floor(math.log10(reach))
    return f".{max(decimals, 0)}f" if -6 < decimals < 8 and abs(value) < 1e12 else ".6g"
