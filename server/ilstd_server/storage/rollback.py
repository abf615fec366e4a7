"""What a data directory remembers of being restored from a backup.

A server knows neither a writer that it has evicted nor one that was opened after its backup. The
first has lost nothing and the second everything, so each writer carries a ticket that tells them
apart: the history in which it was last opened, and the session's revision then.
"""

import json
from dataclasses import dataclass, field

from ilstd_server.storage.journal import Journal

_FACT = "restored"


@dataclass(frozen=True)
class Rollback:
    """The latest restore. The default stands for none."""

    history: str = ""
    """Different after each restore."""
    revisions: dict[str, int] = field(default_factory=dict)
    """Where each session was set back to, by uid."""

    @classmethod
    def of(cls, journal: Journal) -> "Rollback":
        """The one that a journal records."""
        return cls(**json.loads(journal.facts.get(_FACT, "{}")))

    async def save(self, journal: Journal) -> None:
        """Record it."""
        await journal.set_fact(_FACT, json.dumps(vars(self)))

    def ticket(self, revision: int) -> str:
        """For a writer that is open at this revision of its session."""
        return f"{self.history}@{revision}"

    def dropped_writer(self, ticket: str, uid: str) -> bool:
        """Whether the ticket was given in the part of a session's history that the restore lost."""
        revision = ticket.rpartition("@")[2]
        if not (self._came_after(ticket) and revision.isdecimal() and uid in self.revisions):
            return False
        return int(revision[:20]) > self.revisions[uid]

    def dropped_session(self, ticket: str, uid: str) -> bool:
        """Whether the ticket was given by a session that the backup lacked."""
        return self._came_after(ticket) and uid not in self.revisions

    def _came_after(self, ticket: str) -> bool:
        return bool(self.history and ticket) and ticket.rpartition("@")[0] != self.history
