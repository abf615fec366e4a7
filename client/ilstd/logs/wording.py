"""Pieces of messages."""

from collections.abc import Sequence
from datetime import timedelta

_EXCERPT = 60
_NAMES_SHOWN = 30


def excerpt(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…")


def listing(names: Sequence[str]) -> str:
    """Names in quotes, cut short if there are many."""
    shown = ", ".join(map(excerpt, names[:_NAMES_SHOWN])) or "none"
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def some(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A length of time."""
    return f"{seconds:g} s" if not 60 <= seconds < 1e11 else str(timedelta(seconds=round(seconds)))
