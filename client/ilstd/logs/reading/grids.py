"""Formats that are rows of cells under a header: delimited text and Excel workbooks."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import chain, islice
from typing import IO, Any, TypeAlias

from ilstd.extras import require
from ilstd.logs.options import WHITESPACE, Dialect
from ilstd.logs.reading.blocks import Block, block_rows, header_keys
from ilstd.logs.reading.cells import as_text
from ilstd.logs.wording import excerpt, listing, some
from ilstd_core.errors import InvalidInput

_Rows: TypeAlias = Iterator[tuple[int, list[str]]]
"""Each row's line and cells."""

_SEPARATORS = "\t;|,"
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 50, 2**16
# Room for a long list in one cell. An unclosed quote is read this far before it is refused.
_CELL_CHARACTERS = 2**22


def read_delimited(
    lines: Iterator[str], name: str, dialect: Dialect, notes: list[str]
) -> Iterator[Block]:
    """The blocks of a CSV file, whatever its separator."""
    return _tabulate(_split(lines, name, dialect), name, "line", dialect, notes)


def read_workbook(
    file: IO[bytes], name: str, dialect: Dialect, notes: list[str]
) -> Iterator[Block]:
    """The blocks of one sheet."""
    calamine = require("python_calamine")
    try:
        book = calamine.load_workbook(file)
        chosen = dialect.sheet or book.sheet_names[0]
        if chosen not in book.sheet_names:
            raise InvalidInput(
                f"--sheet: {name} has no sheet {excerpt(chosen)}, only {listing(book.sheet_names)}"
            )
        sheet = book.get_sheet_by_name(chosen)
    except calamine.CalamineError as error:
        raise InvalidInput(
            f"{name}: not a valid workbook, or damaged or cut short: {error}"
        ) from None
    if len(book.sheet_names) > 1 and not dialect.sheet:
        notes.append(
            f"read only the first sheet of {name}. --sheet chooses among "
            f"{listing(book.sheet_names)}."
        )
    cells = (list(map(_sheet_text, row)) for row in (sheet.iter_rows() if sheet.height else ()))
    rows = islice(enumerate(cells, 1), dialect.skip_lines, None)
    return _tabulate(rows, name, "row", dialect, notes)


def _sheet_text(cell: Any) -> str:
    return as_text(cell.total_seconds() if isinstance(cell, timedelta) else cell)


def _split(lines: Iterator[str], name: str, dialect: Dialect) -> _Rows:
    lines = islice(lines, dialect.skip_lines, None)
    head = list(islice(lines, _SNIFFED_LINES))
    separator = dialect.delimiter or _sniff(head)
    mark = " " if separator == WHITESPACE else separator
    csv.field_size_limit(max(csv.field_size_limit(), _CELL_CHARACTERS))
    if not dialect.no_header and _has_row_names(head, mark):
        head[0] = f'""{mark}{head[0]}'
    lines = chain(head, lines)
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=separator != " ", strict=True)
    line = first = dialect.skip_lines + 1
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error:
        raise InvalidInput(
            f"{name}: line {line} has a quote that is not closed at the end of its cell: inside a "
            'quoted cell, write " as ""; or pass --delimiter, or --skip-lines N for a title'
        ) from None


def _has_row_names(head: list[str], separator: str) -> bool:
    """Whether the header leaves out a first column of quoted row numbers, as R writes it."""
    if len(head) < 2 or not all(re.match(r'"\d+"', line) for line in head[1:]):
        return False
    with suppress(csv.Error):
        header, *rows = csv.reader(head, delimiter=separator)
        return all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return False


def _sniff(head: list[str]) -> str:
    """Which of the separators in the first line is the table's."""
    lines = [line.strip("\r\n") for line in head if line.strip()] or [""]
    present = [mark for mark in _SEPARATORS if mark in lines[0]] or [","]
    sniffer = csv.Sniffer()
    sniffer.preferred = present  # Commas come last, since they may be decimal ones.
    with suppress(csv.Error):
        if len(present) > 1:
            sample = "\n".join(lines[: 2 + _SNIFFED_CHARACTERS // len(lines[0])])
            return sniffer.sniff(sample, "".join(present)).delimiter
    return present[0]


def _tabulate(
    rows: _Rows, name: str, unit: str, dialect: Dialect, notes: list[str]
) -> Iterator[Block]:
    first = next(((place, cells) for place, cells in rows if "".join(cells).strip()), None)
    if first is None:
        raise InvalidInput(f"{name} is empty")
    header, rows = first[1], islice(rows, dialect.skip_after_header, None)
    names = range(1, len(header) + 1) if dialect.no_header else _uncommented(header, dialect)
    keys = header_keys(names)
    # Cells after a trailing separator may be there or not.
    required = len(keys) - next(at for at, cell in enumerate(header[::-1]) if cell.strip())
    required *= not dialect.short_rows
    width, size, ignored = len(keys), block_rows(len(keys)), 0
    places: list[int] = []
    held: list[list[str]] = []

    def block() -> Block:
        columns: dict[Any, Any] = dict(zip(keys, zip(*held, strict=True), strict=True))
        below = None if dialect.no_header else first[0] + dialect.skip_after_header + 1
        return Block(columns, f"{name}, {unit}", places, below)

    for place, cells in chain([first], rows) if dialect.no_header else rows:
        if not "".join(cells).strip() or (cells == header and not dialect.no_header):
            ignored += len(cells) > 1
            continue
        if len(cells) != width:
            if len(cells) < required or "".join(cells[width:]).strip():
                raise _ragged(f"{name}: {unit} {place}", place, cells, width, dialect)
            cells = (cells + [""] * width)[:width]
        places.append(place)
        held.append(cells)
        if len(held) == size:
            yield block()
            places, held = [], []
    if held:
        yield block()
    if ignored:
        notes.append(f"ignored {some(ignored, 'blank row')} or repeated header in {name}.")


def _uncommented(header: list[str], dialect: Dialect) -> Iterable[str]:
    """The names without the "# " that `numpy.savetxt` and gnuplot put before them."""
    if header[0] == "#" and dialect.delimiter in (WHITESPACE, " "):
        return header[1:]
    return [header[0].removeprefix("# "), *header[1:]]


def _ragged(where: str, place: int, cells: list[str], width: int, dialect: Dialect) -> InvalidInput:
    advice = "mend it"
    if len(cells) > width or place <= _SNIFFED_LINES:
        advice += (
            f" or, if it is the header and a title comes before it, pass --skip-lines {place - 1}"
        )
    if len(cells) < width:
        advice += ". --short-rows takes the missing cells as empty"
    if dialect.delimiter is None:
        advice += ". If the separator is wrong, or the numbers have decimal commas, see --delimiter"
        advice += " and --decimal-comma"
    return InvalidInput(
        f"{where}, {excerpt(' '.join(cells))}, has {'more' if len(cells) > width else 'fewer'} "
        f"cells than the first row's {width}: {advice}"
    )
