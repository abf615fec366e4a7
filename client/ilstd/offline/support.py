"""What a policy does or meets that the log does not hold."""

import numpy as np

from ilstd.offline.sample import Sample
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import OFTEN, Lack, action_names, beyond, untried
from ilstd_core.kernels.acting import MARGIN

# A discrete action is not tried in a state where its chance is under this share of an even one.
_RARE = 0.02
# A continuous action is not tried in a state if it departs from the acting policy's further than
# the log ever does. The imitation errs too, so that counts only from this share of the steps.
_FAR_SHARE = 0.25


def lacking_in_log(sample: Sample, policy: Floats, acting: Floats) -> list[Lack]:
    """Judged at the logged states. Both policies have a row for each step."""
    reach = sample.reach
    if isinstance(sample.space, int):
        missed = policy * (acting < _RARE / sample.space)
        return lacking_actions(sample, reach @ policy, reach @ missed)
    names, low, high = action_names(policy.shape[1]), sample.actions.min(0), sample.actions.max(0)
    tried = sample.actions - acting
    shares = (reach @ outside(policy - acting, tried.min(axis=0), tried.max(axis=0))).sum(axis=0)
    return beyond(names, low, high, reach @ outside(policy, low, high)) or [
        Lack(f"{name} as far from the acting policy's as this policy sets it", share)
        for name, share in zip(names, shares.tolist(), strict=True)
        if share > _FAR_SHARE
    ]


def lacking_actions(sample: Sample, wanted: Floats, missed: Floats) -> list[Lack]:
    """By action, how often the policy takes it; and how often where the log does not."""
    never, first = np.bincount(sample.taken, minlength=wanted.size) == 0, sample.first_action
    missed = missed * ~never
    often = np.flatnonzero(missed >= missed.mean() / 2) if missed.sum() > OFTEN else ()
    elsewhere = [Lack(f"action {at + first} where the policy takes it", missed[at]) for at in often]
    return untried(wanted * never, first) + elsewhere


def outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """By side, row and column: whether a value is below its range, and whether above."""
    margin = MARGIN * (high - low) + 1e-6 * np.abs(high)
    return np.array([values < low - margin, values > high + margin], np.float64)
