"""`ilstd replay` for a policy that did not act."""

import json

import numpy as np
import pytest

import ilstd
from tests.support.decisions import Process, steering, steering_value
from tests.support.programs import ilstd_command
from tests.support.replaying import refusal, replay, run, write_log

PROCESS = Process.random(0)
ACTING, POLICY = PROCESS.policy(1, evenness=8), PROCESS.policy(2)
HEADER = ["state", "reward", "done", "took", "chance", "p0", "p1", "p2", "greedy"]
OPTIONS = "--reward reward --terminated done --gamma 0.9 --observe state --action took"


def rows(steps):
    log = PROCESS.log(ACTING, POLICY, steps)
    columns = (log[name].tolist() for name in ("phi", "reward", "terminated", "action"))
    return [
        ["abcdef"[s], reward, done, a, ACTING[s, a], *POLICY[s], POLICY[s].argmax()]
        for s, reward, done, a in zip(*columns, strict=True)
    ]


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ("--policy p0,p1,p2", POLICY),
        ("--policy p0,...,p2 --probability chance", POLICY),
        ("--policy greedy", np.eye(3)[POLICY.argmax(axis=1)]),
    ],
)
def test_a_log_gives_the_value_of_the_other_policy(tmp_path, options, policy):
    table = rows(4000)
    replayed = replay(write_log(tmp_path / "log.csv", HEADER, table), f"{OPTIONS} {options}")
    found = replayed.result["policy_value"]
    assert abs(found["value"] - PROCESS.value(policy)) < 3 * found["standard_error"] < 1
    assert 0.1 < found["effective_share"] < 1
    states = ["abcdef".index(row[0]) for row in table[-50:]]
    exact = (PROCESS.q(policy) * policy).sum(axis=1)
    np.testing.assert_allclose(replayed.values[-50:], exact[states], atol=0.8)
    assert np.isnan(replayed.returns).all()


def test_a_probability_is_the_ratio_that_it_implies():
    table = dict(zip(HEADER, map(np.array, zip(*rows(300), strict=True)), strict=True))
    table["rho"] = PROCESS.log(ACTING, POLICY, 300)["ratio"]
    table["state"] = PROCESS.log(ACTING, POLICY, 300)["phi"] + 0.5  # A table would keep no trace.
    options = {"reward": "reward", "terminated": "done", "gamma": 0.9, "observe": "state"}
    options |= {"action": "took", "policy": "p0,p1,p2"}
    given = [{"probability": "chance"}, {"ratio": "rho"}, {}]
    first, second, neither = (ilstd.logs.replay(table, **options, **each) for each in given)
    assert first.policy_value == second.policy_value != neither.policy_value


def test_continuous_actions_are_not_observed():
    log = steering(2000, gain=0.5)
    table = {name: log[name].ravel() for name in ("phi", "reward", "truncated", "action", "policy")}
    roles = {name: name for name in table.keys() - {"phi"}}
    result = ilstd.logs.replay(table, **roles, continuous=True, gamma=0.9, intervals=False)
    assert result.columns == ("phi",)
    assert result.policy_value.value == pytest.approx(steering_value(0.5, 0.9), abs=0.15)


def test_a_server_learns_it_and_the_query_command_takes_an_action(tmp_path, server, client, name):
    table = rows(200)
    table[50][3], table[90][5] = "", ""
    log, options = write_log(tmp_path / "log.csv", HEADER, table), f"{OPTIONS} --policy p0,p1,p2"
    status, printed, _ = run(log, *options.split(), "--server", server.address, "--session", name)
    session = client.session(name)
    assert status == 0
    assert f"The policy's value: {session.policy_value()}" in printed
    assert replay(log, options).result["steps"] == session.stats().steps < 198
    asked = ilstd_command("query", name, "b", "--policy", "2", "--json", "--server", server.address)
    assert json.loads(asked.stdout)[0]["value"] == session.value("b", action=2)


@pytest.mark.parametrize(
    ("column", "cell", "options", "cause"),
    [
        (3, 3, "--policy p0,p1,p2", "line 9: 'took' is '3', but the actions are the whole numbers"),
        (5, -0.1, "--policy p0,p1,p2", "line 9: 'p0' is '-0.1', but a probability cannot be"),
        (5, 2, "--policy p0,p1,p2", "line 9: the probabilities of --policy sum to 2"),
        (8, 0.5, "--policy greedy", "line 9: 'greedy' is '0.5'"),
        (4, 0, "--policy greedy --probability chance", "line 9: 'chance' is '0'"),
        (3, 0, "", "--action and --policy go together"),
        (3, 0, "--policy p0,p1 --continuous", "as many columns as --action"),
    ],
)
def test_bad_choices_are_refused_with_their_line(tmp_path, column, cell, options, cause):
    table = rows(20)
    table[7][column] = cell
    assert cause in refusal(write_log(tmp_path / "log.csv", HEADER, table), f"{OPTIONS} {options}")
