"""The queries that an `Evaluator` and a `Session` share, and the comparison of two policies."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ilstd.interface.conversion import ConversionMixin
from ilstd_core import estimates
from ilstd_core.data.actions import asked, each_action
from ilstd_core.data.features import Features, Floats, Indices, Offsets, Rows, Sparse, stack
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Schema
from ilstd_core.data.states import as_states, is_one_state, with_history
from ilstd_core.data.tables import is_named
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.estimates import DEFAULT_LEVEL, Estimate, Over, checked_level
from ilstd_core.forecasts import Forecast, checked_forecast_level
from ilstd_core.limits import size_text

_Answer = TypeVar("_Answer")
_MAX_DENSE_BYTES = 2**31
_VALUED_ALONE = (
    "this session uses history, but each row of this table is valued alone: pass history=[] or the "
    "earlier rows if they follow one another, or a list of rows to say that this is meant"
)


class QueryMixin(ConversionMixin):
    """Answers queries, which change nothing. A method that has blown up raises `Diverged`."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the input's columns, or None if it has none."""
        return self._current_schema().names or None

    def value(
        self,
        phi: Features,
        *,
        history: Features = None,
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
    ) -> Any:
        """What a state is worth: a float, or an array of one for each signal.

        Args:
            phi: The state's features, or its observation if the session has an encoder.
            history: With `Auto(history=True)`, the observations that came before, oldest first.
            action: With the setting `actions`, the action to take before the evaluated policy
                takes over.
            policy: In place of `action`, what the evaluated policy does in this state.
        """
        if history is action is policy is None and (value := self._quick_value(phi)) is not None:
            return value
        return self._ask(self._values, phi, history, action, policy, single=True)

    def values(
        self,
        phis: Features,
        *,
        history: Features = None,
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
    ) -> Any:
        """What each state of a batch is worth, as an array. The keywords are those of `value`.

        Given a `history`, which may be empty, the states follow it and one another.
        """
        return self._ask(self._values, phis, history, action, policy, single=False)

    def action_values(self, phis: Features) -> Any:
        """With `actions=n`, Q of each state of a batch, with one column per action.

        Several signals add a last axis.
        """
        count: Any = self.settings.actions
        values = self._shaped(self._read(lambda rows: self._values(each_action(rows, count)), phis))
        return values.reshape(-1, count, *values.shape[1:])

    def coverage(self, phis: Features) -> Offsets:
        """For each state of a batch, in how many transitions its least seen feature was active."""
        return self._read(self._coverage, phis)

    def weights(self, *, sparse: bool = False) -> Any:
        """θ, of shape (features,) or (features, signals). `actions` add copies of the features.

        With `sparse=True` it is a SciPy COO array of that shape, over the features seen.
        """
        features, weights = self._weights()
        shape = (self.settings.weight_count, self.settings.signals)[: 1 + (weights.shape[1] > 1)]
        if sparse:
            import scipy.sparse  # noqa: PLC0415 - slow to load, and seldom needed.

            rows, signals = np.indices(weights.shape).reshape(2, -1)
            places: Any = (features[rows].astype(np.int64), signals)[: len(shape)]
            return scipy.sparse.coo_array((weights.ravel(), places), shape=shape)
        size = 8 * self.settings.weight_count * self.settings.signals
        if size > _MAX_DENSE_BYTES:
            raise LimitExceeded(f"dense weights would take {size_text(size)}: pass sparse=True")
        dense = np.zeros(shape)
        dense[features] = self._shaped(weights)
        return dense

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

        `level` is how often such intervals should cover. The other arguments are as for `value`.
        """
        ask = partial(self._estimates, level=checked_level(level))
        return cast("Estimate", self._ask(ask, phi, history, action, policy, single=True))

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
        ask = partial(self._estimates, level=checked_level(level))
        return cast("Estimate", self._ask(ask, phis, history, action, policy, single=False))

    def forecast(
        self, phi: Features, level: float = DEFAULT_LEVEL, history: Features = None
    ) -> Forecast:
        """A state's value, with a range for the return that will really follow it.

        `level` is the share of the returns that such ranges should hold. The other arguments are
        as for `value`.
        """
        ask = partial(self._forecasts, level=checked_forecast_level(self.settings, level))
        return cast("Forecast", self._ask(ask, phi, history, single=True))

    def forecasts(
        self, phis: Features, level: float = DEFAULT_LEVEL, history: Features = None
    ) -> Forecast:
        """Like `forecast` for a batch of states, with `history` as for `values`."""
        ask = partial(self._forecasts, level=checked_forecast_level(self.settings, level))
        return cast("Forecast", self._ask(ask, phis, history, single=False))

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
        estimate = self._policy_value(checked_level(level), estimates.checked_over(over))
        return estimate if self.settings.signals > 1 else estimate[0]

    def _ask(
        self,
        question: Callable[[Rows], object],
        given: Features,
        history: Features,
        action: object = None,
        policy: object = None,
        *,
        single: bool,
    ) -> Any:
        """The answer for states that follow `history`, and in which `action` or `policy` acts."""
        settings, limits = self.settings, self._limits
        keeps_history = getattr(settings.encoder, "history", False)

        def answer(rows: Rows) -> object:
            if history is None:
                if keeps_history and hasattr(given, "columns") and rows.size > 1:
                    warnings.warn(_VALUED_ALONE, stacklevel=5)
            elif not (keeps_history and isinstance(rows, Observations)):
                raise InvalidInput("history is only for the encoder Auto(history=True)")
            elif rows.size:
                rows = with_history(rows, history, self._schema.expecting(rows, rows.names))
                rows.check("phi", 0, limits)
            return question(asked(rows, action, policy, settings.actions, limits))

        return self._shaped(self._read(answer, given, single=single), single=single)

    def _read(
        self, question: Callable[[Rows], _Answer], given: Features, *, single: bool = False
    ) -> _Answer:
        """Ask about the caller's states, and read them again if the columns have changed."""
        known = self._schema
        try:
            return question(self._states(given, single=single))
        except InvalidInput:
            if not known.started or self._current_schema() is known:
                raise
        return question(self._states(given, single=single))

    def _states(self, given: Features, *, single: bool) -> Rows:
        """The checked states of a query. A batch's method also takes a single one."""
        if single and (quick := self._quick_state(given)):
            return stack([quick]) if isinstance(quick, Sparse) else quick.observations()
        width, schema = self.settings.width, self._schema
        # A server gets vectors bare, so their names are matched here, against its latest.
        named = width and (is_named(given, single=True) or is_named(given, single=False))
        if named or not (width or schema.started):
            schema = self._current_schema()
        if not single:
            single = is_one_state(given, width, schema)
            if not schema.width and isinstance(given, Mapping):  # Only the shapes can tell.
                single = not all(np.ndim(part) for part in given.values())
        rows, _ = as_states("phi", given, width, schema, single=single)
        rows.check("phi", width, self._limits)
        return rows

    def _current_schema(self) -> Schema:
        """The session's schema as it is now."""
        return self._schema

    def _quick_value(self, phi: Features) -> float | None:
        """V of a plainly good state, or None to leave it for the general way."""
        return None

    # Answers for states are in arrays of shape (rows, signals), and a policy's of shape (signals,).
    @abstractmethod
    def _values(self, rows: Rows) -> Floats: ...
    @abstractmethod
    def _estimates(self, rows: Rows, level: float) -> Estimate: ...
    @abstractmethod
    def _forecasts(self, rows: Rows, level: float) -> Forecast: ...
    @abstractmethod
    def _policy_value(self, level: float, over: Over | None) -> Estimate: ...
    @abstractmethod
    def _coverage(self, rows: Rows) -> Offsets: ...
    @abstractmethod
    def _weights(self) -> tuple[Indices, Floats]: ...


def compare(
    a: QueryMixin | Estimate, b: QueryMixin | Estimate, level: float = DEFAULT_LEVEL
) -> Estimate:
    """The policy value of `a` less that of `b`. If the interval excludes 0, they differ.

    Each is an evaluator, a session or an `Estimate`, and they must come from separate data.
    Two that differ in `gamma`, or in what they are `over`, are refused.
    Decide beforehand when to compare: looking until they differ finds false differences.
    """
    level = checked_level(level)
    for name, side in (("a", a), ("b", b)):
        if not isinstance(side, QueryMixin | Estimate):
            kind = type(side).__name__
            raise InvalidInput(f"{name} must be an Evaluator, a Session or an Estimate, not {kind}")
    if a is b:
        raise InvalidInput("cannot compare something with itself: the two need separate data")
    first, second = (e if isinstance(e, Estimate) else e.policy_value(level) for e in (a, b))
    return estimates.difference(first, second, level)
