"""A writer's life, as one table of states and moves. `Sender` reports events and does the I/O."""

from enum import Enum, auto


class State(Enum):
    """Where a writer stands with its server."""

    NEW = auto()
    """The server does not know the writer yet, and no stream is open."""
    OPENING = auto()
    """The first `open` has been sent."""
    STREAMING = auto()
    """Batches go out and acknowledgements come back."""
    AWAY = auto()
    """The stream broke, and the next attempt is not due yet."""
    REOPENING = auto()
    """An `open` that resumes the writer has been sent."""
    REOPENING_TO_CLOSE = auto()
    """The same with nothing left to deliver, so this attempt is the last."""
    CLOSING = auto()
    """Everything is acknowledged, and `close` has been sent."""
    CLOSED = auto()
    FAILED = auto()


class Event(Enum):
    """What can happen to a writer."""

    ATTEMPT_DUE = auto()
    """It is time to open a stream."""
    OPENED = auto()
    """The server answered `open`, and has just the rows that it should."""
    ROLLED_BACK = auto()
    """The server answered `open` with another count of rows, as it does after a restore."""
    MOVED = auto()
    """Its stream leads to another shard or made way for a fork, so it takes another at once."""
    ACKNOWLEDGED = auto()
    """The server answered a batch or `close`."""
    BROKE = auto()
    """The stream ended for a reason that may pass."""
    TURNED_AWAY = auto()
    """The server is full or is the wrong shard. That passes for a writer that is coming back: the
    shards may be changing in number, or its own broken stream may still hold a place."""
    REFUSED = auto()
    """The stream ended with an error that another attempt would meet again."""
    GAVE_UP = auto()
    """The time for attempts ran out, or the client or the process is ending."""
    DRAINED = auto()
    """The caller has closed the writer, and everything is acknowledged."""
    DETACHED = auto()
    """The same, but the server is to keep the writer's number and traces for a later run."""


class Action(Enum):
    """What `Sender` does on a move."""

    NOTHING = auto()
    CONNECT = auto()
    """Join a stream and send `open`."""
    RESUME = auto()
    """Go on from what the server has."""
    SETTLE = auto()
    """Release the acknowledged batch, and whoever waits for it."""
    BACK_OFF = auto()
    """Schedule the next attempt, or give up."""
    SEND_CLOSE = auto()
    FINISH = auto()
    """Leave the stream, and answer every caller that waits."""


_S, _E, _A = State, Event, Action
_FAIL, _DONE = (_S.FAILED, _A.FINISH), (_S.CLOSED, _A.FINISH)

MOVES: dict[State, dict[Event, tuple[State, Action]]] = {
    _S.NEW: {
        _E.ATTEMPT_DUE: (_S.OPENING, _A.CONNECT),
        _E.GAVE_UP: _FAIL,
        _E.DRAINED: _DONE,
        _E.DETACHED: _DONE,
    },
    _S.OPENING: {
        _E.OPENED: (_S.STREAMING, _A.RESUME),
        _E.ROLLED_BACK: _FAIL,
        _E.MOVED: (_S.OPENING, _A.CONNECT),
        _E.BROKE: (_S.NEW, _A.BACK_OFF),
        _E.TURNED_AWAY: _FAIL,
        _E.REFUSED: _FAIL,
        _E.GAVE_UP: _FAIL,
        _E.DRAINED: (_S.REOPENING_TO_CLOSE, _A.NOTHING),
        _E.DETACHED: _DONE,
    },
    _S.STREAMING: {
        _E.ACKNOWLEDGED: (_S.STREAMING, _A.SETTLE),
        _E.MOVED: (_S.REOPENING, _A.CONNECT),
        _E.BROKE: (_S.AWAY, _A.BACK_OFF),
        _E.TURNED_AWAY: _FAIL,
        _E.REFUSED: _FAIL,
        _E.GAVE_UP: _FAIL,
        _E.DRAINED: (_S.CLOSING, _A.SEND_CLOSE),
        _E.DETACHED: _DONE,
    },
    _S.AWAY: {
        _E.ATTEMPT_DUE: (_S.REOPENING, _A.CONNECT),
        _E.GAVE_UP: _FAIL,
        _E.DRAINED: (_S.REOPENING_TO_CLOSE, _A.CONNECT),
        _E.DETACHED: _DONE,
    },
    _S.REOPENING: {
        _E.OPENED: (_S.STREAMING, _A.RESUME),
        _E.ROLLED_BACK: _FAIL,
        _E.MOVED: (_S.REOPENING, _A.CONNECT),
        _E.BROKE: (_S.AWAY, _A.BACK_OFF),
        _E.TURNED_AWAY: (_S.AWAY, _A.BACK_OFF),
        _E.REFUSED: _FAIL,
        _E.GAVE_UP: _FAIL,
        _E.DRAINED: (_S.REOPENING_TO_CLOSE, _A.NOTHING),
        _E.DETACHED: _DONE,
    },
    # From here on all is durable. If `close` does not arrive, the server evicts the writer in time.
    _S.REOPENING_TO_CLOSE: {
        _E.OPENED: (_S.CLOSING, _A.SEND_CLOSE),
        _E.ROLLED_BACK: _FAIL,
        _E.MOVED: (_S.REOPENING_TO_CLOSE, _A.CONNECT),
        _E.BROKE: _DONE,
        _E.TURNED_AWAY: _DONE,
        _E.REFUSED: _DONE,
        _E.GAVE_UP: _DONE,
    },
    _S.CLOSING: {
        _E.ACKNOWLEDGED: _DONE,
        _E.MOVED: (_S.REOPENING_TO_CLOSE, _A.CONNECT),
        _E.BROKE: _DONE,
        _E.TURNED_AWAY: _DONE,
        _E.REFUSED: _DONE,
        _E.GAVE_UP: _DONE,
    },
    _S.CLOSED: {},
    _S.FAILED: {},
}


def move(state: State, event: Event) -> tuple[State, Action]:
    """The next state and what to do. An event with no move, such as a late timer, is ignored."""
    return MOVES[state].get(event, (state, Action.NOTHING))
