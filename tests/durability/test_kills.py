"""Servers are killed and drained while clients go on, and the result is the same to the bit."""

import contextlib
import itertools
import random
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ilstd
from tests.support.methods import METHODS
from tests.support.servers import SOAK, eventually, served_bits
from tests.support.streams import learnt_bits, random_stream

# Each agent goes round one stream many times, which breaks the chain of states.
pytestmark = pytest.mark.filterwarnings("ignore:a phi is not")
SETTINGS = {"features": 300, "gamma": 0.9, "lam": 0.7}


class Agent:
    """Makes a seeded run of every kind of call, to a session and to an undisturbed evaluator."""

    def __init__(self, client, method, seed):
        settings = {**SETTINGS, **METHODS[method]}
        self.session = client.create_session(method, **settings)
        self.twin = ilstd.Evaluator(**settings)
        self.stream, self.random = random_stream(seed, 3000, 300, extras=True), random.Random(seed)
        self.calls = Counter()

    def run(self, done):
        with self.session.writer() as writer:
            while not done.is_set():
                (call,) = self.random.choices(
                    ["add", "add_batch", "step", "replay", "query", "solve", "reset"],
                    [20, 30, 20, 20, 6, 3, 1],
                )
                self.make(call, writer)
                self.calls[call] += 1
        assert served_bits(self.session) == learnt_bits(self.twin)

    def make(self, call, writer):
        start = self.random.randrange(len(self.stream) - 100)
        rows = start, start + self.random.randint(1, 100)
        if call == "add":
            for t in range(*rows):
                self.stream.feed_one(writer, t)
                self.stream.feed_one(self.twin, t)
        elif call in ("add_batch", "step", "replay"):
            served, expected = (self.stream.feed(to, *rows, call) for to in (writer, self.twin))
            assert np.array_equal(served, expected)
        else:
            writer.flush()
            if call != "query":
                getattr(self.session, call)()
                getattr(self.twin, call)()
            assert np.array_equal(self.session.weights(), self.twin.weights())


def half_written(server):
    return list(server.data_dir.glob("sessions/*/.*.partial"))


def last_revision(server):
    with contextlib.closing(sqlite3.connect(server.data_dir / "journal.db")) as db:
        return db.execute("SELECT max(revision) FROM records").fetchone()[0]


def kill_at_random(server, chance):
    time.sleep(chance.uniform(0, 0.2))
    server.kill()
    return "at random"


def kill_in_a_checkpoint(server, chance):
    eventually(lambda: half_written(server), pause=0)
    server.kill()
    return "in a checkpoint" if half_written(server) else "just after a checkpoint"


def kill_in_recovery(server, chance):
    server.launch()
    eventually(lambda: "recovering" in server.log, pause=0.001)
    time.sleep(chance.uniform(0, 0.01))
    server.kill()
    return "just after recovery" if "recovered" in server.log else "in recovery"


def test_kills_at_any_moment_change_no_bit(start_server):
    server, kills = start_server("--checkpoint-interval", "0.05"), 200 if SOAK else 6
    chance, done, moments = random.Random(0), threading.Event(), Counter()
    with ilstd.connect(server.address, retry_for=100) as client, ThreadPoolExecutor() as pool:
        methods = "default", "forgetting", "epsilon-greedy"
        agents = [Agent(client, method, seed) for seed, method in enumerate(methods)]
        runs = [pool.submit(agent.run, done) for agent in agents]

        def an_agent_failed():
            return any(run.done() for run in runs)

        def let_all_agents_get_on():
            goals = {agent: agent.calls.total() + 10 for agent in agents}
            eventually(lambda: an_agent_failed() or all(a.calls.total() > goals[a] for a in agents))

        try:
            while moments.total() < kills and not an_agent_failed():
                for kill in (kill_at_random, kill_in_a_checkpoint):
                    let_all_agents_get_on()
                    moments[kill(server, chance)] += 1
                    if kill is kill_at_random:
                        moments[kill_in_recovery(server, chance)] += 1
                    server.start()
        finally:
            done.set()
        for run in runs:
            run.result()
    print("kills:", dict(moments), "calls:", dict(sum((a.calls for a in agents), Counter())))
    assert server.stop() == 0
    assert half_written(server) == []


@pytest.mark.long
def test_kills_change_no_bit_of_a_crowd_that_shares_commits_and_takes_turns_in_memory(start_server):
    server, chance = start_server("--max-memory=2MiB"), random.Random(2)
    stream, raw = random_stream(2, 3000, 300), np.random.default_rng(2).normal(size=(3001, 2))
    auto = {"encoder": ilstd.Auto(size=16), "gamma": 0.9}
    kinds = [auto if number % 10 == 0 else SETTINGS for number in range(200 if SOAK else 30)]
    twins, rows = [ilstd.Evaluator(**auto), ilstd.Evaluator(**SETTINGS)], itertools.count()

    def add(target, settings, t):
        if settings is auto:
            target.add(raw[t], raw[t + 1, 0], raw[t + 1])
        else:
            stream.feed_one(target, t)

    def add_to_all(count):
        for t in itertools.islice(rows, count):
            for writer, settings in zip(writers, kinds, strict=True):
                add(writer, settings, t)
            for twin, settings in zip(twins, (auto, SETTINGS), strict=True):
                add(twin, settings, t)
            time.sleep(0.01)

    with ilstd.connect(server.address, retry_for=100) as client:
        sessions = [client.create_session(f"s{n}", **settings) for n, settings in enumerate(kinds)]
        writers, unloads = [session.writer() for session in sessions], 0
        for _ in range(50 if SOAK else 2):
            add_to_all(10)
            chance.choice(writers).flush()
            unloads += server.metric("unloads_total")
            add_to_all(chance.randrange(1, 20))
            server.restart()
        for writer in writers:
            writer.close()
        assert unloads + server.metric("unloads_total")
        expected = list(map(learnt_bits, twins))
        for session, settings in zip(sessions, kinds, strict=True):
            assert served_bits(session) == expected[settings is not auto]


def test_a_kill_in_a_long_recovery_loses_nothing_and_needs_no_client(start_server):
    server, stream = start_server(), random_stream(1, 2000, 300)
    twin = ilstd.Evaluator(**SETTINGS)
    with ilstd.connect(server.address) as client:
        session = client.create_session("long", **SETTINGS)
        with session.writer() as writer:
            for _ in range(30):
                stream.feed(writer)
                stream.feed(twin)
        session.solve()
        twin.solve()
        server.kill()
        assert server.checkpoints(session) == []
        kill_in_recovery(server, random.Random(1))
        server.start()
        assert served_bits(session) == learnt_bits(twin)


def test_a_drain_checkpoints_everything_and_writers_carry_on(start_server):
    server, done = start_server(), threading.Event()
    with ilstd.connect(server.address) as client, ThreadPoolExecutor() as pool:
        agent = Agent(client, "default", 7)
        run = pool.submit(agent.run, done)
        try:
            for _ in range(10 if SOAK else 1):
                goal = agent.calls.total() + 30
                eventually(lambda goal=goal: run.done() or agent.calls.total() > goal)
                assert server.stop() == 0
                assert not (server.data_dir / "journal.db-wal").exists()
                assert int(server.checkpoints(agent.session)[-1].stem) == last_revision(server)
                server.start()
        finally:
            done.set()
        run.result()


def test_a_writer_gives_up_on_a_server_that_stays_away_and_says_how_far_it_got(start_server):
    server, stream = start_server(), random_stream(3, 200, 300)
    with ilstd.connect(server.address, retry_for=0.5) as client:
        writer = client.create_session("left", **SETTINGS).writer()
        stream.feed(writer, 0, 120)
        writer.flush()
        server.kill()
        stream.feed(writer, 120)
        with pytest.raises(ilstd.Unavailable, match="the first 120 transitions") as caught:
            writer.flush()
        assert caught.value.durable == 120
