"""The I/O of one writer: it feeds events to the table in `states`, and acts on each new state."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ilstd.interface.pending import FULL, Pending
from ilstd.network.connection import Connection, Outage
from ilstd.stream.lines import Line, line_for
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Outbox, Request
from ilstd.stream.packing import FEW_ROWS
from ilstd.stream.states import MOVES, Event, State
from ilstd.threads import Latch
from ilstd_core import errors
from ilstd_core.errors import Error, WriterLost
from ilstd_core.settings import Settings
from ilstd_proto.observations import decode_schema
from ilstd_proto.sessions import SessionInfo
from ilstd_proto.status import decode_refusal
from ilstd_proto.v1 import evaluator_pb2 as pb

# A stream that lasted this many seconds ends an outage, even if it had nothing to carry.
_RECOVERED_AFTER = 1.0
_CLOSE = pb.IngestRequest(close={}).SerializeToString()
_CLOSED = "the writer is closed"
_INHERITED = (
    "this writer was opened before a fork, and belongs to the parent process: call "
    "session.writer() in the child"
)
_Method = TypeVar("_Method", bound=Callable[..., None])

live: set["Sender"] = set()
"""Those that have not ended, or whose loss of transitions nobody has been told of."""
attached: set["Sender"] = set()
"""Those that have not ended, and that queries wait for."""


def _on_loop(method: _Method) -> _Method:
    """Mark a method that the loop calls. What it made possible is then done, and a fault in it
    fails this writer, so that no caller waits for ever."""

    @functools.wraps(method)
    def run(self: "Sender", *arguments: Any) -> None:
        try:
            method(self, *arguments)
            self._pump()
        except Error as error:
            self._move(Event.STOPPED, error)
        except Exception as fault:
            self._move(Event.STOPPED, Error(f"the writer could not go on: {fault!r}"))

    return cast("_Method", run)


class Sender:
    """Callers append to `pending` and post to the loop. All else happens on the loop's thread."""

    def __init__(
        self, connection: Connection, session: SessionInfo, settings: Settings, resume: str | None
    ) -> None:
        self.connection, self.name, self.uid = connection, session.name, session.uid
        writer = resume or uuid.uuid4().hex
        opening = pb.OpenWriter(
            name=self.name, uid=self.uid, writer_id=writer, lasting=bool(resume)
        )
        self.pending, self.outbox = Pending(settings), Outbox(opening, settings, session.limits)
        self.capacity = FULL
        """The size of `pending` from which a caller must ask before it adds: 0 if there is news."""
        self.schema = self._first_schema = settings.encoding.schema
        """The session's columns, as the server last said. Each saying is a new object."""
        self.state, self.has_opened = State.AWAY, False
        self.failure: Error | None = None
        self.answered, self.ended = Latch(), Latch()
        """The first is set once the server has answered `open`, or the writer has failed."""
        self.closing = self.warned = self.told = self.inherited = False
        self.keeps_name = self.is_named = bool(resume)
        """Whether the server is to keep the writer's count and traces for a later run."""
        self._line: Line | None = None
        self._handle = self._shards = 0
        self._outage: Outage | None = None
        self._urgent = self._lingered = self._owed = False
        self._began, self._rights = (0.0, 0), connection.token.headers

    @property
    def undelivered(self) -> int:
        """How many accepted transitions are not known to be durable."""
        return self.outbox.accepted - self.outbox.durable

    def submit(self, request: Request, size: int = 0) -> Request:
        """Put a request behind what is pending, and have all that sent as soon as there is room."""
        self.pending.put(request, size)
        loop.post(self._hurry)
        return request

    def close(self) -> Latch:
        """Have the writer deliver what it holds and end, without waiting for that."""
        self.closing, self.capacity = True, 0
        if not self.ended.is_set:
            loop.post(functools.partial(self.handle, Event.ATTEMPT_DUE))
        return self.ended

    def disown(self) -> None:
        """In a forked child, end without a word: what the writer holds is the parent's to send."""
        self.inherited = self.closing = self.told = self.ended.is_set = True
        self.failure, self.capacity = None, 0

    def forget_columns(self) -> None:
        """Take note of a reset without waiting to be told of it."""
        self.schema = dataclasses.replace(self._first_schema)

    def tell(self) -> Error:
        """Why the writer takes no more, for a caller to raise."""
        if not self.failure:
            return WriterLost(_INHERITED if self.inherited else _CLOSED)
        self.told = True
        live.discard(self)
        if not self.has_opened:
            return type(self.failure)(str(self.failure))
        durable, rest = self.outbox.durable, self.undelivered
        error = type(self.failure)(
            f"{self.failure}; the first {durable:,} transitions of this writer are durable"
            + (f", and {rest:,} were not delivered" if rest else "")
        )
        error.durable = durable
        return error

    def report(self) -> None:
        """Say on standard error what was lost, unless a caller has been told."""
        if self.undelivered and not self.told:
            self.told = True
            lost = f"{self.undelivered:,} transitions were not delivered to session {self.name!r}"
            with contextlib.suppress(OSError, ValueError, AttributeError):  # It may be closed.
                sys.stderr.write(f"ilstd: {lost}: {self.failure}\n")
                sys.stderr.flush()
        live.discard(self)

    @_on_loop
    def handle(self, event: Event | None = None, error: Error | None = None) -> None:
        """Make the move for an event, if there is one, and go on with what is possible."""
        if event:
            self._move(event, error)

    @_on_loop
    def end_linger(self) -> None:
        """Send the rows in `pending`, once those before them have been answered."""
        self._lingered = True

    @_on_loop
    def _hurry(self) -> None:
        self._urgent = True

    @_on_loop
    def on_response(self, response: pb.IngestResponse) -> None:
        """See `lines.Rider`."""
        if response.HasField("refusal"):
            self._on_refusal(decode_refusal(response.refusal))
            return
        if has_schema := response.HasField("schema"):
            self.schema = decode_schema(response.schema, self._first_schema)
            if self.pending.fields:
                self.pending.put(Request())  # It parts the rows that were read by other columns.
                self._lingered = True
        if self.state is State.OPENING:
            self.outbox.opened(response)
            self._move(Event.OPENED)
        elif not has_schema and self.state is State.STREAMING:
            self.outbox.settle(response)
        elif not has_schema:  # It answers `close`.
            self._move(Event.STOPPED)

    @_on_loop
    def on_failure(self, error: Error, patience: float) -> None:
        """See `lines.Rider`."""
        began, acknowledged = self._began
        if self.state is State.STREAMING and (
            self.outbox.acknowledged > acknowledged or time.monotonic() - began > _RECOVERED_AFTER
        ):
            self._outage = None
        may_pass = patience == math.inf or self._may_pass(error)
        if may_pass and (self.is_named or not self._is_drained()):
            self._move(Event.BROKE, error)
        else:  # Once all is durable only a name needs freeing. The server evicts the rest in time.
            self._move(Event.STOPPED, None if self._is_drained() else error)

    def _on_refusal(self, error: Error) -> None:
        line = self._line
        assert line
        assert line.shard
        self.connection.shards = shards = line.shard.count
        if shards != self._shards and not line.serves(self.connection, self.name):
            self._move(Event.MOVED)
        else:
            self.on_failure(error, math.inf if isinstance(error, errors.Unavailable) else 0.0)

    def _may_pass(self, error: Error) -> bool:
        """Whether another attempt may get past a refusal."""
        if isinstance(error, errors.Unauthenticated):
            # An open writer holds transitions, so it also waits for a token yet to be issued.
            token = self.connection.token
            return token.renewable and (self.has_opened or token.headers != self._rights)
        if isinstance(error, errors.WrongShard | errors.LimitExceeded):
            # The shards may be changing in number, or its own broken stream may hold its place.
            return self.has_opened and self.state is State.OPENING
        return isinstance(error, errors.Superseded)

    def _is_drained(self) -> bool:
        outbox = self.outbox
        return self.closing and not (self.pending.fields or outbox.backlog or outbox.messages)

    def _move(self, event: Event, error: Error | None = None) -> None:
        if not (state := MOVES[self.state].get(event)):
            return
        self.state = state
        if state is State.STREAMING:
            self.has_opened = self.connection.reached = True
            self.answered.set()
        elif state is State.CLOSING:
            assert self._line
            self._line.send(self._handle, _CLOSE)
        else:
            if self._line:
                self._line.leave(self._handle)
            if state is State.OPENING:
                self._connect()
            elif state is State.AWAY:
                self._back_off(cast("Error", error))
            else:
                self._finish(error)

    def _connect(self) -> None:
        if self.connection.closed:
            raise Error("the client is closed")
        self._began = time.monotonic(), self.outbox.acknowledged
        self._shards = self.connection.shards
        self._line = line_for(self.connection, self.name)
        self._handle = self._line.join(self, self.outbox.opening)

    def _back_off(self, error: Error) -> None:
        """A writer that owes nothing waits for ever. The clock starts when it first does."""
        owed = bool(self.undelivered or self.pending.fields or self.closing or not self.has_opened)
        if not self._outage or owed != self._owed:
            self._outage = Outage(self.connection.retry_for if owed else math.inf)
        self._owed = owed
        if (pause := self._outage.next_pause(error)) is None:
            raise error
        # Attempts fall on common beats, so that the writers of a broken line share a new one.
        beat = 2.0 ** math.floor(math.log2(pause / 2))
        due = math.ceil((time.monotonic() + pause) / beat) * beat
        loop.call_at(due, functools.partial(self.handle, Event.ATTEMPT_DUE))

    def _finish(self, failure: Error | None) -> None:
        attached.discard(self)
        try:
            self._take()
        finally:
            if self.undelivered:  # With no failure, a thread added while another closed.
                failure = failure or WriterLost(_CLOSED)
                live.add(self)
            else:
                live.discard(self)
            self.failure, self.closing, self.capacity = self.failure or failure, True, 0
            for waited_for in (self.ended, self.answered, *self.outbox.clear()):
                waited_for.set()

    def _pump(self) -> None:
        """Do all that is possible now, but for encoding more than one message at a time."""
        outbox, pending, line = self.outbox, self.pending, self._line
        is_streaming = self.state is State.STREAMING
        if self.ended.is_set:
            if pending.fields:
                self._finish(None)
            return
        if pending.fields and not outbox.backlog:
            # A partial batch grows until the last is answered, so a busy server gets fewer.
            is_due = self._lingered and is_streaming and not outbox.messages
            if is_due or self._urgent or self.closing or pending.size >= FULL:
                self._take()
        has_advanced = self.has_opened and outbox.backlog and outbox.advance()
        if has_advanced and (outbox.backlog or pending.fields):
            loop.post(self.handle)  # Other writers get their turn in between.
        while is_streaming and line and (data := outbox.next_to_send(line.window)):
            line.send(self._handle, data)
        has_news = self.closing or (outbox.discontinuities and not self.warned)
        self.capacity = 0 if has_news else FULL
        if has_news and self._is_drained():
            if not self.keeps_name:
                outbox.check_repeated()
            self._move(Event.STOPPED if self.keeps_name else Event.DRAINED)

    def _take(self) -> None:
        self._urgent = self._lingered = False
        for entry in self.pending.take(loose=FEW_ROWS):
            self.outbox.accept(entry if type(entry) is Request else Request(entry))
