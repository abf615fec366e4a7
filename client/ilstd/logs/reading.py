"""From a table's cells to checked numbers."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ilstd.logs.columns import Columns
from ilstd.logs.database import excerpt, literal
from ilstd.logs.spool import Chunk, chunk_rows, row_type
from ilstd.logs.tables import Table
from ilstd_core.errors import InvalidInput
from ilstd_core.features import Floats
from ilstd_core.limits import Limits

_EMPTY = ("", "na", "n/a", "#n/a", "null", "none")  # And NaN, which is read as a number.
_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_PEAK = Limits().magnitude


class Piece(NamedTuple):
    """Consecutive rows of the file."""

    rows: Chunk
    episodes: list[str | None]
    """Each row's cell of --episode, or None without that option."""
    last: list[bool]
    """Whether no later row has the same cell."""


class Reader:
    """Reads a table in pieces, refuses a bad cell, and notes the ranges and the empty cells."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table, self._columns = table, columns
        optional = columns.ratio, columns.terminated, columns.truncated
        self._numeric = [*columns.observed, columns.reward, *optional]
        used = {at for at in (*self._numeric, columns.episode) if at is not None}
        self._records = table.records(used)
        self._episode = "NULL" if columns.episode is None else _label(columns.episode)
        self.names = [table.names[at].strip() for at in columns.observed]
        self.low, self.high = np.full((2, len(self.names)), np.nan)
        self.empty_cells: dict[str, int] = {}
        self.blank_rows = 0

    def pieces(self) -> Iterator[Piece]:
        """The whole table, in order."""
        table, width = self._table, len(self.names)
        numbers = ", ".join(_number(at, table.source.decimal_comma) for at in self._numeric)
        last_records = self._last_records()
        upcoming = next(last_records, None)
        cursor = table.database.cursor()
        cursor.execute(f"SELECT {self._episode}, record, {numbers} FROM ({self._records})")
        count, empty = 0, np.zeros(len(self._numeric), np.int64)
        while fetched := cursor.fetchmany(chunk_rows(width)):
            block = np.array([row[1:] for row in fetched], np.float64)
            cells, last = block[:, 1:], []
            self._check(block[:, 0], cells)
            for episode, record, *_ in fetched:
                if episode == "":
                    self._refuse(record, self._columns.episode, "but every row needs an episode")
                last.append(record == upcoming)
                if record == upcoming:
                    upcoming = next(last_records, None)
            count += len(fetched)
            empty += np.isnan(cells).sum(axis=0)
            self.blank_rows = fetched[-1][1] - table.header_records - count
            self.low = np.fmin(self.low, np.fmin.reduce(cells[:, :width]))
            self.high = np.fmax(self.high, np.fmax.reduce(cells[:, :width]))
            yield Piece(self._rows(cells), [row[0] for row in fetched], last)
        self._count_empty(count, empty.tolist())

    def _last_records(self) -> Iterator[int]:
        """Each episode's last record, in order: once it is past, the episode can be forgotten."""
        if self._columns.episode is not None:
            cursor = self._table.database.cursor()
            cursor.execute(
                f"SELECT max(record) AS last FROM ({self._records}) "
                f"GROUP BY {self._episode} ORDER BY last"
            )
            while fetched := cursor.fetchmany(4096):
                yield from (record for (record,) in fetched)

    def _rows(self, cells: Floats) -> Chunk:
        width = len(self.names)
        rows = np.zeros(len(cells), row_type(width))
        rows["state"], rows["signal"] = cells[:, :width], cells[:, width]
        rows["ratio"] = 1 if self._columns.ratio is None else cells[:, -3]
        rows["terminated"], rows["truncated"] = cells[:, -2] == 1, cells[:, -1] == 1
        return rows

    def _check(self, records: Floats, cells: Floats) -> None:
        bad, flags = np.abs(cells) > _PEAK, cells[:, -2:]
        bad[:, -3] |= cells[:, -3] < 0
        bad[:, -2:] = (flags != 0) & (flags != 1) & ~np.isnan(flags)
        if not bad.any():
            return
        row, at = np.argwhere(bad)[0]
        cause = None
        if at >= len(self._numeric) - 2:
            cause = "but a flag must be true, false, 1, 0 or empty"
        elif np.isfinite(cells[row, at]):
            too_large = abs(cells[row, at]) > _PEAK
            cause = (
                f"beyond ±{_PEAK:g}: rescale it" if too_large else "but a ratio cannot be negative"
            )
        self._refuse(int(records[row]), self._numeric[at], cause)

    def _refuse(self, record: int, column: Any, cause: str | None) -> NoReturn:
        table = self._table
        query = f"SELECT {_text(column)} FROM ({self._records}) WHERE record = {record} LIMIT 1"
        (text,) = table.database.cursor().execute(query).fetchone()
        raise InvalidInput(
            f"{table.source.path}, {table.place(record, text)}: {excerpt(table.names[column])} is "
            f"{excerpt(text) if text else 'empty'}, "
            f"{cause or _why_no_number(text, table.source.decimal_comma)}"
        )

    def _count_empty(self, rows: int, empty: list[int]) -> None:
        path, names = self._table.source.path, self._table.names
        if not rows:
            raise InvalidInput(f"{path} has no rows")
        for at, count in zip(self._numeric, empty, strict=True):
            if at is not None and count:
                self.empty_cells[names[at].strip()] = count
        for at, count in zip(self._numeric[:-2], empty, strict=False):
            if at is not None and count == rows:
                raise InvalidInput(f"{path}: {excerpt(names[at])} is empty in every row")


def _text(column: int) -> str:
    return f"trim(coalesce(CAST(c{column} AS VARCHAR), ''))"


def _label(column: int) -> str:
    """SQL for a cell as a name, in which one kind of space is as good as another."""
    return rf"trim(regexp_replace({_text(column)}, '[\s\pZ]+', ' ', 'g'))"


def _number(column: int | None, decimal_comma: bool) -> str:
    """SQL for a cell as a number: NaN if it is empty, and infinity if it is no number."""
    if column is None:
        return "'nan'::DOUBLE"
    # Swapping the marks makes 1.234 an error too, where it could mean a thousand or one.
    cell = f"translate(c{column}, ',.', '.,')" if decimal_comma else f"c{column}"
    words = " ".join(
        f"WHEN lower({_text(column)}) IN ({', '.join(map(literal, spellings))}) THEN '{number}'"
        for spellings, number in ((_EMPTY, "nan"), (_TRUE, 1), (_FALSE, 0))
    )
    return f"coalesce(TRY_CAST({cell} AS DOUBLE), (CASE {words} ELSE 'inf' END)::DOUBLE)"


def _why_no_number(text: str, decimal_comma: bool) -> str:
    if re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", text):
        if decimal_comma:
            return "but with --decimal-comma a number has no point and no thousands separator"
        if "," in text:
            return "not a number: pass --decimal-comma, or remove thousands separators"
    if text.startswith(("[", "{")):
        return "not one number: give each of its parts a column"
    return "not a finite number: mend it, or empty the cell to skip it"
