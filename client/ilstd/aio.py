"""The client, its sessions and their writers, for asyncio.

Each method is that of `ilstd.Client`, `ilstd.Session` or `ilstd.Writer`, to be awaited. None blocks
the event loop, and none is tied to one loop.
"""

import asyncio
import contextlib
import functools
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar

import ilstd
from ilstd.network.routes import Tls, TokenSource
from ilstd.threads import Job, Latch
from ilstd.writer import BaseWriter
from ilstd_core.encoders.base import Encoder

__all__ = ["Client", "Session", "Writer", "connect"]

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")
_Method: TypeAlias = Callable[Concatenate[Any, _Given], _Result]
_Awaited: TypeAlias = Callable[Concatenate[Any, _Given], Coroutine[Any, Any, _Result]]

# Queries that one event loop has under way. More would overlap more round trips, at a thread each.
_MOST_CALLS = 32
# A task that only adds lets others run this often: fairness against some 20 µs a time.
_ADDS_PER_TURN = 256
_slots: weakref.WeakKeyDictionary[object, asyncio.Semaphore] = weakref.WeakKeyDictionary()


async def _wait(latch: Latch) -> None:
    """Wait for another thread to set `latch`, which it may do after this task or loop has gone."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(None))

    latch.then(wake)
    await future


async def _aside(work: Callable[[], _Result]) -> _Result:
    """Call `work` on a helper thread. If the task is cancelled, it makes no further attempt."""
    async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MOST_CALLS)):
        job = Job(work)
        try:
            await _wait(job.start())
        finally:
            job.abandoned = True
    return job.result()


def _awaited(method: _Method[_Given, _Result]) -> _Awaited[_Given, _Result]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: _Given.args, **kwargs: _Given.kwargs) -> _Result:
        return await _aside(lambda: method(self._blocking, *args, **kwargs))

    return call


def _giving_session(method: _Method[_Given, ilstd.Session]) -> _Awaited[_Given, "Session"]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: _Given.args, **kwargs: _Given.kwargs) -> Session:
        return Session(await _aside(lambda: method(self._blocking, *args, **kwargs)))

    return call


def _adding(method: _Method[_Given, _Result]) -> _Awaited[_Given, _Result]:
    @functools.wraps(method)
    async def call(self: "Writer", /, *args: _Given.args, **kwargs: _Given.kwargs) -> Any:
        self._check_opened()
        self._calls += 1
        if not self._calls % _ADDS_PER_TURN:
            await asyncio.sleep(0)
        while room := self._ask_for_room():
            await _wait(room)
        values: Any = method(self, *args, **kwargs)  # It accepts all the transitions, or none.
        return None if values is None else await values

    return call


class Writer(BaseWriter):
    """From `Session.writer`. Enter it with `async with`, or await it and later its `close`.

    A cancelled `add` or `add_batch` has added nothing. A `step` or `replay` that is cancelled while
    it waits for its values is still learnt, once. A cancelled `flush` or `close` goes on.
    """

    _calls = 0

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        await self._close(after_error=kind is not None)

    add = _adding(BaseWriter.add)  # type: ignore[assignment]
    add_batch = _adding(BaseWriter.add_batch)  # type: ignore[assignment]
    step = _adding(BaseWriter.step)
    replay = _adding(BaseWriter.replay)

    async def flush(self) -> None:
        """Wait until all that was added is durable and learnt."""
        self._check_opened()
        await self._flush()

    async def close(self) -> None:
        """Flush, and free the writer's traces on the server."""
        if self._sender.has_opened:
            await self._close(after_error=False)

    async def _after(self, latch: Latch, then: Callable[[], Any]) -> Any:
        await _wait(latch)
        return then()

    def _check_opened(self) -> None:
        if not self._sender.has_opened:
            raise ilstd.WriterLost("the writer is not open: await it, or use `async with`")


class Session:
    """From a `Client`. The two properties that ask the server are awaited too."""

    def __init__(self, blocking: ilstd.Session) -> None:
        self._blocking = blocking
        self.name = blocking.name

    def __repr__(self) -> str:
        return repr(self._blocking).replace("ilstd.", "ilstd.aio.", 1)

    @property
    def info(self) -> ilstd.SessionInfo:
        """What the server last said of the session. `stats` brings it up to date."""
        return self._blocking.info

    @property
    def settings(self) -> ilstd.Settings:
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
        return Writer(self._blocking._sender(resume))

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

    async def sessions(self) -> list[Session]:
        """The sessions of every shard, in order of name."""
        return [Session(session) for session in await _aside(self._blocking.sessions)]

    async def merge_sessions(self, new_name: str, sources: Iterable[str | Session]) -> Session:
        """Create a session from the summed data of others with equal settings, and solve it."""
        given = [] if isinstance(sources, str) else sources
        names = [source.name if isinstance(source, Session) else source for source in given]
        return Session(await _aside(lambda: self._blocking.merge_sessions(new_name, names)))

    create_session = _giving_session(ilstd.Client.create_session)
    session = _giving_session(ilstd.Client.session)
    restore_session = _giving_session(ilstd.Client.restore_session)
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
    return Client(ilstd.connect(**locals()))
