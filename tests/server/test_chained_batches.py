"""A packed batch may leave out each φ′ that is the next row's φ."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ilstd
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_core.data.features import stack
from ilstd_proto.batches import decode_batch, encode_batch
from ilstd_proto.v1 import evaluator_pb2
from ilstd_proto.vectors import pack_vectors

SETTINGS, LIMITS = ilstd.Settings.of({"features": 50, "gamma": 0.9}), ilstd.Limits()


def listed(rows):
    return [part.tolist() for part in rows]


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([0, 0.1, 1]))
def test_a_batch_arrives_unchanged_and_smaller_where_it_is_chained(seed, valued, broken):
    random = np.random.default_rng(seed)
    indices, values = random.integers(0, 50, (101, 6)), random.random((101, 6))
    next_indices, next_values = indices[1:].copy(), values[1:].copy()
    next_indices[random.random(100) < broken] = 0
    next_values[random.random(100) < broken, 3] = 2
    phi = ilstd.sparse(indices[:-1], values[:-1] if valued else None)
    next_phi = ilstd.sparse(next_indices, next_values if valued else None)
    batch = make_batch(
        SETTINGS, LIMITS, phi, 1.0, next_phi, False, False, 0, None, 1.0, single=False
    )
    message = evaluator_pb2.IngestRequest.FromString(encode_batch(batch, 1, Prediction.NONE)).batch
    assert listed(decode_batch(message, SETTINGS, LIMITS).next_phi) == listed(next_phi)
    assert (message.packed.next_phi.rows < 50) == (broken < 1)


def chained(next_rows):
    message = evaluator_pb2.Batch(sequence=1)
    pack_vectors(stack([ilstd.sparse(row) for row in ([1], [2, 3], [], [4])]), message.packed.phi)
    pack_vectors(stack([ilstd.sparse([7], [0.5]), ilstd.sparse([8, 9])]), message.packed.next_phi)
    message.packed.rewards = np.ones(4).tobytes()
    message.packed.next_rows = np.array(next_rows, "<u4").tobytes()
    return decode_batch(message, SETTINGS, LIMITS)


def test_rows_of_any_length_may_be_chained():
    assert listed(chained([1, 3]).next_phi) == [
        [0, 2, 3, 4, 6],
        [2, 3, 7, 4, 8, 9],
        [1, 1, 0.5, 1, 1, 1],
    ]


@pytest.mark.parametrize("next_rows", [[0, 2], [3, 3], [9, 3], [1, 4], [3], [0, 1, 3]], ids=str)
def test_a_list_of_rows_that_does_not_fit_is_refused(next_rows):
    with pytest.raises(ilstd.InvalidInput, match="next_rows"):
        chained(next_rows)
