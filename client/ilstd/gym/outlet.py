"""Where a wrapper's transitions go, on lanes that nothing else uses."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from ilstd.interface import AddingMixin
from ilstd.session import Session

if TYPE_CHECKING:  # An agent that only streams never loads numba.
    from ilstd.evaluator import Evaluator

Target: TypeAlias = "Session | Evaluator"

# An Evaluator has one set of lanes. Wrappers take theirs from here up, clear of the caller's own.
_FIRST_LANE = 2**30


class Outlet(NamedTuple):
    """A writer or an Evaluator, a lane of it for each environment, and how to let go of them."""

    feed: AddingMixin
    lanes: list[int]
    flush: Callable[[], None]
    close: Callable[[], None]


class _Pool:
    """An Evaluator's lanes for wrappers. Returned ones are lent again, so memory stays level."""

    def __init__(self, first: int) -> None:
        self._next = first
        self.free: list[int] = []

    def take(self) -> int:
        if self.free:
            return self.free.pop()
        self._next += 1
        return self._next - 1


_pools: WeakKeyDictionary[AddingMixin, _Pool] = WeakKeyDictionary()
_lock = threading.Lock()


def open_outlet(target: Target, count: int) -> Outlet:
    """An outlet with `count` lanes into a Session or an Evaluator."""
    if isinstance(target, Session):
        writer = target._attached_writer()
        return Outlet(writer, list(range(count)), writer.flush, writer.close)
    with _lock:
        if target not in _pools:
            # One that was saved in mid-episode still has traces on the lanes that it had lent.
            _pools[target] = _Pool(_FIRST_LANE + target.stats().lanes)
        pool = _pools[target]
        lanes = sorted(pool.take() for _ in range(count))
    return Outlet(target, lanes, lambda: None, lambda: pool.free.extend(lanes))
