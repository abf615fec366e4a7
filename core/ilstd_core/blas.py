"""BLAS and LAPACK on one thread, since their sums round differently for each number of threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl


class _Users:
    """A library's number of threads is the whole process's, so the last to leave puts it back."""

    lock = threading.RLock()
    count = 0
    restore: tuple[tuple[Any, int], ...] = ()


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401, PLC0415 - it brings a BLAS of its own, and is slow to load.

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, threads: int) -> None:
    """For OpenBLAS, newer threadpoolctl obeys only the thread that set the number first."""
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(threads)
    release(force=True)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Within this block, arrays of the same shapes and values give the same bits."""
    with _Users.lock:
        # Every entry looks, since a library built on OpenMP has a number for each thread.
        found = tuple((each, n) for each in _libraries() if (n := each.get_num_threads()) != 1)
        _Users.count, _Users.restore = _Users.count + 1, found + _Users.restore
        for library, _ in found:
            _set_threads(library, 1)
    try:
        yield
    finally:
        with _Users.lock:
            _Users.count -= 1
            if not _Users.count:
                for library, threads in _Users.restore:
                    _set_threads(library, threads)
                _Users.restore = ()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Users, "lock", threading.RLock()))
