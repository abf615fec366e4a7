"""From several estimators' findings to one answer."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ilstd.offline.estimators.finding import Finding
from ilstd.offline.sample import Sample
from ilstd_core import estimates
from ilstd_core.data.features import Floats
from ilstd_core.estimates import Caveat, Estimate
from ilstd_core.inference.support import DISAGREEMENT, Lack, naming, possible_returns, untrusted

# A step that the log does not hold may put the value off by this many spreads of the returns, times
# the share of such steps.
_COST_OF_LACK = 3.0
# If the doubt is over this many spreads of the returns, no estimator can speak for the policy.
_MOST_DOUBT = 0.5
# `acted` may have a wider interval than its returns show, as when they are all alike. What it has
# beyond this many times their standard error is a doubt about every policy.
_USUAL_WIDTH = 1.5
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Verdict:
    """What a log says of one policy."""

    value: Estimate
    """Its mean return. The interval covers what the estimators disagree on."""
    gain: Estimate
    """Its value less the acting policy's. The level holds for all of a ranking's gains at once."""
    estimators: Mapping[str, Estimate]
    """The value by each estimator that applies: `lstdq`, `model`, `importance_sampling`."""

    @property
    def is_better(self) -> bool:
        """Whether the gain is clearly above 0, and the log can speak for the policy."""
        return bool(self.gain.low > 0) and not untrusted(self.gain)


class Pool:
    """Weights each finding by the inverse of its variance, leaving out noise that all share."""

    def __init__(self, sample: Sample) -> None:
        self._acted, acted, returns = sample.acted, sample.acted, sample.returns
        self._possible = possible_returns(sample.rewards, sample.gamma)
        self.logged = Finding(*sample.mean_over(sample.starts, returns[sample.starts]))
        """The mean of the log's own returns."""
        self.spread = float(np.sqrt(sample.reach @ (returns - sample.reach @ returns) ** 2))
        """The standard deviation of the returns: the scale of what can go wrong."""
        reach = max(acted.high - acted.value, acted.value - acted.low)
        error = reach / estimates.student_quantile(acted.degrees_of_freedom, acted.level)
        self._unseen = max(error - _USUAL_WIDTH * self.logged.error, _ROUNDING * abs(acted.value))

    def miss(self, imitated: Finding | None, errors: float = 1.0) -> float:
        """The back-test: how far an estimator misses the acting policy's value, beyond noise."""
        return imitated.less(self.logged).beyond_noise(errors) if imitated else np.inf

    def verdict(self, findings: Mapping[str, Finding], lacks: list[Lack], among: int) -> Verdict:
        """`among` is the number of candidates, over which the gain's level is shared out."""
        lacks = lacks + [lack for each in findings.values() for lack in each.lacks]
        pooled = self._pooled(list(findings.values()))
        scale = np.hypot(self.spread, pooled.value - self.logged.value) or abs(pooled.value)
        # The other warnings of `acted` are about the log, whichever policy is judged.
        codes = [w.code for w in self._acted.warnings if w.code != estimates.WORSE_THAN_CONSTANT]
        if lacks or pooled.doubt > _MOST_DOUBT * scale + self._unseen:
            codes.append(estimates.POOR_SUPPORT)
        pairs = (a.less(b) for a, b in itertools.combinations(findings.values(), 2))
        if disagree := any(abs(p.value) > DISAGREEMENT * p.error + self._unseen for p in pairs):
            codes.append(estimates.ESTIMATORS_DISAGREE)
        warnings = naming(estimates.caveats(*codes), lacks)
        missing = max((share for _, share in lacks), default=0.0)
        pooled = pooled.doubted(self._unseen, min(_COST_OF_LACK * missing, 1.0) * scale)
        apart = np.array([_reaching(each, pooled) for each in findings.values()]) * disagree

        # `acted` is not quite the mean return, and their difference has not been paired.
        baseline = self.logged._replace(value=self._acted.value)
        gain = pooled.less(baseline).doubted(self._acted.value - self.logged.value)
        value = self._estimate(pooled, warnings, apart)
        if np.isfinite(value.standard_error) and not untrusted(value):
            low, high = (self._possible + np.array([-2, 2]) * self._unseen).tolist()
            value = replace(value, low=max(value.low, low), high=min(value.high, high))
        own = {name: self._estimate(each, (), np.zeros(1)) for name, each in findings.items()}
        return Verdict(value, self._estimate(gain, warnings, apart, among), own)

    def _pooled(self, findings: list[Finding]) -> Finding:
        errors = np.array([min(each.error, each.less(self.logged).error) for each in findings])
        weights = (max(errors.min(), 1e-300) / np.maximum(errors, 1e-300)) ** 2
        weights /= weights.sum()
        value = np.clip(weights @ [each.value for each in findings], *self._possible)
        # The estimators read one log, so their biases are not taken to be independent.
        doubt = weights @ [each.doubt for each in findings]
        share = next((each.share for each in findings if each.share is not None), None)
        return Finding(value, weights @ [each.influence for each in findings], doubt, share)

    def _estimate(
        self, found: Finding, warnings: tuple[Caveat, ...], apart: Floats, among: int = 1
    ) -> Estimate:
        """The interval also reaches to each of the values that lie `apart` from this one."""
        acted, freedom = self._acted, max(found.influence.size - 1.0, 1.0)
        error = found.error if np.isfinite(acted.high - acted.low) else np.inf
        reach = error * estimates.student_quantile(freedom, 1 - (1 - acted.level) / among)
        ends = found.value + min(-reach, apart.min()), found.value + max(reach, apart.max())
        error = max(error, np.abs(apart).max() / 2)
        about = acted.level, warnings, freedom, found.share, acted.gamma, acted.over
        return Estimate(float(found.value), float(ends[0]), float(ends[1]), float(error), *about)


def _reaching(found: Finding, pooled: Finding) -> float:
    """From the pooled value to this one and on by two standard errors of the surer of them."""
    apart = found.value - pooled.value
    return float(apart + np.sign(apart) * 2 * min(found.error, pooled.error))
