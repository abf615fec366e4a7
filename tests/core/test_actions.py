"""Q(s, a) for a policy that did not act, against LSTDQ's equations and exact values."""

import copy
import itertools

import numpy as np
import pytest

import ilstd
from ilstd_core.kernels.acting import TRACE_CAP
from ilstd_core.learning.merging import merge
from tests.support.decisions import Process, encoded, rows_of, steering, steering_value, without
from tests.support.streams import inside, learnt_bits

PROCESS = Process.random(0)
ACTING, POLICY = PROCESS.policy(1, evenness=8), PROCESS.policy(2)
ONE_HOT = np.eye(6)


def learnt(log, **settings):
    evaluator = ilstd.Evaluator(**{"gamma": 0.9, "actions": 3, **settings})
    evaluator.add_batch(**log)
    return evaluator


def tabular(steps, seed=0, acting=ACTING):
    return encoded(PROCESS.log(acting, POLICY, steps, seed), ONE_HOT)


def codes(estimate):
    return [warning.code for warning in estimate.warnings]


def lstdq(log, gamma, lam):
    """A and b, with one trace for each lane."""
    count, a, b, lanes = log["policy"].shape[1], 0.0, 0.0, {}
    for row in (rows_of(log, t) for t in range(len(log["phi"]))):
        phi = np.kron(np.append(1, np.eye(count)[row["action"]]), row["phi"])
        following = np.kron(np.append(1, row["next_policy"]), row["next_phi"])
        z, weight, usual, last = lanes.pop(row["lane"], (0.0, 0.0, 0.0, None))
        if not np.array_equal(last, row["phi"]):
            z = weight = usual = 0.0
        usual, earlier = 1 + gamma * lam * usual, gamma * lam * weight
        cut = min(row["ratio"], (TRACE_CAP * usual - 1) / max(earlier, 1))
        z = gamma * lam * cut * z + phi
        a += np.outer(z, phi - gamma * (not row["terminated"]) * following)
        b += z * row["reward"]
        if not row["terminated"]:
            lanes[row["lane"]] = z, 1 + cut * earlier, usual, row["next_phi"]
    return a, b


@pytest.mark.filterwarnings("ignore:a phi is not its lane")
@pytest.mark.parametrize("lam", [0.0, 0.9])
@pytest.mark.parametrize("width", [4, 12], ids=["sparse kernel", "dense kernel"])
def test_a_b_and_the_solution_are_those_of_lstdq(lam, width):
    random = np.random.default_rng(0)
    table = random.normal(size=(6, width)) if width > 4 else ONE_HOT[:, :4] - ONE_HOT[:, 2:]
    log = encoded(PROCESS.log(ACTING, POLICY, 400), table) | {"lane": random.integers(0, 3, 400)}
    evaluator = learnt(log, features=width, lam=lam, trace_cutoff=0)
    a, b = lstdq(log, 0.9, lam)
    assert (evaluator._learner.stack is not None) == (width > 4)
    np.testing.assert_allclose(inside(evaluator).a, a, atol=1e-9)
    np.testing.assert_allclose(inside(evaluator).b[0], b, atol=1e-9)
    evaluator.solve(ridge=0.5)
    theta = np.linalg.solve(a + 0.5 * np.eye(len(a)), b)
    np.testing.assert_allclose(evaluator.weights(), theta, atol=1e-7)
    shared, *own = theta.reshape(4, width) @ table.T
    np.testing.assert_allclose(evaluator.action_values(table), (shared + own).T, atol=1e-7)


@pytest.mark.parametrize("ratios", [True, False])
@pytest.mark.parametrize(
    "settings",
    [{"features": 6}, {"features": 6, "lam": 0.8}, {"features": 6, "method": ilstd.LSTD()}, {}],
    ids=["default", "traces", "LSTD", "labels"],
)
def test_values_approach_the_exact_ones(settings, ratios):
    states = ONE_HOT if settings else np.array(list("abcdef"))[:, None]
    log = encoded(PROCESS.log(ACTING, POLICY, 20_000), states)
    evaluator = learnt(log if ratios else without(log, "ratio"), **settings)
    np.testing.assert_allclose(evaluator.action_values(states), PROCESS.q(POLICY), atol=0.4)
    estimate = evaluator.policy_value()
    assert abs(estimate.value - PROCESS.value(POLICY)) < 3 * estimate.standard_error < 0.4
    assert not estimate.warnings
    stats = evaluator.stats()
    assert (stats.policy_value, stats.discontinuities, stats.scored) == (estimate.value, 0, 0)


@pytest.mark.slow
def test_intervals_cover_the_true_value_and_are_no_wider_than_they_need_be():
    found = [learnt(tabular(1500, seed), features=6).policy_value() for seed in range(40)]
    truth = PROCESS.value(POLICY)
    assert sum(each.low < truth < each.high for each in found) >= 35
    errors = np.array([(each.value - truth) / each.standard_error for each in found])
    assert 0.7 < np.sqrt(np.mean(errors**2)) < 1.4


def test_the_interval_allows_for_features_that_are_too_coarse():
    """The rewards have no noise, and their mean under the evaluated policy is 0."""
    random = np.random.default_rng(0)
    x, action = random.uniform(-3, 3, (4000, 1)), random.random(4000)
    action = (action < np.where(np.sin(3 * x[:, 0]) > 0, 0.9, 0.1)).astype(int)
    reward = action * np.sin(3 * x[:, 0])
    log = {"phi": x, "reward": reward, "next_phi": None, "terminated": True}
    log |= {"action": action, "policy": np.ones(4000, int)}
    coarse, fine = (learnt(log, actions=2, encoder=ilstd.Auto(size=size)) for size in (16, 64))
    coarse, fine = coarse.policy_value(), fine.policy_value()
    assert coarse.low < 0 < coarse.high and fine.low < 0 < fine.high
    assert coarse.standard_error > 2 * fine.standard_error


@pytest.mark.parametrize("pause", [-1, 100], ids=["unbroken", "paused"])
def test_a_stream_is_worth_the_mean_over_its_states(pause):
    process = Process.random(3, ending=0.0)
    log = process.log(ACTING, POLICY, 10_000) | {"truncated": np.arange(10_000) == pause}
    estimate = learnt(encoded(log, ONE_HOT), features=6).policy_value()
    truth = (process.q(POLICY) * POLICY).sum(axis=1)[log["phi"]].mean()
    assert abs(estimate.value - truth) < 3 * estimate.standard_error < 0.5


def test_continuous_actions_give_the_exact_value_of_a_linear_controller():
    log = steering(600, gain=0.5)
    powers = {side: log[side] ** np.arange(3) for side in ("phi", "next_phi")}
    evaluator = learnt(log | powers, features=3, actions=ilstd.Continuous(1))
    evaluator.solve()
    truth = steering_value(0.5, 0.9)
    assert evaluator.policy_value().value == pytest.approx(truth, abs=1e-3)
    assert evaluator.value([1, 1, 1], action=0.2) == pytest.approx(-1.04 + 0.9 * truth, abs=1e-3)


def test_the_dimensions_of_an_action_may_interact():
    action = np.random.default_rng(0).normal(size=(200, 2))
    log = {"phi": np.ones((200, 1)), "reward": action[:, 0] * action[:, 1], "next_phi": None}
    log |= {"terminated": True, "action": action, "policy": np.tile([0.5, -1.0], (200, 1))}
    evaluator = learnt(log, features=1, actions=ilstd.Continuous(2))
    assert evaluator.policy_value().value == pytest.approx(-0.5, abs=0.01)


def test_queries_agree_with_each_other():
    log = tabular(2000)
    evaluator = learnt(log, features=6)
    q = evaluator.action_values(ONE_HOT)
    np.testing.assert_allclose(evaluator.values(ONE_HOT, policy=POLICY), (q * POLICY).sum(axis=1))
    assert (evaluator.values(ONE_HOT, action=2) == q[:, 2]).all()
    assert evaluator.value(ONE_HOT[4], policy=1) == evaluator.value(ONE_HOT[4], action=1) == q[4, 1]
    estimates = evaluator.estimates(ONE_HOT, action=[0, 1, 2, 0, 1, 2])
    assert estimates[4] == evaluator.estimate(ONE_HOT[4], action=1)
    assert estimates.low[4] < q[4, 1] < estimates.high[4] < np.inf
    row = rows_of(log, int(np.argmin(log["terminated"])))
    assert evaluator.step(**row) == evaluator.value(row["next_phi"], policy=row["next_policy"])
    before = evaluator.value(log["phi"][0], action=log["action"][0])
    assert evaluator.replay(**rows_of(log, slice(5)))[0] == pytest.approx(before)


def test_each_signal_has_its_own_value():
    log = tabular(3000)
    both = learnt(log | {"reward": np.outer(log["reward"], [1, -2])}, features=6, signals=2)
    assert both.action_values(ONE_HOT).shape == (6, 3, 2)
    alone = learnt(log, features=6).policy_value().value
    np.testing.assert_allclose(both.policy_value().value, [alone, -2 * alone], rtol=1e-3)


def test_the_effective_share_falls_as_the_policies_part():
    logs = (tabular(8000, acting=acting) for acting in (POLICY, ACTING))
    same, other = (learnt(log, features=6).policy_value().effective_share for log in logs)
    assert 0.2 < other < 0.8 < same <= 1


@pytest.mark.parametrize("states", [slice(None), slice(1)], ids=["anywhere", "at the start"])
def test_an_action_that_was_never_tried_is_poor_support(states):
    acting, policy = ACTING.copy(), POLICY.copy()
    acting[states], policy[states] = [0.5, 0.5, 0], [0.1, 0, 0.9]
    log = without(encoded(PROCESS.log(acting, policy, 3000), ONE_HOT), "ratio")
    evaluator = learnt(log, features=6)
    assert codes(evaluator.policy_value()) == codes(evaluator.stats()) == ["poor_support"]


def bandit(x, action, reward, policy, **more):
    return {"phi": x, "reward": reward, "next_phi": x, "terminated": True, "action": action} | {
        "policy": policy,
        "next_policy": policy,
        **more,
    }


@pytest.mark.parametrize(
    ("actions", "taken", "policy", "lack"),
    [
        (3, np.arange(500) % 2, np.tile([0.49, 0.49, 0.02], (500, 1)), "(action 2)"),
        (ilstd.Continuous(1), np.arange(500) % 11 / 10, np.full(500, 1.3), "(an action over 1)"),
    ],
)
def test_poor_support_says_what_the_data_lacks(actions, taken, policy, lack):
    log = bandit(np.ones((500, 1)), taken, taken + np.sin(np.arange(500)), policy)
    (warning,) = learnt(log, actions=actions, features=1).policy_value().warnings
    assert warning.code == "poor_support"
    assert lack in warning.message


@pytest.mark.parametrize(("labels", "noise"), [(20, 1), (250, 0)], ids=["beside a number", "alone"])
def test_whole_numbers_have_their_own_value_for_each_action(labels, noise):
    random = np.random.default_rng(0)
    pay, label, action = (
        random.normal(size=(labels, 4)),
        *random.integers([[labels], [4]], size=(2, 4200)),
    )
    x, reward = np.column_stack([label, random.normal(size=(4200, noise))]), pay[label, action]
    log = bandit(x, action, reward + random.normal(0, 0.1, 4200), pay.argmax(axis=1)[label])
    evaluator = copy.deepcopy(learnt(log, actions=4, encoder=ilstd.Auto(size=8)))
    assert evaluator.policy_value().value == pytest.approx(pay.max(axis=1).mean(), abs=0.1)
    assert np.median(np.abs(evaluator.action_values(x[:50]) - pay[label[:50]])) < 0.15


def test_an_action_not_yet_tried_in_a_state_is_worth_about_what_the_others_are():
    random = np.random.default_rng(0)
    label, action = random.integers([[200], [10]], size=(2, 3000))
    log = bandit(label[:, None], action, random.normal(5, 0.1, 3000), np.full((3000, 10), 0.1))
    log |= {"terminated": np.arange(3000) % 2 == 1, "next_phi": np.roll(log["phi"], -1)}
    log["phi"][1::2] += 200
    log["next_phi"][::2] += 200
    log["reward"][::2] -= 5
    found = learnt(log, actions=10, gamma=1, encoder=ilstd.Auto(categories=[0])).policy_value()
    assert found.value == pytest.approx(5, abs=0.15)


def test_q_may_have_a_kink_where_the_policy_acts():
    random = np.random.default_rng(0)
    x, dose = random.normal(size=(2000, 1)), random.uniform(-1, 1, 2000)
    aim = 0.2 * x[:, 0]
    log = bandit(x, dose, 1 - abs(dose - aim) + random.normal(0, 0.1, 2000), aim)
    found = learnt(log, actions=ilstd.Continuous(1), encoder=ilstd.Auto(size=8)).policy_value()
    assert found.value == pytest.approx(1, abs=0.05)
    assert found.low < 1 < found.high
    assert not found.warnings


@pytest.mark.parametrize("is_seen", [False, True])
def test_ratios_expose_what_the_features_hide(is_seen):
    random = np.random.default_rng(0)
    state = (random.random(3000) < 0.5) * 1
    chance = 0.2 + 0.6 * state
    action = (random.random(3000) < chance) * 1
    x, reward = np.eye(2)[state * is_seen], state + random.normal(0, 0.1, 3000)
    log = bandit(x, action, reward, np.ones(3000, int), ratio=action / chance)
    found = learnt(log, actions=2, features=2).policy_value()
    assert codes(found) == ["estimators_disagree"] * (not is_seen)
    assert found.low < 0.5 < found.high


def test_the_most_actions_take_few_features_while_the_rows_are_few():
    random = np.random.default_rng(0)
    x, action = random.normal(size=(300, 4)), random.integers(256, size=300)
    evaluator = learnt(bandit(x, action, x[:, 0], action), actions=256)
    assert evaluator._learner.seen < 600


def test_a_small_session_with_many_actions_and_a_label_is_accepted(client):
    random = np.random.default_rng(0)
    x = {"a": random.normal(size=300), "mode": random.choice(["idle", "busy"], 300)}
    action, session = (
        random.integers(32, size=300),
        client.create_session("labelled", gamma=0.9, actions=32),
    )
    with session.writer() as writer:
        writer.add_batch(**bandit(x, action, 1.0, action))
    assert session.stats().steps == 300


def test_with_little_data_the_interval_is_infinite():
    evaluator = ilstd.Evaluator(gamma=0.9, actions=3, features=6)
    for rows in (slice(0), slice(5)):
        evaluator.add_batch(**rows_of(tabular(5), rows))
        estimate = evaluator.policy_value()
        assert (estimate.low, estimate.high) == (-np.inf, np.inf)
        assert "little_data" in codes(estimate)


def test_forgetting_follows_a_change_of_rewards():
    evaluator, log = learnt(tabular(4000), features=6, half_life=400), tabular(5000, seed=1)
    evaluator.add_batch(**log | {"reward": -log["reward"]})
    estimate = evaluator.policy_value()
    assert abs(estimate.value + PROCESS.value(POLICY)) < 3 * estimate.standard_error < 1


def test_merged_sessions_are_worth_what_one_would_be():
    logs = [tabular(3000, seed) for seed in range(2)]
    merged = merge([learnt(log, features=6)._learner for log in logs], ilstd.Limits())
    whole = learnt(logs[0], features=6)
    whole.add_batch(**logs[1])
    ours, theirs = merged.policy_value(0.95)[0], whole.policy_value()
    assert ours.value == pytest.approx(theirs.value, abs=0.02)
    assert 0.5 < ours.standard_error / theirs.standard_error < 2


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": ilstd.Auto(size=8, history=True), "actions": ilstd.Continuous(1)},
        {"encoder": ilstd.Auto(size=8), "half_life": 100},
        {"encoder": ilstd.Tiles([-2], [2]), "lam": 0.7},
        {"features": 1, "method": ilstd.TD(ilstd.Schedule(0.01, 100))},
    ],
    ids=["continuous", "forgetting", "tiles", "TD"],
)
def test_batches_and_checkpoints_change_no_bit(settings):
    log = steering(300, gain=0.5) | {"lane": np.arange(300) // 20 % 2}
    if "actions" not in settings:
        log |= {name: (log[name] > 0) * 2 for name in ("action", "policy", "next_policy")}
    whole, pieces = learnt(log, **settings), learnt(rows_of(log, slice(0)), **settings)
    for start, stop in itertools.pairwise([0, 1, 3, 64, 101, 290]):
        pieces.add_batch(**rows_of(log, slice(start, stop)))
        pieces = copy.deepcopy(pieces)
    for t in range(290, 300):
        pieces.add(**rows_of(log, t))
    assert learnt_bits(pieces) == learnt_bits(whole)
    assert pieces.stats().policy_value == whole.stats().policy_value


def changed(name, value):
    def change(log):
        log[name] = log[name].astype(float)
        log[name][3] = value

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (changed("policy", [1.2, -0.2, 0]), "row 3: policy gives action 0 .* over 1"),
        (changed("policy", [0.6, 0.6, -0.2]), "row 3: policy gives action 2 .* negative"),
        (changed("next_policy", [0.5, 0.2, 0.2]), "row 3: .* of next_policy sum to 0.9"),
        (changed("next_policy", np.nan), "row 3: next_policy .* not a number"),
        (changed("action", 3), "row 3: action is 3, but .* from 0 to 2"),
        (changed("action", 0.5), "row 3: action is 0.5"),
        (lambda log: log.update(policy=[0, 1, 2, -1, 0]), "row 3: policy is -1"),
        (lambda log: log.update(policy=np.ones((5, 2)) / 2), r"policy must have shape \(5, 3\)"),
        (lambda log: log.update(action=[0, 1]), r"action must have shape \(5,\)"),
        (lambda log: log.pop("action"), "row 0: action is missing"),
        (lambda log: log.pop("policy"), "row 0: policy is missing"),
        (lambda log: log.pop("next_policy"), "row 0: next_policy may be left out only when"),
    ],
)
def test_bad_input_names_its_row_and_cause_and_nothing_is_learnt(change, cause):
    evaluator, log = learnt(tabular(20), features=6), tabular(5) | {"terminated": False}
    before = learnt_bits(evaluator)
    change(log)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        evaluator.add_batch(**log)
    assert learnt_bits(evaluator) == before


def test_actions_are_refused_or_required_by_the_setting():
    plain, acting = (ilstd.Evaluator(gamma=0.9, features=2, actions=n) for n in (None, 2))
    for call, cause in [
        (lambda: plain.add([1, 0], 1, [0, 1], action=0), "takes no action"),
        (lambda: plain.step([1, 0], 1, [0, 1], policy=0), "takes no policy"),
        (lambda: plain.value([1, 0], action=0), "takes no action"),
        (lambda: plain.action_values([[1, 0]]), "needs discrete actions"),
        (lambda: acting.value([1, 0]), "give an action or a policy too"),
        (lambda: acting.value([1, 0], action=0, policy=0), "not both"),
        (lambda: ilstd.Evaluator(gamma=0.9, actions=1), "actions"),
        (lambda: ilstd.Evaluator(gamma=0.9, actions=2, features=2**30), "use fewer features"),
        (lambda: ilstd.Continuous(0), "dimensions"),
    ]:
        with pytest.raises(ilstd.InvalidInput, match=cause):
            call()
