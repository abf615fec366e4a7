"""Embedded or served, all accepted forms of input mean the same, and bad input changes nothing."""

import math
import sys
import types

import numpy as np
import pytest
import scipy.sparse

import ilstd
from ilstd import sparse

SETTINGS = {"features": 6, "gamma": 0.9, "lam": 0.5}
GOOD = {"phi": sparse([1]), "reward": 1.0, "next_phi": sparse([2])}


def test_every_form_of_features_means_the_same(make):
    dense = np.array([[0, 2, 0, 1, 0, 0], [1, 0, 0, 0, 0, 3], [0, 0, 1, 1, 0, 0]])
    indices = np.array([[1, 3], [0, 5], [2, 3]])
    values = np.take_along_axis(dense, indices, 1)
    forms = [
        lambda rows: dense[rows],
        lambda rows: dense[rows].tolist(),
        lambda rows: np.asfortranarray(dense, np.float32)[rows],
        lambda rows: scipy.sparse.csr_matrix(dense)[rows],
        lambda rows: scipy.sparse.coo_array(dense[rows]),
        lambda rows: sparse(indices[rows], values[rows]),
        lambda rows: sparse(indices[rows].astype(float).tolist(), values[rows].tolist()),
    ]
    weights = []
    for form in forms:
        batched, single = make(**SETTINGS), make(**SETTINGS)
        batched.feed.add_batch(form(slice(0, 2)), [1, 2], form(slice(1, 3)))
        for t in range(2):
            single.feed.add(form(t), np.float32(t + 1), form(t + 1), terminated=np.False_)
        weights += [batched.ask().weights(), single.ask().weights()]
        assert single.ask().value(form(0)) == single.ask().values(form(slice(0, 1)))[0] != 0
    assert all(np.array_equal(each, weights[0]) for each in weights)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": math.nan}, "reward is nan"),
        ({"reward": -math.inf}, "reward is -inf"),
        ({"reward": 1e200}, "reward.*max-magnitude"),
        ({"reward": 10**400}, "reward"),
        ({"reward": "1"}, "reward must be real"),
        ({"reward": None}, "reward must be real"),
        ({"reward": [1, 2]}, "reward must be one value"),
        ({"phi": sparse([6])}, "phi has index 6, outside 0 to 5"),
        ({"next_phi": sparse([0, 2**31 + 5])}, "next_phi has index"),
        ({"phi": sparse([1, 2], [1, math.nan])}, "phi at 2 is nan"),
        ({"next_phi": [0, 0, 1e99, 0, 0, 0]}, "next_phi at 2.*max-magnitude"),
        ({"phi": [1, 3]}, "phi has 2 columns.*ilstd.sparse"),
        ({"phi": np.ones((2, 6))}, "one vector"),
        ({"phi": None}, "phi must be real"),
        ({"phi": [1j] * 6}, "phi must be real"),
        ({"phi": sparse([0] * 5000)}, "max-active-features"),
        ({"next_phi": None}, "only when terminated"),
        ({"terminated": 2}, "terminated"),
        ({"truncated": "no"}, "truncated"),
        ({"lane": -1}, "lane -1"),
        ({"lane": 0.5}, "lane 0.5"),
        ({"discount": 1.5}, "discount is 1.5"),
        ({"ratio": -1.0}, "ratio is -1"),
        ({"ratio": math.nan}, "ratio is nan"),
    ],
)
def test_a_bad_transition_is_refused_with_its_cause_and_the_next_is_learnt(make, changes, cause):
    target = make(**SETTINGS)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        target.feed.add(**{**GOOD, **changes})
    target.feed.add(**GOOD)
    assert (target.ask().stats().steps, target.ask().stats().seen_features) == (1, 2)


def test_one_bad_row_refuses_its_whole_batch_and_is_named(make):
    target, phi = make(**SETTINGS), np.ones((9000, 6))
    with pytest.raises(ilstd.InvalidInput, match="row 8999: reward"):
        target.feed.add_batch(phi, [0] * 8999 + [math.inf], phi)
    with pytest.raises(ilstd.InvalidInput, match="9000 rows but next_phi has 3"):
        target.feed.add_batch(phi, 0.0, phi[:3])
    target.feed.add_batch(phi[:0], [], phi[:0])
    assert target.ask().stats().steps == 0
    assert target.ask().values(phi[:0]).shape == (0,)


@pytest.mark.parametrize(
    "arguments",
    [
        ([1.5],),
        ([3, -1],),
        ([2**40],),
        ([math.nan],),
        ([True, False],),
        ("12",),
        (3,),
        ([1, 2], [1]),
        ([[1], [2, 3]],),
    ],
    ids=repr,
)
def test_indices_that_a_cast_would_change_are_refused(arguments):
    with pytest.raises(ilstd.InvalidInput):
        sparse(*arguments)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gamma": 1.01}, "gamma"),
        ({"gamma": math.nan}, "gamma"),
        ({"lam": -0.1}, "lam"),
        ({"features": 0}, "features"),
        ({"features": 2**31}, "features"),
        ({"features": 2.5}, "features"),
        ({"lambda_": 0.5}, "unknown setting 'lambda_'"),
        ({"method": "td"}, "method must be one of"),
        ({"half_life": 10, "method": ilstd.LSTD()}, "only with the method ILSTD"),
        ({"encoder": ilstd.Tiles(0, 1)}, "leave features out"),
        ({"method": ilstd.ILSTD(updates=10**6)}, "max-updates"),
        ({"method": ilstd.ILSTD(selection=ilstd.Boltzmann(1, 0.5))}, "psi"),
    ],
)
def test_bad_settings_are_refused(make, changes, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        make(**{**SETTINGS, **changes})


def test_a_buffer_may_be_reused_as_soon_as_add_returns(make):
    target, state, states = make(features=6, gamma=0.9), np.zeros(6), np.zeros((1, 1), np.int32)
    for feature in range(3):
        state[:], state[feature], states[:] = 0, 1, feature + 3
        target.feed.add(state, 1.0, None, terminated=True)
        target.feed.add_batch(sparse(states), 2.0, None, terminated=True)
    assert target.ask().weights() == pytest.approx([1, 1, 1, 2, 2, 2], abs=1e-3)


def test_a_trace_across_unrelated_states_is_counted_and_warned_of_once(make):
    target = make(**SETTINGS)
    with pytest.warns(UserWarning, match="lane") as caught:
        for _ in range(4):
            target.feed.add(**GOOD)
            target.ask()
    assert (len(caught), target.ask().stats().discontinuities) == (1, 3)


def test_td_says_that_it_cannot_be_solved_and_how_to_recover(make):
    target = make(features=1, gamma=0.9, method=ilstd.TD(ilstd.Schedule(100, 1e6)))
    target.feed.add_batch(np.ones((200, 1)), 1.0, None, terminated=np.ones(200))
    target.feed.add_batch(np.full((200, 1), 50), 1.0, np.ones((200, 1)))
    with pytest.raises(ilstd.Diverged, match="smaller alpha0"):
        target.ask().weights()
    with pytest.raises(ilstd.InvalidInput, match="TD keeps no A"):
        target.ask().solve()


def test_rows_are_taken_while_another_thread_is_importing_a_library(client, name, monkeypatch):
    session = client.create_session(name, features=2, gamma=0.5)
    for library in ("scipy.sparse", "pandas"):
        monkeypatch.setitem(sys.modules, library, types.ModuleType(library))
    with session.writer() as writer:
        writer.add_batch([ilstd.sparse([0])], [1.0], [ilstd.sparse([1])])
        with pytest.raises(ilstd.InvalidInput, match="reward"):
            writer.add_batch([[1, 0], [0, 1]], [1.0, None], [[0, 1], [1, 0]])
    assert session.stats().steps == 1
