"""The sessions as the page's threads see them. None of it loads a session."""

from ilstd_core.stats import Stats
from ilstd_proto.sessions import SessionInfo
from ilstd_server.engine.published import Summary
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.reporting import _completed

_BLANK = Summary(Stats(), "", 0)


class Watched:
    """Call it on a thread other than the event loop's."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def revisions(self) -> dict[str, tuple[str, int]]:
        """The uid and revision that `describe` would soon give for each name."""
        sessions = self._registry.sessions.copy().items()
        return {name: (each.uid, 0 if each.fault else each.journalled) for name, each in sessions}

    def lags(self) -> dict[str, float]:
        """How far behind each session is, if at all."""
        sessions = self._registry.sessions.copy().values()
        return {
            each.name: _completed(each, _BLANK if each.settings else None, self._registry).stats.lag
            for each in sessions
            if each.busy or each.contenders
        }

    def describe(self, name: str) -> SessionInfo | None:
        """A session's description, unless it has gone."""
        if not (session := self._registry.sessions.get(name)):
            return None
        published, limits = session.published, self._registry.shared.config.limits
        summary = published.summary(block=True) if published else session.last_summary
        stats, problem, revision = _completed(session, summary, self._registry)
        return SessionInfo(name, session.uid, session.settings, stats, limits, problem, revision)
