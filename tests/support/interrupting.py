"""Ctrl-C at a chosen line, rather than by chance."""

import gc
import itertools
import sys
from pathlib import Path

import ilstd

_PROJECT = str(Path(ilstd.__file__).parents[2])
_PACKAGES = tuple(f"{_PROJECT}/{folder}/" for folder in ("client", "core", "proto"))


def interrupt(call, line):
    """Raise KeyboardInterrupt before that many-th line of ours that `call` runs on this thread.

    Returns the interrupt, or None if the call ended first.
    """
    lines, fired = itertools.count(), []

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            fired.append(KeyboardInterrupt())
            raise fired[0]
        return trace if frame.f_code.co_filename.startswith(_PACKAGES) else None

    earlier = sys.gettrace()
    gc.disable()  # Python ignores an exception in the finaliser of some earlier garbage.
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    else:
        assert not fired, "the interrupt was swallowed"
    finally:
        sys.settrace(earlier)
        gc.enable()
    return fired[0] if fired else None
