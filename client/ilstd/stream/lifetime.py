"""Closing writers: with their client, when they are dropped, and when the process ends or forks."""

import atexit
import contextlib
import math
import os
import signal
import sys
import threading
import time
from functools import partial

from ilstd.network.connection import Connection
from ilstd.network.routes import forks
from ilstd.stream.lines import close_idle, lines
from ilstd.stream.loop import loop
from ilstd.stream.sender import Sender, attached, live
from ilstd.stream.states import Event
from ilstd.threads import Latch, on_main_thread, register_at_fork
from ilstd_core.errors import Error, Unavailable

# An ending process gives up once nothing has been acknowledged for this many seconds. Longer would
# outlast more restarts of the server, and hold up more programs whose server is gone for good.
EXIT_PATIENCE = 10.0
# Supervisors kill a process that outlives SIGTERM for long (Docker after 10 s), and it must have
# said what was lost by then.
_SIGNAL_PATIENCE = 5.0
_PAUSE_WITHIN = 2.0
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_outlasters: list[threading.Thread] = []
_forked: list[Latch] = []  # The loop waits for these while a fork is under way.


def begin(sender: Sender) -> None:
    """Start a writer, and see to it that it is closed before the process ends."""
    if sys.is_finalizing():
        raise Error("a writer cannot be opened while the process is ending")
    sender.connection.check()
    if os.getpid() != 1:  # Only a signal that would kill the process anyway is caught.
        _replace_handlers(signal.SIG_DFL, _on_signal)
    if not _outlasters and _is_forked_worker():
        _outlasters.append(thread := threading.Thread(target=_outlast_worker, daemon=False))
        thread.start()
    loop.start()
    live.add(sender)
    loop.post(partial(sender.handle, Event.ATTEMPT_DUE))


def unwatch() -> None:
    """Give the signals back, if no writer needs them."""
    if not live:
        _replace_handlers(_on_signal, signal.SIG_DFL)


def close_all(connection: Connection, *, only_report: bool) -> Error | None:
    """Close a client's writers side by side, and report the losses that nobody has heard of.

    Unless `only_report`, the first is returned instead, for the caller to raise.
    """
    senders = [sender for sender in live.copy() if sender.connection is connection]
    for ended in [sender.close() for sender in senders]:
        ended.wait()
    unheard = [sender for sender in senders if sender.undelivered and not sender.told]
    loss = unheard[0].tell() if unheard and not only_report else None
    for sender in senders:
        sender.report()
    if lines:
        loop.post(close_idle)
    unwatch()
    return loss


def _end_all(patience: float, limit: float = math.inf) -> None:
    """Deliver what can be, for as long as the servers make progress, and report the rest."""
    senders, deadline = live.copy(), time.monotonic() + limit
    try:
        for ended in [sender.close() for sender in senders]:
            before = -1
            while not ended.is_set and before < (now := sum(s.outbox.durable for s in senders)):
                ended.wait(min(patience, deadline - time.monotonic()))
                before = now
            if not ended.is_set:
                break
    finally:  # Also after a second Ctrl-C.
        cause = Unavailable("the process ended before the server answered")
        for sender in senders:
            loop.post(partial(sender.handle, Event.STOPPED, cause))
        if senders or lines:
            loop.post(close_idle)
            loop.post((stopped := Latch()).set)
            stopped.wait(_SIGNAL_PATIENCE)
        for sender in senders:
            sender.report()


class _AfterExitHandlers:
    """`atexit` keeps its handlers' arguments until all have run, so this one's finaliser comes
    last. A handler of the user's may thus use a writer, whenever it was registered."""

    exiting = False

    def __del__(self) -> None:
        if self.exiting:
            _end_all(EXIT_PATIENCE)


def _replace_handlers(old: object, new: "signal._HANDLER") -> None:
    for number in _ENDING_SIGNALS:
        if on_main_thread() and signal.getsignal(number) is old:
            with contextlib.suppress(ValueError):  # This is not the main interpreter.
                signal.signal(number, new)


def _on_signal(number: int, _frame: object) -> None:
    if signal.getsignal(number) is not _on_signal:
        return  # A later handler has called the one that it replaced, and decides for itself.
    signal.signal(number, signal.SIG_DFL)  # So that a second signal kills at once.
    try:
        _end_all(_SIGNAL_PATIENCE, limit=_SIGNAL_PATIENCE)
    finally:
        signal.raise_signal(number)


def _is_forked_worker() -> bool:
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process() and module.get_start_method(True) != "spawn")


def _outlast_worker() -> None:
    """A forked worker of `multiprocessing` runs no exit handlers, but it waits for its threads."""
    threading.main_thread().join()
    while others := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive() and not thread.daemon and thread not in _outlasters
    ]:
        others[0].join()
    _end_all(EXIT_PATIENCE)


def _before_fork() -> None:
    """gRPC prepares for a fork, so that the child can use it, only if no thread is in it."""

    def pause() -> None:
        riders = [rider for line in lines.copy() for rider in line.close()]
        paused.set()
        forked.wait(_SIGNAL_PATIENCE)  # An interrupt may have cut the forking thread's hooks short.
        for rider in riders:
            rider.handle(Event.MOVED)

    if loop.running.locked():
        paused, forked = Latch(), Latch()
        _forked.append(forked)
        loop.post(pause)
        if not paused.wait(_PAUSE_WITHIN):
            forks.busy.add(id(loop))


def _after_fork_in_parent() -> None:
    forks.busy.discard(id(loop))
    while _forked:
        _forked.pop().set()


def _after_fork_in_child() -> None:
    for sender in live:
        sender.disown()
    forks.inherited += [*live, *lines]
    for parents in (live, attached, lines, _forked, _outlasters):
        parents.clear()
    unwatch()


# Registered now, since a writer may first be opened by an exit handler.
atexit.register(setattr, _AfterExitHandlers(), "exiting", True)
register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
