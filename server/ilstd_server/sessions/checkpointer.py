"""When checkpoints are written: by age and by journal size, and never for an idle session."""

import asyncio
import logging
import time

from ilstd_core.errors import Error, NotFound
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.session import Session

_log = logging.getLogger(__name__)
_LOOK_EVERY = 0.25
_RETRY_AFTER = 5.0
# Each takes a copy of its session, so this bounds the memory that they need.
_AT_ONCE = 2


class Checkpointer:
    """Writes the checkpoints that fall due."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._config = registry, registry.shared.config
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._under_way: set[Session] = set()
        self._resting_until = 0.0

    async def run(self) -> None:
        """Go on until cancelled."""
        while True:
            await asyncio.sleep(min(_LOOK_EVERY, self._config.checkpoint_interval))
            now = time.monotonic()
            if now > self._resting_until:
                self._start([session for session in self._unsaved() if self._is_due(session, now)])

    def save_all(self) -> None:
        """Start a checkpoint of every session that has changed."""
        self._resting_until = 0.0
        self._start(self._unsaved())

    def _unsaved(self) -> list[Session]:
        sessions = (
            entry for entry in self._registry.entries.values() if isinstance(entry, Session)
        )
        return [s for s in sessions if s.unsaved_since and not s.fault and s not in self._under_way]

    def _is_due(self, session: Session, now: float) -> bool:
        aged = now - (session.unsaved_since or now) >= self._config.checkpoint_interval
        return aged or session.unsaved_bytes >= self._config.checkpoint_bytes

    def _start(self, sessions: list[Session]) -> None:
        self._under_way.update(sessions)
        for session in sessions:
            self._registry.shared.start(self._save(session))

    async def _save(self, session: Session) -> None:
        try:
            async with self._turns:
                await session.checkpoint()
        except NotFound:
            pass
        except Exception as error:
            self._resting_until = time.monotonic() + _RETRY_AFTER
            unexpected = not isinstance(error, Error)
            _log.error(
                "session %s: %s; its journal is kept", session.name, error, exc_info=unexpected
            )
        finally:
            self._under_way.discard(session)
