"""A file of any format as numbered records, whose cells are known by position."""

import glob
from abc import ABC, abstractmethod
from typing import Any

from ilstd.logs.database import literal
from ilstd.logs.request import Format, Source
from ilstd_core.errors import InvalidInput

_NUMBERED = "row_number() OVER () AS record"
_MAX_KEY_SETS = 10_000


class Table(ABC):
    """Subclasses set `names`, and write the SQL that reads their format."""

    names: list[str]
    advice = ""
    """What else to try when a column is not among `names`."""
    header_records = 0

    def __init__(self, database: Any, source: Source) -> None:
        self.database, self.source = database, source
        # DuckDB takes a path as a pattern, and would take a relative one for a URL or a home.
        self._path = literal(glob.escape(str(source.path.absolute())))
        if self._rows(f"FROM glob({self._path})") != [(str(source.path.absolute()),)]:
            raise InvalidInput(f"DuckDB cannot open a file named {source.path}: rename it")
        self._file = f"{self._path}, hive_partitioning = false"

    @abstractmethod
    def records(self, columns: set[int]) -> str:
        """A query for the data rows, with `record` and the cell `c<i>` of each of `columns`."""

    def place(self, record: int, text: str) -> str:
        """Where a user finds that record, which holds `text`."""
        return f"row {record - self.header_records}"

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = self.database.cursor().execute(query).fetchall()
        return rows


class _Text(Table):
    _skipped = 0
    _blank_lines_are_records = False

    def place(self, record: int, text: str) -> str:
        lines = (
            f"SELECT {_NUMBERED}, coalesce(text, '') AS text FROM read_csv({self._file}, "
            "auto_detect = false, header = false, delim = '', quote = '', strict_mode = false, "
            f"columns = {{'text': 'VARCHAR'}}, encoding = {literal(self.source.encoding)})"
        )
        kept = "true" if self._blank_lines_are_records else "regexp_matches(text, '\\S')"
        found = self._rows(
            f"FROM ({lines}) WHERE record > {self._skipped} AND {kept} LIMIT 1 OFFSET {record - 1}"
        )
        # Records that span lines put the count out.
        if found and text in found[0][1]:
            return f"line {found[0][0]}"
        return super().place(record, text)


class _Delimited(_Text):
    def __init__(self, database: Any, source: Source) -> None:
        super().__init__(database, source)
        # The header is read as a record, for DuckDB would silently rename a repeated name.
        fixed = (
            "header = false, quote = '\"', escape = '\"', comment = '', "
            f"encoding = {literal(source.encoding)}"
        )
        given = "" if source.delimiter is None else f", delim = {literal(source.delimiter)}"
        given += "" if source.skip_lines is None else f", skip = {source.skip_lines}"
        # Sniffing forgives a ragged line, so that the strict reading can name it.
        [(delimiter, self._skipped, width)] = self._rows(
            "SELECT Delimiter, SkipRows, len(Columns) FROM "
            f"sniff_csv({self._path}, {fixed}{given}, all_varchar = true, ignore_errors = true)"
        )
        self._blank_lines_are_records = width == 1
        cells = [f"c{at}" for at in range(width)]
        types = ", ".join(f"'{cell}': 'VARCHAR'" for cell in cells)
        self._filled = (
            f"FROM (SELECT {_NUMBERED}, * FROM read_csv({self._file}, {fixed}, "
            f"delim = {literal(delimiter)}, skip = {self._skipped}, columns = {{{types}}}, "
            "auto_detect = false, buffer_size = 4194304)) "
            f"WHERE regexp_matches(concat({', '.join(cells)}), '\\S')"
        )
        header = self._rows(f"{self._filled} LIMIT 1")
        if not header:
            raise InvalidInput(f"{source.path} has no header and no rows")
        self.header_records, self.names = header[0][0], [name or "" for name in header[0][1:]]
        self.advice = (
            "If that is not the header, pass --skip-lines N for a title above it, or --delimiter"
        )

    def records(self, columns: set[int]) -> str:
        return f"{self._filled} AND record > {self.header_records}"


class _JsonLines(_Text):
    def __init__(self, database: Any, source: Source) -> None:
        super().__init__(database, source)
        # Cells are taken as text: types guessed from a sample would round a later 0.5 to 1.
        self._objects = (
            f"(SELECT {_NUMBERED}, json FROM read_json_objects({self._file}, format = 'auto'))"
        )
        key_sets = self._rows(
            f"SELECT json_keys(json) AS keys FROM {self._objects} "
            f"GROUP BY keys ORDER BY min(record) LIMIT {_MAX_KEY_SETS}"
        )
        self.names = list(dict.fromkeys(key for (keys,) in key_sets for key in keys or ()))

    def records(self, columns: set[int]) -> str:
        keys = (self.names[at].replace("~", "~0").replace("/", "~1") for at in columns)
        pointers = ", ".join(literal(f"/{key}") for key in keys)
        cells = ", ".join(f"cells[{n}] AS c{at}" for n, at in enumerate(columns, 1))
        extracted = f"SELECT record, json_extract_string(json, [{pointers}]) AS cells"
        return f"SELECT record, {cells} FROM ({extracted} FROM {self._objects})"


class _Parquet(Table):
    def __init__(self, database: Any, source: Source) -> None:
        super().__init__(database, source)
        # The schema has the names as written, where a scan renames those that differ only in case.
        self.names, nested = [], 0
        schema = self._rows(f"SELECT name, num_children FROM parquet_schema({self._path})")
        for name, children in schema[1:]:
            if not nested:
                self.names.append(name)
            nested = max(nested - 1, 0) + (children or 0)

    def records(self, columns: set[int]) -> str:
        cells = ", ".join(f"#{at + 1} AS c{at}" for at in columns)
        return f"SELECT {_NUMBERED}, {cells} FROM read_parquet({self._file})"


def open_table(database: Any, source: Source) -> Table:
    """Read the file's column names."""
    if source.format is Format.CSV:
        return _Delimited(database, source)
    return (_JsonLines if source.format is Format.JSONL else _Parquet)(database, source)
