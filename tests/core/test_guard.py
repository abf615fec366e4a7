import itertools

import numpy as np
import pytest

from ilstd_core.kernels.state import COUNTERS
from ilstd_core.solving.guard import Event, Mode, mode, move

FIELDS = {
    Mode.STEPPING: {},
    Mode.PAUSED: {"paused_until": 120, "relapses": 1},
    Mode.PROBATION: {"paused_until": 80, "relapses": 1},
    Mode.DIVERGED: {"diverged": 1},
}
CHANGES = [
    (Mode.STEPPING, Event.RECOVERY, Mode.PAUSED),
    (Mode.STEPPING, Event.OVERFLOW, Mode.DIVERGED),
    (Mode.PROBATION, Event.REFINEMENT, Mode.STEPPING),
    (Mode.PROBATION, Event.RECOVERY, Mode.PAUSED),
    (Mode.DIVERGED, Event.SOLUTION_ADOPTED, Mode.STEPPING),
]


def counters_in(start):
    counters = np.zeros(1, COUNTERS)[0]
    for name, value in {"steps": 100, **FIELDS[start]}.items():
        counters[name] = value
    assert mode(counters) is start
    return counters


@pytest.mark.parametrize(("start", "event", "end"), CHANGES)
def test_each_move(start, event, end):
    counters = counters_in(start)
    move(counters, event, 20)
    assert mode(counters) is end


def test_no_other_event_changes_anything():
    for start, event in set(itertools.product(Mode, Event)) - {change[:2] for change in CHANGES}:
        counters = counters_in(start)
        move(counters, event, 20)
        assert counters == counters_in(start)


def test_pauses_double_up_to_a_limit_until_a_probation_is_passed():
    counters = counters_in(Mode.STEPPING)

    def pause():
        move(counters, Event.RECOVERY, 20)
        length = counters["paused_until"] - counters["steps"]
        counters["steps"] += length + 1
        assert mode(counters) is Mode.PROBATION
        return length

    assert [pause() for _ in range(6)] == [10, 20, 40, 80, 160, 160]
    move(counters, Event.REFINEMENT, 20)
    assert pause() == 10
