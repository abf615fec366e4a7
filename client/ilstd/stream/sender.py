"""The I/O of one writer: it feeds events to the table in `states`, and carries out the actions."""

import contextlib
import copy
import dataclasses
import functools
import math
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import grpc

from ilstd import threads
from ilstd.connection import Connection, Outage
from ilstd.pending import FULL, Pending
from ilstd.stream.lines import Line, line_for
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Outbox, Request
from ilstd.stream.packing import FEW_ROWS
from ilstd.stream.states import Action, Event, State, move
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
from ilstd_proto.observations import decode_schema
from ilstd_proto.status import decode_refusal
from ilstd_proto.v1 import evaluator_pb2 as pb

# Rows that nobody waits for are gathered for at least and at most this many seconds, and for this
# long for each writer in the last round. Shorter would cut the lag, and cost more frames and ticks.
_LINGER, _LONGEST_LINGER, _LINGER_PER_WRITER = 0.002, 0.025, 0.001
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
        except Error as error:
            self._happen(Event.GAVE_UP, error)
        except Exception as fault:
            self._happen(Event.GAVE_UP, Error(f"the writer could not go on: {fault!r}"))

    return run  # type: ignore[return-value]


class _Rounds:
    """Sends the rows that all of a process's writers have gathered at one time, so in one frame."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._senders: deque[Sender] = deque()
        self._is_due, self._linger = False, 0.0

    def enter(self, sender: "Sender") -> None:
        """Have a sender look at its rows in the next round. Safe from any thread."""
        self._senders.append(sender)
        if not self._is_due:
            try:
                self._is_due = True
                loop.post(self._wait)
            except BaseException:
                self._is_due = False  # So that the next row does it.
                raise

    def _wait(self) -> None:
        loop.call_at(time.monotonic() + max(_LINGER, self._linger), self._go)

    def _go(self) -> None:
        self._is_due = False
        count = len(self._senders)
        self._linger = min(count * _LINGER_PER_WRITER, _LONGEST_LINGER)
        for _ in range(count):
            self._senders.popleft().end_linger()


rounds = _Rounds()


class Sender:
    """Callers append to `pending` and post to the loop. All else happens on the loop's thread."""

    live: ClassVar[set["Sender"]] = set()
    """Those that have not ended, or whose loss of transitions nobody has been told of."""
    attached: ClassVar[set["Sender"]] = set()
    """Those that have not ended, and that queries wait for."""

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
        self.connection, self.name, self.uid = connection, name, uid
        writer = resume or uuid.uuid4().hex
        opening = pb.OpenWriter(name=name, uid=uid, writer_id=writer, lasting=bool(resume))
        self.pending, self._first_schema = Pending(settings), settings.encoding.schema
        self.schema = self._first_schema
        """The session's columns, as the server last said. Each saying is a new object."""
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

        self._line: Line | None = None
        self._handle = self._shards = 0
        self._outage: Outage | None = None
        self._urgent = self._lingered = self._owed = False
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
        """Make an attempt to open the writer."""
        self._happen(Event.ATTEMPT_DUE)

    @_entry
    def wake(self) -> None:
        """Go on with what is possible."""

    @_entry
    def end_linger(self) -> None:
        """Send the rows in `pending`, once those before them have been answered."""
        self._lingered = True

    @_entry
    def hurry(self) -> None:
        """Take all of `pending` as soon as there is room, since a caller waits."""
        self._urgent = True

    @_entry
    def abandon(self, cause: Error) -> None:
        """End now, with whatever is still undelivered."""
        self._happen(Event.GAVE_UP, cause)

    @_entry
    def move(self) -> None:
        """Open the writer again on another stream."""
        self._happen(Event.MOVED)

    def forget_columns(self) -> None:
        """Take note of a reset without waiting to be told of it. Safe from any thread."""
        self.schema = dataclasses.replace(self._first_schema)

    @_entry
    def on_response(self, response: pb.IngestResponse) -> None:
        """See `lines.Rider`."""
        if response.HasField("refusal"):
            self._on_refusal(decode_refusal(response.refusal))
            return
        is_open = self.state is State.STREAMING or self.state is State.CLOSING
        if response.HasField("schema"):
            self.schema = decode_schema(response.schema, self._first_schema)
            if self.pending.fields:
                self.pending.put(Request())  # It parts the rows that were read by other columns.
                self._lingered = True
        elif is_open:
            self._happen(Event.ACKNOWLEDGED, response)
        if not is_open:
            try:
                self.outbox.opened(response)
            except WriterLost as error:
                self._happen(Event.ROLLED_BACK, error)
            else:
                self._happen(Event.OPENED)

    @staticmethod
    def on_end(senders: list["Sender"], failure: grpc.RpcError | None) -> None:
        """See `lines.Rider`."""
        connection = senders[0].connection
        for sender in senders:
            sender._line = None

        def diagnose() -> None:
            error: Error = Unavailable(f"{connection.address} ended the stream")
            patience = math.inf
            try:
                if connection.closed:
                    error, patience = Error("the client is closed"), 0.0
                elif failure:
                    error, patience = connection.diagnose(failure)
            except Exception as fault:
                error, patience = Error(f"no token could be had: {fault!r}"), 0.0
            for sender in senders:
                loop.post(functools.partial(sender._on_failure, copy.copy(error), patience))

        threads.start(diagnose)  # That may read a file, or call the user's function for a token.

    def _on_refusal(self, error: Error) -> None:
        line, connection = self._line, self.connection
        assert line
        assert line.shard
        connection.shards = line.shard.count
        if self._shards != connection.shards and not line.reaches(self.name, self._shards):
            self._happen(Event.MOVED)
        else:
            self._leave()
            self._on_failure(error, math.inf if isinstance(error, Unavailable) else 0.0)

    @_entry
    def _on_failure(self, error: Error, patience: float) -> None:
        began, acknowledged = self._began
        if self.state is State.STREAMING and (
            self.outbox.acknowledged > acknowledged or time.monotonic() - began > _RECOVERED_AFTER
        ):
            self._outage = None
        # An open writer holds transitions, so it also waits for a token that is yet to be issued.
        token = self.connection.token
        awaits_token = token.renewable and (self.opened or token.headers != self._rights)
        may_pass = Superseded | Unauthenticated if awaits_token else Superseded
        if patience == math.inf or isinstance(error, may_pass):
            self._happen(Event.BROKE, error)
        elif isinstance(error, WrongShard | LimitExceeded):
            self._happen(Event.TURNED_AWAY, error)
        else:
            self._happen(Event.REFUSED, error)

    def _happen(self, event: Event, detail: Any = None) -> None:
        self.state, action = move(self.state, event)
        match action:
            case Action.SETTLE:
                self.outbox.settle(detail)
            case Action.CONNECT:
                self._connect()
            case Action.RESUME:
                self.opened = self.connection.reached = True
                self._release_opener()
            case Action.BACK_OFF:
                self._back_off(detail)
            case Action.SEND_CLOSE:
                if self._line:
                    self._line.send(self._handle, _CLOSE)
            case Action.FINISH:
                self._finish(detail if self.state is State.FAILED else None)

    def _connect(self) -> None:
        connection = self.connection
        self._leave()
        if connection.closed:
            self._happen(Event.GAVE_UP, Error("the client is closed"))
            return
        self._began = time.monotonic(), self.outbox.acknowledged
        self._shards = connection.shards
        self._line = line_for(connection.route, connection.token.headers, self.name, self._shards)
        self._handle = self._line.join(self, self.outbox.opening())

    def _leave(self) -> None:
        if self._line:
            self._line.leave(self._handle)
            self._line = None

    def _back_off(self, error: Error) -> None:
        """A writer that owes nothing waits for ever. The clock starts when it first does."""
        owed = bool(self.undelivered or self.pending.fields or not self.opened)
        if not self._outage or owed != self._owed:
            self._outage = Outage(self.connection.retry_for if owed else math.inf)
        self._owed = owed
        if (pause := self._outage.next_pause(error)) is None:
            self._happen(Event.GAVE_UP, error)
        else:
            # Attempts fall on common beats, so that the writers of a broken line share a new one.
            beat = 2.0 ** math.floor(math.log2(pause / 2))
            loop.call_at(math.ceil((time.monotonic() + pause) / beat) * beat, self.start)

    def _finish(self, failure: Error | None) -> None:
        self.capacity = 0
        self.attached.discard(self)
        self._leave()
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
        if (pending.fields or self.announced) and not outbox.backlog:
            # A partial batch grows until the last is answered, so a busy server gets fewer.
            is_due = self._lingered and self.state is State.STREAMING and not outbox.unacknowledged
            if is_due or self._urgent or pending.size >= FULL:
                self._take()
        if self.opened and outbox.can_advance():
            outbox.advance()
            if outbox.can_advance() or (pending.fields and not outbox.backlog):
                loop.post(self.wake)  # Other writers get their turn in between.
        if outbox.drained:
            self._happen(Event.DETACHED if self.detach else Event.DRAINED)
        while (line := self._line) and self.state is State.STREAMING:
            if not (data := outbox.next_to_send(line.window)):
                break
            line.send(self._handle, data)
        has_news = self.closing or self.finished or (outbox.discontinuities and not self.warned)
        self.capacity = 0 if has_news else FULL

    def _take(self) -> None:
        self.announced = self._urgent = self._lingered = False
        taken = self.pending.take(loose=FEW_ROWS)
        self.outbox.accept([r if type(r) is Request else Request(batch=r) for r in taken])
