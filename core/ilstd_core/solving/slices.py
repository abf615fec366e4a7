"""Cutting a long solve into slices, between which other work may run."""

from collections.abc import Iterator

from ilstd_core.pausing import pause

# Multiplications in one slice, a few milliseconds' worth: others' wait against Python's overhead.
_WORK = 4_000_000


def slices(count: int, work_each: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each slice of `count` items, with a pause between one and the next."""
    length = max(1, _WORK // max(1, work_each))
    for start in range(0, count, length):
        if start:
            pause()
        yield start, min(start + length, count)
