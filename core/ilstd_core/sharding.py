"""Which server owns a session."""

import itertools
import zlib

SESSION_HEADER = "ilstd-session"
SHARDS_HEADER = "ilstd-shards"
"""Set by a proxy to its number of shards, so that a shard can tell a rollout from a mistake."""


def shard_of(name: str, shards: int) -> int:
    """The shard that owns a session: the same as HAProxy's `crc32,mod(N)`."""
    return zlib.crc32(name.encode()) % shards


def name_on(shard: int, shards: int) -> str:
    """A header value that a proxy routes to `shard`."""
    names = (f"shard-{attempt}" for attempt in itertools.count())
    return next(name for name in names if shard_of(name, shards) == shard)
