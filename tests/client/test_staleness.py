"""What a client remembers of a session never makes it drop, permute, skip or miss anything."""

import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest

import ilstd
import ilstd.gym
from tests.support.servers import eventually

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=list("abc"))
LINEAR = {"gamma": 0.9, "encoder": ilstd.Auto(size=0)}


def feed(writer, names, *, named=True):
    """Last steps that earn a + 3c."""
    states = TABLE[list(names)] if named else TABLE[list(names)].to_numpy()
    writer.add_batch(states, TABLE.a + 3 * TABLE.c, states, terminated=True)
    writer.flush()


def assert_learnt(session):
    values = [session.value({"a": a, "b": 0, "c": c}) for a, c in ((1, 0), (0, 1))]
    np.testing.assert_allclose(values, [1, 3], atol=0.1)


def test_writers_and_older_handles_take_up_the_columns_that_follow_a_reset(client, name):
    session = client.create_session(name, **LINEAR)
    with session.writer() as writer:
        feed(writer, "ab")
        (older := client.session(name)).value({"a": 1, "b": 0})
        session.reset()
        feed(writer, "cba")
    assert_learnt(older)
    assert older.columns == ("c", "b", "a")


def test_a_writer_hears_of_a_reset_by_another_program(server, client, name):
    session = client.create_session(name, **LINEAR)
    reset = f"import ilstd; ilstd.connect({server.address!r}).session({name!r}).reset()"
    with session.writer() as writer:
        feed(writer, "ab")
        subprocess.run([sys.executable, "-c", reset], check=True)
        eventually(lambda: not writer._schema.names)
        feed(writer, "cba")
    assert_learnt(session)


def test_an_array_goes_by_the_order_of_the_session_and_not_of_its_writer(client, name):
    session = client.create_session(name, **LINEAR)
    with session.writer() as first, session.writer() as second:
        feed(first, "abc")
        feed(second, "cba")
        feed(second, "abc", named=False)
    assert_learnt(session)


def run_under_a_name(session, rows, size, *, crash):
    """Row t is in state t, so each state's count says how often it was learnt."""
    with session.writer(resume="job") as writer:
        for start in range(0, rows, size):
            states = ilstd.sparse(np.arange(start, min(start + size, rows))[:, None])
            writer.add_batch(states, 1.0, states, terminated=True)
        if crash:
            raise KeyboardInterrupt


@pytest.mark.long
@pytest.mark.parametrize("between", ["other limits", "an eviction", "a reset"])
def test_a_resumed_run_learns_each_row_once(start_server, between):
    server = start_server("--max-batch-rows=7", "--max-writers=1")
    with ilstd.connect(server.address) as client:
        session = client.create_session("s", features=100, gamma=0.9)
        with pytest.raises(KeyboardInterrupt):
            run_under_a_name(session, 45, 20, crash=True)
        if between == "an eviction":
            eventually(lambda: not server.metric("streams"))
            session.writer().close()
        elif between == "a reset":
            session.reset()
        if between != "other limits":
            session.checkpoint()
        server.options = ()
        server.restart()
        run_under_a_name(session := client.session("s"), 100, 30, crash=False)
        assert session.coverage(np.eye(100)).tolist() == [1] * 100


def test_a_query_reflects_the_attached_steps_but_one_for_each_lane(client, name):
    session = client.create_session(name, gamma=0.9, encoder=ilstd.Tiles([-3] * 4, [3] * 4))
    local = ilstd.Evaluator(gamma=0.9, encoder=session.settings.encoder)
    envs = ilstd.gym.attach(ilstd.gym.attach(gymnasium.make_vec("CartPole-v1", 4), local), session)
    states, _ = envs.reset(seed=0)
    for _ in range(5):
        for _ in range(30):
            envs.step(np.array([0, 1, 0, 1]))
        np.testing.assert_array_equal(client.session(name).values(states), local.values(states))
    envs.close()


def test_a_wrapper_flushes_for_other_programs(start_server):
    server = start_server()
    with ilstd.connect(server.address) as client:
        session = client.create_session("s", features=4, gamma=0.9)
        env = ilstd.gym.attach(gymnasium.make("CartPole-v1"), session)
        env.reset(seed=0)
        for action in (0, 1, 0, 1):
            env.step(action)
        env.flush()
        assert server.metric("transitions_total") == 3
        env.close()
