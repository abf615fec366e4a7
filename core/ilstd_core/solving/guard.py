"""The guard's modes and the moves between them. Only `move` writes the fields that hold a mode.

`kernels.guard` raises the alarm, and `refinement` solves and says which event that was.
"""

from enum import Enum, auto
from typing import Any

# Each consecutive pause is twice as long, up to this many doublings. More waste less on steps that
# keep diverging, and take longer to notice that they have become safe.
_MAX_DOUBLINGS = 4


class Mode(Enum):
    """Whether coordinate steps are being taken."""

    STEPPING = auto()
    PAUSED = auto()
    """Solves stand in for steps. It turns into PROBATION once the step `paused_until` is past."""
    PROBATION = auto()
    """Stepping again after a pause, with the residual checked as often as can be afforded."""
    DIVERGED = auto()
    """An unguarded method has stopped. A and b still accumulate."""


class Event(Enum):
    """What has just happened."""

    REFINEMENT = auto()
    """A solve found nothing wrong with the weights."""
    RECOVERY = auto()
    """A solve had to undo the steps, or start again from zero."""
    OVERFLOW = auto()
    """An unguarded method's weights or TD errors have blown up."""
    SOLUTION_ADOPTED = auto()
    """The user called `solve`."""


# Any other event leaves the mode as it is.
MOVES = {
    (Mode.STEPPING, Event.RECOVERY): Mode.PAUSED,
    (Mode.STEPPING, Event.OVERFLOW): Mode.DIVERGED,
    (Mode.PROBATION, Event.REFINEMENT): Mode.STEPPING,
    (Mode.PROBATION, Event.RECOVERY): Mode.PAUSED,
    (Mode.DIVERGED, Event.SOLUTION_ADOPTED): Mode.STEPPING,
}


def mode(counters: Any) -> Mode:
    """The mode of the latest step."""
    if counters["diverged"]:
        return Mode.DIVERGED
    if counters["paused_until"] and counters["steps"] <= counters["paused_until"]:
        return Mode.PAUSED
    return Mode.PROBATION if counters["relapses"] else Mode.STEPPING


def move(counters: Any, event: Event, interval: int = 0) -> None:
    """Make the move for `event`. A first pause lasts half the `interval` between solves."""
    match MOVES.get((mode(counters), event)):
        case Mode.STEPPING:
            counters["diverged"] = counters["relapses"] = 0
        case Mode.PAUSED:
            relapses = min(int(counters["relapses"]), _MAX_DOUBLINGS)
            counters["paused_until"] = counters["steps"] + (interval << relapses) // 2
            counters["relapses"] = min(relapses + 1, _MAX_DOUBLINGS)
        case Mode.DIVERGED:
            counters["diverged"] = 1
