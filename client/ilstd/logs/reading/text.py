"""Delimited text, workbooks and JSON."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any

import duckdb

from ilstd.extras import require
from ilstd.logs.options import WHITESPACE
from ilstd.logs.reading.nesting import members
from ilstd.logs.reading.table import Key, Table, header_keys
from ilstd.logs.wording import excerpt, listing, some
from ilstd_core.errors import InvalidInput

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 50, 2**16
_ROW_BYTES = 2**23
_SPARE = 8  # Separators that may trail a row.
_Line = tuple[int, str]


def read_delimited(table: Table, lines: Iterator[str], name: str, mark: str = "") -> list[Key]:
    """Add a CSV file. DuckDB parses a copy in which each line begins with its number."""
    dialect, database = table.dialect, table.database
    numbered = islice(enumerate(lines, 1), dialect.skip_lines, None)
    head = list(islice(dropwhile(lambda x: not x[1].strip(',;|"\t\n '), numbered), _SNIFFED_LINES))
    if not head:
        raise InvalidInput(f"{name} is empty")
    mark = mark or dialect.delimiter or _sniff([line for _, line in head])
    rows: Iterator[_Line] = chain(head, numbered)
    if mark == WHITESPACE:
        mark, rows = " ", ((at, " ".join(line.split()) + "\n") for at, line in rows)
    header = _header(head, rows, mark, absent=dialect.no_header)
    keys = header_keys(range(1, len(header) + 1) if dialect.no_header else header)

    copy, ignored, blank = Path(database.folder, "copy.csv"), 0, mark + ' \t\n"\0\x1a'
    repeated, last = None if dialect.no_header else head[0][1], head[0][0]
    spans, opened = False, 0
    with copy.open("w", encoding="utf-8", errors="replace") as file:
        for last, line in islice(rows, dialect.skip_after_header, None):
            if odd := '"' in line and line.count('"') % 2:
                spans, opened = True, 0 if opened else last
            if odd or (line != repeated and line.strip(blank)):
                file.write(f"{last}{mark}{line}")
            else:
                ignored += mark in line
        file.write(f"\n{last + 1}{mark}\n")  # Only a quote that is left open can swallow this.
    if ignored:
        table.notes.append(f"ignored {some(ignored, 'blank row')} or repeated header in {name}.")
    _parse(table, copy, mark, header, last + 1, opened or last)
    cells = [f"c{at}" for at in range(len(keys))]
    if spans:  # A cell of several lines has their numbers in it.
        cells = [
            rf"regexp_replace({c}, '\n\d+\x{{{ord(mark):x}}}', ' ', 'g') AS {c}" for c in cells
        ]
    table.add(keys, f"SELECT place, {', '.join(cells)} FROM parsed WHERE place <= {last}")
    database.run("DROP TABLE parsed")
    return keys


def _header(head: list[_Line], rows: Iterator[_Line], mark: str, *, absent: bool) -> list[str]:
    """The columns' names, whose lines are taken from `rows`. `head` is a copy of the first few."""
    if absent:
        return [cell and "?" for cell in _cells(iter([head[0][1]]), mark)]
    header = _cells((line for _, line in rows), mark)
    header[0] = header[0].removeprefix("# ")  # As `numpy.savetxt` writes it.
    if header[0] == "#" and mark == " ":
        del header[0]
    # R leaves the name of its quoted row numbers out of the header.
    below = [_cells(iter([line]), mark) for _, line in head[1:] if re.match(r'"\d+"', line)]
    if len(below) == len(head) - 1 and {len(row) for row in below} == {len(header) + 1}:
        return [""] * any(row[-1] for row in below) + header
    return header


def _parse(table: Table, copy: Path, mark: str, header: list[str], end: int, opened: int) -> None:
    """Make the table `parsed`, or refuse a row of the wrong length, or the quote `opened` there."""
    database, width = table.database, len(header)
    columns = {"place": "BIGINT"} | {f"c{at}": "VARCHAR" for at in range(width + _SPARE)}
    database.allow(width)
    try:
        database.run(
            f"""CREATE TABLE parsed AS FROM read_csv(?, columns = ?, delim = ?, header = false,
                auto_detect = false, quote = '"', escape = '"', nullstr = chr(10), parallel = false,
                null_padding = true, max_line_size = {_ROW_BYTES}, buffer_size = {2 * _ROW_BYTES}
            )""",
            *(str(copy), columns, mark),
        )
    except duckdb.InvalidInputException as error:
        found = re.search(r"Original Line: \s*(\d+)", str(error))
        place = int(found[1]) if found else opened
        ragged = "Expected Num" in str(error)
        raise _ragged(table, place, width, "more") if ragged else _quote(table, place) from None
    if not database.run(f"SELECT 1 FROM parsed WHERE place = {end}"):
        raise _quote(table, opened)
    needed = max((at for at, cell in enumerate(header) if cell.strip()), default=0)
    short = "false" if table.dialect.short_rows else f"c{needed} IS NULL"
    spare = ", ".join(f"c{at}" for at in range(width, width + _SPARE))
    for place, fault in database.run(f"""
        SELECT place, if({short}, 'fewer', 'more') FROM parsed
        WHERE place < {end} AND ({short} OR (c{width} NOTNULL AND trim(concat({spare})) != ''))
        LIMIT 1"""):
        raise _ragged(table, place, width, fault)


def _quote(table: Table, place: int) -> InvalidInput:
    return InvalidInput(
        f"{table.origins[-1]} {place} has over {_ROW_BYTES:,} bytes, or a quote that is not closed "
        'at the end of its cell: inside a quoted cell, write " as ""; or pass --delimiter, or '
        "--skip-lines N for a title"
    )


def _ragged(table: Table, place: int, width: int, fault: str) -> InvalidInput:
    short = "--short-rows takes the missing cells as empty. " if fault == "fewer" else ""
    return InvalidInput(
        f"{table.origins[-1]} {place} has {fault} cells than the first row's {width}: mend it or, "
        f"if it is the header and a title comes before it, pass --skip-lines {place - 1}. {short}"
        "If the separator is wrong, or the numbers have decimal commas, see --delimiter and "
        "--decimal-comma"
    )


def _cells(lines: Iterator[str], mark: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(lines, delimiter=mark, skipinitialspace=mark != " ")) or [""]
    return [""]


def _sniff(lines: list[str]) -> str:
    """Which of the separators in the first line is the table's."""
    present = [mark for mark in "\t;|," if mark in lines[0]] or [","]
    sniffer = csv.Sniffer()
    sniffer.preferred = present  # Commas come last, since they may be decimal ones.
    with suppress(csv.Error):
        if len(present) > 1:
            sample = "".join(lines[: 2 + _SNIFFED_CHARACTERS // len(lines[0])])
            return sniffer.sniff(sample, "".join(present)).delimiter
    return present[0]


def read_workbook(table: Table, file: IO[bytes], name: str) -> list[Key]:
    """Add one sheet, as the CSV file that it would be saved as."""
    calamine, chosen = require("python_calamine"), table.dialect.sheet
    try:
        book = calamine.load_workbook(file)
        sheets = listing(book.sheet_names)
        if chosen and chosen not in book.sheet_names:
            raise InvalidInput(f"--sheet: {name} has no sheet {excerpt(chosen)}, only {sheets}")
        sheet = book.get_sheet_by_name(chosen or book.sheet_names[0], load_merged_cells=False)
    except calamine.CalamineError as error:
        cause = f"not a valid workbook, or damaged or cut short: {error}"
        raise InvalidInput(f"{name}: {cause}") from None
    if len(book.sheet_names) > 1 and not chosen:
        table.notes.append(f"read only the first sheet of {name}. --sheet chooses among {sheets}.")

    def quoted(cell: Any) -> str:
        cell = cell.value if isinstance(cell, calamine.CellError) else cell
        cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
        text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
        return '"' + " ".join(text.split()).replace('"', '""') + '"'

    rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
    return read_delimited(table, (",".join(map(quoted, row)) + "\n" for row in rows), name, ",")


def read_json(table: Table, lines: Iterator[str], name: str) -> list[Key]:
    """Add objects that are on lines of their own, indented, or in an array."""
    database, copy, ends = table.database, Path(table.database.folder, "copy.json"), ""
    with copy.open("w", encoding="utf-8", errors="replace") as file:
        for line in lines:
            file.write(line)
            ends = (ends[:1] or line.lstrip()[:1]) + (line.rstrip()[-1:] or ends[1:])
    invalid = f"{name}: not valid JSON Lines, or cut short"
    if ends.startswith("[") and ends != "[]":
        raise InvalidInput(f"{invalid}: its array is not closed")
    try:
        database.run(
            "CREATE OR REPLACE TABLE parsed AS FROM read_json_objects(?, format = ?, "
            f"maximum_object_size = {_ROW_BYTES})",
            *(str(copy), "array" if ends == "[]" else "unstructured"),
        )
    except duckdb.InvalidInputException as error:
        cause = str(error).splitlines()[0].rpartition(f'{copy}"')[2].strip(" ,")
        raise InvalidInput(f"{invalid}: {cause}") from None
    for at, text in database.run("SELECT rowid, json FROM parsed WHERE json NOT LIKE '{%' LIMIT 1"):
        raise InvalidInput(
            f"{name}, row {at + 1}: a row must be a JSON object, not {excerpt(text)}"
        )
    names, cells = members(database, "parsed", "json")
    keys = header_keys(names)
    chosen = "".join(f", cells[{at + 1}] AS c{at}" for at in range(len(keys)))
    if keys:
        table.add(
            keys,
            f"SELECT place{chosen} FROM (SELECT rowid + 1 AS place, {cells} AS cells FROM parsed)",
        )
    database.run("DROP TABLE parsed")
    return keys


def decoded(file: IO[bytes], name: str, encoding: str, size: int = -1) -> Iterator[str]:
    """Each line, or each `size` characters of it, without any byte order mark."""
    count = 0
    try:
        with io.TextIOWrapper(file, encoding) as text:
            while line := text.readline(size):
                count += 1
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        before = (
            error.object.count(10, 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        )
        raise InvalidInput(
            f"{name}: line {count + 1 + before} is not {encoding} text: pass --encoding with the "
            "file's own, such as cp1252 (Excel on Windows), latin-1 or utf-16; or else --format"
        ) from None
