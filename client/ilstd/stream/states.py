"""A writer's life, as one table of states and moves. `Sender` reports events and does the I/O."""

from enum import StrEnum, auto


class State(StrEnum):
    """Where a writer stands with its server, and what `Sender` does on entering that state."""

    AWAY = auto()
    """It has no stream. The next attempt is scheduled, unless the time for attempts has run out."""
    OPENING = auto()
    """It joins a stream and sends `open`."""
    STREAMING = auto()
    """It goes on from what the server has. Batches go out and acknowledgements come back."""
    CLOSING = auto()
    """Everything is acknowledged, and it sends `close`."""
    ENDED = auto()
    """It leaves its stream, and answers every caller that waits."""


class Event(StrEnum):
    """What can happen to a writer."""

    ATTEMPT_DUE = auto()
    OPENED = auto()
    """The server answered `open`."""
    MOVED = auto()
    """Its stream leads to another shard or made way for a fork, so it takes another at once."""
    BROKE = auto()
    """It lost its stream for a reason that may pass."""
    DRAINED = auto()
    """The caller has closed it, and everything is acknowledged."""
    STOPPED = auto()
    """It has nothing left to do, or has failed for good."""


_ON_A_STREAM = {Event.MOVED: State.OPENING, Event.BROKE: State.AWAY, Event.STOPPED: State.ENDED}
MOVES: dict[State, dict[Event, State]] = {
    State.AWAY: {Event.ATTEMPT_DUE: State.OPENING, Event.STOPPED: State.ENDED},
    State.OPENING: {Event.OPENED: State.STREAMING, **_ON_A_STREAM},
    State.STREAMING: {Event.DRAINED: State.CLOSING, **_ON_A_STREAM},
    State.CLOSING: _ON_A_STREAM,
    State.ENDED: {},
}
"""An event that has no move, such as a late timer, is ignored."""
