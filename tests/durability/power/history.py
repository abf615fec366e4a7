"""What clients did and were told, and so what each session may be after a power loss."""

import hashlib
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ilstd
from tests.support.streams import learnt_bits


class State(NamedTuple):
    uid: str
    steps: int
    writers: dict
    """The number of each writer's last batch."""
    bits: str


def state_of(client, name):
    """All that a session has stored, or None if there is no such session."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            client.session(name).save(path := Path(folder, "session.npz"))
        except ilstd.NotFound:
            return None
        with np.load(path) as arrays:
            session = json.loads(arrays["header"].tobytes())["session"]
        evaluator = ilstd.Evaluator.load(path)
    writers = {writer: number for writer, number in session["writers"].items() if number}
    bits = hashlib.sha256(b"".join(learnt_bits(evaluator).values())).hexdigest()[:12]
    return State(session["uid"], evaluator.stats().steps, writers, bits)


class Change(NamedTuple):
    begun: float
    acknowledged: float
    state: State | None


class History:
    """Times are positions in the trace. Each name's changes are made one after another."""

    def __init__(self, now):
        self.now = now
        self.changes = defaultdict(lambda: [Change(0, 0, None)])

    def record(self, client, name, change):
        """Make a change, which has been acknowledged when `change()` returns."""
        changes, begun = self.changes[name], self.now()
        change()
        changes.append(Change(begun, self.now(), state_of(client, name)))

    def allowed(self, name, time):
        """The last acknowledged state, and that of any change that was under way."""
        begun = [change for change in self.changes[name] if change.begun < time]
        last = max(at for at, change in enumerate(begun) if change.acknowledged < time)
        return [change.state for change in begun[last:]]
