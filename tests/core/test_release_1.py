"""What release 1.0.0 stored opens whole. How a session goes on from there is free to change."""

import tarfile

import numpy as np
import pytest

import ilstd
from tests.core.release_1.record import CASES, HALF, HERE, ROWS, replay, settings_of
from tests.support.servers import WatchedServer

ANSWERS = dict(np.load(HERE / "answers.npz"))


def continued(case):
    evaluator = ilstd.Evaluator.load(HERE / f"{case}.npz")
    replay(evaluator, ANSWERS, case, HALF, ROWS)
    return evaluator


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_opens_with_its_weights_and_counts(case):
    evaluator = ilstd.Evaluator.load(HERE / f"{case}.npz")
    stats = evaluator.stats()
    assert evaluator.settings == ilstd.Settings.of(settings_of(case))
    np.testing.assert_array_equal(evaluator.weights(), ANSWERS[f"{case}/saved"])
    assert [stats.steps, stats.episodes] == ANSWERS[f"{case}/saved_figures"][:2].tolist()


@pytest.mark.parametrize("case", sorted(set(CASES) - {"td"}))
def test_its_equations_and_traces_are_those_of_a_session_that_never_stopped(case):
    old, new = continued(case), ilstd.Evaluator(**settings_of(case))
    replay(new, ANSWERS, case, 0, ROWS)
    for evaluator in (old, new):
        evaluator.solve(0.5)
    np.testing.assert_allclose(old.weights(), new.weights(), rtol=1e-6, atol=1e-8)


def test_a_killed_server_s_journal_is_replayed_onto_its_checkpoints(tmp_path):
    server = WatchedServer(tmp_path)
    with tarfile.open(HERE / "killed.tar.gz") as archive:
        archive.extractall(server.data_dir.parent, filter="data")
    with server, ilstd.connect(server.address) as client:
        for case in CASES:
            session = client.session(case)
            assert session.stats().steps == ROWS
            np.testing.assert_allclose(session.weights(), continued(case).weights(), 1e-6, 1e-8)
