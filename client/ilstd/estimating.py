"""The queries that come with error bars, and the comparison of two policies."""

from abc import abstractmethod

from numpy.typing import ArrayLike

from ilstd.converting import ConversionMixin
from ilstd_core.data.features import Features, Rows
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import (
    DEFAULT_LEVEL,
    Estimate,
    Over,
    checked_level,
    checked_over,
    difference,
)
from ilstd_core.forecasts import Forecast, checked_forecast_level


class EstimateMixin(ConversionMixin):
    """Answers with confidence intervals. Asking changes nothing that is learnt."""

    def estimate(
        self,
        phi: Features,
        level: float = DEFAULT_LEVEL,
        *,
        history: Features = None,
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
    ) -> Estimate:
        """A state's value, with an interval for sampling noise but not for what features miss.

        Args:
            phi: The state's features, or its observation if the session has an encoder.
            level: How often such intervals should cover, between 0 and 1.
            history: As for `value`.
            action: As for `value`.
            policy: As for `value`.
        """
        row = self._asked(self._row(phi, history), action, policy)
        estimate = self._estimates(row, checked_level(level))
        return estimate[0] if self.settings.signals > 1 else estimate[0, 0]

    def estimates(
        self,
        phis: Features,
        level: float = DEFAULT_LEVEL,
        *,
        history: Features = None,
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
    ) -> Estimate:
        """Like `estimate` for a batch of states. The result holds arrays, one row per state."""
        rows = self._asked(self._rows_after(phis, history), action, policy)
        estimate = self._estimates(rows, checked_level(level))
        return estimate if self.settings.signals > 1 else estimate[:, 0]

    def forecast(
        self, phi: Features, level: float = DEFAULT_LEVEL, history: Features = None
    ) -> Forecast:
        """A state's value, with a range for the return that will really follow it.

        Args:
            phi: The state's features, or its observation if the session has an encoder.
            level: The share of the returns that such ranges should hold, between 0 and 1.
            history: As for `value`.
        """
        level = checked_forecast_level(self.settings, level)
        forecast = self._forecasts(self._row(phi, history), level)
        return forecast[0] if self.settings.signals > 1 else forecast[0, 0]

    def forecasts(
        self, phis: Features, level: float = DEFAULT_LEVEL, history: Features = None
    ) -> Forecast:
        """Like `forecast` for a batch of states, with `history` as for `values`."""
        level = checked_forecast_level(self.settings, level)
        forecast = self._forecasts(self._rows_after(phis, history), level)
        return forecast if self.settings.signals > 1 else forecast[:, 0]

    def policy_value(self, level: float = DEFAULT_LEVEL, *, over: Over | None = None) -> Estimate:
        """The mean return from where episodes start, or over the states of an endless stream.

        The interval is for the true value, so it allows for what the features miss. With the
        setting `actions`, it is the evaluated policy's value, and has an `effective_share`.

        Args:
            level: How often such intervals should cover, between 0 and 1.
            over: `"starts"` for the mean over the episodes' first states, or `"visits"` for that
                over all states. By default it is over visits while nothing has terminated and
                there are too few episodes for an interval.
        """
        estimate = self._policy_value(checked_level(level), checked_over(over))
        return estimate if self.settings.signals > 1 else estimate[0]

    @abstractmethod
    def _estimates(self, rows: Rows, level: float) -> Estimate:
        """In arrays of shape (rows, signals)."""

    @abstractmethod
    def _forecasts(self, rows: Rows, level: float) -> Forecast:
        """In arrays of shape (rows, signals)."""

    @abstractmethod
    def _policy_value(self, level: float, over: Over | None) -> Estimate:
        """In arrays of shape (signals,)."""


def compare(
    a: EstimateMixin | Estimate, b: EstimateMixin | Estimate, level: float = DEFAULT_LEVEL
) -> Estimate:
    """The policy value of `a` less that of `b`. If the interval excludes 0, they differ.

    Each is an evaluator, a session or an `Estimate`, and they must come from separate data.
    Two that differ in `gamma`, or in what they are `over`, are refused.
    Decide beforehand when to compare: looking until they differ finds false differences.
    """
    level = checked_level(level)
    for name, side in (("a", a), ("b", b)):
        if not isinstance(side, EstimateMixin | Estimate):
            kind = type(side).__name__
            raise InvalidInput(f"{name} must be an Evaluator, a Session or an Estimate, not {kind}")
    if a is b:
        raise InvalidInput("cannot compare something with itself: the two need separate data")
    first, second = (e if isinstance(e, Estimate) else e.policy_value(level) for e in (a, b))
    return difference(first, second, level)
