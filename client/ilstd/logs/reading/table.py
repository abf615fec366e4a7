"""What every source is read into: one table, whose cells can be asked for as numbers or as text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ilstd.logs.options import Options
from ilstd.logs.reading.database import Database, literal
from ilstd.logs.wording import excerpt
from ilstd_core.errors import InvalidInput, LimitExceeded

MAX_COLUMNS, MAX_PARTS = 16_384, 4096
OPAQUE = "<bytes or a long list>"
"""Stands for a cell, such as an image, that is bytes or has over `MAX_PARTS` parts."""
TEXT = "VARCHAR"
FILE_BITS = 40
"""A row's `place` is its line or row in its file, plus the file's number shifted by this."""
_EMPTY = "", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"
TIMESTAMPS = {"TIMESTAMP", "TIMESTAMP_NS"}
_NUMERIC = {"DOUBLE", "FLOAT", "BIGINT"}
_KEPT = {TEXT, *_NUMERIC, *TIMESTAMPS}
_WHOLE = {"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"}


class Key(NamedTuple):
    """Identifies a column."""

    name: str
    parents: tuple[str, ...] = ()
    """The names of the lists and objects that it is part of, outermost first."""
    copy: int = 0
    """How many columns before it in the header have the same name."""

    @property
    def root(self) -> str:
        """The name in the header."""
        return (*self.parents, self.name)[0]

    def part(self, name: int | str) -> "Key":
        """The key of an item of a list, or of an object."""
        suffix = f"[{name}]" if isinstance(name, int) else f".{name}"
        return Key(self.name + suffix, (*self.parents, self.name), self.copy)


def header_keys(names: Iterable[object]) -> list[Key]:
    """A key for each name of a header, repeated or not."""
    keys, seen = [], Counter[str]()
    for name in (str(each).strip() for each in names):
        keys.append(Key(name, copy=seen[name]))
        seen[name] += 1
    check_width(len(keys))
    return keys


def check_width(columns: int) -> None:
    """Refuse a log with too many columns."""
    if columns > MAX_COLUMNS:
        raise LimitExceeded(f"the log has more columns than the limit of {MAX_COLUMNS:,}")


class Table:
    """The table `cells`, which has each row's `place`, and a column for each key."""

    def __init__(self, database: Database, options: Options, notes: list[str]) -> None:
        self.database, self.options, self.notes = database, options, notes
        self.name, self.advice = "the table", ""
        """`advice` is what else to try when a column is not found."""
        self.columns: dict[Key, str] = {}
        self.types: dict[str, str] = {}
        self.place = 0
        """That of the last row to be added."""
        self._origins: list[str] = []
        self._marks = ""

    def begin(self, origin: str) -> None:
        """Start another file, whose places are named as in "log.csv, line"."""
        self.place = len(self._origins) << FILE_BITS
        self._origins.append(origin)

    def add(self, keys: Sequence[Key], query: str) -> None:
        """Append rows. The query gives their places, and then their cells."""
        run, old = self.database.run, dict(self.types)
        self.database.allow(len({*self.columns, *keys}))
        cells = [_plain(*each[:2]) for each in run(f"DESCRIBE {query}")]
        for key, (_, kind) in zip(keys, cells[1:], strict=True):
            column = self.columns.setdefault(key, f"c{len(self.columns)}")
            kinds = {kind, old.get(column, kind)}
            self.types[column] = kind if len(kinds) == 1 else "DOUBLE" if kinds < _NUMERIC else TEXT
        check_width(len(self.columns))
        if not old:
            declared = "".join(f", {column} {kind}" for column, kind in self.types.items())
            run(f"CREATE OR REPLACE TABLE cells (place BIGINT{declared})")
        for column, kind in self.types.items() - old.items() if old else ():
            change = f"ALTER {column} TYPE" if column in old else f"ADD {column}"
            run(f"ALTER TABLE cells {change} {kind}")
        names = "".join(f", {self.columns[key]}" for key in keys)
        chosen = ", ".join(cell for cell, _ in cells)
        run(f"INSERT INTO cells (place{names}) SELECT {chosen} FROM ({query})")

    def extend(self, texts: dict[Key, str], source: str = "cells", kept: str = "*") -> None:
        """Add columns of text, from SQL over a source that has the table's rows."""
        for key, cell in texts.items():
            column = self.columns.setdefault(key, f"c{len(self.columns)}")
            self.types[column], kept = TEXT, f"{kept}, {cell} AS {column}"
        check_width(len(self.columns))
        self.database.allow(len(self.columns))
        self.database.run(f"CREATE OR REPLACE TABLE cells AS SELECT {kept} FROM {source}")

    def parse_numbers(self) -> None:
        """Read the number in each cell of text, once the table is whole."""
        run, comma = self.database.run, self.options.decimal_comma
        missing = [mark.strip() for mark in self.options.missing]
        marks = literal("nan", *(mark.replace(",", ".") if comma else mark for mark in missing))
        numbers = f"SELECT try_cast(m AS DOUBLE) AS x FROM unnest([{marks}]) t(m) WHERE x NOTNULL"
        self._marks = literal(*(repr(x) for (x,) in run(numbers)))
        run(f"""
            CREATE OR REPLACE MACRO word(c, number) AS CASE
                WHEN lower(c) IN ({literal(*_EMPTY)}) OR c IN ({literal("", *missing)}) THEN NULL
                WHEN lower(c) IN ('true', 'yes') THEN 1 WHEN lower(c) IN ('false', 'no') THEN 0
                WHEN c NOTNULL
                    THEN coalesce(try_cast(translate(number, '−_', '-x') AS DOUBLE), 'inf')
            END;
            CREATE OR REPLACE MACRO parsed(c, number) AS coalesce(
                if(contains(c, '_'), NULL, try_cast(number AS DOUBLE)), word(trim(c), trim(number))
            )""")
        groups = defaultdict[str, list[str]](list)
        for key, column in self.columns.items():
            if self.types[column] == TEXT:
                # Swapping the marks makes 1.234 an error too: it could mean a thousand or one.
                groups["translate(c, ',.', '.,')" if comma and not key.parents else "c"] += [column]
        # One expression serves a list of columns, since DuckDB plans each one slowly.
        for number, columns in groups.items():
            parsed = f"list_transform([{', '.join(columns)}], lambda c: parsed(c, {number}))"
            kept = f"list_transform({parsed}, lambda x: if(x IN ({self._marks}), NULL, x))"
            added = ", ".join(f"x[{at}] AS n{column}" for at, column in enumerate(columns, 1))
            self.extend({}, f"(SELECT *, {kept} AS x FROM cells)", f"* EXCLUDE (x), {added}")

    @property
    def rows(self) -> int:
        """How many there are."""
        return self.database.count("cells") if self.columns else 0

    def distinct(self, key: Key, condition: str, limit: int) -> list[str]:
        """The first few texts among the rows that meet a condition."""
        for rows in (f"rowid < {8 * limit}", "true"):  # Ids and times reach the limit early on.
            query = f"""SELECT {self.text(key)} FROM (
                SELECT {self.columns[key]}, min(rowid) AS row FROM cells
                WHERE {rows} AND {condition} GROUP BY ALL ORDER BY row LIMIT {4 * limit})"""
            if len(texts := dict.fromkeys(text for (text,) in self.database.run(query))) >= limit:
                break
        return list(texts)[:limit]

    def number(self, key: Key) -> str:
        """SQL for a cell's number: NULL if it is empty, and infinity if it is no number."""
        column, kind = self.columns[key], self.kind(key)
        if kind == TEXT:
            return f"n{column}"
        if kind in TIMESTAMPS:
            return f"if({column} NOTNULL, 'inf'::DOUBLE, NULL)"
        # A file of 32-bit floats holds a mark such as -999.9 rounded.
        cell = column if kind == "FLOAT" else f"{column}::DOUBLE"
        return f"(CASE WHEN {cell} NOT IN ({self._marks}) THEN {column}::DOUBLE END)"

    def text(self, key: Key) -> str:
        """SQL for a cell as a name, in which one kind of space or accent is as good as another."""
        column = self.columns[key]
        if self.types[column] != TEXT:
            return rf"coalesce(regexp_replace({column}::VARCHAR, '\.0$|^nan$', ''), '')"
        spaced = rf"regexp_replace(nfc_normalize({column}), '[\s\pZ\x00]+', ' ', 'g')"
        return f"coalesce(trim({spaced}), '')"

    def kind(self, key: Key) -> str:
        """A column's type in SQL."""
        return self.types[self.columns[key]]

    def name_place(self, place: int) -> str:
        """A place, as messages give it."""
        return f"{self._origins[place >> FILE_BITS]} {place % 2**FILE_BITS}"

    def where(self, row: int) -> str:
        """The same, for the table's row of that number."""
        return self.name_place(*self.database.one(f"SELECT place FROM cells WHERE rowid = {row}"))

    def first(self, condition: str, key: Key) -> tuple[str, str] | None:
        """For the first row that meets the condition: a quotation of its cell, and the cell."""
        query = f"SELECT rowid, {self.text(key)} FROM cells WHERE {condition} LIMIT 1"
        if not (found := self.database.one(query)):
            return None
        content = excerpt(found[1]) if found[1] else "empty"
        return f"{self.where(found[0])}: {excerpt(key.name)} is {content}", found[1]

    def refuse(self, condition: str, key: Key, rule: str) -> None:
        """Refuse the log if a row meets the condition."""
        if found := self.first(condition, key):
            raise InvalidInput(f"{found[0]}, but {rule}")


def _plain(name: str, kind: str) -> tuple[str, str]:
    """SQL that makes numbers or text of a column, and their type."""
    if kind in _KEPT or kind in _WHOLE:
        return name, kind if kind in _KEPT else "BIGINT"
    if kind == "INTERVAL":
        return f"epoch({name})", "DOUBLE"
    nested = kind.endswith("]") or "STRUCT" in kind or "MAP" in kind
    return f"to_json({name})::VARCHAR" if nested else name, TEXT
