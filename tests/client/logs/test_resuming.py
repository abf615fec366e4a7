"""A served replay that is interrupted goes on where it stopped."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ilstd.logs import replay
from tests.support.replaying import waves


def interrupt_at(wanted, calls):
    remaining = iter(range(calls, -1, -1))

    def progress(title, _rows, _total):
        if title == wanted and not next(remaining):
            raise KeyboardInterrupt

    return progress


@pytest.mark.long
@pytest.mark.parametrize("machines", [1, 2])
def test_no_row_is_learnt_twice_however_often_a_replay_is_interrupted(client, name, machines):
    x, y = waves(150).T
    mode = np.where(y > 0, "up", "down")
    table = {"x": x, "mode": mode, "machine": np.arange(150) // 3 % machines}
    options = {"predict": "x", "gamma": 0.5, "episode": "machine"}
    whole = replay(table, **options)
    served = options | {"server": client, "session": name}
    for calls in (1, 4):
        with pytest.raises(KeyboardInterrupt):
            replay(table, progress=interrupt_at("Learning", calls), **served)
    learnt = client.session(name).stats().steps
    assert 0 < learnt < whole.steps

    rest = replay(table, **served)
    assert rest.learner.stats().steps == whole.steps
    assert_array_equal(rest.learner.weights(), whole.learner.weights())
    assert f"after the {learnt} steps" in rest.notes[-1]
    known = ~np.isnan(rest.predictions["value"])
    assert not known[:learnt].any()
    assert known[learnt + machines :].all()
    assert_array_equal(rest.predictions["value"][known], whole.predictions["value"][known])


def test_a_replay_that_had_learnt_everything_learns_nothing_more_but_another_log_is_new(
    client, name
):
    table = {"x": waves(50)[:, 0]}
    served = {"predict": "x", "gamma": 0.5, "tilings": 2, "server": client, "session": name}
    with pytest.raises(KeyboardInterrupt):
        replay(table, progress=interrupt_at("Scoring", 0), **served)
    assert replay({"x": -table["x"]}, **served).learner.stats().steps == 2 * 49
    assert replay(table, **served).learner.stats().steps == 2 * 49
