"""A loop of single calls takes shortcuts, and nobody can tell but by its speed."""

import numpy as np
import pytest

import ilstd
from ilstd.embedded import EmbeddedLearner
from tests.support.methods import METHODS
from tests.support.streams import Stream, learnt_bits, random_stream

ROWS = 400


def walk(columns, signals=1):
    """Dense rows, with some zeros. A few lie outside the tiles."""
    random = np.random.default_rng(0)
    points = random.normal(size=(ROWS + 1, columns)) * (random.random((ROWS + 1, columns)) < 0.9)
    flags = {name: random.random(ROWS) < 0.04 for name in ("terminated", "truncated")}
    return Stream(columns, points[:-1], points[:-1, :signals].squeeze() ** 2, points[1:], flags)


SPARSE = random_stream(0, ROWS, 100, extras=True)
CASES = {
    **{name: ({"features": 100, "lam": 0.5, **given}, SPARSE) for name, given in METHODS.items()},
    "no traces": ({"features": 100}, SPARSE),
    "tiles": ({"encoder": ilstd.Tiles([-2, -2], [2, 2]), "lam": 0.9}, walk(2)),
    "signals": ({"features": 100, "signals": 3}, random_stream(0, ROWS, 100, signals=3)),
    "Auto": ({"encoder": ilstd.Auto(size=16, history=True)}, walk(3)),
    "Auto with signals": ({"encoder": ilstd.Auto(size=16), "signals": 2}, walk(3, signals=2)),
    "dense": ({"features": 12, "lam": 0.9}, walk(12)),
}


def arguments(stream, t):
    options = {name: column[t].item() for name, column in stream.options.items()}
    return (stream.phi[t], stream.reward[t], stream.next_phi[t]), options


@pytest.fixture
def slow_calls(monkeypatch):
    calls, change = [], EmbeddedLearner.change
    monkeypatch.setattr(
        EmbeddedLearner, "change", lambda *given: calls.append(given[0]) or change(*given)
    )
    return calls


@pytest.mark.parametrize("case", CASES)
def test_they_give_the_values_and_the_bits_of_batches(case, slow_calls):
    settings, stream = CASES[case]
    stepping, adding, batches = (ilstd.Evaluator(gamma=0.9, **settings) for _ in range(3))
    for t in range(ROWS):
        row, options = arguments(stream, t)
        expected = stream.feed(batches, t, t + 1, "step")[0]
        assert np.array_equal(stepping.step(*row, **options), expected)
        adding.add(*row, **options)
        assert np.array_equal(adding.value(row[0]), batches.values(stream.phi[t : t + 1])[0])
    assert learnt_bits(stepping) == learnt_bits(adding) == learnt_bits(batches)
    assert slow_calls.count(stepping._embedded) < 0.5 * ROWS
    assert slow_calls.count(adding._embedded) < 0.5 * ROWS or "Auto" in case


def stepped(rows=100, **settings):
    evaluator = ilstd.Evaluator(**{"features": 3, "gamma": 0.5, **settings})
    for _ in range(rows):
        evaluator.step([1, 0, 0], 1.0, [1, 0, 0])
        evaluator.value([1, 0, 0])
    return evaluator


def test_every_other_call_sees_their_steps_and_they_see_its_changes():
    evaluator = stepped()
    before = evaluator.estimate([1, 0, 0]).value
    evaluator.step([1, 0, 0], 50.0, [1, 0, 0])
    assert evaluator.estimate([1, 0, 0]).value > before
    assert evaluator.stats().steps == 101
    evaluator.reset()
    assert evaluator.value([1, 0, 0]) == 0
    assert evaluator.step([0, 1, 0], 1.0, None, terminated=True) == 0
    assert evaluator.stats().steps == 1


def test_a_vector_too_long_for_them_takes_the_general_way():
    evaluator, long = stepped(), ilstd.sparse([0] * 3000, [1 / 3000] * 3000)
    assert evaluator.step([1, 0, 0], 1.0, long) == pytest.approx(2, rel=0.01)
    assert (evaluator.value(long), evaluator.stats().steps) == (evaluator.values([long])[0], 101)


def test_they_refuse_warn_and_diverge_as_batches_do():
    evaluator = stepped(lam=0.5)
    with pytest.raises(ilstd.InvalidInput, match="index 3"):
        evaluator.value(ilstd.sparse([3]))
    with pytest.warns(UserWarning, match="lane"):
        evaluator.step([0, 1, 0], 1.0, [0, 1, 0])
    with pytest.raises(ilstd.LimitExceeded):
        stepped(limits=ilstd.Limits(lanes=1)).step([1, 0, 0], 1.0, [1, 0, 0], lane=1)
    evaluator = stepped(method=ilstd.TD(ilstd.Schedule(0.5, 1e6)))
    with pytest.raises(ilstd.Diverged):
        for _ in range(1000):
            evaluator.step([1, 0, 0], 1.0, [9, 0, 0])
    with pytest.raises(ilstd.Diverged):
        evaluator.value([1, 0, 0])
