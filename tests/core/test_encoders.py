"""What every encoder promises, and what a learner promises an encoder that has state."""

import copy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import ilstd
from ilstd_core.data.features import from_dense
from ilstd_core.encoders.base import Coder, Encoder, Extent, Piece

POINTS = np.random.default_rng(0).random((201, 2))
ENCODERS = {
    "plain": {"features": 2},
    "tiles": {"encoder": ilstd.Tiles([0, 0], [1, 1])},
    "tiles that collide": {"encoder": ilstd.Tiles([0, 0], [1, 1], features=5)},
}


@pytest.mark.parametrize("settings", ENCODERS.values(), ids=ENCODERS)
def test_encoded_observations_times_the_weights_are_the_values(settings):
    evaluator = ilstd.Evaluator(gamma=0.5, **settings)
    evaluator.add_batch(POINTS[:-1], POINTS[1:, 0], POINTS[1:])
    for x in (POINTS, POINTS[0]):
        product = evaluator.encoder.encode(x) @ evaluator.weights()
        np.testing.assert_allclose(product, evaluator.values(x), atol=1e-12)
    assert ilstd.Evaluator(gamma=0.5, encoder=evaluator.encoder).settings == evaluator.settings
    with pytest.raises(ilstd.InvalidInput, match="3 columns"):
        evaluator.encoder.encode(np.ones((2, 3)))


def test_describing_an_encoder_loads_no_compiler():
    program = "import sys, ilstd; ilstd.Tiles(0, 1).size; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@dataclass(frozen=True)
class Clock(Encoder):
    """One indicator for each of four phases of a count of rows, whatever the observation."""

    size: int = 4
    width: int = 2

    def start(self):
        return ClockCoder(self)


class ClockCoder(Coder):
    rows = 0

    def features(self, inputs):
        return from_dense(np.eye(4)[np.full(inputs.size, self.rows % 4)])

    def pieces(self, batch, lanes):
        for start in range(0, len(batch), 7):
            part = batch.part(start, min(start + 7, len(batch)))
            phases = np.eye(4)[(self.rows + np.arange(len(part) + 1)) % 4]
            self.rows += len(part)
            yield Piece(replace(part, phi=from_dense(phases[:-1]), next_phi=from_dense(phases[1:])))

    def extent(self, batch, seen):
        return Extent(1, len(batch), len(batch), 4 - seen)

    def frozen(self):
        return copy.copy(self)


@pytest.mark.parametrize("call", ["step", "replay"])
def test_predictions_use_the_features_that_were_learnt_from(call):
    phases, rewards, lanes = np.eye(4)[np.arange(201) % 4], POINTS[1:, 0], np.arange(200) % 3
    clocked, plain = (
        ilstd.Evaluator(gamma=0.5, **s) for s in ({"encoder": Clock()}, {"features": 4})
    )
    np.testing.assert_array_equal(
        getattr(clocked, call)(POINTS[:-1], rewards, POINTS[1:], lane=lanes),
        getattr(plain, call)(phases[:-1], rewards, phases[1:], lane=lanes),
    )


def test_a_refused_batch_never_reaches_the_encoder():
    evaluator = ilstd.Evaluator(gamma=0.5, encoder=Clock(), limits=ilstd.Limits(lanes=2))
    with pytest.raises(ilstd.LimitExceeded):
        evaluator.add_batch(POINTS[:3], 1.0, POINTS[1:4], lane=[0, 1, 2])
    assert evaluator._learner.coder.rows == 0


def test_a_published_value_function_keeps_its_encoder_and_coverage():
    evaluator, state = ilstd.Evaluator(gamma=0.5, encoder=Clock()), from_dense(POINTS[:1])
    evaluator.add_batch(POINTS[:40], POINTS[:40, 0], POINTS[1:41])
    published = evaluator._learner.value_function(lasting=True)
    before = published.values(state).tolist(), published.coverage(state).tolist()
    evaluator.add_batch(POINTS[:41], 5.0, POINTS[1:42])
    assert (published.values(state).tolist(), published.coverage(state).tolist()) == before
