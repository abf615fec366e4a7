"""Which sessions are this shard's, also while the number of shards is changing."""

from dataclasses import dataclass

from ilstd_core.errors import Unavailable, WrongShard
from ilstd_core.sharding import shard_of


@dataclass
class Placement:
    """This server's place. A shard that is being retired has an index past the count."""

    index: int
    count: int
    moving_from: int

    def owns(self, name: str) -> bool:
        """Whether the session belongs here."""
        return shard_of(name, self.count) == self.index

    def check_owned(self, name: str) -> None:
        """Refuse another shard's session."""
        if not self.owns(name):
            raise WrongShard(
                f"session {name!r} belongs to shard {shard_of(name, self.count)}/{self.count}, "
                f"and this is shard {self.index}/{self.count}"
            )

    def check_not_awaited(self, name: str) -> None:
        """Refuse to treat a name as free while its session may still be on its previous shard."""
        if self.moving_from and (previous := shard_of(name, self.moving_from)) != self.index:
            raise Unavailable(
                f"session {name!r} may be on its way from shard {previous}; "
                "`ilstd reshard` finishes the move"
            )
