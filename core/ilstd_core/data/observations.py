"""Raw observations as the system holds them: a matrix of cells, with names and labels beside it."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.features import Floats, Rows, even_offsets, join, magnitude_cause
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits

Label: TypeAlias = tuple[int, str]
"""A column, and a text that occurs in it. The whole number 3 is the same label as the text "3"."""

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
        made.clock = clock
        return made

    def with_cells(self, cells: Floats, history: "Observations | None" = None) -> "Observations":
        """Other rows of the same columns and labels."""
        return self.of(cells, self.names, self.labels, history, self.clock)

    @property
    def width(self) -> int:
        """How many columns there are."""
        return int(self.cells.shape[1])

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

    def relabelled(self, labels: tuple[Label, ...], numbers: Sequence[int]) -> "Observations":
        """The same rows over other `labels`, in which the old label i is `numbers[i]`."""
        cells, columns = self.cells.copy(), self.label_columns
        old = np.nan_to_num(cells[:, columns], nan=len(numbers)).astype(np.intp)
        cells[:, columns] = np.array([*numbers, np.nan])[old]
        return self.of(cells, self.names, labels, self.history, self.clock)

    def used_labels(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The indices of the labels that occur, and the first row of each."""
        columns = self.label_columns
        used, first = np.unique(self.cells[:, columns], return_index=True)
        present = ~np.isnan(used)
        return used[present].astype(np.intp), first[present] // max(len(columns), 1)

    def compact(self) -> "Observations":
        """The same rows, without the labels that do not occur in them."""
        if not self.labels:
            return self
        used = self.used_labels()[0]
        numbers = np.zeros(len(self.labels), int)
        numbers[used] = np.arange(used.size)
        return self.relabelled(tuple(self.labels[at] for at in used), numbers.tolist())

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
        labels = tuple(dict.fromkeys(label for table in tables for label in table.labels))
        numbers = {label: number for number, label in enumerate(labels)}
        tables = [t.relabelled(labels, [numbers[label] for label in t.labels]) for t in tables]
    cells = np.concatenate([table.cells for table in tables])
    return Observations.of(cells, first.names, labels, clock=first.clock)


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
    seen: set[str] = set()
    for name in names:
        check_text("the column name", name)
        if name in seen:
            raise InvalidInput(f"two columns are named {name!r}")
        seen.add(name)
