"""Which sessions are this shard's, also while the number of shards is changing or changing back."""

import asyncio
import json

from ilstd_core.errors import Unavailable, WrongShard
from ilstd_core.sharding import shard_of
from ilstd_proto.v1.evaluator_pb2 import Shard
from ilstd_server.config import Config
from ilstd_server.storage.journal import Journal

_LAST_MOVE, _DEPARTURES = "last move", "departures"


class Placement:
    """This server's place. A shard that is being retired has an index past the count.

    What it gives away is noted on disk first, so that a start with the old options, as after a
    rollback, neither serves a stale copy nor takes the name of a session that has left as free.
    """

    def __init__(self, config: Config, journal: Journal) -> None:
        self.index, self.count, self._journal = config.shard, config.shards, journal
        self._given, self._move = config.moving_from, f"{config.moving_from} to {config.shards}"
        noted = json.loads(journal.facts.get(_DEPARTURES, "{}"))
        self._layouts = set[int](noted.get("layouts", ()))
        """The numbers of shards under which sessions have been placed since the last move ended."""
        self._copied = set[str](noted.get("copied", ()))
        """The uids of the sessions that were copied out, of which a later state may exist."""
        self._sources = self._layouts - {self.count}
        """The other numbers of shards, by which a session of this shard may still be placed."""
        if self._given and journal.facts.get(_LAST_MOVE) != self._move:
            self._sources.add(self._given)
        self._noting = asyncio.Lock()

    @property
    def moving_from(self) -> int:
        """The number of shards that sessions are coming from, or 0."""
        return max(self._sources, default=0)

    def shard(self) -> Shard:
        """What clients are told of this."""
        return Shard(index=self.index, count=self.count, moving_from=self.moving_from)

    def owns(self, name: str) -> bool:
        """Whether the session belongs here."""
        return shard_of(name, self.count) == self.index

    def may_be_stale(self, uid: str) -> bool:
        """Whether another shard may have gone on from a copy of the session."""
        return uid in self._copied

    def check_owned(self, name: str) -> None:
        """Refuse another shard's session."""
        if not self.owns(name):
            raise WrongShard(
                f"session {name!r} belongs to shard {shard_of(name, self.count)}/{self.count}, "
                f"and this is shard {self.index}/{self.count}"
            )

    def check_not_awaited(self, name: str) -> None:
        """Refuse to answer for a name while its session may still be on another shard."""
        for count in self._sources:
            if (previous := shard_of(name, count)) != self.index:
                remedy = "`ilstd reshard` finishes the move"
                if count != self._given:
                    remedy = (
                        f"a move was rolled back, so start every shard with --moving-from {count} "
                        "and run `ilstd reshard`"
                    )
                raise Unavailable(
                    f"session {name!r} may be on its way from shard {previous}; {remedy}"
                )

    async def note_departure(self, uid: str) -> None:
        """Call this before a session is copied out or removed for a move."""
        await self._note(self._layouts | {self.count}, self._copied | {uid})

    async def forget(self, uid: str) -> None:
        """Call this once the copy that may be stale has been removed."""
        if uid in self._copied:
            await self._note(self._layouts, self._copied - {uid})

    async def finish_move(self) -> None:
        """Stop waiting for sessions from other shards, also after a restart."""
        if self._sources or self._copied:
            await self._note({self.count}, set())
            await self._journal.set_fact(_LAST_MOVE, self._move)
            self._sources = set()

    async def _note(self, layouts: set[int], copied: set[str]) -> None:
        self._layouts, self._copied = layouts, copied
        async with self._noting:
            noted = {"layouts": sorted(self._layouts), "copied": sorted(self._copied)}
            await self._journal.set_fact(_DEPARTURES, json.dumps(noted))
