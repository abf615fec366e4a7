"""Keeping glibc from holding on to freed arrays. Other allocators give them back unasked."""

import ctypes

# A heap keeps freed blocks that lie between others, so blocks over this part of the memory limit
# bypass it. A smaller part keeps the process nearer the limit, and costs more page faults.
_PART_OF_LIMIT = 1 / 2048
# The range within which glibc moves that threshold by itself, and its numbers for three options.
_MIN_THRESHOLD, _MAX_THRESHOLD = 2**17, 2**25
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def suit_limit(limit: int) -> None:
    """Bound what the heaps keep by a small share of `limit` bytes."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        threshold = min(max(int(limit * _PART_OF_LIMIT), _MIN_THRESHOLD), _MAX_THRESHOLD)
        set_option(_M_MMAP_THRESHOLD, threshold)
        set_option(_M_TRIM_THRESHOLD, 2 * threshold)
        set_option(_M_ARENA_MAX, 1)  # Or what one job frees would be of no use to the next.


def return_freed_memory() -> None:
    """Give the system what the heaps keep now."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
