"""Closing writers: with their client, when they are dropped, and when the process ends or forks."""

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType

from ilstd import routes
from ilstd.connection import Connection
from ilstd.stream.lines import lines, release
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Request, Until
from ilstd.stream.sender import Sender, rounds
from ilstd.threads import Latch
from ilstd_core.errors import Error, Unavailable

# An ending process gives up once nothing has been acknowledged for this many seconds. Longer would
# outlast more restarts of the server, and hold up more programs whose server is gone for good.
EXIT_PATIENCE = 10.0
# Supervisors kill a process that outlives SIGTERM for long (Docker after 10 s), and it must have
# said what was lost by then.
_SIGNAL_PATIENCE = 5.0
_PAUSE_WITHIN = 2.0
_OUTLASTER = "ilstd-exit"
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def begin(sender: Sender) -> None:
    """Start a writer, and see to it that it is closed before the process ends."""
    if sys.is_finalizing():
        raise Error("a writer cannot be opened while the process is ending")
    sender.connection.check()
    _process.watch()
    loop.start()
    Sender.live.add(sender)
    loop.post(sender.start)


def unwatch() -> None:
    """Give the signals back, if no writer needs them."""
    if not Sender.live and threading.current_thread() is threading.main_thread():
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, signal.SIG_DFL)


def request_close(sender: Sender, notify: Callable[[], object]) -> None:
    """Have a writer deliver what it holds and end, then call `notify`. This does not wait."""
    sender.closing, sender.capacity = True, 0
    if sender.finished or sender.inherited:
        notify()
    else:
        loop.post(partial(_ask_on_loop, sender, Request(Until.CLOSED, notify=notify)))


def _ask_on_loop(sender: Sender, request: Request) -> None:
    sender.pending.put(request)
    sender.hurry()


def catch_up(senders: list[Sender]) -> None:
    """Wait until these writers have delivered what they hold, or have failed."""
    latches = []
    for sender in senders:
        latches.append(done := Latch())
        loop.post(partial(_ask_on_loop, sender, Request(Until.ACKNOWLEDGED, notify=done.set)))
    for done in latches:
        done.wait()


def drop(sender: Sender) -> None:
    """Close a writer that nothing refers to any more."""
    if not sender.inherited:
        request_close(sender, sender.report)


def close_all(connection: Connection, *, only_report: bool) -> Error | None:
    """Close a client's writers side by side, and report the losses that nobody has heard of.

    Unless `only_report`, the first is returned instead, for the caller to raise.
    """
    senders = [sender for sender in Sender.live.copy() if sender.connection is connection]
    for ended in _close_each(senders):
        ended.wait()
    unheard = [sender for sender in senders if sender.undelivered and not sender.told]
    loss = unheard[0].tell() if unheard and not only_report else None
    for sender in senders:
        sender.report()
    unwatch()
    return loss


def _close_each(senders: list[Sender]) -> list[Latch]:
    latches = [Latch() for _ in senders]
    for sender, latch in zip(senders, latches, strict=True):
        request_close(sender, latch.set)
    return latches


def end_all(patience: float, limit: float = float("inf")) -> None:
    """Deliver what can be, for as long as the servers make progress, and report the rest."""
    senders, deadline = list(Sender.live.copy()), time.monotonic() + limit
    try:
        for ended in _close_each(senders):
            before = -1
            while not ended.is_set and before < (now := sum(s.outbox.durable for s in senders)):
                ended.wait(max(0, min(patience, deadline - time.monotonic())))
                before = now
            if not ended.is_set:
                break
    finally:  # Also after a second Ctrl-C.
        cause, abandoned = Unavailable("the process ended before the server answered"), Latch()
        for sender in senders:
            loop.post(partial(sender.abandon, cause))
        if senders or lines:
            loop.post(partial(release, None))
            loop.post(abandoned.set)
            abandoned.wait(_SIGNAL_PATIENCE)
        for sender in senders:
            sender.report()


class _AfterExitHandlers:
    """`atexit` keeps its handlers' arguments until all have run, so this one's finaliser comes
    last. A handler of the user's may thus use a writer, whenever it was registered."""

    def __init__(self) -> None:
        self.exiting = False

    def __del__(self) -> None:
        if self.exiting:
            end_all(EXIT_PATIENCE)


class _Process:
    """The hooks on this process's end and forks."""

    def __init__(self) -> None:
        self._watching = False
        self._resume: list[Latch] = []
        self._inherited: list[object] = []
        # Registered now, since a writer may first be opened by an exit handler.
        atexit.register(setattr, _AfterExitHandlers(), "exiting", True)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._pause, after_in_parent=self._carry_on, after_in_child=self._disown
            )

    def watch(self) -> None:
        """Cover the ends that run no exit handlers."""
        # Only a signal that would kill the process anyway is caught. Process 1 ignores these.
        if threading.current_thread() is threading.main_thread() and os.getpid() != 1:
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    with contextlib.suppress(ValueError):  # This is not the main interpreter.
                        signal.signal(number, _on_signal)
        multiprocessing = sys.modules.get("multiprocessing")
        if (
            not self._watching
            and multiprocessing
            and multiprocessing.parent_process()
            and multiprocessing.get_start_method(allow_none=True) != "spawn"
        ):
            threading.Thread(target=_outlast_worker, name=_OUTLASTER, daemon=False).start()
            self._watching = True

    def _pause(self) -> None:
        """gRPC prepares for a fork, so that the child can use it, only if no thread is in it."""
        if not loop.running.locked():
            return
        paused, resume = Latch(), Latch()
        self._resume.append(resume)
        loop.post(partial(_pause_on_loop, paused, resume))
        if not paused.wait(_PAUSE_WITHIN):
            routes.forks.busy[id(self)] = self

    def _carry_on(self) -> None:
        routes.forks.busy.pop(id(self), None)
        while self._resume:
            self._resume.pop().set()

    def _disown(self) -> None:
        for sender in Sender.live:
            sender.inherited, sender.capacity = True, 0
        # Destroying the parent's calls here would touch connections that are still the parent's.
        self._inherited += [*Sender.live, *lines]
        Sender.live.clear()
        Sender.attached.clear()
        lines.clear()
        rounds.clear()
        self._resume.clear()
        self._watching = False
        unwatch()


def _outlast_worker() -> None:
    """A forked worker of `multiprocessing` runs no exit handlers, but it waits for its threads."""
    threading.main_thread().join()
    while others := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive() and not thread.daemon and thread.name != _OUTLASTER
    ]:
        others[0].join()
    end_all(EXIT_PATIENCE)


def _pause_on_loop(paused: Latch, resume: Latch) -> None:
    riders = [rider for line in lines.copy() for rider in line.close()]
    paused.set()
    resume.wait(_SIGNAL_PATIENCE)  # An interrupt may have cut the forking thread's hooks short.
    for rider in riders:
        rider.move()


def _on_signal(number: int, _frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_signal:
        return  # A later handler has called the one that it replaced, and decides for itself.
    signal.signal(number, signal.SIG_DFL)  # So that a second signal kills at once.
    try:
        end_all(_SIGNAL_PATIENCE, limit=_SIGNAL_PATIENCE)
    finally:
        signal.raise_signal(number)


_process = _Process()
