"""`rank`, `improve` and the estimators that `evaluate` pools, against exact values."""

import itertools
import pickle

import numpy as np
import pytest

import ilstd
from ilstd.offline import feeding
from tests.support.decisions import Process, columns, steering, steering_value, without

pytestmark = pytest.mark.slow
PROCESS = Process.random(0)
ACTING = PROCESS.policy(1, evenness=8)
TABLES = {
    "itself": ACTING,
    "best": np.eye(3)[PROCESS.q(ACTING).argmax(axis=1)],
    "worst": np.eye(3)[PROCESS.q(ACTING).argmin(axis=1)],
}
CANDIDATES = {name: table.__getitem__ for name, table in TABLES.items()}


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def codes(estimate):
    return [warning.code for warning in estimate.warnings]


def logged(steps, seed=0, acting=ACTING, process=PROCESS):
    log = process.log(acting, acting, steps, seed)
    return columns(log) | {"action_probabilities": acting[log["phi"], log["action"]]}


def blurred(log):
    """No observation repeats, so the states cannot be counted."""
    noise = np.random.default_rng(0).uniform(0, 0.3, len(log["rewards"]) + 1)
    sides = {"observations": noise[:-1], "next_observations": noise[1:]}
    return log | {side: log[side] + own for side, own in sides.items()}


def bandit(x, actions, rewards):
    ends = np.ones(len(rewards), bool)
    return {"observations": x, "actions": actions, "rewards": rewards, "terminals": ends}


@pytest.fixture(scope="module")
def ranking():
    return ilstd.rank(logged(4000), CANDIDATES, gamma=0.9)


def test_a_ranking_holds_each_value_and_gain_and_names_the_best(ranking):
    assert (list(ranking), ranking.best) == (["best", "itself", "worst"], "best")
    assert covers(ranking.acted, acted := PROCESS.value(ACTING))
    for name, table in TABLES.items():
        assert covers(ranking[name].value, PROCESS.value(table))
        assert covers(ranking[name].gain, PROCESS.value(table) - acted)
    assert set(ranking["itself"].estimators) == {"lstdq", "importance_sampling"}
    assert ranking["best"].value == ilstd.evaluate(logged(4000), CANDIDATES["best"], gamma=0.9)


def test_gains_are_paired_and_allow_for_the_number_of_candidates(ranking):
    assert ranking["itself"].gain.standard_error < ranking.acted.standard_error / 2
    alone = ilstd.rank(logged(4000), {"worst": CANDIDATES["worst"]}, gamma=0.9)
    assert alone.best is None
    assert ranking["worst"].gain.low < alone["worst"].gain.low


def test_names_stay_text_in_the_table_the_page_and_the_plot(ranking, tmp_path):
    odd = ilstd.Ranking(ranking.acted, {"<b>$x^$\x1b": ranking["best"]})
    assert "\x1b" not in str(odd)
    assert "<b>" not in odd._repr_html_()
    odd.plot(tmp_path / "gains.png")
    assert (tmp_path / "gains.png").read_bytes().startswith(b"\x89PNG")
    assert [line.split()[-1] for line in str(ranking).splitlines()[1:4]] == [
        "better",
        "undecided",
        "worse",
    ]


def test_each_estimator_finds_the_value_of_a_linear_controller():
    log = columns(steering(3000, gain=0.5))
    found = ilstd.rank(log, {"firm": lambda x: -0.5 * x}, gamma=0.9)["firm"]
    assert set(found.estimators) == {"lstdq", "model"}
    for each in found.estimators.values():
        assert each.value == pytest.approx(steering_value(0.5, 0.9), abs=0.15)
    assert covers(found.value, steering_value(0.5, 0.9))


@pytest.mark.long
def test_the_model_keeps_the_noise_of_random_steps():
    log = without(blurred(logged(5000)), "action_probabilities")
    policy = lambda x: TABLES["best"][x.astype(int).clip(0, 5)]  # noqa: E731
    found = ilstd.rank(log, {"best": policy}, gamma=0.9)["best"]
    assert covers(found.estimators["model"], PROCESS.value(TABLES["best"]))
    assert found.is_better


def test_importance_sampling_exposes_what_the_observations_hide():
    random = np.random.default_rng(0)
    hidden = random.random(4000) < 0.5
    chances = np.where(hidden, 0.8, 0.2)
    actions = (random.random(4000) < chances) * 1
    log = bandit(np.zeros(4000), actions, hidden + random.normal(0, 0.1, 4000))
    log["action_probabilities"] = np.where(actions, chances, 1 - chances)
    found = ilstd.rank(log, {"one": lambda x: np.ones(len(x), int)}, gamma=0.9)
    assert "estimators_disagree" in codes(found["one"].value)
    assert covers(found["one"].value, 0.5)
    assert found.best is None


def episodes(steps, **flags):
    """The log of a list of steps that many episodes took side by side."""
    names = "observations", "actions", "rewards", "next_observations"
    parts = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
    log = {name: p.reshape(-1, *p.shape[2:]) for name, p in zip(names, parts, strict=True)}
    last = np.arange(len(log["rewards"])) % len(steps) == len(steps) - 1
    return log | {name: last & is_set for name, is_set in flags.items()}


@pytest.mark.parametrize("repeats", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_harm_that_shows_in_no_observation_is_not_taken_for_a_gain(repeats):
    """An advert pays 1 at once, and costs more than that later through an unlogged annoyance."""
    random, annoyance, steps = np.random.default_rng(0), np.zeros(300), []
    seen = random.integers(0, 4, (31, 300)) if repeats else random.normal(size=(31, 300))
    for now, then in itertools.pairwise(seen):
        shown = random.integers(0, 2, 300)
        steps.append((now, shown, random.normal(shown - 2 * annoyance, 0.3), then))
        annoyance = 0.7 * annoyance + 0.3 * shown
    log = episodes(steps, terminals=False, timeouts=True)
    ranking = ilstd.rank(log, {"more": lambda x: np.tile([0.2, 0.8], (len(x), 1))}, gamma=0.9)
    gain = 0.3 * sum(0.9**t * (2 * 0.7**t - 1) for t in range(300))
    assert ranking.best is None and covers(ranking["more"].gain, gain)
    assert ilstd.improve(log, gamma=0.9).policy is None


def queue(repeats, length=30, count=300):
    random, x, steps = np.random.default_rng(0), np.zeros(count), []
    for _ in range(length):
        served = random.integers(0, 2, count)
        arrivals = random.poisson(1, count) if repeats else random.exponential(1, count)
        steps.append((x, served, -x, x := np.maximum(0, x + arrivals - 2 * served)))
    return steps


def coin(x):
    return np.full((len(x), 2), 0.5)


@pytest.mark.parametrize("repeats", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_policy_does_not_beat_itself_where_episodes_end_by_an_unlogged_clock(repeats):
    log = episodes(queue(repeats), terminals=True, timeouts=False)
    assert covers(ilstd.rank(log, {"itself": coin}, gamma=0.95)["itself"].gain, 0)


def test_the_next_start_is_not_taken_for_the_state_that_a_time_limit_cut():
    log = episodes(queue(repeats=True), terminals=False, timeouts=True)
    log["next_observations"][log["timeouts"]] = 0  # As an environment that resets itself gives.
    found = ilstd.evaluate(log, coin, gamma=0.97)
    assert found == ilstd.evaluate(without(log, "next_observations"), coin, gamma=0.97)


def test_fresh_contexts_under_a_short_time_limit_are_not_taken_for_shuffled_rows():
    random = np.random.default_rng(0)
    lengths = random.geometric(0.12, 300)
    episode, at = np.nonzero(np.arange(10) < lengths[:, None])
    left = at == lengths[episode] - 1
    log = {"observations": random.normal(size=(at.size, 3)), "rewards": np.ones(at.size)}
    found = ilstd.evaluate(log | {"terminals": left, "timeouts": ~left & (at == 9)}, gamma=0.9)
    assert covers(found, 1 / (1 - 0.9 * 0.88))


@pytest.mark.long
def test_rare_clicks_among_many_columns_are_not_learnt_by_heart():
    random = np.random.default_rng(0)
    x, actions = random.normal(size=(6000, 30)), random.integers(0, 4, 6000)
    chances = 1 / (1 + np.exp(3 - 1.5 * x[:, :4]))
    clicks = random.random(6000) < chances[np.arange(6000), actions]
    found = ilstd.evaluate(bandit(x, actions, 1.0 * clicks), lambda x: x[:, :4].argmax(1), gamma=0)
    assert covers(found, chances.max(axis=1).mean()) and not codes(found)
    assert found.value == pytest.approx(chances.max(axis=1).mean(), rel=0.25)


@pytest.mark.long
def test_a_small_noisy_log_of_many_columns_is_not_learnt_by_heart():
    found = []
    for random in map(np.random.default_rng, range(4)):
        x, actions = random.normal(size=(1000, 20)), random.integers(0, 2, 1000)
        log = bandit(x, actions, random.normal((actions - 0.5) * x[:, 0]))
        found.append(ilstd.evaluate(log, lambda x: 1 * (x[:, 0] > 0), gamma=0))
    assert all(covers(each, 1 / np.sqrt(2 * np.pi)) for each in found)


def test_a_dose_may_have_a_kink_and_one_never_given_is_named():
    random = np.random.default_rng(0)
    doses = random.uniform(-1, 1, (3000, 1))
    log = bandit(
        random.normal(size=(3000, 2)), doses, 1 - abs(doses[:, 0]) + random.normal(0, 0.1, 3000)
    )
    found = ilstd.rank(
        log, {dose: lambda x, d=dose: 0 * x[:, :1] + d for dose in (0.0, 1.5)}, gamma=0.9
    )
    assert covers(found[0.0].value, 1.0)
    assert found.best == 0.0
    assert "an action over 0.99" in found[1.5].gain.warnings[0].message


def test_an_action_never_tried_is_named_and_is_never_the_best():
    acting = np.tile([0.5, 0.5, 0], (6, 1))
    table = 0.95 * np.eye(3)[PROCESS.q(acting)[:, :2].argmax(axis=1)] + [0, 0, 0.05]
    found = ilstd.rank(logged(3000, acting=acting), {"new": table.__getitem__}, gamma=0.9)
    assert "(action 2)" in found["new"].gain.warnings[0].message
    assert found.best is None


@pytest.mark.long
def test_a_column_that_a_policy_drives_out_of_its_range_is_named():
    log = columns(steering(2000, gain=0.5))
    log |= {side: {"level": log[side][:, 0]} for side in ("observations", "next_observations")}
    found = ilstd.evaluate(log, lambda x: np.ones_like(x["level"]), gamma=0.9)
    assert "column 'level' over" in str(found.warnings)


@pytest.mark.long
def test_a_policy_that_lives_where_few_episodes_went_is_covered_or_warned_of():
    """Ordering the most keeps a store full, which it was in only a few of the logged episodes."""

    def stocked(random, orders):
        stock, rows = np.zeros(orders.shape[1]), []
        for order in orders:
            held, demand = np.minimum(stock + 3 * order, 20), random.poisson(3, stock.size)
            reward = 2 * np.minimum(held, demand) - 3 * order - 0.2 * held
            rows.append((stock, order, reward, stock := np.maximum(held - demand, 0)))
        return np.transpose(rows, (1, 2, 0))

    random, names = np.random.default_rng(0), ("observations", "actions", "rewards")
    truth = stocked(random, np.full((80, 2000), 2))[2].mean(axis=0) @ 0.9 ** np.arange(80)
    for _ in range(4):
        parts = stocked(random, random.choice(3, (30, 100), p=[0.4, 0.4, 0.2])).reshape(4, -1)
        log = dict(zip((*names, "next_observations"), parts, strict=True))
        log |= {"terminals": np.zeros(3000, bool), "timeouts": np.arange(3000) % 30 == 29}
        found = ilstd.evaluate(log, lambda x: np.tile([0, 0, 1.0], (len(x), 1)), gamma=0.9)
        assert covers(found, truth) or "poor_support" in codes(found)


def at_the_marked_row(x):
    if (x == 9).any():
        raise KeyError("no such state")
    return ACTING[x]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (at_the_marked_row, "row 150: the policy raised KeyError"),
        (lambda x: np.where(x[:, None] == 9, np.nan, ACTING[x % 6]), "row 150: .* not a number"),
        (lambda x: ACTING[x % 6][1:], "row 0: the policy returned shape"),
        (lambda x: np.full((len(x), 4), 0.25), "row 0: the policy returned shape"),
        (lambda x: np.full((len(x), 2), 0.5), "row 0: the policy returned shape"),
        (lambda x: np.full(len(x), 3), "row 0: policy is 3"),
        ("greedy", "policy must be a function"),
    ],
)
def test_an_error_names_the_candidate_and_the_row(policy, cause):
    log = without(logged(300), "next_observations")
    log["observations"][150] = 9
    with pytest.raises(ilstd.InvalidInput, match=f"candidate 'bad': {cause}"):
        ilstd.rank(log, {"good": lambda x: ACTING[x % 6], "bad": policy}, gamma=0.9)


def test_a_long_log_is_sampled_and_its_progress_shown(monkeypatch):
    monkeypatch.setattr(feeding, "MOST_STEPS", 2000)
    asked, told = [], []

    def counted(x):
        asked.append(len(x))
        return CANDIDATES["best"](x)

    found = ilstd.evaluate(
        logged(20_000), counted, gamma=0.9, progress=lambda *now: told.append(now)
    )
    assert covers(found, PROCESS.value(TABLES["best"]))
    assert sum(asked[1:]) < 3000
    assert told == sorted(told)
    assert told[-1] == (20_000, 20_000) != told[-2]


@pytest.mark.long
@pytest.mark.parametrize("form", [lambda log: log, blurred], ids=["counted", "by features"])
def test_improve_finds_a_policy_that_is_truly_better(form):
    found = ilstd.improve(form(logged(6000)), gamma=0.9)
    states = form(
        {"rewards": np.zeros(6)}
        | dict.fromkeys(["observations", "next_observations"], np.arange(6))
    )
    table = pickle.loads(pickle.dumps(found.policy))(states["observations"])
    assert PROCESS.value(table) - PROCESS.value(ACTING) > found.gain.low > 0


@pytest.mark.long
def test_improve_finds_nothing_where_actions_change_nothing():
    same = Process(PROCESS.moves[:, [0] * 3], PROCESS.rewards[:, [0] * 3], 0.9)
    found = [ilstd.improve(logged(1000, seed, process=same), gamma=0.9) for seed in range(8)]
    assert sum(each.policy is not None for each in found) <= 1


def test_improve_keeps_to_where_an_action_was_tried_and_its_policy_checks_its_input():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (3000, 2))
    actions = (random.random(3000) < 0.5) * (x[:, 0] < 0.3) * 1
    policy = ilstd.improve(bandit(x, actions, 1.0 * actions), gamma=0.9).policy
    assert policy(x[x[:, 0] < 0.2])[:, 1].mean() > 0.9
    assert not policy(x[x[:, 0] > 0.3])[:, 1].any()
    with pytest.raises(ilstd.InvalidInput, match="must be a batch"):
        policy(x[0])


def test_a_kink_may_move_with_the_state():
    random = np.random.default_rng(0)
    x, doses = random.uniform(-1, 1, (3000, 1)), random.uniform(-2, 2, (3000, 1))
    log = bandit(x, doses, 1 - abs(doses - x)[:, 0] + random.normal(0, 0.1, 3000))
    assert ilstd.evaluate(log, lambda x: x, gamma=0.9).value == pytest.approx(1, abs=0.08)


def test_improve_refuses_continuous_actions():
    with pytest.raises(ilstd.InvalidInput, match="improve needs discrete actions"):
        ilstd.improve(columns(steering(100, gain=0.5)), gamma=0.9)
