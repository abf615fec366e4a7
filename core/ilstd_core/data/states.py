"""The one conversion of a user's states, for adding and for asking, with any encoder."""

import functools
import math
import reprlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data import features, observations, tables
from ilstd_core.data.arrays import any_array, as_number, numeric_array
from ilstd_core.data.clock import as_seconds, holds_times, not_the_clock
from ilstd_core.data.features import Features, Floats, Rows, Sparse
from ilstd_core.data.observations import Label, Observations, column_title
from ilstd_core.data.schema import Cells, Schema, text_among_numbers
from ilstd_core.data.tables import is_named, paths_to
from ilstd_core.errors import InvalidInput


def as_states(
    name: str, given: Features, width: int, schema: Schema, *, single: bool
) -> tuple[Rows, tuple[str, ...]]:
    """One state or a batch for an encoder of this `width`, and the names of the columns if given.

    A width of 0 stands for an encoder of raw observations.
    """
    if not width:
        raw = as_observations(name, given, schema, single=single)
        return raw, raw.names
    if is_named(given, single=single):
        return _named_vectors(name, given, schema, single=single)
    if single:
        return features.stack([features.as_vector(name, given, width)]), ()
    return features.as_rows(name, given, width), ()


def is_one_state(given: Features, width: int, schema: Schema) -> bool:
    """Whether `given` is one state rather than a batch, for the calls that take either."""
    if hasattr(given, "columns"):
        return False
    if is_named(given, single=True):
        if type(given) is list and all(is_named(row, single=True) for row in given):
            return False
        try:
            names = tables.flatten("phi", given, paths_to(schema.names))[0]
        except InvalidInput:
            return False
        if schema.names:
            return all(it in names for at, it in enumerate(schema.names) if at != schema.clock)
        return not width or len(names) == width
    if isinstance(given, Sparse | Rows):
        return isinstance(given, Sparse)
    if width and isinstance(given, list | tuple):
        listed = not given or given[0] is None or isinstance(given[0], Sparse | list | tuple)
        return not (listed or any_array("phi", given[0]).ndim)
    try:
        shape = tuple(given.shape) if hasattr(given, "shape") else any_array("phi", given).shape
    except InvalidInput:  # Its parts differ in shape, as those of a Tuple space may.
        return type(given) is tuple
    if width:
        return len(shape) < 2
    if len(shape) < 2:
        return shape in ((), (1,)) or (shape != (0,) and schema.width != 1)
    return shape[0] > 1 and math.prod(shape) == schema.width


def as_observations(
    name: str, given: Any, schema: Schema, *, single: bool, strict: bool = True
) -> Observations:
    """A copy of one observation or a batch, reduced to the schema's columns if it has names.

    Unless `strict`, whole numbers may come before the text that shows a column to hold labels.
    """
    if isinstance(given, Observations | Cells):
        return given.observations() if isinstance(given, Cells) else given
    if given is None or isinstance(given, Sparse | Rows):
        kind = "None" if given is None else "sparse(...), which needs the setting features=..."
        raise InvalidInput(f"{name} must be an observation, not {kind}")
    wanted = paths_to(schema.names)
    names, columns, categorical = tables.read_table(name, given, single=single, wanted=wanted)
    names, columns = _with_clock(name, names, columns, schema)
    if schema.names and (names or is_named(given, single=single)):
        observations.check_names(names)
        names, columns = schema.names, [columns[at] for at in schema.order(name, names)]
    elif isinstance(columns, np.ndarray) and not len(columns) and not single:
        return Observations.of(np.full((columns.shape[1], schema.width), np.nan))
    schema.check_count(name, len(columns))
    shown = names or schema.names
    known = schema.label_columns if schema.started else schema.declared(shown, len(columns))
    known = known | {names.index(each) for each in categorical if each in names}
    if names and schema.started and not schema.names:
        _warn_of_position(name, names, "the session's first transitions had no names")
        names = ()
    clock = schema.clock_among(shown, len(columns))
    if isinstance(columns, np.ndarray) and columns.dtype.kind in "biuf" and not known:
        if clock is not None:
            as_seconds(f"{column_title(shown, clock)} of {name}", columns[clock])
        return Observations.of(np.array(columns.T, np.float64, order="C"), names, clock=clock)
    cells, labels = np.empty((len(columns[0]), len(columns))), dict[Label, int]()
    if single and len(cells) != 1:
        raise InvalidInput(f"{name} must be one observation, not a batch of {len(cells)}")
    for at, column in enumerate(columns):
        title = f"{column_title(shown, at)} of {name}"
        if at == clock or (at not in known and holds_times(column)):
            if at != clock and (clock is not None or schema.started):
                raise not_the_clock(title)
            cells[:, at], clock = as_seconds(title, column), at
        elif at in known or (column.dtype == object and _holds_text(title, column, strict)):
            cells[:, at] = _label_numbers(title, column, at, labels)
        else:
            cells[:, at] = numeric_array(title, column)
    return Observations.of(cells, names, tuple(labels), clock=clock)


def _with_clock(name: str, names: Any, columns: Any, schema: Schema) -> tuple[Any, Any]:
    """If a session's last column is its clock, and only that is lacking, its cells are missing."""
    if not schema.names or schema.clock != schema.width - 1 or not len(columns):
        return names, columns
    clock = schema.names[-1]
    if ({*schema.names} - {*names} != {clock}) if names else len(columns) != schema.clock:
        return names, columns
    warnings.warn(f"{name} lacks the clock {clock!r}, so the time of day is not used", stacklevel=2)
    return names and (*names, clock), [*columns, np.full(len(columns[0]), np.nan)]


def with_history(state: Observations, earlier: Any, schema: Schema) -> Observations:
    """Consecutive observations, with the latest of those that came before them."""
    return state.after(as_observations("history", earlier, schema, single=False))


def _holds_text(title: str, column: NDArray[Any], strict: bool) -> bool:
    if not any(issubclass(kind, str) for kind in set(map(type, column))):
        return False
    row = next(at for at, cell in enumerate(column) if isinstance(cell, str))
    if strict and not np.isnan(numeric_array(title, column[:row])).all():
        raise text_among_numbers(row, title, column[row])
    return True


def _label_numbers(title: str, column: NDArray[Any], at: int, labels: dict[Label, int]) -> Floats:
    """Each cell's place in `labels`, which gains the new ones."""
    cells, numbers = column.tolist(), list[float]()

    @functools.cache
    def number(cell: Any) -> float:
        if isinstance(cell, str):
            observations.check_text(f"row {len(numbers)}: in {title}, the label", cell)
            return labels.setdefault((at, str.__str__(cell)), len(labels))
        value = as_number(cell)
        if value is not None and math.isnan(value):
            return math.nan
        if value is None or not value.is_integer():
            raise TypeError
        return labels.setdefault((at, str(int(cell))), len(labels))

    try:
        numbers.extend(map(number, cells))
    except TypeError:
        raise observations.not_a_label(len(numbers), title, cells[len(numbers)]) from None
    return np.array(numbers, np.float64)


def _named_vectors(
    name: str, given: Any, schema: Schema, *, single: bool
) -> tuple[Rows, tuple[str, ...]]:
    """Named columns for tiles or plain features, which took a DataFrame by position at first."""
    (names, columns, _), known = tables.read_table(name, given, single=single), schema.names
    if len(set(names)) < len(names):
        _warn_of_position(name, names, "some have the same name")
        names = ()
    elif known and len(names) == len(known) and _only_renamed(names, known):
        _warn_of_position(name, names, f"the session's are {reprlib.repr(list(known))}")
        names = ()
    elif known:
        names, columns = known, [columns[at] for at in schema.order(name, names)]
    schema.check_count(name, len(columns))
    if names and schema.started and not known:
        _warn_of_position(name, names, "the session's earlier transitions had no names")
    titles = [f"{column_title(names, at)} of {name}" for at in range(len(columns))]
    dense = np.array(list(map(numeric_array, titles, columns)), np.float64).T
    if single and len(dense) != 1:
        raise InvalidInput(f"{name} must be one vector, not a batch of {len(dense)}")
    return features.from_dense(dense), names


def _only_renamed(names: tuple[str, ...], known: tuple[str, ...]) -> bool:
    """Whether some names differ, as `next_x` does from `x`, while the others keep their places."""
    changed = [pair for pair in zip(names, known, strict=True) if pair[0] != pair[1]]
    return bool(changed) and not {new for new, _ in changed} & {old for _, old in changed}


def _warn_of_position(name: str, names: tuple[str, ...], cause: str) -> None:
    warnings.warn(
        f"the columns {reprlib.repr(list(names))} of {name} are matched by position, since "
        f"{cause}; pass a plain array to say that this is meant",
        stacklevel=2,
    )
