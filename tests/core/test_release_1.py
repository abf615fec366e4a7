"""This release learns what release 1.0.0 learnt, and goes on from whatever that one stored."""

import tarfile

import numpy as np
import pytest

import ilstd
from tests.core.release_1.record import CASES, HALF, HERE, ROWS, figures, replay, settings_of
from tests.support.servers import WatchedServer

ANSWERS = dict(np.load(HERE / "answers.npz"))


def assert_as_recorded(found, name):
    # The bits are the same on one kind of processor. Another may sum vectors in another order.
    np.testing.assert_allclose(found, ANSWERS[name], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_every_prediction_from_the_start_is_the_same(case):
    evaluator = ilstd.Evaluator(**settings_of(case))
    assert_as_recorded(replay(evaluator, ANSWERS, case, 0, HALF), f"{case}/first")
    assert_as_recorded(replay(evaluator, ANSWERS, case, HALF, ROWS), f"{case}/second")
    assert_as_recorded(figures(evaluator.stats()), f"{case}/figures")


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_opens_exactly_and_goes_on_the_same(case):
    evaluator = ilstd.Evaluator.load(HERE / f"{case}.npz")
    assert evaluator.settings == ilstd.Settings.of(settings_of(case))
    np.testing.assert_array_equal(evaluator.weights(), ANSWERS[f"{case}/saved"])
    np.testing.assert_array_equal(figures(evaluator.stats()), ANSWERS[f"{case}/saved_figures"])
    assert_as_recorded(replay(evaluator, ANSWERS, case, HALF, ROWS), f"{case}/second")
    assert_as_recorded(evaluator.weights(), f"{case}/weights")
    assert_as_recorded(figures(evaluator.stats()), f"{case}/figures")


def test_a_killed_server_s_journal_is_replayed_to_the_same_weights(tmp_path):
    server = WatchedServer(tmp_path)
    with tarfile.open(HERE / "killed.tar.gz") as archive:
        archive.extractall(server.data_dir.parent, filter="data")
    with server, ilstd.connect(server.address) as client:
        for case in CASES:
            assert_as_recorded(client.session(case).weights(), f"{case}/weights")
            assert_as_recorded(figures(client.session(case).stats()), f"{case}/figures")
