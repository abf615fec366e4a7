"""Transitions that `add` took one at a time, as a flat list of fields until they become a batch.

The list is flat because one object per row doubles the time of `add` in garbage collection.
"""

from typing import Any

import numpy as np

from ilstd_core.batch import COLUMNS, Batch, flags_of
from ilstd_core.features import from_bytes
from ilstd_core.settings import Settings

# A row is the index and value bytes of φ and of φ′, then these arguments.
_KEYWORDS = ("terminated", "truncated", "reward", "lane", "discount", "ratio")
FIELDS = 4 + len(_KEYWORDS)
# What a row counts for beside its vectors, where waiting transitions are measured in numbers.
ROW_SIZE = 8


def suffice_for(settings: Settings) -> bool:
    """Whether such a row can hold all that the session needs of a transition."""
    return all(
        column.shape(1, settings)[-1] == (column.keyword in (*_KEYWORDS, "flags"))
        for column in COLUMNS.values()
        if column.default is None
    )


def gather(fields: list[Any], settings: Settings) -> Batch:
    """The batch of one or more rows, which `Feeds.add` has checked."""
    lists, rows = [fields[at::FIELDS] for at in range(FIELDS)], len(fields) // FIELDS
    given = dict(zip(_KEYWORDS, lists[4:], strict=True))
    columns: dict[str, Any] = {"flags": flags_of(given["terminated"], given["truncated"])}
    for name in COLUMNS.keys() - columns:
        column = COLUMNS[name]
        values = given.get(column.keyword)
        default = column.default(settings) if column.default else None
        if values is None or (
            column.default and values[0] in (None, default) and values.count(values[0]) == rows
        ):
            columns[name] = column.left_out(rows, settings)
        else:
            values = [default if value is None else value for value in values]
            columns[name] = np.array(values, column.dtype).reshape(column.shape(rows, settings))
    return Batch(from_bytes(*lists[:2]), from_bytes(*lists[2:4]), **columns)
