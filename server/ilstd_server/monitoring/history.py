"""The recent past of the server and its sessions, kept so that a page has curves when it opens.

A session's stats take far longer than its steps do. So one thread looks at the sessions that have
changed, in turn, within a small share of a core. In a crowd each is looked at less often.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ilstd_core.estimates import MESSAGES
from ilstd_core.stats import LEARNING, PAUSED, RECOVERING, pooled_error, pooled_value
from ilstd_proto.sessions import SessionInfo
from ilstd_server.engine.session import Session
from ilstd_server.instruments import Instruments

_ROUND_SECONDS, _LONGEST_ROUND, _ROUNDS_KEPT = 1.0, 3.0, 300
# The share of a core that looking may take, while transitions arrive and while none do. More would
# keep a crowd's figures fresher, and take more from learning and from queries.
_BUSY_SHARE, _IDLE_SHARE = 0.01, 0.3
# A session's curve is thinned by half at this many points. More is smoother, at 48 bytes each.
_POINTS = 120
# Step times are pooled over this many rounds. Fewer would be prompter, and rest on fewer samples.
_POOLED_ROUNDS = 10
# The best constant fits fewer returns than this so closely that a ratio to its error says nothing.
_FEWEST_SCORED = 30


class Moment(NamedTuple):
    """The server in one round. Times are in seconds."""

    time: float
    throughput: float
    lag: float
    median_step: float
    slow_step: float
    """The 99th percentile."""


class Track:
    """A session as it was last seen, and its curves."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.info: SessionInfo | None = None
        self.points = np.empty((0, 6))
        """Each has the time, the policy's value with its two ends, and the two errors."""
        self.figures: dict[str, float | None] = {}
        """What it is sorted by. This and `text` are kept ready, so that a page costs little."""
        self.text = session.name.lower()
        self.due_at = self._gap = 0.0

    @property
    def lag(self) -> float:
        """How far behind the session is now."""
        return self.session.backlog()[1]

    @property
    def is_stale(self) -> bool:
        """Whether the session has changed since it was seen."""
        info, latest = self.info, 0 if self.session.fault else self.session.journalled
        return not info or info.revision != latest or info.stats.state == RECOVERING

    def add(self, info: SessionInfo) -> None:
        """Take in a new description."""
        stats = info.stats
        if self.info and stats.steps < self.info.stats.steps:  # It was reset.
            self.points, self._gap = self.points[:0], 0.0
        values = stats.policy_value, stats.policy_value_low, stats.policy_value_high
        value, low, high = map(pooled_value, values)
        error, constant = map(pooled_error, (stats.prediction_error, stats.constant_error))
        codes = [each.code for each in stats.warnings if stats.steps]
        is_scored = stats.scored >= _FEWEST_SCORED
        self.figures = {
            **{"value": value, "low": low, "high": high, "error": error, "constant": constant},
            "steps": stats.steps,
            "ratio": error / constant if is_scored and error is not None and constant else None,
            "trouble": len(codes) if stats.state in (LEARNING, PAUSED) else len(MESSAGES),
        }
        self.info, self.text = info, " ".join([info.name.lower(), stats.state, *codes])
        if stats.steps:
            points = self.points
            if len(points) > 1 and points[-1, 0] - points[-2, 0] < self._gap:
                points = points[:-1]
            point = np.array([time.time(), value, low, high, error, constant], float)
            points = np.vstack([points, point])
            if len(points) > _POINTS:
                points, self._gap = points[::2], 2 * (points[-1, 0] - points[0, 0]) / _POINTS
            self.points = points


class History:
    """Other threads may read `moments` and `tracks`, which never change in size."""

    def __init__(self, instruments: Instruments, sessions: dict[str, Session]) -> None:
        self._instruments, self._sessions = instruments, sessions
        self.moments: list[Moment] = []
        self.tracks: dict[str, Track] = {}
        """In order of name."""
        self._counted = time.monotonic(), 0
        self._step_counts = deque([np.array(instruments.step.counts)], _POOLED_ROUNDS)
        self._looking, self.stopping = threading.Lock(), threading.Event()

    def start(self) -> None:
        """Record until `stopping` is set."""
        self._list_sessions()
        threading.Thread(target=self._run, name="history", daemon=True).start()

    def look(self, tracks: Iterable[Track], share: float | None, seconds: float) -> None:
        """Bring those that are due up to date, for at most that long, on that share of a core.

        By default the share depends on whether transitions are arriving.
        """
        deadline = time.monotonic() + seconds
        for track in tracks:
            if (now := time.monotonic()) > deadline or self.stopping.is_set():
                return
            if track.is_stale and track.due_at <= now:
                began = time.thread_time()
                with self._looking:
                    track.add(track.session.info())
                cost = time.thread_time() - began
                track.due_at = now + max(_ROUND_SECONDS / 2, cost / _BUSY_SHARE)
                busy = self.moments and self.moments[-1].throughput
                busy = busy or self._instruments.transitions != self._counted[1]
                allowed = share or (_BUSY_SHARE if busy else _IDLE_SHARE)
                self.stopping.wait(min(cost / allowed - cost, deadline - now))

    def _run(self) -> None:
        while not self.stopping.is_set():
            began, used = time.monotonic(), time.thread_time()
            self._list_sessions()
            self.moments = [*self.moments[1 - _ROUNDS_KEPT :], self._measure()]
            stale = [track for track in self.tracks.values() if track.is_stale]
            stale.sort(key=lambda track: track.due_at)
            seconds = (time.thread_time() - used) / _BUSY_SHARE
            seconds = min(max(seconds, _ROUND_SECONDS), _LONGEST_ROUND)
            self.look(stale, None, seconds)
            self.stopping.wait(began + seconds - time.monotonic())

    def _list_sessions(self) -> None:
        sessions, known = (
            self._sessions.copy(),
            {each.session: each for each in self.tracks.values()},
        )
        if known.keys() != set(sessions.values()):
            self.tracks = {name: known.get(s) or Track(s) for name, s in sorted(sessions.items())}

    def _measure(self) -> Moment:
        (then, before), step = self._counted, self._instruments.step
        self._counted = now, learnt = time.monotonic(), self._instruments.transitions
        counts = np.array(step.counts)
        ranks = np.cumsum(counts - self._step_counts[0])[:-1]
        self._step_counts.append(counts)
        median, slow = math.nan, math.nan
        if ranks[-1]:
            median, slow = np.interp([0.5 * ranks[-1], 0.99 * ranks[-1]], ranks, step.bounds)
        lag = max((track.lag for track in self.tracks.values()), default=0.0)
        return Moment(time.time(), (learnt - before) / (now - then), lag, median, slow)
