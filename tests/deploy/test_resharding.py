"""Changing the number of shards, as the chart does it."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import ilstd
from ilstd import resharding
from ilstd.network import transfer
from ilstd_cli import reshard
from ilstd_core.sharding import shard_of
from tests.deploy.cluster import SETTINGS, Agent, Cluster, session_on
from tests.support.programs import ilstd_command
from tests.support.servers import eventually
from tests.support.streams import random_stream

pytestmark = pytest.mark.filterwarnings("ignore:a phi is not")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


def fill(client, names):
    """Make sessions that have learnt something, and return their weights."""
    weights = {}
    for seed, name in enumerate(names):
        session = client.create_session(name, **SETTINGS)
        with session.writer() as writer:
            random_stream(seed, 60, SETTINGS["features"]).feed(writer)
        weights[name] = session.weights()
    return weights


def check_settled(cluster, client, weights, count):
    for name, expected in weights.items():
        np.testing.assert_array_equal(client.session(name).weights(), expected)
    held = cluster.held()
    assert all(shard_of(name, count) == index for index, names in enumerate(held) for name in names)
    assert [session.name for session in client.sessions()] == sorted(set.union(*held))
    for shard in cluster.shards:
        assert shard.samples("ilstd_moving")[0].value == 0
        assert "Traceback" not in shard.log


@pytest.mark.long
def test_growing_to_four_and_shrinking_back_under_live_writers_changes_no_value(cluster):
    cluster.upgrade(shards=3)
    with cluster.connect() as client:
        weights = fill(client, [f"idle-{number}" for number in range(12)])
        routes = [(0, 0), (0, 3), (1, 3), (2, 1)]
        agents = [Agent(client, session_on("live", of3=a, of4=b), a + b) for a, b in routes]
        names = {*weights, *(agent.session.name for agent in agents)}
        for old, new in ((3, 4), (4, 3)):
            cluster.upgrade(shards=new, movingFrom=old)
            agents[0].advance()  # Its session stays where it is, so it need not wait for the move.
            moved = json.loads(cluster.run_job("--json").stdout)
            assert {(m["session"], m["from"], m["to"]) for m in moved} == {
                (name, shard_of(name, old), shard_of(name, new))
                for name in names
                if shard_of(name, old) != shard_of(name, new)
            }
            check_settled(cluster, client, weights, new)
            for agent in agents:
                agent.advance()
        cluster.upgrade(shards=3)
        assert len(cluster.shards) == 3
        check_settled(cluster, client, weights, 3)
        for agent in agents:
            agent.finish()


def test_an_interrupted_move_goes_on_where_it_stopped(cluster, monkeypatch):
    cluster.upgrade(shards=1)
    names = [session_on(prefix, of2=1) for prefix in "abc"]
    fresh = session_on("fresh", of2=1)
    with cluster.connect() as client, cluster.connect(retry_for=0) as hasty:
        weights = fill(client, names)
        cluster.upgrade(shards=2, movingFrom=1)
        assert "3 sessions would move" in cluster.run_job("--dry-run").stdout
        assert cluster.held() == [set(names), set()]
        assert cluster.shards[0].samples("ilstd_misplaced_sessions")[0].value == 3

        def interrupt(*_arguments):
            raise KeyboardInterrupt

        # At the worst moment: the copy has arrived, and the original is still there.
        monkeypatch.setattr(resharding, "_remove", interrupt)
        with pytest.raises(KeyboardInterrupt):
            reshard.command([shard.address for shard in cluster.shards])
        assert cluster.held() == [set(names), {names[0]}]

        copy = client.session(names[0])
        with copy.writer() as writer:
            random_stream(9, 60, SETTINGS["features"]).feed(writer)
        weights[names[0]] = copy.weights()
        for name in (names[1], fresh):  # Or a second session could take a name that is on its way.
            with pytest.raises(ilstd.Unavailable, match="may be on its way from shard 0"):
                hasty.create_session(name, exist_ok=True, **SETTINGS)
        cluster.shards[1].kill()
        cluster.shards[1].start()

        assert "3 sessions moved" in cluster.run_job().stdout
        check_settled(cluster, client, weights, 2)
        assert "0 sessions moved" in cluster.run_job().stdout
        cluster.shards[1].kill()
        cluster.shards[1].start()  # Still with --moving-from, which is now harmless.
        client.create_session(fresh, **SETTINGS)


def test_a_session_that_cannot_move_holds_the_move_open_until_it_is_discarded(cluster):
    cluster.upgrade(shards=1)
    sound, damaged = session_on("sound", of2=1), session_on("damaged", of2=1)
    with cluster.connect() as client:
        weights = fill(client, [sound])
        uid = client.create_session(damaged, **SETTINGS).info.uid
        cluster.shards[0].stop()
        future = cluster.shards[0].data_dir / "sessions" / uid / "000000009999.npz"
        future.parent.mkdir(exist_ok=True)
        future.write_bytes(b"not a checkpoint")
        cluster.upgrade(shards=2, movingFrom=1, discard=[damaged])

        addresses = [shard.address for shard in cluster.shards]
        refusal = ilstd_command("reshard", *addresses, status=1).stderr
        assert f"{damaged} stays on shard 0" in refusal
        assert cluster.held() == [{damaged}, {sound}]
        assert cluster.shards[1].samples("ilstd_moving")[0].value == 1

        assert f"{damaged}: shard 0 → discarded" in cluster.run_job().stdout
        check_settled(cluster, client, weights, 2)


def test_nothing_moves_until_every_shard_has_the_new_count(start_server, monkeypatch):
    first, second = start_server(), start_server("--shard", "1/2", "--moving-from", "1")
    addresses, name = [first.address, second.address], session_on("waiting", of2=1)
    with ilstd.connect(first.address) as client:
        weights = fill(client, [name])
    for given, count in ((addresses, None), (addresses[1:], None), (addresses[:1], 2)):
        with pytest.raises(ilstd.InvalidInput, match="give each of shards"):
            reshard.command(given, to=count)
    with pytest.raises(ilstd.InvalidInput, match="--wait needs --to"):
        reshard.command(addresses, wait=1)

    plan = resharding._plan

    def plan_then_restart(*arguments):
        monkeypatch.setattr(resharding, "_plan", plan)
        try:
            return plan(*arguments)
        finally:
            first.stop()
            first.options = "--shard", "0/2", "--moving-from", "1"
            first.launch()

    monkeypatch.setattr(resharding, "_plan", plan_then_restart)
    reshard.command(addresses, to=2, wait=200)
    with ilstd.connect(second.address) as client:
        np.testing.assert_array_equal(client.session(name).weights(), weights[name])


def interrupted(monkeypatch, cluster, step):
    """Run a move that is stopped just as it would first call `step`."""

    def interrupt(*_arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, interrupt)
        reshard.command([shard.address for shard in cluster.shards])


def teach(client, name, seed):
    with client.session(name).writer() as writer:
        random_stream(seed, 60, SETTINGS["features"]).feed(writer)
    return client.session(name).weights()


@pytest.mark.long
@pytest.mark.parametrize("reached", ["exported", "copied", "removed"])
def test_a_move_that_is_rolled_back_revives_no_stale_copy(cluster, monkeypatch, reached):
    cluster.upgrade(shards=1)
    moving, staying = session_on("moving", of2=1), session_on("staying", of2=0)
    with cluster.connect() as client, cluster.connect(retry_for=0) as hasty:
        weights = fill(client, [moving, staying])
        cluster.upgrade(shards=2, movingFrom=1)
        if reached == "removed":
            cluster.run_job()
        else:
            step = (transfer, "upload") if reached == "exported" else (resharding, "_remove")
            interrupted(monkeypatch, cluster, step)
        if reached != "exported":
            weights[moving] = teach(client, moving, 7)

        cluster.upgrade(shards=1)  # As `helm rollback` does.
        weights[staying] = teach(client, staying, 8)
        hasty.wait_until_ready(60)
        for call in (hasty.session, partial(hasty.create_session, exist_ok=True, **SETTINGS)):
            with pytest.raises(ilstd.Unavailable, match=r"rolled back.*--moving-from 2"):
                call(moving)
        assert cluster.shards[0].metric("moving") == 1
        with pytest.raises(ilstd.InvalidInput, match="give each of shards 0 to 1"):
            reshard.command([cluster.shards[0].address])

        cluster.upgrade(shards=1, movingFrom=2)
        cluster.run_job()
        cluster.upgrade(shards=1)
        check_settled(cluster, client, weights, 1)


def test_a_move_back_that_is_itself_rolled_back_keeps_the_later_copy(cluster, monkeypatch):
    cluster.upgrade(shards=1)
    name = session_on("moving", of2=1)
    with cluster.connect() as client:
        fill(client, [name])
        cluster.upgrade(shards=2, movingFrom=1)
        interrupted(monkeypatch, cluster, (resharding, "_remove"))
        cluster.upgrade(shards=1, movingFrom=2)
        cluster.upgrade(shards=2, movingFrom=1)
        teach(client, name, 7)
        cluster.upgrade(shards=1, movingFrom=2)
        with monkeypatch.context() as patch:  # Both shards end up with a copy that has left.
            patch.setattr(resharding, "_remove", lambda *_arguments: None)
            interrupted(monkeypatch, cluster, (transfer, "upload"))
        assert cluster.held() == [{name}, {name}]
        cluster.upgrade(shards=2, movingFrom=1)
        cluster.run_job()
        assert cluster.held() == [set(), {name}]
        assert client.session(name).stats().steps == 120


@pytest.mark.long
@pytest.mark.parametrize("first", ["proxy", "shard"])
def test_a_query_waits_while_the_proxy_and_a_shard_disagree_on_the_count(cluster, first):
    cluster.upgrade(shards=2)
    name = session_on("asked", of2=0, of3=1)
    with cluster.connect() as client, ThreadPoolExecutor() as pool:
        weights = fill(client, [name])
        session, refusing = client.session(name), cluster.shards[first == "proxy"]
        cluster.upgrade(shards=3, movingFrom=2, only=first)
        asking = pool.submit(session.weights)
        eventually(lambda: asking.done() or refusing.metric("refusals_total"))
        cluster.upgrade(shards=3, movingFrom=2)
        cluster.run_job()
        np.testing.assert_array_equal(asking.result(), weights[name])
