"""What clients, Prometheus and the page are told of sessions. None of it loads a session."""

import shutil
import time
from dataclasses import replace

from ilstd_core.errors import Unavailable
from ilstd_core.stats import RECOVERING, UNOPENED, Stats
from ilstd_proto.sessions import SessionInfo
from ilstd_server.engine.published import Summary
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session
from ilstd_server.monitoring.metrics import Report

# A session is active for this long after its last use. It matches the alert's own five minutes.
_ACTIVE_SECONDS = 300.0


async def describe(session: Session, registry: Registry) -> SessionInfo:
    """A session's description, as of its last acknowledged change or later."""
    summary = await session.summary()
    if isinstance(session.fault, Unavailable):  # It is sound, and the server is stopping.
        session.check()
    return _described(session, summary, registry)


class Watched:
    """The sessions as `monitoring.history` sees them, from threads other than the event loop's."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def revisions(self) -> dict[str, tuple[str, int]]:
        """The uid and revision that `describe` would soon give for each name."""
        sessions = self._registry.sessions.copy().items()
        return {name: (each.uid, 0 if each.fault else each.journalled) for name, each in sessions}

    def lags(self) -> dict[str, float]:
        """How far behind each session is, if at all."""
        inboxes = self._registry.inboxes.copy().items()
        return {
            each.name: box.backlog()[1] for each, box in inboxes if each.busy or each.contenders
        }

    def describe(self, name: str) -> SessionInfo | None:
        """A session's description, unless it has gone."""
        session = self._registry.sessions.get(name)
        return _described(session, _summary(session), self._registry) if session else None


def report(registry: Registry) -> Report:
    """The figures for one scrape. Call it on a thread other than the event loop's."""
    shared, placement, now = registry.shared, registry.placement, time.monotonic()
    memory, config, instruments = shared.memory, shared.config, shared.instruments
    sessions, disk = registry.sessions.copy(), shutil.disk_usage(config.data_dir)
    stats = {name: _completed(s, _summary(s), registry).stats for name, s in sessions.items()}
    ages = {name: max(0.0, now - (s.unsaved_since or now)) for name, s in sessions.items()}
    loaded = [name for name, each in sessions.items() if each.published]
    active = [name for name, s in sessions.items() if s.busy or now - s.last_used < _ACTIVE_SECONDS]
    totals = {
        "transitions_total": instruments.transitions,
        "journal_failures_total": instruments.journal_failures,
        "checkpoint_failures_total": instruments.checkpoint_failures,
        "queue_depth": instruments.queued,
        "backlog_transitions": sum(each.backlog for each in stats.values()),
        "lag_seconds": max((each.lag for each in stats.values()), default=0),
        "streams": instruments.streams,
        "journal_bytes": shared.journal.size(),
        "disk_free_bytes": disk.free,
        "disk_size_bytes": disk.total,
        "checkpoint_age_seconds": max(ages.values(), default=0),
        "checkpoint_interval_seconds": config.checkpoint_interval,
        "memory_bytes": sum(stats[name].memory for name in loaded),
        "active_memory_bytes": sum(stats[name].memory for name in active),
        "loaded_sessions": len(loaded),
        "unloads_total": memory.unloads,
        "memory_waiters": memory.waiting,
        "memory_limit_bytes": config.max_memory,
        "largest_session_memory_bytes": max((each.memory for each in stats.values()), default=0),
        "session_memory_limit_bytes": config.limits.session_memory,
        "shards": placement.count,
        "moving": bool(placement.moving_from),
        "misplaced_sessions": sum(not placement.owns(name) for name in sessions),
    }
    uses = {"sessions": memory.held, "growth": memory.promised, "input": memory.buffered}
    return Report(totals, uses | {"jobs": memory.lent + memory.overdrawn}, stats, ages)


def _summary(session: Session) -> Summary | None:
    published = session.published
    return published.summary(block=True) if published else session.last_summary


def _described(session: Session, summary: Summary | None, registry: Registry) -> SessionInfo:
    stats, problem, revision = _completed(session, summary, registry)
    settings = None if session.fault else session.settings
    limits = registry.shared.config.limits
    return SessionInfo(session.name, session.uid, settings, stats, limits, problem, revision)


def _completed(session: Session, summary: Summary | None, registry: Registry) -> Summary:
    """The summary with what only the server knows."""
    if session.fault and not isinstance(session.fault, Unavailable):
        return Summary(Stats(state=UNOPENED), str(session.fault), 0)
    if not summary:
        since = session.wanted_since
        stats = Stats(state=RECOVERING, lag=time.monotonic() - since if since else 0.0)
        return Summary(stats, recovering(session), 0)
    backlog, lag = inbox.backlog() if (inbox := registry.inboxes.get(session)) else (0, 0.0)
    if backlog:
        return summary._replace(stats=replace(summary.stats, backlog=backlog, lag=lag))
    return summary


def recovering(session: Session) -> str:
    """Why a session cannot answer yet."""
    if session.settings:
        return f"session {session.name!r} is being loaded back into memory (max-memory)"
    return f"session {session.name!r} is recovering: the server is replaying its journal"
