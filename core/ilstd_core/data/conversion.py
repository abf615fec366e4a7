"""The arguments of `add` and `add_batch`, as a checked batch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ilstd_core.data.actions import as_policy
from ilstd_core.data.arrays import numeric_array, per_row
from ilstd_core.data.batch import COLUMNS, Batch, flags_of
from ilstd_core.data.columns import NEXT_POLICY, RowSettings
from ilstd_core.data.features import Features
from ilstd_core.data.schema import Schema
from ilstd_core.data.states import as_states
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits


def make_batch(
    settings: RowSettings,
    limits: Limits,
    phi: Features,
    reward: ArrayLike,
    next_phi: Features,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
    *optional: object,
    single: bool = False,
    schema: Schema | None = None,
    **keywords: object,
) -> Batch:
    """Convert and check the arguments of `add` (if `single`) or `add_batch`.

    `schema` says which columns to read. Whether the batch fits it is for `Schema.after` to judge.
    """
    width, schema = settings.width, schema or Schema(settings.width)
    states, names = as_states("phi", phi, width, schema, single=single)
    rows = states.size
    ended = _flag("terminated", terminated, rows)
    if not single and type(next_phi) in (list, tuple) and len(next_phi) == rows:
        is_given = np.array([row is not None for row in next_phi], np.bool_)
        _only_at_ends("next_phi may be None", ended | is_given)
    if next_phi is None:
        _only_at_ends("next_phi may be None", ended)
        next_states = states.blank()
    else:
        schema = schema.expecting(states, names)
        next_states, _ = as_states("next_phi", next_phi, width, schema, single=single)
    if next_states.size != rows:
        raise InvalidInput(f"phi has {rows} rows but next_phi has {next_states.size}")
    keywords.update(zip((c.keyword for c in COLUMNS.values() if c.default), optional, strict=False))
    keywords["reward"] = numeric_array("reward", reward)
    keywords["flags"] = flags_of(ended, _flag("truncated", truncated, rows))
    if settings.actions and keywords.get("next_policy") is None:
        _only_at_ends("next_policy may be left out", ended)
        keywords["next_policy"] = np.zeros(NEXT_POLICY.shape(rows, settings))
    for name in ("policy", "next_policy"):
        if keywords.get(name) is not None:
            keywords[name] = as_policy(name, keywords[name], rows, settings.actions)
    columns: dict[str, Any] = {
        name: column.convert(keywords.get(column.keyword), rows, settings)
        for name, column in COLUMNS.items()
    }
    batch = Batch(states, next_states, **columns, names=names if width else ())
    batch.check(settings, limits)
    return batch


def _flag(name: str, given: ArrayLike, rows: int) -> NDArray[np.bool_]:
    column = per_row(name, given, rows)[:, 0]
    if column.dtype.kind != "b":
        for row in np.flatnonzero((column != 0) & (column != 1)):
            raise InvalidInput(f"row {row}: {name} is {column[row]}, not true or false")
    return column.astype(np.bool_, copy=False)


def _only_at_ends(what: str, allowed: NDArray[np.bool_]) -> None:
    for row in np.flatnonzero(~allowed):
        raise InvalidInput(f"row {row}: {what} only when terminated")
