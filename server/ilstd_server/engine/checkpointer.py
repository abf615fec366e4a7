"""When checkpoints are written: by age and by journal size, and never for an unchanged session."""

import asyncio
import logging
import time

from ilstd_core.errors import Error
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session

_log = logging.getLogger(__name__)
_LOOK_SECONDS, _RETRY_SECONDS = 1.0, 5.0
# The next checkpoint starts when the last has ended or taken this long. Sooner would get through a
# crowd faster, at the cost of ingest.
_PATIENCE_SECONDS = 0.03
# When the server stops, enough are written at once for their syncs to overlap.
_STOPPING_AT_ONCE = 16


class Checkpointer:
    """Writes the checkpoints that fall due. A slow session holds up no other's."""

    def __init__(self, registry: Registry) -> None:
        self._sessions, self._shared = registry.sessions, registry.shared
        self._resting_until, self._failed_at = 0.0, dict[str, float]()

    async def run(self) -> None:
        """Go on until cancelled."""
        while True:
            await asyncio.sleep(min(_LOOK_SECONDS, self._shared.config.checkpoint_interval))
            due = list(filter(self._is_due, self._sessions.values()))
            # Those that failed lately go last, or they could keep the rest waiting for good.
            due.sort(key=lambda session: self._failed_at.get(session.uid, 0.0))
            saves = map(self._save, filter(self._is_due, due))
            await self._shared.start_each(saves, _PATIENCE_SECONDS)

    async def save_all(self) -> None:
        """Checkpoint every loaded session that has changed."""
        places = asyncio.Semaphore(_STOPPING_AT_ONCE)

        async def save(session: Session) -> None:
            async with places:
                await self._save(session)

        await asyncio.gather(*(save(each) for each in self._sessions.values() if each.published))

    def _is_due(self, session: Session) -> bool:
        if not session.unsaved_since or session.fault or session.saving.locked():
            return False
        now, config = time.monotonic(), self._shared.config
        aged = now - session.unsaved_since >= config.checkpoint_interval
        large = session.unsaved_bytes >= config.checkpoint_bytes
        return (aged or large) and now > self._resting_until

    async def _save(self, session: Session) -> None:
        try:
            await session.checkpoint()
        except Exception as error:
            if not session.fault:
                self._failed_at[session.uid] = now = time.monotonic()
                self._resting_until, known = now + _RETRY_SECONDS, isinstance(error, Error)
                text = "session %s: %s; its journal is kept"
                _log.error(text, session.name, error, exc_info=not known)
