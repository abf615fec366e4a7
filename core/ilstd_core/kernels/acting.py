"""What a session with actions does with each transition before it is learnt.

LSTDQ's trace is z ← g₋λc·z + φ(s, a). Every choice of c has the true Q as a solution, so c only
decides how much of what the features miss gets into the answer. The importance ratio lets in least,
but its products explode. Retrace's min(1, ρ) is safe, but shortens every trace ("Safe and Efficient
Off-Policy Reinforcement Learning", 2016). So c is ρ until the trace's total weight reaches a cap.
"""

import math
from typing import Annotated, Any, NamedTuple

from ilstd_core.kernels import stepping
from ilstd_core.kernels.index import probe
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.records import SHARE, SIZE, Spec, record
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array, Params, Transitions, Vectors
from ilstd_core.kernels.tallies import BATCHES, numbers, sizes

# A trace may weigh this many times what it would on-policy. More is less biased, and noisier.
TRACE_CAP = 3.0
# The model of the acting policy hashes features into this many. More cost memory for each action.
MODEL_FEATURES = 1024
# The model's steps are this over the root of the visits. Larger ones learn sooner, and are noisier.
_RATE = 0.5
# An estimated probability is at least this share of an even one, or a surprise would swamp means.
_LEAST_PROBABILITY = 0.02
# A continuous action's kernel weight falls to a quarter at this share of the mean squared distance
# from the evaluated action. Less keeps only the closest actions in a trace, and makes it shorter.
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

# `weight` is the sum of the trace's coefficients, `usual` what that would be on-policy, `influence`
# is y·z, `reach` the product of the episode's discounts, `product` that of its given ratios, and
# `earned` its first signal's return so far. For the last two, see `follows_last`.
_LANE = record(
    **sizes("running has_ratios discount weight usual reach product"),
    **numbers("influence earned next_projection next_norm"),
)
# Sums over episodes of 1 and of products of w, the `product`, G, the return, and the discount left.
_SAMPLED = record(**numbers("count w wg ww wwg wwgg w_left"))
# By discrete action, the running means of how often it is `taken` and `wanted`. By dimension of a
# continuous one, the range taken, and how often the evaluated policy is `under` or `over` it.
_TRIED = record(**numbers("taken wanted low high under over"))
# Running means but for the first three: of ρ, y·z and `reach`, their squares, |y·z| and the kernel
# weight. `affinity` is the model's weight on the evaluated policy's probabilities.
_SUMMARY = record(
    **sizes("steps is_episodic"),
    **numbers("affinity ratio ratio_square influence influence_size influence_square"),
    **sizes("reach reach_square kernel_weight"),
)


def _spec(axes: str, kind: Any, name: str) -> Spec:
    return Spec(axes, kind, f"off_policy.{name}")


@by_reference
class Acting(NamedTuple):
    """What a session with actions keeps. `inference.off_policy` sets all from `influence` on."""

    summary: Annotated[Array, _spec("1", _SUMMARY, "summary")]
    lanes: Annotated[Array, _spec("lanes", _LANE, "lanes")]
    model: Annotated[Array, _spec("hashed actions", "f8", "model")]
    visits: Annotated[Array, _spec("hashed", SIZE, "visits")]
    # Working space, or for continuous actions each dimension's mean squared distance.
    by_action: Annotated[Array, _spec("actions", "f8", "by_action")]
    sampled: Annotated[Array, _spec("1", _SAMPLED, "sampled")]
    tried: Annotated[Array, _spec("actions", _TRIED, "tried")]
    # The least and the greatest of 0 and the rewards, and the greatest discount.
    rewards: Annotated[Array, _spec("2 signals", "f8", "rewards")]
    discount: Annotated[Array, _spec("1", SHARE, "discount")]
    # For these three, see `inference.influence`.
    influence: Annotated[Array, _spec("solved", "f8", "weights")]
    spread: Annotated[Array, _spec("signals", "f8", "spread")]
    untried: Annotated[Array, _spec("1", "f8", "untried")]
    due_at: Annotated[Array, _spec("1", "i8", "due_at")]
    # The policy's features in rising order, and their sums over `STARTS` and `VISITS`.
    features: Annotated[Array, _spec("met", "u4", "features")]
    state_sums: Annotated[Array, _spec(f"met 2 {BATCHES}", "f8", "state_sums")]
    state_weights: Annotated[Array, _spec(f"2 {BATCHES}", SIZE, "state_weights")]


@by_reference
class Acts(NamedTuple):
    """The rest of a batch whose `Transitions` are over the features of states and actions."""

    states: Vectors
    next_states: Vectors
    actions: Array
    policies: Array


@kernel
def prepare(
    params: Params,
    acting: Acting,
    table: Array,
    batch: Transitions,
    acts: Acts,
    cuts: Array,
    begins: Array,
) -> int:
    """Fill in each row's c and whether it begins an episode. Returns the discontinuities."""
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
        acting.discount[0] = max(acting.discount[0], row.discount)
        for k, reward in enumerate(row.rewards):
            acting.rewards[0, k] = min(acting.rewards[0, k], reward)
            acting.rewards[1, k] = max(acting.rewards[1, k], reward)
        if not lane.has_ratios and acting.model.size:
            ratio = _estimated_ratio(acting, acts, t)
        elif not lane.has_ratios:
            ratio = _relative_weight(acting, acts, t, rate)
        begins[t] = not lane.running
        sketches = _sketch(acts.states, t), _sketch(acts.next_states, t)
        follows = stepping.follows_last(lane, *sketches)
        discontinuities += not follows
        decay = lane.discount * params.lam * lane.running * follows
        cut, lane.weight, lane.usual = capped(ratio, decay, lane.weight, lane.usual)
        cuts[t] = cut * follows
        lane.influence = decay * cut * lane.influence + _dot(table, acting.influence, batch.phi, t)
        lane.running, lane.discount = not row.ends, row.discount
        _summarise(summary, lane, ratio, rate)
    return discontinuities


@primitive
def capped(ratio: float, decay: float, weight: float, usual: float) -> tuple[float, float, float]:
    """c; and after this step the trace's `weight`, and what that would be on-policy."""
    usual, earlier = 1 + decay * usual, decay * weight
    cut = min(ratio, (TRACE_CAP * usual - 1) / max(earlier, 1.0))
    return cut, 1 + cut * earlier, usual


@primitive
def kernel_weight(distance: Any) -> Any:
    """What stands in for a continuous action's ratio, at a squared distance whose mean is 1."""
    return 1 / (1 + distance / _BANDWIDTH) ** 2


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
        at = states.indices[i] % MODEL_FEATURES
        acting.visits[at] += 1
        step = _value(states, i) / (square * math.sqrt(acting.visits[at]))
        for b in range(n):
            acting.model[at, b] += step * scores[b]
    scores[:] = 0.0
    return float(policy[taken] / max(probability, _LEAST_PROBABILITY / n))


@primitive
def _relative_weight(acting: Acting, acts: Acts, t: int, rate: float) -> float:
    """The kernel weight of the distance between the two policies' actions, over its mean."""
    summary, squares, distance = acting.summary[0], acting.by_action, 0.0
    for i in range(squares.size):
        square = (acts.actions[t, i] - acts.policies[t, i]) ** 2
        squares[i] = _running_mean(squares[i], square, rate)
        distance += square / max(squares[i] * squares.size, 1e-300)
    summary.kernel_weight = _running_mean(summary.kernel_weight, kernel_weight(distance), rate)
    return float(kernel_weight(distance) / summary.kernel_weight)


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
