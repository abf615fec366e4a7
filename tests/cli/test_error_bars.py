"""The commands that show error bars."""

import json
import os

import numpy as np
import pytest

import ilstd
from ilstd_lab.bench.chains import Chain
from tests.support.programs import ilstd_command

CHAIN = Chain()


@pytest.fixture(scope="module")
def run(server):
    """Runs a command, against sessions of a good policy, its twin, a worse one, and misfits."""
    with ilstd.connect(server.address) as client:
        for seed, name in enumerate(("good", "twin", "worse")):
            stream = CHAIN.stream(2000, seed).offset(-1.0 * (name == "worse"))
            with client.create_session(f"bars-{name}", **stream.settings).writer() as writer:
                stream.feed(writer)
        client.create_session("bars-empty", features=20, gamma=0.9)
        client.create_session("bars-myopic", features=20, gamma=0.5)
        client.create_session(
            "bars-td", features=20, gamma=0.9, method=ilstd.TD(ilstd.Schedule(0.1, 100))
        )
    environment = {**os.environ, "ILSTD_SERVER": server.address, "COLUMNS": "200"}
    return lambda line, **options: ilstd_command(*line.split(), env=environment, **options)


@pytest.mark.parametrize(
    ("words", "status", "verdict"),
    [
        ("bars-good bars-worse", 0, "pass: bars-good is better"),
        ("bars-worse bars-good", 3, "fail: bars-worse is worse"),
        ("bars-worse bars-good --costs", 0, "pass"),
        ("bars-good bars-twin", 4, "undecided"),
        ("bars-good bars-twin --margin 5", 0, "within 5"),
        ("bars-good bars-empty --margin 1000", 4, "little_data"),
    ],
)
def test_the_exit_status_of_compare_can_gate_a_release(run, words, status, verdict):
    assert verdict in run(f"compare {words}", status=status).stdout


def test_compare_is_undecided_on_a_dose_that_was_never_given(run, tmp_path):
    given, ones = np.random.default_rng(0).random((2, 2000)), np.ones((2000, 1))
    for name, dose in (("tried", 0.5), ("untried", 1.3)):
        evaluator, doses = (
            ilstd.Evaluator(gamma=1, features=1, actions=ilstd.Continuous(1)),
            dose * ones,
        )
        acts = {"action": given[0], "policy": doses, "next_policy": doses}
        evaluator.add_batch(ones, given.sum(axis=0), ones, terminated=True, **acts)
        evaluator.save(tmp_path / name)
    assert "an action over" in run("compare untried tried --files", cwd=tmp_path, status=4).stdout


def test_compare_gives_the_same_on_sessions_and_on_their_files(run, client, tmp_path):
    good, worse = client.session("bars-good"), client.session("bars-worse")
    good.save(tmp_path / "a")
    worse.save(tmp_path / "b")
    result = json.loads(run("compare a b --files --json --level 0.8", cwd=tmp_path).stdout)
    assert result["difference"]["low"] == ilstd.compare(good, worse, 0.8).low


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("compare bars-good bars-good", "itself"),
        ("compare bars-good bars-myopic", "gamma 0.9 and 0.5"),
        ("compare bars-good bars-twin --level 95", "such as 0.95"),
        ("compare bars-good bars-twin --signal 1", "number of signals"),
        ("query bars-good 3 --level 0", "such as 0.95"),
    ],
)
def test_a_mistake_gives_one_line(run, words, cause):
    said = run(words, status=1).stderr
    assert cause in said and said.count("\n") == 1


def test_query_gives_each_state_its_own_interval_and_warnings(run, client):
    known, far = json.loads(run("query bars-good 3 3:1000 --json").stdout)
    assert known["high"] == client.session("bars-good").estimate(ilstd.sparse([3])).high
    assert (known["warnings"], far["high"]) == ([], None)
    assert "unseen_state: The data holds nothing" in run("query bars-good 3:1000").stdout
    assert "unknown" in run("query bars-td 3").stdout


def test_sessions_shows_each_policy_s_interval(run):
    rows = {line.split()[0]: line for line in run("sessions").stdout.splitlines() if line.strip()}
    assert " to " in rows["bars-good"] and "little_data" in rows["bars-empty"]
