"""Bringing an older checkpoint up to the current format, one format at a time.

A migration spells out its own names, so that later changes to the schema cannot alter it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def _from_1(_header: Header, arrays: Arrays) -> None:
    for old, new in (
        ("tally", "counters"),
        ("pull", "prior_rhs"),
        ("anchor", "solved_theta"),
        ("trace_floors", "trace_cutoffs"),
    ):
        arrays[new] = arrays.pop(old)
    for name, renames in {
        "counters": {
            "greeted": "initialised",
            "usual_active": "mean_active",
            "weight": "sample_weight",
        },
        "signals": {
            "td_total": "td_absolute",
            "strength": "ridge_strength",
            "fresh_value": "prior_value",
        },
    }.items():
        dtype = arrays[name].dtype
        fields = [(renames.get(field, field), dtype[field]) for field in dtype.names or ()]
        arrays[name] = arrays[name].view(np.dtype(fields))


def _from_2(_header: Header, _arrays: Arrays) -> None:
    """What format 3 adds has defaults."""


# The first takes format 1 to format 2, and so on. Each changes its arguments in place.
_MIGRATIONS: tuple[Callable[[Header, Arrays], None], ...] = (_from_1, _from_2)
FORMAT = len(_MIGRATIONS) + 1


def migrate(header: Header, arrays: Arrays) -> None:
    """Change the contents of a checkpoint of any format so far into those of the current one."""
    for migration in _MIGRATIONS[range(1, FORMAT + 1).index(header["format"]) :]:
        migration(header, arrays)
    header["format"] = FORMAT
