"""When new features are worth a trial, and whether they have won it."""

from enum import Enum, auto

import numpy as np

from ilstd_core.inference.diagnosis import ROUNDING
from ilstd_core.kernels.state import Array, State

# A mean squared error has changed once it is this many times outside its usual band. Less starts
# more trials that are lost, and more misses small changes until the next routine trial.
_CHANGE = 1.4
# Rows whose errors are this many times smaller than others' are idle: they have nothing to teach.
_IDLE = 100.0
# New features must lower the squared error by this share, after taking off so many standard errors
# over so many stretches of at least a horizon. Less would forget good data for the sake of chance.
_LEAST_GAIN, _STANDARD_ERRORS, _STRETCHES = 0.03, 1.5, 12
# What is watched: the returns' squared error, its share of their variance, and the TD errors'.
_RETURNS, _SHARE, _STEPS, MEASURES = 0, 1, 2, 3
_TINY = 1e-300


class Verdict(Enum):
    """How new features have done."""

    WON = auto()
    OPEN = auto()
    LOST = auto()


class Watch:
    """The band in which a session's recent errors usually lie."""

    def __init__(self) -> None:
        self.band = np.zeros((0, MEASURES))
        """The least of each and then the greatest, or nothing."""

    def note(self, state: State) -> None:
        """Take the present errors as usual. With many lanes, it is long before there are any."""
        if state.signals["scored"].any():
            both = np.vstack([self.band, _errors(state)])
            self.band = np.array([both.min(axis=0), both.max(axis=0)])

    def has_woken(self, state: State) -> bool:
        """Whether some of the errors that were noted are of idle rows, but not the latest."""
        return bool((_errors(state)[_RETURNS] > _IDLE * self.band[:1, _RETURNS]).any())

    def tolerate(self, state: State) -> None:
        """The same after a lost trial. What counts as idle stays as it is."""
        least = self.band[0, _RETURNS]
        self.note(state)
        self.band[0, _RETURNS] = least

    def narrow(self, state: State) -> None:
        """Move far ends half way towards the present errors, lest one storm be usual for ever."""
        now = _errors(state)
        self.band = np.sqrt(self.band) * np.sqrt(self.band.clip(now / _CHANGE, now * _CHANGE))

    def is_idle(self, state: State) -> bool:
        """Whether the returns have become far easier to predict than they ever were."""
        return bool(_IDLE * _errors(state)[_RETURNS] < self.band[0, _RETURNS])

    def has_changed(self, state: State, by: float = _CHANGE) -> bool:
        """Whether the errors have risen out of the band, or those of the steps have fallen out."""
        (low, high), now = self.band, _errors(state)
        return bool((now > by * high).any() or by * now[_STEPS] < low[_STEPS])

    def verdict(
        self, returns: Array, old: Array, new: Array, horizons: float, weighs: bool
    ) -> Verdict:
        """Compare two sets of predictions, by row and signal, in a paired t-test.

        If it `weighs` them, the gain must also be large against the usual error, so that a quiet
        spell does not cost what was learnt in a busy one.
        """
        old, new = (
            np.array([part.mean(axis=0) for part in np.array_split(squares, _STRETCHES)]) + _TINY
            for squares in ((returns - old) ** 2, (returns - new) ** 2)
        )
        (low, high), size = self.band[:, _RETURNS], _typical(old.mean(axis=0))
        gains = ((old - new) / old.mean(axis=0)).mean(axis=1)
        gain, noise = gains.mean(), gains.std(ddof=1) / np.sqrt(_STRETCHES)
        if _typical(np.median(np.minimum(old, new), axis=0)) > _IDLE * high:
            return Verdict.WON  # The earlier rows were idle, so nothing is lost with them.
        if _IDLE * _typical(returns.var(axis=0)) < low:
            return Verdict.LOST
        if horizons < _STRETCHES:
            return Verdict.OPEN
        if (gain - _STANDARD_ERRORS * noise) * size > _LEAST_GAIN * max(size, weighs * low):
            return Verdict.WON
        return Verdict.LOST if gain + noise < -_LEAST_GAIN else Verdict.OPEN


def _errors(state: State) -> Array:
    names = "error_square", "returns", "return_square", "scored"
    *sums, count = (state.signals[name].sum(axis=1) for name in names)
    error, mean, square = sums / np.maximum(count, 1)
    error, steps = np.maximum([error, state.tallies.ranges["usual_square"]], ROUNDING**2 * square)
    share = error / np.maximum(square - mean * mean, error + _TINY)
    return _typical(np.array([error, share, steps]))


def _typical(by_signal: Array) -> Array:
    """The geometric mean over the last axis, so that the signals' units do not matter."""
    return np.asarray(np.exp(np.log(by_signal + _TINY).sum(axis=-1) / by_signal.shape[-1]))
