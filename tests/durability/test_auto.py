"""A served `Auto` has the bits of an embedded one, wherever its server is killed or stopped."""

import numpy as np
import pandas as pd
import pytest

import ilstd
from tests.support.servers import served_bits
from tests.support.streams import learnt_bits

ROWS = 1200


def plant(seed):
    """Observations with names, labels that appear late and missing cells, and their rewards."""
    random, angle = np.random.default_rng(seed), 0.1 * np.arange(ROWS + 1)
    modes = random.integers(0, 2 + np.arange(ROWS + 1) // 300)
    table = pd.DataFrame({"level": 5 + np.sin(angle), "mode": [f"m{mode}" for mode in modes]})
    rewards = (table.level**2 + modes).to_numpy()[:-1]
    table.loc[random.random(ROWS + 1) < 0.05, "level"] = np.nan
    return table, rewards


def feed(target, table, rewards, start, stop, method="add_batch"):
    rows = np.arange(start, stop)
    given = table[start:stop], rewards[rows], table[start + 1 : stop + 1]
    return getattr(target, method)(*given, truncated=rows % 170 == 169)


def test_restarts_before_between_and_after_refits_change_no_bit(start_server):
    server, (table, rewards) = start_server(), plant(0)
    settings = {"gamma": 0.9, "encoder": ilstd.Auto(history=True, size=32)}
    evaluator = ilstd.Evaluator(**settings)
    expected, predicted = feed(evaluator, table, rewards, 0, ROWS, "replay"), []
    with ilstd.connect(server.address) as client:
        session = client.create_session("plant", **settings)
        with session.writer() as writer:
            for start, stop in (0, 3), (3, 256), (256, 700), (700, ROWS):
                predicted += feed(writer, table, rewards, start, stop, "replay").tolist()
                if start == 3:
                    session.checkpoint()
                if stop == 700:
                    assert server.stop() == 0
                server.restart()
        assert predicted == expected.tolist() and served_bits(session) == learnt_bits(evaluator)
        again = client.session("plant")
        assert (again.encoder, again.columns) == (evaluator.encoder, ("level", "mode"))
        now, earlier = table.iloc[99], table[:99]
        assert again.value(now, history=earlier) == evaluator.value(now, history=earlier)
        assert again.estimate(now).high == evaluator.estimate(now).high


def test_a_fit_large_enough_for_blas_to_use_threads_has_the_same_bits(client, name):
    noise = np.random.default_rng(3).normal(0, 0.1, (4201, 2))
    x = np.sin(0.1 * np.arange(4201)[:, None] + [0, 1.5]) + noise
    evaluator, session = ilstd.Evaluator(gamma=0.9), client.create_session(name, gamma=0.9)
    with session.writer() as writer:
        for target in (writer, evaluator):
            target.add_batch(x[:-1], x[1:, 0], x[1:])
        writer.flush()
        assert np.array_equal(session.values(x), evaluator.values(x))


@pytest.mark.long
def test_kills_during_a_renewal_change_no_bit(start_server):
    server, x = start_server(), np.random.default_rng(0).normal(size=(19_001, 1))
    x[:17_000] = 0.0  # The features that are fitted to these rows are of no use afterwards.
    settings = {"gamma": 0.5, "encoder": ilstd.Auto(size=8)}
    evaluator, rows = ilstd.Evaluator(**settings), (x[:-1], abs(x[:-1, 0]), x[1:])
    evaluator.add_batch(*rows)
    with ilstd.connect(server.address) as client:
        session = client.create_session("woken", **settings)
        with session.writer() as writer:
            for start, stop in (0, 17_500), (17_500, 18_000), (18_000, 19_000):
                writer.add_batch(*(part[start:stop] for part in rows))
                writer.flush()
                if not start:
                    session.checkpoint()
                server.restart()
        assert evaluator._learner.age < 2000 and served_bits(session) == learnt_bits(evaluator)


@pytest.mark.long
def test_sessions_of_one_frozen_encoder_merge_and_others_are_refused(client, name):
    def taught(label, seeds, **settings):
        session = client.create_session(f"{name}-{label}", gamma=0.5, **settings)
        for seed in seeds:
            with session.writer() as writer:
                feed(writer, *plant(seed), 0, ROWS)
        return session

    pilot, other = (taught(seed, [seed], encoder=ilstd.Auto(size=32)) for seed in (0, 1))
    with pytest.raises(ilstd.InvalidInput, match="one frozen encoder"):
        client.merge_sessions(name, [pilot, other])
    halves = [taught(seed, [seed], encoder=pilot.encoder) for seed in (2, 3)]
    merged, whole = (
        client.merge_sessions(name, halves),
        taught("all", [2, 3], encoder=pilot.encoder),
    )
    assert (merged.encoder, merged.stats().steps) == (pilot.encoder, 2 * ROWS)
    table = plant(4)[0].dropna()
    assert np.std(merged.values(table) - whole.values(table)) < 0.03 * np.std(whole.values(table))
    assert merged.values(table) == pytest.approx(merged.encoder.encode(table) @ merged.weights())
