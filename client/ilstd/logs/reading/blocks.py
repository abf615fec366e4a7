"""What every format is read as: consecutive rows, column by column."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from ilstd.logs.wording import excerpt
from ilstd_core.errors import LimitExceeded

Cells: TypeAlias = NDArray[Any] | Sequence[Any]
"""An array of numbers or times, or else Python values, of which None is an empty cell."""

MAX_COLUMNS = 16_384
"""In a log, used or not, once its lists and objects are unpacked."""
# Larger blocks spread the cost of each call on a column, at some 60 bytes for each cell of text.
BLOCK_CELLS, BLOCK_ROWS = 2**19, 2**14


class Key(NamedTuple):
    """Identifies a column."""

    name: str
    parents: tuple[str, ...] = ()
    """The names of the lists and objects that it is part of, outermost first."""
    copy: int = 0
    """How many columns before it in the header have the same name."""


class Block(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[Key, Cells]
    origin: str
    """The start of each row's place in messages, such as "log.csv, line"."""
    places: Sequence[int]
    below_header: int | None = None
    """The place of the first row under a header, where some files give the units."""

    @property
    def size(self) -> int:
        """How many rows there are."""
        return len(self.places)

    def cells(self, key: Key) -> Cells:
        """A column. It is empty if no row of this block has it."""
        return self.columns[key] if key in self.columns else [None] * self.size

    def quote(self, key: Key, row: int) -> str:
        """Where a cell is and what it holds, to begin a message."""
        cell = self.cells(key)[row]
        text = "" if cell is None else str(cell).strip()
        content = excerpt(text) if text else "empty"
        return f"{self.origin} {self.places[row]}: {excerpt(key.name)} is {content}"


class Table(Protocol):
    """A log that can be read any number of times."""

    name: str
    advice: str
    """What else to try when a column is not found."""
    has_header: bool
    """Whether the first block has every column."""
    notes: list[str]
    """What the latest reading left out."""

    def blocks(self) -> Iterator[Block]:
        """All the rows, with lists and objects unpacked."""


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


def block_rows(columns: int) -> int:
    """How many rows of that width a block holds. No result depends on it."""
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(columns, 1)))


def from_records(
    records: Iterable[tuple[int, dict[str, Any], int]], origin: str
) -> Iterator[Block]:
    """Blocks of rows that name their cells. A record is a place, the cells and their count."""
    places, rows, names, size = [], [], dict[str, Any](), 0
    for place, row, cells in records:
        places.append(place)
        rows.append(row)
        names |= row
        size += cells
        if size >= BLOCK_CELLS or len(rows) >= block_rows(len(names)):
            yield _gather(names, rows, origin, places)
            places, rows, names, size = [], [], {}, 0
    if rows:
        yield _gather(names, rows, origin, places)


def _gather(
    names: dict[str, Any], rows: list[dict[str, Any]], origin: str, places: list[int]
) -> Block:
    check_width(len(names))
    return Block({Key(name): [row.get(name) for row in rows] for name in names}, origin, places)
