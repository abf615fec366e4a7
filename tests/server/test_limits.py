"""Each limit refuses by name and changes nothing, and the defaults are above what users bring."""

import grpc
import numpy as np
import pytest

import ilstd
from ilstd_core.limits import Limits
from ilstd_server import config
from tests.support.proxy import Proxy
from tests.support.servers import WatchedServer, eventually, unchanged
from tests.support.wire import RawStream, plain, refusal, transition

MIB = 2**20
STRICT = {
    "sessions": 3,
    "streams": 3,
    "writers": 2,
    "lanes": 4,
    "batch-rows": 1000,
    "active-features": 60_000,
    "updates": 5,
    "signals": 2,
    "lstd-features": 6,
    "magnitude": 100,
    "session-memory": "24MiB",
    "memory": "32MiB",
}


@pytest.fixture(scope="module")
def strict_server(tmp_path_factory):
    options = [f"--max-{name}={value}" for name, value in STRICT.items()]
    with WatchedServer(tmp_path_factory.mktemp("strict"), *options) as server:
        yield server


@pytest.fixture
def strict(strict_server):
    """A client of a server with low limits, and no sessions yet."""
    with ilstd.connect(strict_server.address) as client:
        yield client
        for session in client.sessions():
            client.delete_session(session.name)
    eventually(lambda: not strict_server.metric("streams"))


@pytest.fixture
def strict_channel(strict_server):
    with grpc.insecure_channel(strict_server.address) as channel:
        yield channel


def refused(limit):
    return pytest.raises(ilstd.LimitExceeded, match=rf"\(max-{limit}\)")


def random_batches(features, active, rows, seed=0):
    random = np.random.default_rng(seed)
    states = random.integers(0, features, (1, active))
    while True:
        states = np.concatenate([states[-1:], random.integers(0, features, (rows, active))])
        yield ilstd.sparse(states[:-1]), 1.0, ilstd.sparse(states[1:])


def grow_until_refused(session, limit, batches):
    with refused(limit) as caught, session.writer() as writer:
        for _ in range(10_000):
            writer.add_batch(*next(batches))
    assert session.stats().steps == caught.value.durable > 0
    return session.stats().memory


def test_sessions(strict, tmp_path):
    for name in "abc":
        strict.create_session(name, features=2, gamma=1).save(tmp_path / "saved.npz")
    with refused("sessions"):
        strict.create_session("d", features=2, gamma=1)
    with refused("sessions"):
        strict.restore_session("d", tmp_path / "saved.npz")
    strict.create_session("c", features=2, gamma=1, exist_ok=True)
    strict.delete_session("a")
    strict.create_session("d", features=2, gamma=1)


@pytest.mark.parametrize(
    ("limit", "settings"),
    [
        ("updates", {"features": 2, "method": ilstd.ILSTD(updates=6)}),
        ("signals", {"features": 2, "signals": 3}),
    ],
)
def test_settings_past_a_limit_can_be_neither_created_nor_restored(
    strict, limit, settings, tmp_path
):
    ilstd.Evaluator(gamma=1, **settings).save(tmp_path / "saved.npz")
    with refused(limit):
        strict.create_session("a", gamma=1, **settings)
    with refused(limit):
        strict.restore_session("a", tmp_path / "saved.npz")
    assert strict.sessions() == []


def test_writers_and_streams(strict):
    first, second = (strict.create_session(name, features=2, gamma=1) for name in "ab")
    with first.writer() as writer, first.writer():
        with refused("writers"):
            first.writer()
        with second.writer(), refused("streams"):
            second.writer()
        writer.add([1, 0], 1.0, [0, 1])
    assert first.stats().steps == 1


def test_a_writer_that_comes_back_waits_for_a_free_stream(strict, strict_server):
    session = strict.create_session("a", features=2, gamma=1)
    others = [strict.create_session(name, features=2, gamma=1) for name in "bc"]
    with Proxy(strict_server.address) as proxy, ilstd.connect(proxy.address) as far:
        writer, proxy.refusing = far.session("a").writer(), True
        eventually(lambda: not strict_server.metric("streams"))
        with others[0].writer(), others[0].writer(), others[1].writer():
            writer.add([1, 0], 1.0, [0, 1])
            refusals, proxy.refusing = strict_server.metric("refusals_total"), False
            eventually(lambda: strict_server.metric("refusals_total") > refusals + 1)
        writer.close()
    assert session.stats().steps == 1


@pytest.mark.parametrize(
    ("limit", "transitions"),
    [
        ("batch-rows", [transition()] * 1001),
        ("lanes", [transition(lane=lane) for lane in range(5)]),
        ("lstd-features", [transition(feature) for feature in range(7)]),
        ("active-features", [transition(phi={"indices": [0] * 60_001})]),
        ("magnitude", [transition(rewards=[101])]),
        ("magnitude", [transition(next_phi={"indices": [0], "values": [-101]})]),
        ("magnitude", [transition(ratio=101)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_past_a_limit(strict, strict_channel, limit, transitions):
    session = strict.create_session("a", features=10, gamma=0.9, lam=0.5, method=ilstd.LSTD())
    with unchanged(session):
        batch = plain(1, *transitions)
        refusal(strict_channel, "a", ilstd.InvalidInput, rf"\(max-{limit}\)", batch=batch)
    with RawStream(strict_channel) as stream:
        stream.open("a")
        assert stream.ask(batch=plain(1, *transitions[1:])).sequence == 1  # Just within it.


def test_the_client_splits_what_is_past_the_limit_on_rows(strict):
    session = strict.create_session("a", features=50, gamma=0.9)
    phi, reward, next_phi = next(random_batches(50, 2, 3500))
    with session.writer() as writer:
        writer.add_batch(phi, reward, next_phi)
    assert session.stats().steps == len(session.values(phi)) == 3500


def test_a_message_past_4_mib(client, channel, name):
    with unchanged(client.create_session(name, features=2, gamma=1)):
        refusal(channel, name, ilstd.LimitExceeded, "larger than max", bytes(4 * MIB + 1))


def test_one_dense_row_of_50000_features(client, channel, name, strict, strict_server):
    row, settings = np.ones(50_000), {"features": 50_000, "gamma": 0.9}
    with unchanged(session := client.create_session(name, **settings)):
        with session.writer() as writer, refused("active-features"):
            writer.add(row, 1.0, row)
        batch = plain(1, transition(phi={"values": row}))
        refusal(channel, name, ilstd.LimitExceeded, "max-active-features", batch=batch)

    peak = strict_server.memory("VmHWM")  # Here the row is allowed, but its 20 GB are not.
    session = strict.create_session("a", **settings)
    with unchanged(session), refused("session-memory"), session.writer() as writer:
        writer.add(row, 1.0, row)
    assert strict_server.memory("VmHWM") - peak < 64 * MIB


def test_the_memory_of_a_session(strict, tmp_path):
    """Two that are at their limit do not fit the server's together, and so take turns."""
    sessions = [strict.create_session(name, features=10**9, gamma=0.9) for name in "ab"]
    for session in sessions:
        held = grow_until_refused(session, "session-memory", random_batches(10**9, 8, 50))
        assert 12 * MIB < held < 27 * MIB
    sessions[0].save(tmp_path / "first.npz")
    sessions.append(strict.restore_session("c", tmp_path / "first.npz"))
    for session in sessions:  # A writer joins and cuts batches, so a refusal may fall inside one.
        twin, batches = ilstd.Evaluator(features=10**9, gamma=0.9), random_batches(10**9, 8, 50)
        for left in range(session.stats().steps, 0, -50):
            phi, reward, next_phi = next(batches)
            twin.add_batch(phi.part(0, min(left, 50)), reward, next_phi.part(0, min(left, 50)))
        assert np.array_equal(session.weights(sparse=True).data, twin.weights(sparse=True).data)


def test_what_a_server_has_saved_it_restores(tmp_path):
    """The file of a dense A is larger than A, and here it is larger than the limit."""
    rows = np.random.default_rng(0).normal(size=(41, 900))
    with (
        WatchedServer(tmp_path, "--max-session-memory=9MiB") as server,
        ilstd.connect(server.address) as client,
    ):
        session = client.create_session("a", features=900, gamma=0.9)
        with session.writer() as writer:
            writer.add_batch(rows[:-1], 1.0, rows[1:])
        session.save(path := tmp_path / "a.npz")
        assert path.stat().st_size > 9 * MIB
        assert np.array_equal(client.restore_session("b", path).weights(), session.weights())

        large, rows = ilstd.Evaluator(features=1800, gamma=0.9), np.hstack([rows, rows])
        large.add_batch(rows[:-1], 1.0, rows[1:])
        large.save(path)
        with refused("session-memory"):
            client.restore_session("c", path)


@pytest.mark.parametrize(
    ("settings", "active", "rows"),
    [
        ({"features": 10**9}, 4, 200),
        ({"features": 10**9, "lam": 0.9}, 4, 20),
        ({"features": 10**9, "lam": 1, "gamma": 1, "trace_cutoff": 0}, 2, 20),
        ({"features": 10**9, "signals": 50}, 2, 50),
        ({"features": 5000, "lam": 0.5}, 8, 50),
        ({"features": 10**9, "lam": 0.9, "method": ilstd.TD(ilstd.Schedule(0.01, 100))}, 20, 100),
    ],
    ids=["sparse", "traced", "never-fading", "signals", "filling", "td"],
)
def test_the_memory_limit_is_neither_hasty_nor_overshot(settings, active, rows):
    limit, peak = 16 * MIB, 0
    evaluator = ilstd.Evaluator(limits=Limits(session_memory=limit), **{"gamma": 0.9, **settings})
    batches = random_batches(settings["features"], active, rows)
    with refused("session-memory"):
        for _ in range(2000):
            phi, _, next_phi = next(batches)
            evaluator.add_batch(phi, np.ones((rows, evaluator.settings.signals)), next_phi)
            peak = max(peak, evaluator.stats().memory)
    assert 0.5 * limit < peak < 1.25 * limit


def test_a_session_that_has_stopped_growing_goes_on():
    """The quick bound on each batch is past the limit, so each is tried for size."""
    settings = {"features": 3000, "gamma": 0.9, "lam": 0.9, "method": ilstd.ILSTD(refine=False)}
    laps = np.arange(3001) % 3000
    batch = ilstd.sparse(laps[:-1, None]), 1.0, ilstd.sparse(laps[1:, None])
    free = ilstd.Evaluator(**settings)
    for _ in range(2):
        free.add_batch(*batch)
    limited = ilstd.Evaluator(limits=Limits(session_memory=6 * free.stats().memory), **settings)
    for _ in range(5):
        limited.add_batch(*batch)
    assert limited.stats().steps == 15_000


@pytest.mark.parametrize(("features", "active", "lam"), [(10_000, 416, 0.9), (2000, 2000, 0.9)])
def test_the_defaults_take_wide_tilings_and_dense_embeddings(client, name, features, active, lam):
    random = np.random.default_rng(0)
    states = np.array([random.permutation(features)[:active] for _ in range(7)])
    values = random.normal(size=states.shape) if active == features else np.ones(states.shape)
    phi, next_phi = ilstd.sparse(states[:-1], values[:-1]), ilstd.sparse(states[1:], values[1:])
    session = client.create_session(name, features=features, gamma=0.99, lam=lam)
    with session.writer() as writer:
        assert np.isfinite(writer.step(phi, 1.0, next_phi)).all()
    assert session.stats().steps == 6
    client.delete_session(name)


def test_a_container_gets_half_of_its_own_memory(monkeypatch, tmp_path):
    whole_machine = config.half_of_memory()
    monkeypatch.setattr(config, "_CONTAINER_LIMITS", [tmp_path / "missing", tmp_path / "limit"])
    (tmp_path / "limit").write_text("1000000\n")
    assert config.half_of_memory() == 500_000
    (tmp_path / "limit").write_text("max\n")
    assert config.half_of_memory() >= whole_machine
