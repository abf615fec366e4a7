"""Arrays as users have them mean what plain ones do, for adding and for asking."""

import decimal

import numpy as np
import pandas as pd
import pytest

import ilstd

ENCODERS = {
    "auto": {},
    "plain": {"features": 2},
    "tiles": {"encoder": ilstd.Tiles([0, 0], [4, 4], bins=2)},
}
STATES = np.array([[1, 2], [3, 0], [0.5, 1], [2, 2], [1, 4]])
REWARDS, ENDED, LANES = np.array([1.0, -2, 0.5, 3]), np.arange(4) == 2, np.array([0, 0, 0, 7])


class Tensor:
    """Like a PyTorch tensor that needs gradients: NumPy cannot read it until detached."""

    def __init__(self, array, attached=True):
        self.array, self.attached = np.asarray(array), attached

    def __array__(self, dtype=None, copy=None):
        if self.attached:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        return self.array

    def detach(self):
        return Tensor(self.array, attached=False)

    def is_floating_point(self):
        return self.array.dtype.kind == "f"

    cpu = to_dense = double = lambda self: self


def frame(array):
    if np.ndim(array) == 2:
        return pd.DataFrame(array, columns=["x", "y"], index=range(9, 9 + len(array)))
    return pd.Series(array, index=np.arange(len(array))[::-1]) if np.ndim(array) else array


FORMS = {
    "unmasked": np.ma.masked_array,
    "tensor": Tensor,
    "list of tensors": lambda array: list(map(Tensor, array)) if np.ndim(array) else array,
    "objects": lambda array: np.asarray(array).astype(object),
    "frame": frame,
    "nullable": lambda array: frame(array).convert_dtypes() if np.ndim(array) else array,
    "big-endian": lambda array: np.asarray(array, array.dtype.newbyteorder(">")),
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2] if np.ndim(array) else array,
}


def learn(form, column, settings):
    evaluator = ilstd.Evaluator(gamma=0.9, **settings)
    options = {"terminated": column(ENDED), "lane": column(LANES), "ratio": column(REWARDS**2)}
    evaluator.add_batch(form(STATES[:-1]), column(REWARDS), form(STATES[1:]), **options)
    evaluator.add(form(STATES[4]), form(REWARDS[0]), form(STATES[0]), lane=7)
    return [*evaluator.values(form(STATES)), evaluator.value(form(STATES[1]))]


@pytest.mark.parametrize("settings", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.filterwarnings("error")
def test_every_kind_of_array_means_the_same(form, settings):
    assert learn(form, form, settings) == learn(np.array, np.array, settings)


@pytest.mark.parametrize("column", [lambda a: a[:, None], lambda a: pd.DataFrame({"done": a})])
def test_columns_may_have_the_shape_n_by_1(column):
    assert learn(np.array, column, {"features": 2}) == learn(np.array, np.array, {"features": 2})


def test_a_frame_may_mix_its_types():
    table = pd.DataFrame({"a": pd.array([1, 2], "Int64"), "b": True, "c": decimal.Decimal("0.5")})
    evaluator = ilstd.Evaluator(features=3, gamma=0)
    evaluator.add_batch(table, [1, 2], table)
    assert evaluator.values(table).tolist() == evaluator.values([[1, 1, 0.5], [2, 1, 0.5]]).tolist()


def hidden(array):
    """`array` with its row 2 masked, over numbers that would pass."""
    masked = np.ma.masked_array(array)
    masked[2] = np.ma.masked
    return masked


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": hidden(REWARDS)}, "row 2: reward.*masked"),
        ({"reward": pd.array([1, 2, None, 4], "Int64")}, "row 2: reward.*missing"),
        ({"reward": [1, 2, None, 4]}, "row 2: reward.*missing"),
        ({"reward": pd.Series([1, 2, "3", 4])}, "row 2: reward must be real numbers, not '3'"),
        ({"phi": hidden(STATES[:-1])}, "row 2: phi.*masked"),
        ({"phi": list(hidden(STATES[:-1]))}, "row 2: phi.*masked"),
        ({"phi": frame(STATES[:-1]).assign(y=[1, 2, "x", 4])}, "row 2: column 'y' of phi"),
        ({"phi": [[1, 2], [1, 2], [1], [1, 2]]}, "row 2 has shape"),
        ({"terminated": hidden(ENDED)}, "row 2: terminated"),
        ({"truncated": pd.array([True, True, None, True])}, "row 2: truncated"),
        ({"lane": hidden(LANES)}, "row 2: lane"),
        ({"discount": hidden(np.ones(4))}, "row 2: discount"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_taken_is_refused_with_its_row(changes, cause):
    evaluator = ilstd.Evaluator(features=2, gamma=0.9)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        evaluator.add_batch(**{"phi": STATES[:-1], "reward": 1, "next_phi": STATES[1:], **changes})
    assert evaluator.stats().steps == 0


def test_a_masked_cell_is_refused_in_a_query_and_in_indices():
    with pytest.raises(ilstd.InvalidInput, match=r"row 2: phi.*masked"):
        ilstd.Evaluator(features=2, gamma=0.9).values(hidden(STATES))
    for indices in (hidden(LANES), list(hidden(LANES))):
        with pytest.raises(ilstd.InvalidInput, match="index nan"):
            ilstd.sparse(indices)


def test_sparse_copies_a_batch():
    indices, values = np.zeros((1, 1), np.int32), np.ones((1, 1))
    phi = ilstd.sparse(indices, values)
    indices += 1
    values += 1
    assert (phi.indices.tolist(), phi.values.tolist()) == ([0], [1])


@pytest.mark.parametrize("settings", ENCODERS.values(), ids=ENCODERS)
def test_every_buffer_may_be_reused_as_soon_as_a_call_returns(make, settings):
    fresh, reused = (make(gamma=0.9, lam=0, **settings) for _ in range(2))
    states, rewards, lanes = np.zeros((2, 2)), np.zeros(2), np.zeros(2, np.uint32)
    for step in range(40):
        states[:], rewards[:], lanes[:] = STATES[step % 4 :][:2], step, step % 3
        for target, given in ((fresh, np.copy), (reused, np.asarray)):
            target.feed.add_batch(given(states), given(rewards), given(states), lane=given(lanes))
            target.feed.add(given(states[0]), given(rewards[:1]), given(states[1]))
    assert np.array_equal(fresh.ask().weights(), reused.ask().weights())
