"""The client, its sessions and their writers, for asyncio.

Each method is that of `ilstd.Client`, `ilstd.Session` or `ilstd.Writer`, to be awaited. None blocks
the event loop, and none is tied to one loop.
"""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar

import ilstd
from ilstd import threads
from ilstd.interface import AddingMixin
from ilstd.routes import Tls, TokenSource
from ilstd.stream.intake import Intake
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import WriterLost
from ilstd_core.settings import Settings
from ilstd_proto.sessions import SessionInfo

__all__ = ["Client", "Session", "Writer", "connect"]

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")

# Queries that one event loop has under way. More would overlap more round trips, at a thread each.
_MOST_CALLS = 32
# A task that only adds lets others run this often: fairness against some 20 µs a time.
_ADDS_PER_TURN = 256
_slots: weakref.WeakKeyDictionary[object, asyncio.Semaphore] = weakref.WeakKeyDictionary()


class _Signal:
    """A future that another thread may complete, even after its task or its loop has gone."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.future: asyncio.Future[None] = self._loop.create_future()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._complete)

    def _complete(self) -> None:
        if not self.future.done():
            self.future.set_result(None)


async def _aside(work: Callable[[], _Result]) -> _Result:
    """Call `work` on a helper thread. If the task is cancelled, it makes no further attempt."""
    async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MOST_CALLS)):
        done = _Signal()
        job = threads.Job(work, done.set)
        threads.start(job)
        try:
            await done.future
        finally:
            job.abandoned = True
    return job.result()


def _awaited(
    method: Callable[Concatenate[Any, _Given], _Result],
) -> Callable[Concatenate[Any, _Given], Coroutine[Any, Any, _Result]]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: _Given.args, **kwargs: _Given.kwargs) -> _Result:
        return await _aside(functools.partial(method, self._blocking, *args, **kwargs))

    return call


def _fed(
    method: Callable[Concatenate[Any, _Given], _Result],
) -> Callable[Concatenate[Any, _Given], Coroutine[Any, Any, _Result]]:
    @functools.wraps(method)
    async def call(self: "Writer", /, *args: _Given.args, **kwargs: _Given.kwargs) -> Any:
        intake = self._opened()
        intake.calls += 1
        if intake.is_full or not intake.calls % _ADDS_PER_TURN:
            await intake.wait_for_room()
        values: Any = method(intake, *args, **kwargs)  # It accepts all the transitions, or none.
        return None if values is None else await values

    return call


class _Intake(Intake):
    """Where a blocking writer would wait, this returns something to await."""

    calls = 0

    @property
    def is_full(self) -> bool:
        return self._pending.size >= self._sender.capacity

    async def wait_for_room(self) -> None:
        await asyncio.sleep(0)
        while self.is_full:
            done = _Signal()
            self._ask_for_room(done.set)
            await done.future

    async def _exchange(
        self, rows: Batch | list[Any], prediction: Prediction, level: float, *, single: bool
    ) -> Any:
        done = _Signal()
        request = self._ask_for_values(rows, prediction, done.set)
        await done.future
        return self._answer(self._values_of(request), level, single=single)


class Writer:
    """From `Session.writer`. Enter it with `async with`, or await it and later its `close`.

    A cancelled `add` or `add_batch` has added nothing. A `step` or `replay` that is cancelled while
    it waits for its values is still learnt, once. A cancelled `flush` or `close` goes on.
    """

    def __init__(self, session: ilstd.Session, resume: str | None) -> None:
        self._session, self._resume = session, resume
        self._intake: _Intake | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._intake:
            opened = _Signal()
            intake = _Intake(*self._session._writer_arguments(self._resume), opened.set)
            await opened.future
            intake._check_opened()
            self._intake = intake
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        await self._close(after_error=kind is not None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a writer cannot be copied or pickled: send its session, and open another")

    @property
    def settings(self) -> Settings:
        """What the session was created with."""
        return self._session.settings

    @property
    def durable(self) -> int:
        """How many of this writer's transitions, from the first, have been acknowledged."""
        return self._intake.durable if self._intake else 0

    add = _fed(AddingMixin.add)
    add_batch = _fed(AddingMixin.add_batch)
    step = _fed(AddingMixin.step)
    replay = _fed(AddingMixin.replay)

    async def flush(self) -> None:
        """Wait until all that was added is durable and learnt."""
        intake, done = self._opened(), _Signal()
        request = intake._ask_for_flush(done.set)
        if not request.served:
            await done.future
        intake._check_served(request)

    async def close(self) -> None:
        """Flush, and free the writer's traces on the server."""
        await self._close(after_error=False)

    async def _close(self, *, after_error: bool) -> None:
        if intake := self._intake:
            done = _Signal()
            intake._ask_to_close(done.set, deliberate=not after_error)
            await done.future
            intake._check_closed(hides=after_error)

    def _opened(self) -> _Intake:
        if not self._intake:
            raise WriterLost("the writer is not open: await it, or enter it with `async with`")
        return self._intake


class Session:
    """From a `Client`. The two properties that ask the server are awaited too."""

    def __init__(self, blocking: ilstd.Session) -> None:
        self._blocking = blocking
        self.name = blocking.name

    def __repr__(self) -> str:
        return repr(self._blocking).replace("ilstd.", "ilstd.aio.", 1)

    @property
    def info(self) -> SessionInfo:
        """What the server last said of the session. `stats` brings it up to date."""
        return self._blocking.info

    @property
    def settings(self) -> Settings:
        """What the session was created with."""
        return self._blocking.settings

    @property
    def encoder(self) -> Awaitable[Encoder]:
        """The encoder as fitted so far, frozen."""
        return _aside(lambda: self._blocking.encoder)

    @property
    def columns(self) -> Awaitable[tuple[str, ...] | None]:
        """The names of the input's columns, or None if it has none."""
        return _aside(lambda: self._blocking.columns)

    def writer(self, *, resume: str | None = None) -> Writer:
        """A writer, which opens when it is entered or awaited. See `ilstd.Session.writer`."""
        return Writer(self._blocking, resume)

    value = _awaited(ilstd.Session.value)
    values = _awaited(ilstd.Session.values)
    action_values = _awaited(ilstd.Session.action_values)
    estimate = _awaited(ilstd.Session.estimate)
    estimates = _awaited(ilstd.Session.estimates)
    forecast = _awaited(ilstd.Session.forecast)
    forecasts = _awaited(ilstd.Session.forecasts)
    policy_value = _awaited(ilstd.Session.policy_value)
    coverage = _awaited(ilstd.Session.coverage)
    weights = _awaited(ilstd.Session.weights)
    stats = _awaited(ilstd.Session.stats)
    solve = _awaited(ilstd.Session.solve)
    reset = _awaited(ilstd.Session.reset)
    checkpoint = _awaited(ilstd.Session.checkpoint)
    save = _awaited(ilstd.Session.save)


class Client:
    """From `connect`. Enter it with `async with`, or await its `close`."""

    def __init__(self, blocking: ilstd.Client) -> None:
        self._blocking = blocking

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        await _aside(lambda: self._blocking._close(after_error=kind is not None))

    async def create_session(
        self, name: str, *, exist_ok: bool = False, **settings: Any
    ) -> Session:
        """Create a session or, if `exist_ok`, find one that has the same settings."""
        create = self._blocking.create_session
        return Session(await _aside(lambda: create(name, exist_ok=exist_ok, **settings)))

    async def session(self, name: str) -> Session:
        """An existing session."""
        return Session(await _aside(lambda: self._blocking.session(name)))

    async def sessions(self) -> list[Session]:
        """The sessions of every shard, in order of name."""
        return [Session(session) for session in await _aside(self._blocking.sessions)]

    async def restore_session(self, name: str, path: str | os.PathLike[str]) -> Session:
        """Create a session from a checkpoint file on this machine."""
        return Session(await _aside(lambda: self._blocking.restore_session(name, path)))

    async def merge_sessions(self, new_name: str, sources: Iterable[str | Session]) -> Session:
        """Create a session from the summed data of others with equal settings, and solve it."""
        given = [] if isinstance(sources, str) else sources
        names = [source.name if isinstance(source, Session) else source for source in given]
        return Session(await _aside(lambda: self._blocking.merge_sessions(new_name, names)))

    delete_session = _awaited(ilstd.Client.delete_session)
    wait_until_ready = _awaited(ilstd.Client.wait_until_ready)
    close = _awaited(ilstd.Client.close)


def connect(
    address: str = "127.0.0.1:50051",
    *,
    timeout: float = 30.0,
    retry_for: float | None = None,
    token: TokenSource = None,
    tls: Tls = None,
    proxy: str | None = None,
) -> Client:
    """Make a client, with the arguments of `ilstd.connect`. It connects on first use."""
    return Client(
        ilstd.connect(
            address, timeout=timeout, retry_for=retry_for, token=token, tls=tls, proxy=proxy
        )
    )
