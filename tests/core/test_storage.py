"""Cost follows use, and A changes its layout by itself."""

import numpy as np
import pytest

import ilstd
from ilstd.simulators import MountainCar
from ilstd_core.solving import storage
from ilstd_lab.bench import workloads
from tests.support.streams import learnt_bits


def test_declaring_a_billion_features_costs_no_memory():
    small, vast = (
        workloads.episodes(MountainCar(features=features), 20, 0).learn().stats()
        for features in (10**4, 2**30)
    )
    assert vast.memory < 1.5 * small.memory


def test_a_sparse_matrix_takes_under_40_bytes_an_entry():
    stats = workloads.wide(60_000, 0).learn(method=ilstd.ILSTD(refine=False)).stats()
    assert stats.entries < 0.01 * stats.seen_features**2
    assert stats.memory < 40 * stats.entries


@pytest.mark.long
def test_the_layout_follows_the_fill_and_changes_no_bit(monkeypatch):
    def run():
        random, layouts = np.random.default_rng(0), []
        evaluator = ilstd.Evaluator(features=6000, gamma=0.9, lam=0.3)
        for span, rows, active in [(500, 200, 3), (1500, 900, 3), (1500, 250, 60), (6000, 3000, 3)]:
            states = random.integers(0, span, (rows + 1, active))
            last = np.arange(rows) == rows - 1
            evaluator.add_batch(
                ilstd.sparse(states[:-1]),
                random.random(rows),
                ilstd.sparse(states[1:]),
                truncated=last,
            )
            layouts.append(evaluator._learner.state.matrix.is_dense)
        return layouts, learnt_bits(evaluator)

    layouts, bits = run()
    assert layouts == [True, False, True, False]
    monkeypatch.setattr(storage, "ALWAYS_DENSE", 10_000)
    assert run() == ([True] * 4, bits)
