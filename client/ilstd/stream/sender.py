"""The I/O of one writer: it feeds events to the table in `states`, and carries out the actions."""

import contextlib
import functools
import math
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import grpc

from ilstd import threads
from ilstd.connection import Connection, Outage
from ilstd.pending import FULL, Pending
from ilstd.stream import streams
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Outbox, Request
from ilstd.stream.states import Action, Event, State, move
from ilstd_core.data.batch import Batch
from ilstd_core.errors import (
    Error,
    LimitExceeded,
    Superseded,
    Unauthenticated,
    Unavailable,
    WriterLost,
    WrongShard,
)
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto.v1 import evaluator_pb2 as pb

# Rows that nobody waits for are gathered for this long, and a process sends such partial batches
# no closer together than this. Shorter would cut the lag of a lone writer, and cost more messages.
_LINGER = 0.002
# However many writers wait for their turn, none waits longer than this.
_LONGEST_LINGER = 0.1
# After an answer, such rows also wait for this many round trips, up to this many seconds. A crowd's
# rows then queue in their writers, not ahead of the server's queries. More delays a lone writer.
_REST_TRIPS, _LONGEST_REST = 3, 0.5
# A stream that lasted this many seconds ends an outage, even if it had nothing to carry.
_RECOVERED_AFTER = 1.0
_CLOSE = pb.IngestRequest(close={}).SerializeToString()

_Method = TypeVar("_Method", bound=Callable[..., None])


def _entry(method: _Method) -> _Method:
    """Mark a method that the loop calls. What it made possible is then done, and a fault in it
    fails this writer, so that no caller waits for ever."""

    @functools.wraps(method)
    def run(self: "Sender", *arguments: Any) -> None:
        try:
            method(self, *arguments)
            self._pump()
        except Exception as fault:
            self._happen(Event.GAVE_UP, Error(f"the writer could not go on: {fault!r}"))

    return run  # type: ignore[return-value]


class Sender:
    """Callers append to `pending` and post to the loop. All else happens on the loop's thread."""

    live: ClassVar[set["Sender"]] = set()
    """Those that have not ended, or whose loss of transitions nobody has been told of."""
    _last_partial: ClassVar[float] = 0.0

    def __init__(
        self,
        connection: Connection,
        name: str,
        uid: str,
        settings: Settings,
        limits: Limits,
        resume: str | None,
        on_open: Callable[[], object],
    ) -> None:
        self.connection, self.name = connection, name
        opening = pb.OpenWriter(name=name, uid=uid, writer_id=resume or uuid.uuid4().hex)
        # A later run skips by the batch's number, so its batches must be cut as these were.
        self.pending = Pending(settings, joins=resume is None)
        self.outbox = Outbox(opening, settings, limits)
        self.state = State.NEW
        self.failure: Error | None = None
        self.opened = self.finished = False
        self._on_open = [on_open]  # Called once the server has answered, or the writer has failed.
        self.capacity = FULL
        """The size of `pending` from which a caller must ask before it adds: 0 if there is news."""
        self.announced = False
        """Whether the loop knows that `pending` holds something."""

        # Written by callers.
        self.closing = self.warned = self.told = self.inherited = False
        self.detach = resume is not None
        """Whether the server is to keep the writer when it ends."""

        self._stream: streams.Stream | None = None
        self._outage: Outage | None = None
        self._urgent = self._lingering = self._lingered = self._close_due = self._owed = False
        self._sent_at = self._round_trip = self._rests_until = 0.0
        self._began, self._rights = (0.0, 0), connection.token.headers

    @property
    def undelivered(self) -> int:
        """How many accepted transitions are not known to be durable."""
        return self.outbox.accepted - self.outbox.durable

    def tell(self) -> Error:
        """Why the writer takes no more, for a caller to raise."""
        if self.inherited:
            return WriterLost(
                "this writer was opened before a fork, and belongs to the parent process: call "
                "session.writer() in the child"
            )
        if not self.failure:
            return WriterLost("the writer is closed")
        self.told = True
        self.live.discard(self)
        if not self.opened:
            return self.failure
        durable, rest = self.outbox.durable, self.undelivered
        error = type(self.failure)(
            f"{self.failure}; the first {durable:,} transitions of this writer are durable"
            + (f", and {rest:,} were not delivered" if rest else "")
        )
        error.durable = durable
        return error

    def report(self) -> None:
        """Say on standard error what was lost, unless a caller has been told."""
        if self.finished:
            if self.undelivered and not self.told:
                self.told = True
                with contextlib.suppress(OSError, ValueError, AttributeError):  # It may be closed.
                    sys.stderr.write(
                        f"ilstd: {self.undelivered:,} transitions were not delivered to session "
                        f"{self.name!r}: {self.failure}\n"
                    )
                    sys.stderr.flush()
            self.live.discard(self)

    @_entry
    def start(self) -> None:
        """Open the first stream."""
        self._happen(Event.ATTEMPT_DUE)

    @_entry
    def wake(self) -> None:
        """Look at `pending`, where rows may wait a little for more."""

    @_entry
    def hurry(self) -> None:
        """Take all of `pending` as soon as there is room, since a caller waits."""
        self._urgent = True

    @_entry
    def abandon(self, cause: Error) -> None:
        """End now, with whatever is still undelivered."""
        self._happen(Event.GAVE_UP, cause)

    @_entry
    def on_writable(self) -> None:
        """See `streams.Listener`."""

    @_entry
    def on_message(self, data: bytes) -> None:
        """See `streams.Listener`."""
        response, outbox = pb.IngestResponse.FromString(data), self.outbox
        if self.state in (State.STREAMING, State.CLOSING):
            self._happen(Event.ACKNOWLEDGED, response)
        elif response.sequence >= outbox.acknowledged:
            self._happen(Event.OPENED, response)
        else:
            lost = outbox.roll_back(response.sequence)
            cause = (
                f"the server has lost {lost:,} transitions that it had acknowledged, as it does "
                "when it is restored from a backup"
            )
            self._happen(Event.ROLLED_BACK, WriterLost(cause))

    @_entry
    def on_end(self, status: streams.Status) -> None:
        """See `streams.Listener`."""
        self._stream, connection = None, self.connection
        began, acknowledged = self._began
        if self.state is State.STREAMING and (
            self.outbox.acknowledged > acknowledged or time.monotonic() - began > _RECOVERED_AFTER
        ):
            self._outage = None
        if connection.closed:
            self._happen(Event.GAVE_UP, Error("the client is closed"))
        elif status.code() is grpc.StatusCode.OK:
            self._happen(Event.BROKE, Unavailable(f"{connection.address} ended the stream"))
        else:  # Finding the cause may read a file, or call the user's function for a token.
            threads.start(functools.partial(self._diagnose, status))

    def _diagnose(self, status: streams.Status) -> None:
        try:
            error, patience = self.connection.diagnose(status)
        except Exception as fault:
            error, patience = Error(f"no token could be had: {fault!r}"), 0.0
        # An open writer holds transitions, so it also waits for a token that is yet to be issued.
        token = self.connection.token
        awaits_token = token.renewable and (self.opened or token.headers != self._rights)
        may_pass = Superseded | Unauthenticated if awaits_token else Superseded
        if patience == math.inf or isinstance(error, may_pass):
            event = Event.BROKE
        elif isinstance(error, WrongShard | LimitExceeded):
            event = Event.TURNED_AWAY
        else:
            event = Event.REFUSED
        loop.post(functools.partial(self._report_event, event, error))

    @_entry
    def _report_event(self, event: Event, detail: Any = None) -> None:
        self._happen(event, detail)

    def _happen(self, event: Event, detail: Any = None) -> None:
        self.state, action = move(self.state, event)
        match action:
            case Action.SETTLE:
                self.outbox.settle(detail)
                self._rest()
            case Action.CONNECT:
                self._connect()
            case Action.RESUME:
                self.opened = self.connection.reached = True
                self.outbox.opened(detail)
                self._release_opener()
            case Action.BACK_OFF:
                self._back_off(detail)
            case Action.SEND_CLOSE:
                self._close_due = True
            case Action.FINISH:
                self._finish(detail if self.state is State.FAILED else None)

    def _connect(self) -> None:
        connection = self.connection
        if connection.closed:
            self._happen(Event.GAVE_UP, Error("the client is closed"))
            return
        self._began = time.monotonic(), self.outbox.acknowledged
        line = streams.line_for(connection.route, connection.key)
        headers = connection.headers(self.name)
        self._stream = streams.Stream(line, connection.key, headers, self.outbox.opening(), self)

    def _back_off(self, error: Error) -> None:
        """A writer that owes nothing waits for ever. The clock starts when it first does."""
        owed = bool(self.undelivered or self.pending.fields or not self.opened)
        if not self._outage or owed != self._owed:
            self._outage = Outage(self.connection.retry_for if owed else math.inf)
        self._owed = owed
        if (pause := self._outage.next_pause(error)) is None:
            self._happen(Event.GAVE_UP, error)
        else:
            attempt = functools.partial(self._report_event, Event.ATTEMPT_DUE)
            loop.call_at(time.monotonic() + pause, attempt)

    def _finish(self, failure: Error | None) -> None:
        self.capacity = 0
        if self._stream:
            self._stream.cancel()
            self._stream = None
        try:
            self._take()
        finally:
            if self.undelivered:  # With no failure, a thread added while another closed.
                failure = failure or WriterLost("the writer is closed")
                self.live.add(self)
            else:
                self.live.discard(self)
            self.failure, self.finished = self.failure or failure, True
            for request in self.outbox.clear():
                request.end(served=False)
            self._release_opener()

    def _release_opener(self) -> None:
        if self._on_open:
            self._on_open.pop()()

    def _pump(self) -> None:
        """Do all that is possible now, but for encoding more than one message at a time."""
        outbox, pending = self.outbox, self.pending
        if self.finished:
            if pending.fields:
                self._finish(None)
            return
        if pending.fields and not outbox.backlog:
            # A partial batch grows until the last is answered, so a busy server gets fewer.
            is_due = self._lingered and self.state is State.STREAMING and not outbox.unacknowledged
            if is_due or self._urgent or pending.size >= FULL:
                self._take()
            elif not (self._lingering or self._lingered or outbox.unacknowledged):
                self._linger()
        elif not pending.fields and self.announced:  # The rows had been taken already.
            self.announced = False
            if pending.fields:
                loop.post(self.wake)
        if self.opened and outbox.can_advance():
            outbox.advance()
            if outbox.can_advance() or (pending.fields and not outbox.backlog):
                loop.post(self.wake)  # Other writers get their turn in between.
        if outbox.drained:
            self._happen(Event.DETACHED if self.detach else Event.DRAINED)
        self._send()
        has_news = self.closing or self.finished or (outbox.discontinuities and not self.warned)
        self.capacity = 0 if has_news else FULL

    def _take(self) -> None:
        self.announced = self._urgent = self._lingered = False
        taken = self.pending.take()
        self.outbox.accept(Request(batch=r) if isinstance(r, Batch) else r for r in taken)

    def _send(self) -> None:
        if not (self._stream and self._stream.writable):
            return
        if self._close_due:
            self._stream.send(_CLOSE, last=True)
        elif self.state is State.STREAMING and (data := self.outbox.next_to_send()):
            self._stream.send(data)
            self._sent_at = time.monotonic()

    def _rest(self) -> None:
        """Go by the shorter of two round trips, since one alone may have met a refinement."""
        now, before = time.monotonic(), self._round_trip
        self._round_trip = now - self._sent_at
        self._rests_until = now + min(_REST_TRIPS * min(before, self._round_trip), _LONGEST_REST)

    def _linger(self) -> None:
        now, self._lingering = time.monotonic(), True
        due = min(max(now, Sender._last_partial) + _LINGER, now + _LONGEST_LINGER)
        Sender._last_partial = due
        loop.call_at(max(due, self._rests_until), self._end_linger)

    @_entry
    def _end_linger(self) -> None:
        self._lingering, self._lingered = False, bool(self.pending.fields)
