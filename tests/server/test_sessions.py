"""Sessions, through the Python client and a real server."""

import subprocess
import sys

import numpy as np
import pytest

import ilstd
from ilstd.simulators import BoyanChain
from tests.support.methods import METHODS
from tests.support.streams import learnt_bits, random_stream


@pytest.mark.parametrize("method", METHODS)
def test_served_and_embedded_give_the_same_bits(client, name, method, tmp_path):
    settings = {"features": 90, "gamma": 0.9, "lam": 0.7, **METHODS[method]}
    stream = random_stream(2, 300, 90, extras=True)
    session, evaluator = client.create_session(name, **settings), ilstd.Evaluator(**settings)
    stream.feed(evaluator)
    with session.writer() as writer:
        stream.feed(writer, 0, 100)
        for t in range(100, 200):
            stream.feed_one(writer, t)
        stream.feed(writer, 200)
    session.save(tmp_path / "served.npz")
    assert session.settings == evaluator.settings
    assert learnt_bits(ilstd.Evaluator.load(tmp_path / "served.npz")) == learnt_bits(evaluator)
    assert np.array_equal(session.weights(), evaluator.weights())
    assert np.array_equal(session.values(stream.phi), evaluator.values(stream.phi))
    assert np.array_equal(session.coverage(stream.phi), evaluator.coverage(stream.phi))


def test_create_get_list_reset_delete(client, name):
    session = client.create_session(name, features=4, gamma=1)
    with session.writer() as writer:
        BoyanChain(4).episodes(200).feed(writer)
        writer.flush()
        assert BoyanChain(4).rmse(client.session(name)) < 0.5
        assert session.stats().episodes == 200
        assert name in [each.name for each in client.sessions()]
        session.reset()
        assert session.stats().steps == 0
        writer.add([1, 0, 0, 0], 3.0, None, terminated=True)
    assert session.value([1, 0, 0, 0]) == 3
    client.delete_session(name)
    for call in (session.stats, lambda: client.session(name), lambda: client.delete_session(name)):
        with pytest.raises(ilstd.NotFound):
            call()


def test_exist_ok_names_the_difference(client, name):
    first = client.create_session(name, features=4, gamma=0.9)
    assert (
        client.create_session(name, features=4, gamma=0.9, exist_ok=True).info.uid == first.info.uid
    )
    with pytest.raises(ilstd.AlreadyExists, match=r"gamma is 0\.9, not 0\.5"):
        client.create_session(name, features=4, gamma=0.5, exist_ok=True)
    with pytest.raises(ilstd.AlreadyExists):
        client.create_session(name, features=4, gamma=0.9)


@pytest.mark.parametrize(
    "bad", ["../up", "a/b", "", ".hidden", "with space", "é", "x" * 129, "a\n", 7]
)
def test_a_name_that_is_not_plain_is_refused(client, bad):
    with pytest.raises(ilstd.InvalidInput, match="session name"):
        client.create_session(bad, features=4, gamma=1)


def test_observations_are_tiled_on_the_server_for_every_signal(client, name):
    settings = {"encoder": ilstd.Tiles([0, 0], [1, 1]), "gamma": 0.8, "lam": 0.5, "signals": 3}
    session, evaluator = client.create_session(name, **settings), ilstd.Evaluator(**settings)
    random = np.random.default_rng(0)
    points, rewards = random.uniform(-0.1, 1, (61, 2)), random.normal(size=(60, 3))
    with session.writer() as writer:
        for t in range(20):
            given, ended = (points[t], rewards[t], points[t + 1]), t == 19
            values = writer.step(*given, terminated=ended)
            assert np.array_equal(values, evaluator.step(*given, terminated=ended))
        assert values.tolist() == [0, 0, 0]
        for call, rows in (("step", slice(20, 40)), ("replay", slice(40, 60))):
            given = points[:-1][rows], rewards[rows], points[1:][rows]
            assert np.array_equal(getattr(writer, call)(*given), getattr(evaluator, call)(*given))
    assert session.stats().clipped == evaluator.stats().clipped > 0
    assert session.stats().prediction_error == evaluator.stats().prediction_error
    assert session.weights().shape == (settings["encoder"].size, 3)


@pytest.mark.long
def test_batches_queries_weights_and_checkpoints_far_over_one_message(client, name, tmp_path):
    settings = {"features": 2**30, "gamma": 0.9, "method": ilstd.ILSTD(refine=False)}
    session, evaluator = client.create_session(name, **settings), ilstd.Evaluator(**settings)
    states = np.random.default_rng(0).integers(0, 2**30, (200_001, 3))
    phi, next_phi = ilstd.sparse(states[:-1]), ilstd.sparse(states[1:])
    evaluator.add_batch(phi, 1.0, next_phi)
    with session.writer() as writer:
        writer.add_batch(phi, 1.0, next_phi)
    assert np.array_equal(session.values(phi), evaluator.values(phi))
    served, embedded = session.weights(sparse=True), evaluator.weights(sparse=True)
    assert served.shape == (2**30,)
    assert np.array_equal(served.coords, embedded.coords) and np.array_equal(
        served.data, embedded.data
    )
    session.save(tmp_path / "big.npz")
    assert (tmp_path / "big.npz").stat().st_size > 40e6
    copy = client.restore_session(f"{name}-copy", tmp_path / "big.npz")
    assert np.array_equal(copy.values(phi), evaluator.values(phi))
    for each in (session, copy):
        client.delete_session(each.name)


def test_a_diverged_session_keeps_accumulating_and_solve_brings_it_back(client, name):
    as_printed = ilstd.ILSTD(selection="random", step=ilstd.Schedule(1, 100, per="none"))
    session, chain = (
        client.create_session(name, features=4, gamma=1, method=as_printed),
        BoyanChain(4),
    )
    with session.writer() as writer:
        chain.episodes(300).feed(writer)
        with pytest.raises(ilstd.Diverged, match="solve"):
            writer.step([0, 0, 0, 1], 0.0, None, terminated=True)
        writer.flush()
    assert (session.stats().state, session.stats().episodes) == ("diverged", 301)
    with pytest.raises(ilstd.Diverged):
        session.value([1, 0, 0, 0])
    session.solve()
    assert chain.rmse(session) < 0.5


@pytest.mark.parametrize("method", [ilstd.ILSTD(), ilstd.LSTD()], ids=repr)
def test_a_merge_equals_one_session_fed_everything(client, name, method):
    settings = {"features": 25, "gamma": 1, "lam": 0.5, "method": method}
    whole, chain = ilstd.Evaluator(**settings), BoyanChain(25)
    for part in range(3):
        chain.episodes(10, part).feed(whole)
        with client.create_session(f"{name}-{part}", **settings).writer() as writer:
            chain.episodes(10, part).feed(writer)
    merged = client.merge_sessions(name, [f"{name}-{part}" for part in range(3)])
    whole.solve()
    np.testing.assert_allclose(merged.weights(), whole.weights(), atol=1e-8)
    assert (merged.stats().steps, merged.stats().episodes) == (whole.stats().steps, 30)
    with merged.writer() as writer:
        chain.episodes(30, 9).feed(writer)
    assert chain.rmse(merged) < 1.5


def test_sessions_that_differ_are_not_merged(client, name):
    for part, gamma in enumerate((0.5, 0.9)):
        client.create_session(f"{name}-{part}", features=4, gamma=gamma)
    with pytest.raises(ilstd.InvalidInput, match="gamma"):
        client.merge_sessions(name, [f"{name}-0", f"{name}-1"])
    with pytest.raises(ilstd.InvalidInput, match="each once"):
        client.merge_sessions(name, [f"{name}-0", f"{name}-0"])


def test_an_agent_loads_no_numba_and_a_forgotten_writer_is_flushed_at_exit(server, client, name):
    program = f"""
import sys, ilstd
client = ilstd.connect({server.address!r})
session = client.create_session({name!r}, gamma=0.9, encoder=ilstd.Tiles(0, 1))
session.value([0.5])
session.writer().add([0.5], 1.0, [0.6])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert client.session(name).stats().steps == 1
