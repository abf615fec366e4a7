"""Raw observations as the system holds them: a matrix of cells, with names and labels beside it."""

import reprlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.features import Floats, Rows, even_offsets, join, magnitude_cause
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits

Label: TypeAlias = tuple[int, str]
"""A column, and a text that occurs in it. The whole number 3 is the same label as the text "3"."""

UNSEEN_LABEL = -1
"""The number of a label that a session does not hold, in a query or with a frozen schema."""
# Each column and label is a feature, and A grows as their number squared.
MAX_COLUMNS, MAX_LABELS = 4096, 1024
# With these, a message that carries every name and label twice still fits the wire.
MAX_TEXT_BYTES = 256
_EXACT_WHOLE = 2.0**53
# How much of a query's history is used. More would no longer move a trend, or fit a message.
HISTORY_ROWS, _HISTORY_CELLS = 1024, 2**17


class Observations(Rows):
    """Dense rows of cells. A cell is NaN if missing, and in a label column an index into `labels`.

    Build them with `Observations.of`.
    """

    cells: Floats
    """Of shape (rows, columns)."""
    width: int
    names: tuple[str, ...]
    """Empty if the columns go by position."""
    labels: tuple[Label, ...]
    history: "Observations | None"
    """In a query of consecutive rows of one episode, any that came before, oldest first."""
    clock: int | None
    """The column that is known to hold the time, in seconds."""

    @classmethod
    def of(
        cls,
        cells: Floats,
        names: tuple[str, ...] = (),
        labels: tuple[Label, ...] = (),
        history: "Observations | None" = None,
        clock: int | None = None,
    ) -> "Observations":
        """Observations that share memory with `cells`."""
        cells = np.ascontiguousarray(cells, np.float64)
        columns = np.empty(cells.shape, np.uint32)
        columns[:] = np.arange(cells.shape[1])
        made = cls(even_offsets(*cells.shape), columns.ravel(), cells.ravel())
        made.cells, made.names, made.labels, made.history = cells, names, labels, history
        made.width, made.clock = cells.shape[1], clock
        return made

    def with_cells(self, cells: Floats, history: "Observations | None" = None) -> "Observations":
        """Other rows of the same columns and labels."""
        return self.of(cells, self.names, self.labels, history, self.clock)

    @property
    def label_columns(self) -> list[int]:
        """The columns that hold labels, in order."""
        return sorted({column for column, _ in self.labels})

    def title(self, column: int) -> str:
        """How an error speaks of a column."""
        return column_title(self.names, column)

    def part(self, start: int, stop: int) -> "Observations":
        """The rows from `start` up to `stop`, sharing memory with these."""
        part = self.with_cells(self.cells[start:stop], self.history)
        if not (self.history and start):
            return part
        skipped = self.with_cells(self.cells[max(0, start - HISTORY_ROWS) : start])
        return part.after(cast("Observations", join_states([self.history, skipped])))

    def after(self, earlier: "Observations") -> "Observations":
        """The same rows, with the latest of `earlier` as their history."""
        kept = min(earlier.size, HISTORY_ROWS, _HISTORY_CELLS // self.width)
        return self.with_cells(self.cells, earlier.part(earlier.size - kept, earlier.size))

    def pick(self, rows: NDArray[Any]) -> "Observations":
        """A copy of these `rows`."""
        return self.with_cells(self.cells[rows])

    def blank(self) -> "Observations":
        """As many rows, with every cell missing."""
        return self.of(np.full(self.cells.shape, np.nan), self.names)

    def check(self, name: str, width: int, limits: Limits) -> None:
        """Refuse infinite and huge numbers. It is the `Schema` that judges names and labels."""
        size, peak = np.abs(self.cells), limits.magnitude
        if self.labels:
            size[:, self.label_columns] = 0
        if (outside := size > peak).any():
            row, column = np.argwhere(outside)[0]
            cause = magnitude_cause(self.cells[row, column], limits)
            raise InvalidInput(f"row {row}: {self.title(column)} of {name} {cause}")
        if self.history:
            self.history.check("history", width, limits)

    def occurring(self) -> dict[Label, int]:
        """The labels that occur, each with its first row."""
        columns = self.label_columns
        used, first = np.unique(self.cells[:, columns], return_index=True)
        pairs = zip(used[~np.isnan(used)].tolist(), first.tolist(), strict=False)  # NaN sorts last.
        return {self.labels[int(at)]: place // len(columns) for at, place in pairs}

    def over(self, labels: tuple[Label, ...], numbers: Mapping[Label, int]) -> "Observations":
        """The same rows over other `labels`, whose `numbers` are their places."""
        cells, columns = self.cells.copy(), self.label_columns
        new = np.array([*(numbers.get(label, UNSEEN_LABEL) for label in self.labels), np.nan])
        cells[:, columns] = new[np.nan_to_num(cells[:, columns], nan=-1).astype(np.intp)]
        return self.of(cells, self.names, labels, self.history, self.clock)

    def compact(self, columns: Container[int] = range(MAX_COLUMNS)) -> "Observations":
        """The same rows, with only the labels that occur in these `columns`."""
        if not self.labels:
            return self
        labels = tuple(label for label in self.occurring() if label[0] in columns)
        return self.over(labels, numbered(labels))

    def reordered(self, order: list[int], names: tuple[str, ...]) -> "Observations":
        """The columns at `order`, under these `names`."""
        kept = self.compact(places := numbered(order))
        labels = tuple((places[column], text) for column, text in kept.labels)
        return self.of(kept.cells[:, order], names, labels, clock=places.get(self.clock))

    def with_labels_in(self, columns: Iterable[int]) -> "Observations":
        """The same rows, with the whole numbers of these `columns` taken as labels."""
        columns = sorted(set(columns).difference(self.label_columns))
        if not columns:
            return self
        cells, labels = self.cells.copy(), list(self.labels)
        for column in columns:
            rows = np.flatnonzero(~np.isnan(cells[:, column]))
            numbers = cells[rows, column]
            for at in np.flatnonzero((numbers != np.rint(numbers)) | (abs(numbers) > _EXACT_WHOLE)):
                raise not_a_label(int(rows[at]), self.title(column), numbers[at].item())
            distinct, places = np.unique(numbers, return_inverse=True)
            cells[rows, column] = len(labels) + places
            labels += [(column, str(int(number))) for number in distinct]
        return self.of(cells, self.names, tuple(labels), self.history, self.clock)


def join_states(parts: Sequence[Rows]) -> Rows:
    """A copy of batches of feature vectors, or of observations, end to end."""
    tables = [part for part in parts if isinstance(part, Observations)]
    if not tables:
        return join(parts)
    tables = [table for table in tables if table.size] or tables[:1]
    first = tables[0]
    if any(table.width != first.width or table.names != first.names for table in tables):
        raise InvalidInput("observations that are sent together must have the same columns")
    labels = first.labels
    if any(table.labels is not labels for table in tables):
        columns = {column for table in tables for column in table.label_columns}
        tables = [table.with_labels_in(columns) for table in tables]
        numbers = numbered(labels := tuple(dict.fromkeys(chain(*(t.labels for t in tables)))))
        tables = [table.over(labels, numbers) for table in tables]
    cells = np.concatenate([table.cells for table in tables])
    return Observations.of(cells, first.names, labels, clock=first.clock)


def numbered(items: Iterable[Any]) -> dict[Any, int]:
    """Each item's place."""
    return {item: place for place, item in enumerate(items)}


def column_title(names: Sequence[str], column: int) -> str:
    """How an error speaks of a column: by its name if it has one."""
    return f"column {names[column]!r}" if names else f"column {column}"


def not_a_label(row: int, title: str, cell: object) -> InvalidInput:
    """The refusal of a cell in a column of labels."""
    cause = f"holds labels, which are text or whole numbers, not {reprlib.repr(cell)}"
    return InvalidInput(f"row {row}: {title} {cause}")


def check_width(name: str, width: int) -> None:
    """Refuse observations of no columns, or too many."""
    if not width:
        raise InvalidInput(f"{name} has no columns")
    if width > MAX_COLUMNS:
        raise LimitExceeded(
            f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS:,}; for an image, pass "
            "a network's features, such as its last layer"
        )


def check_text(kind: str, text: str) -> None:
    """Refuse a column's name, or a label, that could not be sent or stored."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{kind} {reprlib.repr(text)} is not valid Unicode") from None
    if size > MAX_TEXT_BYTES:
        cause = f"has {size:,} bytes, over the limit of {MAX_TEXT_BYTES}"
        raise LimitExceeded(f"{kind} {reprlib.repr(text)} {cause}")


def check_names(names: Sequence[str]) -> None:
    """Refuse column names that are too long, or that repeat."""
    for name, count in Counter(names).items():
        check_text("the column name", name)
        if count > 1:
            raise InvalidInput(f"two columns are named {name!r}")
