"""Writes what a release stores, for later releases to open. The cases here may only be added to.

For each case there is a checkpoint from the middle of a stream, and in `answers.npz` the stream and
what was answered there and at its end. `killed.tar.gz` is the data directory of a server that was
sent the same streams and killed, with each first half in a checkpoint and each second half only in
the journal. `backup.tar.gz` is the backup that a server then took of that directory, with the
values that it gave.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

import ilstd
from tests.support.servers import WatchedServer, eventually

ROWS, HALF = 1200, 600
_SMALL = {"columns": ["x", "y", "mode"], "size": 16}
# The form of each case's states, and its settings.
CASES = {
    "sparse": ("sparse", {"features": 14, "signals": 2, "lam": 0.6}),
    "forgetting": ("sparse", {"features": 14, "half_life": 300}),
    "td": ("sparse", {"features": 14, "method": ilstd.TD(ilstd.Schedule(0.05, 1000))}),
    "lstd": ("sparse", {"features": 14, "method": ilstd.LSTD()}),
    "dense": ("dense", {"features": 20}),
    "tiles": ("named", {"encoder": ilstd.Tiles([0, 0], [1, 1], tilings=3, bins=2)}),
    "auto": ("labelled", {"encoder": ilstd.Auto(**_SMALL)}),
    "actions": ("labelled", {"encoder": ilstd.Auto(**_SMALL), "actions": 2}),
    "history": ("labelled", {"encoder": ilstd.Auto(**_SMALL, history=True), "signals": 2}),
    "clock": ("timed", {"encoder": ilstd.Auto(size=16, history=True, clock="time")}),
    "doses": ("labelled", {"encoder": ilstd.Auto(**_SMALL), "actions": ilstd.Continuous(2)}),
}


def states(stream, case, rows):
    form, (x, y) = CASES[case][0], stream["points"][rows].T
    if form == "sparse":
        return ilstd.sparse(stream["indices"][rows])
    if form == "dense":
        return np.cos(np.outer(x, np.arange(20)) + np.outer(y, np.arange(20) % 3))
    if form == "named":
        return {"x": x, "y": y}
    if form == "timed":
        return {"x": x, "y": y, "time": 1800.0 * np.arange(ROWS + 2)[rows]}
    modes = np.array(["idle", "run", "düse"])[stream["indices"][rows, 0] % 3]
    return {"x": x, "y": np.where(y < 0.05, np.nan, y), "mode": modes}


def feed(target, stream, case, start, stop):
    """Two lanes take turns, so a row's next state is the state of two rows later."""
    rows, signals = slice(start, stop), CASES[case][1].get("signals", 1)
    options = {name: stream[name][rows] for name in ("terminated", "truncated", "lane")}
    phi, next_phi = states(stream, case, rows), states(stream, case, slice(start + 2, stop + 2))
    if "actions" in CASES[case][1]:
        chosen = stream["indices"][rows]
        options["action"] = chosen[:, 1:] / 13 if case == "doses" else chosen[:, 1] % 2
        options["policy"] = _policy(stream, rows)
        options["next_policy"] = _policy(stream, slice(start + 2, stop + 2))
    reward = stream["reward"][rows, :signals]
    if case == "clock":
        reward = reward + 1 + np.sin(2 * np.pi * phi["time"] / 86_400)[:, None]
    target.add_batch(phi, reward, next_phi, **options)


def answers(target, stream, case):
    """Figures that between them rest on every part of what is stored."""
    stats, asked = target.stats(), states(stream, case, slice(10))
    acting = {"policy": _policy(stream, slice(10))} if "actions" in CASES[case][1] else {}
    found = {
        "counts": [stats.steps, stats.episodes, stats.scored, stats.missing],
        "values": target.values(asked, **acting),
        "policy_value": [(value := target.policy_value()).value, value.standard_error],
    }
    if target.settings.method.keeps_matrix:
        found["errors"] = target.estimates(asked, **acting).standard_error
    return found


def record(folder):
    folder.mkdir()
    stream = _new_stream()
    recorded = dict(stream)
    with tempfile.TemporaryDirectory() as temporary, WatchedServer(Path(temporary)) as server:
        with ilstd.connect(server.address) as client:
            for case, (_, settings) in CASES.items():
                session = client.create_session(case, gamma=0.9, **settings)
                embedded = ilstd.Evaluator(gamma=0.9, **settings)
                with session.writer() as writer:
                    for moment, rows in (("saved", (0, HALF)), ("final", (HALF, ROWS))):
                        for target in (writer, embedded):
                            feed(target, stream, case, *rows)
                        found = answers(embedded, stream, case)
                        recorded |= {f"{case}/{moment}/{k}": v for k, v in found.items()}
                        if moment == "saved":
                            embedded.save(folder / f"{case}.npz")
                            writer.flush()
                            session.checkpoint()
        server.kill()
        with tarfile.open(folder / "killed.tar.gz", "w:gz") as archive:
            archive.add(server.data_dir, "data")
        record_backup(server, stream, folder)
    np.savez_compressed(folder / "answers.npz", **recorded)


def record_backup(server, stream, folder):
    (backup := server.data_dir.with_name("backup")).mkdir()
    server.options = [f"--backup-to={backup}"]
    server.start()
    eventually(lambda: any(backup.glob("*/*/backups/*.json")))
    with ilstd.connect(server.address) as client:
        values = {case: answers(client.session(case), stream, case)["values"] for case in CASES}
    np.savez(backup.with_name("values.npz"), **values)
    assert server.stop() == 0
    with tarfile.open(folder / "backup.tar.gz", "w:gz") as archive:
        for name in ("backup", "values.npz"):
            archive.add(backup.with_name(name), name)


def _policy(stream, rows):
    share = stream["points"][rows, 0]
    return np.column_stack([share, 1 - share])


def _new_stream():
    random = np.random.default_rng(1)
    points = random.random((ROWS + 2, 2))
    return {
        "points": points,
        "indices": random.integers(0, 14, (ROWS + 2, 3)),
        "reward": random.normal(points[:ROWS], 0.3),
        "terminated": random.random(ROWS) < 0.06,
        "truncated": random.random(ROWS) < 0.02,
        "lane": np.arange(ROWS) % 2 * 7,
    }
