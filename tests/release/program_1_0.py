"""A program written against release 1.0.0. It uses every call of the client, and must not change.

It takes a server's address and a prefix for its sessions' names, and prints what it learnt as JSON.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import ilstd

address, prefix = sys.argv[1:]
random, learnt = np.random.default_rng(0), {}
states, rewards = random.integers(0, 20, (401, 2)), random.normal(size=400)
phi, next_phi = ilstd.sparse(states[:-1]), ilstd.sparse(states[1:])
points = random.uniform(size=(401, 2))


def refusal(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except ilstd.Error as error:
        return type(error).__name__
    return None


with ilstd.connect(address, timeout=60, retry_for=60) as client:
    client.wait_until_ready(60)
    methods = {
        "default": ilstd.ILSTD(),
        "papers": ilstd.ILSTD(
            selection=ilstd.EpsilonGreedy(0.1), step=ilstd.Schedule(0.01, 100, per="step")
        ),
        "td": ilstd.TD(ilstd.Schedule(0.05, 100)),
        "lstd": ilstd.LSTD(),
    }
    for label, method in methods.items():
        settings = {"features": 20, "gamma": 0.9, "lam": 0.5, "method": method}
        session = client.create_session(f"{prefix}-{label}", **settings)
        assert client.create_session(session.name, exist_ok=True, **settings).settings.lam == 0.5
        with session.writer() as writer:
            writer.add_batch(phi, rewards, next_phi, truncated=np.arange(400) % 50 == 49)
            writer.add(ilstd.sparse([1]), 1.0, ilstd.sparse([2]), lane=3, discount=0.5, ratio=0.5)
            stepped = writer.step(ilstd.sparse([2]), 2.0, ilstd.sparse([3], [0.5]), lane=3)
            writer.add(ilstd.sparse([3], [0.5]), 2.0, None, terminated=True, lane=3)
            writer.flush()
            assert writer.durable == session.stats().steps == 403
        learnt[label] = [stepped, session.value(ilstd.sparse([4])), *session.weights()]

    encoder = ilstd.Tiles([0, 0], [1, 1], tilings=2, bins=3)
    tiled = client.create_session(f"{prefix}-tiled", encoder=encoder, gamma=0.8, signals=2)
    with tiled.writer() as writer:
        replayed = writer.replay(points[:-1], points[1:], points[1:])
    assert tiled.settings.encoder == encoder and tiled.settings.lam == 0
    learnt["tiled"] = [replayed[-3:].tolist(), tiled.values(points[:3]).tolist()]
    learnt["coverage"] = tiled.coverage(points[:3]).tolist()

    first = client.session(f"{prefix}-default")
    first.checkpoint()
    with tempfile.TemporaryDirectory() as folder:
        first.save(Path(folder, "saved.npz"))
        copy = client.restore_session(f"{prefix}-copy", Path(folder, "saved.npz"))
    assert np.array_equal(copy.weights(sparse=True).toarray().ravel(), first.weights())
    merged = client.merge_sessions(f"{prefix}-merged", [first, copy.name])
    copy.solve(ridge=1.0)
    learnt["solved"] = [copy.weights().tolist(), merged.weights().tolist()]
    copy.reset()
    assert (copy.stats().steps, merged.stats().steps, merged.info.problem) == (0, 806, "")
    client.delete_session(copy.name)

    learnt["refusals"] = [
        refusal(client.session, copy.name),
        refusal(client.create_session, first.name, features=3, gamma=0.5),
        refusal(first.value, ilstd.sparse([20])),
    ]
    listed = {session.name: session.info.stats.steps for session in client.sessions()}
    assert listed[first.name] == 403 and copy.name not in listed

print(json.dumps({"package": ilstd.__file__, "listed": list(listed), "learnt": learnt}))
