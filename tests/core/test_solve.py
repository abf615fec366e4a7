"""The one solve: its answer on each of its paths, and the memory that it declares."""

import tracemalloc

import numpy as np
import pytest

import ilstd
from ilstd_core import pausing
from ilstd_core.solving.solve import solve
from ilstd_core.solving.system import System
from ilstd_lab.bench import workloads

SUMS = {"method": ilstd.ILSTD(updates=0, refine=False)}
WORK = {
    "filled": lambda: workloads.scattered(3000, 300, 8, 0, signals=2),
    "scattered": lambda: workloads.scattered(600, 400, 2, 0, signals=2),
    "banded": lambda: workloads.gridworld(8000, 25, 2, 0),
}


@pytest.mark.parametrize("effort", [(), (25, 1e-9)], ids=["exact", "iterated"])
@pytest.mark.parametrize("work", WORK)
def test_it_solves_a_and_its_transpose_with_the_same_bits_in_either_layout(layouts, work, effort):
    found = []
    for layout in layouts.values():
        with layout():
            plain = System(WORK[work]().learn(**SUMS)._learner.state)
            for system in (plain, plain.transposed()):
                ridge = np.array([[2.0], [5.0]]) * system.moments["mass"]
                found.append(x := solve(system, ridge, system.b, *effort))
                left = system.residual(x, ridge)[:, system.live]
                assert np.abs(left).max() < 1e-6 * np.abs(system.b).max()
    np.testing.assert_array_equal(found[:2], found[2:])


class Lender:
    now = most = 0

    def pause(self):
        pass

    def borrow(self, size):
        self.now += size
        self.most = max(self.most, self.now)

    def repay(self, size):
        self.now -= size


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: workloads.scattered(2000, 1500, 2, 0),
        lambda: workloads.scattered(6000, 6000, 2, 0, signals=8),
        lambda: workloads.gridworld(40_000, 70, 4, 0),
    ],
    ids=["dense factors", "GMRES", "band"],
)
def test_it_borrows_what_it_takes_beyond_the_size_of_the_session(make):
    learner, lender = make().learn(**SUMS)._learner, Lender()
    learner.solution(1.0)  # Imports take memory too.
    pausing.supervise(lender)
    tracemalloc.start()
    try:
        learner.solution(1.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        pausing.supervise(None)
    assert learner.memory < peak < lender.most + learner.memory
    assert lender.most <= 2**27 and not lender.now


@pytest.mark.parametrize(
    "settings",
    [
        {"signals": 10**9},
        {"signals": 10**9, "features": 4},
        {"actions": 10**9},
        {"features": 4, "method": ilstd.ILSTD(updates=10**9)},
        {"encoder": ilstd.Tiles([0] * 5000, [1] * 5000, tilings=4096)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_settings_past_a_limit_are_refused_before_anything_is_allocated(settings):
    tracemalloc.start()
    with pytest.raises((ilstd.LimitExceeded, ilstd.InvalidInput), match=r"limit|from 1 to|from 2"):
        ilstd.Evaluator(gamma=0.9, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
