"""What a session with actions does with each transition before it is learnt.

LSTDQ's trace is z ← g₋λc·z + φ(s, a). Every choice of c has the true Q as a solution, so c only
decides how much of what the features miss gets into the answer. The importance ratio lets in least,
but its products explode. Retrace's min(1, ρ) is safe, but shortens every trace ("Safe and Efficient
Off-Policy Reinforcement Learning", 2016). So c is ρ until the trace's total weight reaches a cap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ilstd_core.kernels import stepping
from ilstd_core.kernels.index import probe
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.state import Array, Params, Transitions
from ilstd_core.kernels.tallies import FOLDS

# A trace may weigh this many times what it would on-policy. More is less biased, and noisier.
TRACE_CAP = 3.0
# The model of the acting policy hashes features into this many. More cost memory for each action.
MODEL_FEATURES = 1024
# The model's steps are this over the root of the visits. Larger ones learn sooner, and are noisier.
_RATE = 0.5
# An estimated probability is at least this share of an even one, or a surprise would swamp means.
_LEAST_PROBABILITY = 0.02
# A continuous action's likeness falls to a quarter at this share of the mean squared distance from
# the evaluated action. Less keeps only the closest actions in a trace, and makes it shorter.
_BANDWIDTH = 0.5
# Running means cover about one part in this many of the steps, as early ones rest on little data.
_RECENT = 4.0
# y was solved for without the present row, so it overstates the influence of a novel state. That is
# clipped at this many times the mean size. Lower would also hide a policy's reliance on few rows.
_OUTLIER = 15.0

# An action is outside the range of those taken once it is beyond by this share of the range.
MARGIN = 0.02
# Importance sampling stops following an episode once this share of the discount is left. Less
# multiplies more ratios together, and more leaves more of the return unseen.
_LEFT = 0.005


def _floats(names: str) -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in names.split()])


# `weight` is the sum of the trace's coefficients, `usual` what that would be on-policy, `influence`
# is y·z, `reach` the product of the episode's discounts, `product` that of its given ratios, and
# `earned` its first signal's return so far. For the last two, see `follows_last`.
ACTING_LANE = _floats(
    "running has_ratios discount weight usual influence reach product earned "
    "next_projection next_norm"
)
# Sums over episodes of 1 and of products of w, the `product`, G, the return, and the discount left.
SAMPLED = _floats("count w wg ww wwg wwgg w_left")
# By discrete action, the running means of how often it is `taken` and `wanted`. By dimension of a
# continuous one, the range taken, and how often the evaluated policy is `under` or `over` it.
TRIED = _floats("taken wanted low high under over")
# Running means but for the first two: of ρ, y·z and `reach`, their squares, |y·z| and likeness.
# `affinity` is the model's weight on the evaluated policy's probabilities.
SUMMARY = _floats(
    "steps affinity ratio ratio_square influence influence_size influence_square reach "
    "reach_square likeness"
)
# Of `Starts`: how many states it has been given, the step at which a weight was 1, the fold that is
# being filled, and the step until which it is.
DEALING = _floats("count base fold until")
# The stored parts that a kernel takes the root of, or divides by.
NOT_NEGATIVE = frozenset({"steps", "visits", "likeness", "discount", "weight", "usual", "product"})


class Acting(NamedTuple):
    """The state of `prepare`."""

    summary: Array
    lanes: Array
    model: Array
    """By hashed feature: a weight for each discrete action, and then the visits."""
    by_action: Array
    """Working space, or for continuous actions each dimension's mean squared distance."""
    sampled: Array
    tried: Array


class Acts(NamedTuple):
    """The rest of a batch whose `Transitions` are over the features of states and actions."""

    states: Any
    next_states: Any
    actions: Array
    policies: Array


@kernel
def prepare(
    params: Params,
    acting: Acting,
    table: Array,
    influence: Array,
    batch: Transitions,
    acts: Acts,
    cuts: Array,
    begins: Array,
) -> int:
    """Fill in each row's c and whether it begins an episode. Returns the discontinuities.

    `influence` is y by slot: see `learning.off_policy`.
    """
    summary, discontinuities = acting.summary[0], 0
    for t in range(batch.flags.size):
        row = stepping.scalars_of(params, batch, t, 0)
        lane, ratio = acting.lanes[row.lane], stepping.cut_of(params, batch, t)
        summary.steps += 1
        rate = min(1.0, max(_RECENT / summary.steps, 1 / params.half_life))
        lane.has_ratios = 1.0 if ratio != 1 else lane.has_ratios
        lane.reach = lane.reach * lane.discount if lane.running else 1.0
        _sample(acting.sampled[0], lane, row, ratio, 0.5 ** (1 / params.half_life))
        _note_tried(acting, acts, t, rate)
        if not lane.has_ratios and acting.model.size:
            ratio = _estimated_ratio(acting, acts, t)
        elif not lane.has_ratios:
            ratio = _relative_likeness(acting, acts, t, rate)
        begins[t] = not lane.running
        sketches = _sketch(acts.states, t), _sketch(acts.next_states, t)
        follows = stepping.follows_last(lane, *sketches)
        discontinuities += not follows
        decay = lane.discount * params.lam * lane.running * follows
        cuts[t] = _capped(lane, ratio, decay) * follows
        lane.influence *= decay * cuts[t]
        lane.influence += _dot(table, influence, batch.phi, t)
        lane.running, lane.discount = not row.ends, row.discount
        _summarise(summary, lane, ratio, rate)
    return discontinuities


@primitive
def _capped(lane: Any, ratio: float, decay: float) -> float:
    lane.usual = 1 + decay * lane.usual
    earlier = decay * lane.weight
    cut: float = min(ratio, (TRACE_CAP * lane.usual - 1) / max(earlier, 1.0))
    lane.weight = 1 + cut * earlier
    return cut


@primitive
def _sample(sums: Any, lane: Any, row: Any, ratio: float, fade: float) -> None:
    """Gather weighted importance sampling's estimate, Σ wG / Σ w over episodes."""
    w = min(ratio * (lane.product if lane.running else 1.0), 1e30)
    g = (lane.earned if lane.running else 0.0) + lane.reach * row.rewards[0]
    lane.product, lane.earned, left = w, g, lane.reach * row.discount
    ends = lane.reach >= _LEFT and (row.ends or left < _LEFT)
    w, square = w * ends, fade * fade
    sums.count, sums.w = fade * sums.count + ends, fade * sums.w + w
    sums.wg, sums.w_left = fade * sums.wg + w * g, fade * sums.w_left + w * left
    sums.ww, sums.wwg = square * sums.ww + w * w, square * sums.wwg + w * w * g
    sums.wwgg = square * sums.wwgg + (w * g) ** 2


@primitive
def _note_tried(acting: Acting, acts: Acts, t: int, rate: float) -> None:
    for i in range(acting.tried.size):
        tried, wanted = acting.tried[i], acts.policies[t, i]
        if acting.model.size:
            tried.taken = _running_mean(tried.taken, 1.0 * (acts.actions[t, 0] == i), rate)
            tried.wanted = _running_mean(tried.wanted, wanted, rate)
            continue
        taken = acts.actions[t, i]
        tried.low = min(tried.low, taken) if tried.taken else taken
        tried.high = max(tried.high, taken) if tried.taken else taken
        tried.taken, margin = 1.0, MARGIN * (tried.high - tried.low) + 1e-6 * abs(taken)
        tried.under = _running_mean(tried.under, 1.0 * (wanted < tried.low - margin), rate)
        tried.over = _running_mean(tried.over, 1.0 * (wanted > tried.high + margin), rate)


@primitive
def _running_mean(mean: float, value: float, rate: float) -> float:
    """Unlike mean + rate·(value − mean), this cannot cancel a positive value away to 0."""
    return (1 - rate) * mean + rate * value


@primitive
def _summarise(summary: Any, lane: Any, ratio: float, rate: float) -> None:
    summary.ratio = _running_mean(summary.ratio, ratio, rate)
    summary.ratio_square = _running_mean(summary.ratio_square, ratio * ratio, rate)
    most = _OUTLIER * summary.influence_size if summary.influence_size else 1e100
    influence = min(max(lane.influence, -most), most)
    summary.influence = _running_mean(summary.influence, influence, rate)
    summary.influence_size = _running_mean(summary.influence_size, abs(influence), rate)
    summary.influence_square = _running_mean(summary.influence_square, influence * influence, rate)
    summary.reach = _running_mean(summary.reach, lane.reach, rate)
    summary.reach_square = _running_mean(summary.reach_square, lane.reach**2, rate)


@primitive
def _estimated_ratio(acting: Acting, acts: Acts, t: int) -> float:
    """π(a|s) over a model's probability that a was taken. The model then learns from the row.

    It is a logistic regression on the state's features and on the evaluated policy, which often
    resembles the acting one. Square roots stand in for exp, as they round alike on every machine.
    """
    summary, scores, states = acting.summary[0], acting.by_action, acts.states
    policy, taken, n = acts.policies[t], int(acts.actions[t, 0]), scores.size
    square = total = 0.0
    for b in range(n):
        scores[b] = summary.affinity * policy[b]
    for i in range(states.offsets[t], states.offsets[t + 1]):
        weights, value = acting.model[states.indices[i] % MODEL_FEATURES], _value(states, i)
        square += value * value
        for b in range(n):
            scores[b] += weights[b] * value
    for b in range(n):
        score = min(max(scores[b], -100.0), 100.0)
        scores[b] = (score + math.sqrt(score * score + 4)) ** 4
        total += scores[b]
    probability: float = scores[taken] / total
    for b in range(n):
        scores[b] = _RATE * ((b == taken) - scores[b] / total)
        summary.affinity += scores[b] * policy[b] / math.sqrt(summary.steps)
    for i in range(states.offsets[t], states.offsets[t + 1] if square > 1e-100 else 0):
        weights, value = acting.model[states.indices[i] % MODEL_FEATURES], _value(states, i)
        weights[n] += 1
        step = value / (square * math.sqrt(weights[n]))
        for b in range(n):
            weights[b] += step * scores[b]
    scores[:] = 0.0
    return float(policy[taken] / max(probability, _LEAST_PROBABILITY / n))


@primitive
def _relative_likeness(acting: Acting, acts: Acts, t: int, rate: float) -> float:
    """A kernel of the distance between the two policies' actions, over its mean."""
    summary, squares, distance = acting.summary[0], acting.by_action, 0.0
    for i in range(squares.size):
        square = (acts.actions[t, i] - acts.policies[t, i]) ** 2
        squares[i] = _running_mean(squares[i], square, rate)
        distance += square / max(squares[i] * squares.size, 1e-300)
    likeness = 1 / (1 + distance / _BANDWIDTH) ** 2
    summary.likeness = _running_mean(summary.likeness, likeness, rate)
    return float(likeness / summary.likeness)


@primitive
def _value(rows: Any, at: int) -> Any:
    return rows.values[at] if rows.values.size else 1.0


@primitive
def _sketch(rows: Any, t: int) -> stepping.Sketch:
    sketch = stepping.Sketch(0.0, 0.0)
    for i in range(rows.offsets[t], rows.offsets[t + 1]):
        sketch = stepping.sketched(sketch, rows.indices[i], _value(rows, i))
    return sketch


@primitive
def _dot(table: Array, by_slot: Array, rows: Any, t: int) -> float:
    total = 0.0
    for i in range(rows.offsets[t], rows.offsets[t + 1]):
        slot = probe(table, rows.indices[i])[1]
        if 0 <= slot < by_slot.size:
            total += by_slot[slot] * _value(rows, i)
    return total


@kernel
def deal(
    dealing: Array, sums: Array, rows: Any, steps: Array, half_life: float, block: float
) -> None:
    """Add `rows` to `sums`, by place and fold. Its last row sums their weights.

    A fold is filled for this share of the steps, which keeps neighbouring states together.
    """
    now = dealing[0]
    for t in range(steps.size):
        if steps[t] >= now.until:
            now.fold, now.until = (now.fold + 1) % FOLDS, steps[t] * (1 + block)
        if steps[t] - now.base > 32 * half_life:
            fade, now.base = 2 ** ((now.base - steps[t]) / half_life), steps[t]
            for place in range(len(sums)):
                for fold in range(FOLDS):
                    sums[place, fold] *= fade
        weight, fold = 2 ** ((steps[t] - now.base) / half_life), int(now.fold)
        for i in range(rows.offsets[t], rows.offsets[t + 1]):
            sums[rows.indices[i], fold] += weight * rows.values[i]
        sums[-1, fold] += weight
        now.count += 1


@kernel
def find_slots(table: Array, features: Array, out: Array) -> None:
    """Each feature's slot, or −1."""
    for i in range(features.size):
        out[i] = probe(table, features[i])[1]
