"""The errors that a caller may want to tell apart."""


class Error(Exception):
    """The base of every error that ilstd raises."""

    durable: int | None = None
    """If a writer failed: how many of its transitions, from the first, were acknowledged."""


class InvalidInput(Error, ValueError):
    """An argument is wrong. Nothing was changed."""


class LimitExceeded(InvalidInput):
    """The input is well formed but passes a limit, which the message names. Nothing was changed."""


class NotFound(Error):
    """The session does not exist, or is no longer the one that a writer was opened on."""


class AlreadyExists(Error):
    """A session has that name already."""


class Diverged(Error):
    """The method's weights have blown up. The message says how to recover."""


class Damaged(Error):
    """Stored data cannot be read: it is corrupt, or was written by a newer release."""


class NewerFormat(Damaged):
    """Stored data was written by a newer release."""


class StorageFailed(Error):
    """The server could not write to its disk, which is usually full. Nothing was changed."""


class Unavailable(Error):
    """The server could not be reached in time."""


class ServerTooOld(Error):
    """The server is of an earlier release, which lacks what was asked for. Nothing was changed."""


class AccessDenied(Error):
    """The token is missing, unknown or only allowed to query."""


class Unauthenticated(AccessDenied):
    """The token is missing or unknown."""


class WrongShard(Error):
    """The session belongs to another shard, which the message names."""


class WriterLost(Error):
    """The writer cannot go on: it is closed or was evicted, or its batches are out of order."""


class Superseded(WriterLost):
    """A newer stream of the same writer took this one's place."""
