"""When checkpoints are written: by age and by journal size, and never for an unchanged session."""

import asyncio
import logging
import time

from ilstd_core.errors import Error
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 1.0
_RETRY_SECONDS = 5.0
# The next checkpoint starts when the last has ended or taken this long. Sooner would get through a
# crowd faster, at the cost of ingest.
_PATIENCE_SECONDS = 0.03
# When the server stops, enough are written at once for their syncs to overlap.
_STOPPING_AT_ONCE = 16


class Checkpointer:
    """Writes the checkpoints that fall due. A slow session holds up no other's."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared
        self._under_way: set[Session] = set()
        self._resting_until = 0.0
        self._failed_at: dict[str, float] = {}

    async def run(self) -> None:
        """Go on until cancelled."""
        while True:
            await asyncio.sleep(min(_LOOK_SECONDS, self._shared.config.checkpoint_interval))
            due = [each for each in self._registry.sessions.values() if self._is_due(each)]
            # Those that failed lately go last, or they could keep the rest waiting for good.
            due.sort(key=lambda session: self._failed_at.get(session.uid, 0.0))
            await self._shared.start_each(
                map(self._save, filter(self._is_due, due)), _PATIENCE_SECONDS
            )

    async def save_all(self) -> None:
        """Checkpoint every loaded session that has changed."""
        places = asyncio.Semaphore(_STOPPING_AT_ONCE)

        async def save(session: Session) -> None:
            async with places:
                await self._save(session)

        await asyncio.gather(*(save(s) for s in self._registry.sessions.values() if s.machine))

    def _is_due(self, session: Session) -> bool:
        if not session.unsaved_since or session.fault or session in self._under_way:
            return False
        now, config = time.monotonic(), self._shared.config
        aged = now - session.unsaved_since >= config.checkpoint_interval
        large = session.unsaved_bytes >= config.checkpoint_bytes
        return (aged or large) and now > self._resting_until

    async def _save(self, session: Session) -> None:
        self._under_way.add(session)
        try:
            await session.checkpoint()
        except Exception as error:
            if not session.fault:
                self._failed_at[session.uid] = time.monotonic()
                self._resting_until = time.monotonic() + _RETRY_SECONDS
                unexpected = not isinstance(error, Error)
                _log.error(
                    "session %s: %s; its journal is kept", session.name, error, exc_info=unexpected
                )
        finally:
            self._under_way.discard(session)
