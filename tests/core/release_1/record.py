"""Wrote the files beside it, run by release 1.0.0. Never run it with a later release.

For each method there is a checkpoint from the middle of a stream, and in `answers.npz` the stream
itself and what release 1.0.0 answered: at the checkpoint, for each later row, and at the end.
`killed.tar.gz` is the data directory of a server that was sent the same streams and killed, with
each first half in a checkpoint and each second half only in the journal.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

import ilstd
from ilstd import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule

HERE = Path(__file__).parent
ROWS, HALF, FEATURES = 600, 300, 14
_PAPERS = Schedule(0.01, 1000, per="episode")
_RULES = {
    "greedy": "greedy",
    "random": "random",
    "uniform": "uniform",
    "epsilon-greedy": EpsilonGreedy(0.3),
    "boltzmann": Boltzmann(1, 1e-2),
}
CASES = {
    "default": {},
    "no-traces": {"lam": 0.0},
    "forgetting": {"half_life": 60},
    "tiles": {"features": None, "encoder": ilstd.Tiles([0, 0], [1, 1], tilings=3, bins=2)},
    "unrefined": {"method": ILSTD(updates=3, refine=False)},
    "ridge": {"method": ILSTD(ridge=0.1)},
    "steepest": {"method": ILSTD(selection="random", step="steepest")},
    "per-step": {"method": ILSTD(step=Schedule(0.2, 1e6, per="step"))},
    "guarded": {"method": ILSTD(step=Schedule(0.5, 1e6, per="none"), refine=True)},
    "batch-lstd": {"method": ILSTD(updates=0, refine=False)},
    "td": {"method": TD(Schedule(0.05, 1000))},
    "lstd": {"method": LSTD()},
    **{name: {"method": ILSTD(selection=r, step=_PAPERS), "seed": 5} for name, r in _RULES.items()},
}


def settings_of(case):
    return {"features": FEATURES, "gamma": 0.9, "lam": 0.6, "signals": 2, **CASES[case]}


def states(stream, case, rows):
    if case == "tiles":
        return stream["points"][rows]
    return ilstd.sparse(stream["indices"][rows], stream["scales"][rows])


def replay(target, stream, case, start, stop):
    """Two lanes take turns, so a row's next state is the state of two rows later."""
    rows = slice(start, stop)
    options = {name: stream[name][rows] for name in ("terminated", "truncated", "lane", "ratio")}
    phi, next_phi = states(stream, case, rows), states(stream, case, slice(start + 2, stop + 2))
    return target.replay(phi, stream["reward"][rows], next_phi, **options)


def figures(stats):
    counts = stats.steps, stats.episodes, stats.refinements, stats.recoveries, stats.scored
    errors = stats.td_error, stats.prediction_error, stats.constant_error, stats.start_value
    return np.r_[counts, stats.clipped, stats.discontinuities, np.ravel(errors)]


def _new_stream():
    random = np.random.default_rng(1)
    return {
        "points": random.uniform(-0.05, 1.05, (ROWS + 2, 2)),
        "indices": random.integers(0, FEATURES, (ROWS + 2, 3)),
        "scales": random.uniform(0.2, 1.0, (ROWS + 2, 3)),
        "reward": random.normal(1, 1, (ROWS, 2)),
        "terminated": random.random(ROWS) < 0.06,
        "truncated": random.random(ROWS) < 0.02,
        "lane": np.arange(ROWS) % 2 * 7,
        "ratio": random.choice([0.5, 1.0, 1.5], ROWS, p=[0.03, 0.94, 0.03]),
    }


def _record_embedded(stream):
    answers = dict(stream)
    for case in CASES:
        evaluator = ilstd.Evaluator(**settings_of(case))
        answers[f"{case}/first"] = replay(evaluator, stream, case, 0, HALF)
        evaluator.save(HERE / f"{case}.npz")
        answers[f"{case}/saved"] = evaluator.weights()
        answers[f"{case}/saved_figures"] = figures(evaluator.stats())
        answers[f"{case}/second"] = replay(evaluator, stream, case, HALF, ROWS)
        answers[f"{case}/weights"] = evaluator.weights()
        answers[f"{case}/figures"] = figures(evaluator.stats())
    np.savez_compressed(HERE / "answers.npz", **answers)


def _record_served(stream, folder):
    from ilstd_cli.local_server import LocalServer  # noqa: PLC0415 - where release 1.0.0 had it.

    with LocalServer(Path(folder)) as server:
        client, writers = ilstd.connect(server.address, retry_for=1), []
        for case in CASES:
            session = client.create_session(case, **settings_of(case))
            writers.append(session.writer())
            replay(writers[-1], stream, case, 0, HALF)
            session.checkpoint()
            replay(writers[-1], stream, case, HALF, ROWS)
        server.kill()
    with tarfile.open(HERE / "killed.tar.gz", "w:gz") as archive:
        archive.add(server.data_dir, "data")


if __name__ == "__main__":
    assert not (HERE / "answers.npz").exists()
    _record_embedded(_new_stream())
    with tempfile.TemporaryDirectory() as temporary:
        _record_served(_new_stream(), temporary)
