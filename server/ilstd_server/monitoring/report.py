"""What the sessions tell the metrics at each scrape, so that monitoring needs nothing of theirs."""

from dataclasses import dataclass
from typing import NamedTuple

from ilstd_core.stats import Stats


class SessionReport(NamedTuple):
    """One session at one moment."""

    stats: Stats
    loaded: bool
    idle_seconds: float
    checkpoint_age: float
    """Seconds since its oldest change that is in no checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """A server at one moment."""

    sessions: dict[str, SessionReport]
    journal_bytes: int
    memory_uses: dict[str, int]
    memory_waiters: int
    unloads: int
    shards: int
    moving: bool
    misplaced_sessions: int
