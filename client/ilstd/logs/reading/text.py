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
from ilstd.logs.reading.nesting import members
from ilstd.logs.reading.table import FILE_BITS, TEXT, Key, Table, header_keys
from ilstd.logs.wording import excerpt, listing, some
from ilstd_core.errors import InvalidInput

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 50, 2**16
_ROW_BYTES = 2**23
_SPARE = 8  # Separators that may trail a row.
_READ_CSV = f"""CREATE TABLE parsed AS FROM read_csv(?, columns = ?, delim = ?, header = false,
    auto_detect = false, quote = '"', escape = '"', nullstr = chr(10), parallel = false,
    null_padding = true, max_line_size = {_ROW_BYTES}, buffer_size = {2 * _ROW_BYTES})"""
_Line = tuple[int, str]


class Delimited:
    """Gathers CSV files into one copy, in which each line begins with its place.

    DuckDB parses that once for all the files in a row that have the same header.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._copy = table, Path(table.database.folder, "copy.csv")
        self._mark, self._header, self._keys = "", list[str](), list[Key]()
        self._has_long_cells = False
        self._opened = 0  # The place of a quote that has no partner yet.

    def add(self, lines: Iterator[str], name: str, mark: str = "") -> list[Key]:
        """Take a file, and give its columns. The table has its rows after the next `flush`."""
        table, options = self._table, self._table.options
        numbered = islice(enumerate(lines, table.place + 1), options.skip_lines, None)
        filled = dropwhile(lambda each: not each[1].strip(',;|"\t\n '), numbered)
        if not (head := list(islice(filled, _SNIFFED_LINES))):
            raise InvalidInput(f"{name} is empty")
        mark = mark or options.delimiter or _sniff([line for _, line in head])
        rows: Iterator[_Line] = chain(head, numbered)
        if mark == "whitespace":
            mark, rows = " ", ((at, " ".join(line.split()) + "\n") for at, line in rows)
        header = _header(head, rows, mark, absent=options.no_header)
        if self._opened or (mark, header) != (self._mark, self._header):
            self.flush()
            self._keys = header_keys(range(1, len(header) + 1) if options.no_header else header)
        self._mark, self._header = mark, header

        repeated, blank = None if options.no_header else head[0][1], mark + ' \t\n"\0\x1a'
        ignored = 0
        with self._copy.open("a", encoding="utf-8", errors="replace") as file:
            for place, line in islice(rows, options.skip_after_header, None):
                if odd := '"' in line and line.count('"') % 2:
                    self._has_long_cells, self._opened = True, 0 if self._opened else place
                if odd or (line != repeated and line.strip(blank)):
                    file.write(f"{place}{mark}{line}")
                else:
                    ignored += mark in line
            file.write("\n")
        if ignored:
            table.notes.append(
                f"ignored {some(ignored, 'blank row')} or repeated header in {name}."
            )
        return self._keys

    def flush(self) -> None:
        """Add the rows that wait to the table."""
        if not self._copy.exists():
            return
        self._parse()
        cells = [f"c{at}" for at in range(len(self._keys))]
        if self._has_long_cells:  # A cell of several lines has their places in it.
            places = rf"\n\d+\x{{{ord(self._mark):x}}}"
            cells = [f"regexp_replace({cell}, '{places}', ' ', 'g') AS {cell}" for cell in cells]
        self._table.add(self._keys, f"SELECT place, {', '.join(cells)} FROM parsed WHERE place > 0")
        self._table.database.run("DROP TABLE parsed")
        self._copy.unlink()
        self._has_long_cells, self._opened = False, 0

    def _parse(self) -> None:
        """Make the table `parsed`, or refuse a row of the wrong length, or an open quote."""
        database, width = self._table.database, len(self._header)
        with self._copy.open("a", encoding="utf-8") as file:
            file.write(f"0{self._mark}\n")  # Only a quote that is left open can swallow this.
        columns = {"place": "BIGINT"} | {f"c{at}": TEXT for at in range(width + _SPARE)}
        database.allow(width)
        try:
            database.run(_READ_CSV, str(self._copy), columns, self._mark)
        except duckdb.InvalidInputException as error:
            found = re.search(r"Original Line: \s*(\d+)", str(error))
            place, is_long = int(found[1]) if found else self._opened, "Expected Num" in str(error)
            raise self._ragged(place, "more") if is_long else self._unclosed(place) from None
        if not database.count("parsed", "place = 0"):
            raise self._unclosed(self._opened)
        needed = max((at for at, cell in enumerate(self._header) if cell.strip()), default=0)
        short = "false" if self._table.options.short_rows else f"c{needed} IS NULL"
        spare = ", ".join(f"c{at}" for at in range(width, width + _SPARE))
        if ragged := database.one(f"""
            SELECT place, if({short}, 'fewer', 'more') FROM parsed
            WHERE place > 0 AND ({short} OR (c{width} NOTNULL AND trim(concat({spare})) != ''))
            LIMIT 1"""):
            raise self._ragged(*ragged)

    def _unclosed(self, place: int) -> InvalidInput:
        return InvalidInput(
            f"{self._table.name_place(place)} has over {_ROW_BYTES:,} bytes, or a quote that is "
            'not closed at the end of its cell: inside a quoted cell, write " as ""; or pass '
            "--delimiter, or --skip-lines N for a title"
        )

    def _ragged(self, place: int, fault: str) -> InvalidInput:
        short = "--short-rows takes the missing cells as empty. " if fault == "fewer" else ""
        return InvalidInput(
            f"{self._table.name_place(place)} has {fault} cells than the first row's "
            f"{len(self._header)}: mend it or, if it is the header and a title comes before it, "
            f"pass --skip-lines {place % 2**FILE_BITS - 1}. {short}If the separator is wrong, or "
            "the numbers have decimal commas, see --delimiter and --decimal-comma"
        )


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


def sheet_lines(table: Table, file: IO[bytes], name: str) -> Iterator[str]:
    """One sheet of a workbook, as the CSV file that it would be saved as."""
    calamine, chosen = require("python_calamine"), table.options.sheet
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
    return (",".join(map(quoted, row)) + "\n" for row in rows)


def refuse_total(table: Table) -> None:
    """Refuse a spreadsheet's last row of sums."""
    for column in [column for column, kind in table.types.items() if kind == TEXT][:3]:
        is_total = rf"regexp_matches({column}, '(?i)^\s*(grand )?totals?:?\s*$')"
        (first,) = table.database.one(f"SELECT min(rowid) FROM cells WHERE {is_total}")
        if first == table.rows - 1:
            raise InvalidInput(f"{table.where(first)} holds totals, not readings: remove it")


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
    if odd := database.one("SELECT rowid + 1, json FROM parsed WHERE json NOT LIKE '{%' LIMIT 1"):
        raise InvalidInput(f"{name}, row {odd[0]} is no JSON object, but {excerpt(odd[1])}")
    if database.count(
        "(FROM parsed LIMIT 1)", "(json->>'type') IN ('SampleBatch', 'MultiAgentBatch')"
    ):
        raise InvalidInput(
            f"{name} holds RLlib's batches, each with many steps and perhaps pickled observations: "
            "load them with RLlib's JsonReader, and save their arrays as .npz, a row for each step"
        )
    names, cells = members(database, "parsed", "json")
    keys = header_keys(names)
    chosen = "".join(f", items[{at + 1}] AS c{at}" for at in range(len(keys)))
    rows = f"SELECT rowid + {table.place + 1} AS place, {cells} AS items FROM parsed"
    if keys:
        table.add(keys, f"SELECT place{chosen} FROM ({rows})")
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
