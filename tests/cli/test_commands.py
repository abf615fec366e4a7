"""The `ilstd` command, run as users run it."""

import json
import os
import socket

import pytest

import ilstd
from tests.support.programs import ilstd_command


@pytest.fixture
def run(server):
    """Runs a command against the shared server."""
    environment = {**os.environ, "ILSTD_SERVER": server.address}
    return lambda *words, **options: ilstd_command(*words, env=environment, **options)


def test_simulate_sends_exactly_the_episodes_asked_for(run, client, name):
    words = (
        "simulate",
        "boyan",
        "--session",
        name,
        "--features",
        4,
        "--agents",
        3,
        "--episodes",
        200,
    )
    result, stats = json.loads(run(*words, "--json").stdout), client.session(name).stats()
    assert (
        (result["episodes"], result["transitions"])
        == (200, stats.steps)
        == (stats.episodes, stats.steps)
    )
    assert result["rmse"] < 0.5 and result["acknowledgement_ms"]["p99"] > 0
    assert "RMSE against the true values" in run(*words).stdout


@pytest.mark.long
def test_simulate_keeps_to_a_rate_and_stops_by_itself(run, name):
    done = run(
        "simulate",
        "mountain-car",
        "--easy",
        "--session",
        name,
        "--seconds",
        3,
        "--rate",
        500,
        "--json",
    )
    assert 0 < json.loads(done.stdout)["transitions"] <= 1500


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("more", [("boyan", "--rate", 100), ("mountain-car", "--auto")])
def test_a_crowd_has_a_session_for_each_agent(run, client, name, more):
    words = "--crowd", "--session", name, "--agents", 2, "--seconds", 0.3, "--json"
    result = json.loads(run("simulate", *more, *words).stdout)
    steps = [client.session(f"{name}-{number}").stats().steps for number in range(2)]
    assert result["transitions"] == sum(steps) and min(steps) > 0
    assert "--auto" in more or steps == [15, 15]
    assert result["acknowledgement_ms"]["p99"] > 0


def test_sessions_are_listed_saved_restored_and_deleted(run, client, name, tmp_path):
    with client.create_session(name, features=5, gamma=0.5).writer() as writer:
        writer.add(ilstd.sparse([3]), 4.0, None, terminated=True)
    assert name in run("sessions").stdout
    assert [
        s["steps"] for s in json.loads(run("sessions", "--json").stdout) if s["name"] == name
    ] == [1]
    run("sessions", "checkpoint", name)
    run("sessions", "save", name, tmp_path / "it's [here].npz")
    run("sessions", "delete", name)
    assert "no session" in run("query", name, "3", status=1).stderr
    run("sessions", "restore", name, tmp_path / "it's [here].npz")
    answers = json.loads(run("query", name, "3", "3:0.5,1", "--json").stdout)
    assert [(each["value"], each["coverage"]) for each in answers] == [(4, 1), (2, 0)]
    assert json.loads(run("query", name, "--dense", "0,0,0,2,0", "--json").stdout)[0]["value"] == 8


def test_a_session_is_shown_and_reset(run, client, name):
    with client.create_session(name, features=5, gamma=0.5, signals=2).writer() as writer:
        writer.add(ilstd.sparse([3]), [4.0, -2.0], None, terminated=True)
    shown = " ".join(run("sessions", "show", name).stdout.split())
    for part in ("steps 1 ", "gamma 0.5", "policy_value 4, -2", "little_data: There is"):
        assert part in shown
    run("sessions", "reset", name)
    shown = json.loads(run("sessions", "show", name, "--json").stdout)
    assert (shown["steps"], shown["settings"]["signals"]) == (0, 2)


def test_a_state_may_begin_with_a_minus_sign(run, client, name):
    encoder = ilstd.Tiles([-1, -1], [1, 1])
    with client.create_session(name, encoder=encoder, gamma=0.5).writer() as writer:
        writer.add([-0.1, 0], 4.0, None, terminated=True)
    for words in (("-0.1,0", "--json"), ("--json", "--", "-0.1,0"), ("--json", "-1e-1,-.0")):
        (answer,) = json.loads(run("query", name, *words).stdout)
        assert answer["value"] == pytest.approx(client.session(name).value([-0.1, 0]))
        assert answer["coverage"] == 1


def test_the_server_may_be_named_on_either_side_of_a_subcommand(server, client, name):
    client.create_session(name, features=5, gamma=0.5)
    where = "--server", server.address
    assert name in ilstd_command("sessions", *where, "checkpoint", name).stdout
    assert name in ilstd_command("sessions", "delete", name, *where).stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["query", "{}", "7"], 1, "index 7"),
        (["query", "{}", "0,1,0,0,1"], 1, "give --dense"),
        (["query", "{}", "1.5"], 1, "INDEX:VALUE"),
        (["query", "{}", "--dense", "1,2"], 1, "5 numbers"),
        (["query", "{}", "1", "--jsno"], 2, "no option --jsno"),
        (["sessions", "reset", "absent"], 1, "no session"),
        (["query", "../x", "1"], 1, "session name"),
        (["sessions", "save", "{}", "missing/file.npz"], 1, "missing/file.npz"),
        (["sessions", "restore", "other", "missing.npz"], 1, "cannot read missing.npz"),
        (["simulate", "boyan", "--session", "{}"], 1, "features is 5, not 25"),
        (["simulate", "boyan", "--lam", "2"], 1, "lam"),
        (["simulate", "boyan", "--crowd", "--auto"], 1, "mountain cars"),
        (["simulate", "boyan", "--crowd", "--episodes", "5"], 1, "--seconds"),
        (["simulate", "pendulum"], 2, "pendulum"),
        (["serve", "--shard", "3/3"], 1, "--shard"),
        (["serve", "--max-memory", "lots"], 1, "4GiB"),
        (["nonsense"], 2, "nonsense"),
    ],
)
def test_a_mistake_gives_one_line(run, client, name, tmp_path, words, status, cause):
    client.create_session(name, features=5, gamma=0.5)
    done = run(*(word.format(name) for word in words), status=status, cwd=tmp_path)
    assert cause in done.stderr and done.stderr.count("\n") == 1


def test_a_server_that_is_not_there_is_reported():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        assert address in ilstd_command("sessions", "--server", address, status=1).stderr


def test_help_lists_every_command():
    assert {"serve", "demo", "replay", "reproduce", "bench"} <= set(
        ilstd_command("--help").stdout.split()
    )
