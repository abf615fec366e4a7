"""Weighted importance sampling, a step at a time.

Let wₜ be the product of an episode's ratios up to step t, as a share of the sum over the episodes
that last so long. Then Vₜ = Σ wₜ(rₜ + γVₜ₊₁), where Vₜ₊₁ counts only for episodes that go on, and
the value is V₀. This is the per-decision form of "Eligibility Traces for Off-Policy Policy
Evaluation" (Precup, Sutton and Singh, 2000). It needs no features, and no Markov property.
"""

import numpy as np

from ilstd.offline.estimators.finding import Finding
from ilstd.offline.sample import Sample, accumulated
from ilstd_core.data.features import Floats
from ilstd_core.data.returns import discounted
from ilstd_core.inference.support import LEAST_EPISODES


def weighted_importance_sampling(sample: Sample, ratios: Floats) -> Finding | None:
    """None if too few episodes carry the weight. Its back-test is that the weights average 1."""
    depth, goes_on, episodes = sample.depth, sample.gamma * ~sample.ends, sample.starts.size
    logs = accumulated(np.log(np.maximum(ratios, 1e-300)), 1.0 * ~sample.begins)
    products = np.exp(np.clip(logs, -300, 300))
    weights = products / np.bincount(depth, products)[depth]
    rewards = sample.rewards + sample.gamma * sample.rest
    onward = np.bincount(depth, weights * goes_on)
    values = np.append(discounted(np.bincount(depth, weights * rewards), onward), 0.0)
    weights *= np.append(1.0, onward).cumprod()[depth]
    share = float(weights.sum() ** 2 / (weights @ weights) * (sample.reach @ sample.reach))
    if share * episodes < LEAST_EPISODES:
        return None
    errors = rewards + goes_on * values[depth + 1] - values[depth]
    returns = sample.returns[sample.starts]
    # An ended episode keeps its last weight, so that the mean is 1 at every depth.
    ended = np.bincount(depth[sample.ends] + 1, products[sample.ends]).cumsum()[:-1]
    mean = ((np.bincount(depth, products) + ended) / episodes)[depth] @ sample.reach
    # What follows a cut is valued for the acting policy.
    cut = weights @ (sample.gamma * (sample.ends & ~sample.terminated))
    gain = values[0] - returns.mean()
    found = Finding(values[0], sample.by_batch(weights * errors), 0.0, min(share, 1.0))
    return found.doubted(min(abs(mean - 1), 1) * returns.std(), gain * cut / max(1 - cut, 0.01))
