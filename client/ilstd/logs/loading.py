"""From a file or a table to a spool of checked rows, in order."""

import os
from collections import Counter
from contextlib import ExitStack
from typing import Any, NamedTuple

from ilstd.logs.columns import Columns, Expected, choose_columns
from ilstd.logs.names import Names
from ilstd.logs.options import Dialect, Layout, flag
from ilstd.logs.reading.blocks import Table
from ilstd.logs.reading.cells import Notation
from ilstd.logs.reading.files import Files
from ilstd.logs.reading.frames import Frame
from ilstd.logs.reading.long import Widened
from ilstd.logs.reading.times import Clock
from ilstd.logs.rows import Converter
from ilstd.logs.spool import Progress, Spool
from ilstd.logs.survey import Kind, Profile, Survey
from ilstd.logs.timeline import Timeline, arrange
from ilstd.logs.wording import with_notes
from ilstd_core.data.observations import Label
from ilstd_core.errors import InvalidInput


class Log(NamedTuple):
    """A log that has been read."""

    name: str
    notes: list[str]
    profiles: list[Profile]
    """Of every column, used or not."""
    columns: Columns
    spool: Spool
    labels: tuple[Label, ...]
    empty_cells: Counter[str]
    clock: Clock | None
    """That of --time or, without that option, of a column that is only watched."""
    timeline: Timeline


def open_table(source: Any, dialect: Dialect, stack: ExitStack) -> Table:
    """A path, several paths, or a table in memory."""
    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return Files(paths, dialect, stack)
    for name, given in vars(dialect).items():
        if name not in ("missing", "decimal_comma") and given != getattr(Dialect, name):
            raise InvalidInput(f"{flag(name)} is only for files")
    return Frame(source)


def load(
    table: Table, dialect: Dialect, layout: Layout, expected: Expected, progress: Progress
) -> Log:
    """Read and check the whole log."""
    try:
        return _load(table, dialect, layout, expected, progress)
    except InvalidInput as error:  # The cause may be a sheet or a file that was not read.
        error.args = (with_notes(str(error), table.notes),)
        raise


def _load(
    table: Table, dialect: Dialect, layout: Layout, expected: Expected, progress: Progress
) -> Log:
    notation, clock = Notation(dialect.missing, dialect.decimal_comma), None
    if layout.long:
        table, clock = _widen(table, layout, notation)
    names = _survey(table, layout, notation, progress)
    columns = choose_columns(names, layout, expected)
    if timed := columns.time or _watched(names.profiles):
        keys = [profile.key for profile in timed]
        clock = clock or Clock(table, keys, layout.time_format, notation)
        clock.name = ",".join(map(names.unique, timed))
    converter = Converter(columns, notation, clock)
    spool = Spool(converter.dtype, progress)
    for block in table.blocks():
        spool.append(converter.convert(block))
        progress("Reading", block.size, None)
    timeline = arrange(spool, layout, clock)
    labels, empty = tuple(converter.labels), converter.empty_cells
    return Log(
        table.name, table.notes, names.profiles, columns, spool, labels, empty, clock, timeline
    )


def _survey(table: Table, layout: Layout, notation: Notation, progress: Progress) -> Names:
    survey = Survey(notation)
    for number, block in enumerate(table.blocks()):
        survey.add(block)
        progress("Looking at the columns", block.size, None)
        if not number and table.has_header:
            _check_names_early(Names(table, survey.profiles()), layout)
    if not survey.rows:
        raise InvalidInput(f"{table.name} has no rows")
    return Names(table, survey.profiles())


def _check_names_early(names: Names, layout: Layout) -> None:
    """Refuse a mistyped name before the long work, unless later rows may bring more columns."""
    if not any(each.key.parents or each.kind is Kind.EMPTY for each in names.profiles):
        for option in ("predict", "reward", "observe", "time"):
            names.several(flag(option), getattr(layout, option))


def _watched(profiles: list[Profile]) -> list[Profile]:
    """The column that tells most about the order of the rows, if any does."""
    kinds = Kind.TIMES, Kind.NUMERIC_TIMES
    return [each for kind in kinds for each in profiles if each.kind is kind][:1]


def _widen(table: Table, layout: Layout, notation: Notation) -> tuple[Table, Clock]:
    survey, first = Survey(notation), next(table.blocks(), None)
    if first is None:
        raise InvalidInput(f"{table.name} has no rows")
    survey.add(first)
    names = Names(table, survey.profiles())
    keys = [profile.key for profile in names.several("--long", layout.long)]
    if len(keys) != 2:
        raise InvalidInput("--long takes two columns: that of the sensors' names, then the values")
    times = [profile.key for profile in names.several("--time", layout.time)]
    clock = Clock(table, times, layout.time_format, notation)
    episode = names.one("--episode", layout.episode)
    every = layout.seconds("every", clock.unit or 1.0)
    return Widened(table, clock, (keys[0], keys[1]), episode.key if episode else None, every), clock
