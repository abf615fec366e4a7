"""The process's own settings: its open files, its allocator and its interpreter."""

import contextlib
import ctypes
import gc
import logging
import resource
import sys

_log = logging.getLogger(__name__)
# Kept from clients for the journal, checkpoints, uploads, backups, probes and scrapes. More would
# turn clients away sooner under a low limit, and fewer could fail a checkpoint in a crowd.
_RESERVED_FILES = 256
# Linux's default ceiling. Some systems report no hard limit, but refuse to set none.
_MOST_FILES = 2**20
# glibc keeps freed blocks that lie between others, so blocks over this part of the memory limit
# bypass its heap. A smaller part keeps the process nearer the limit, and costs more page faults.
_PART_OF_LIMIT = 1 / 2048
# The range within which glibc moves that threshold by itself, and its numbers for three options.
_MIN_THRESHOLD, _MAX_THRESHOLD = 2**17, 2**25
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# How long a worker thread may keep the interpreter from a waiting query.
_SWITCH_INTERVAL = 0.0002
# New objects between collections. With fewer, a tick's requests would outlive some, and bring on
# full ones, which walk every session. With more, arrays that are caught in cycles stay for longer.
_COLLECT_AFTER = 20_000


def connection_limit(streams: int) -> int:
    """Raise the limit on open files as far as allowed, and return how many clients fit in it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        soft = wanted
    connections = max(soft - _RESERVED_FILES, soft // 2)
    if connections < streams:
        _log.warning(
            "the limit of %d open files allows only %d connections, though --max-streams is %d; "
            "raise the hard limit (ulimit -Hn, or LimitNOFILE under systemd)",
            *(soft, connections, streams),
        )
    return connections


def tune(memory_limit: int) -> None:
    """Suit the interpreter and glibc's heap to a server. Call it before any thread is started."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.set_threshold(_COLLECT_AFTER)
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        threshold = min(max(int(memory_limit * _PART_OF_LIMIT), _MIN_THRESHOLD), _MAX_THRESHOLD)
        set_option(_M_MMAP_THRESHOLD, threshold)
        set_option(_M_TRIM_THRESHOLD, 2 * threshold)
        set_option(_M_ARENA_MAX, 1)  # Or what one job frees would be of no use to the next.


def return_freed_memory() -> None:
    """Give the system what glibc's heap keeps now. Other allocators give it back unasked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
