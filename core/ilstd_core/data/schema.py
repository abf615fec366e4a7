"""What a session knows of its input's columns: their number, their names and their labels."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ilstd_core import checks
from ilstd_core.data.batch import Batch
from ilstd_core.data.clock import check_seconds, not_a_time, not_the_clock
from ilstd_core.data.features import Floats, Rows
from ilstd_core.data.observations import (
    MAX_LABELS,
    Label,
    Observations,
    check_names,
    check_text,
    check_width,
    column_title,
    numbered,
)
from ilstd_core.errors import InvalidInput, LimitExceeded


@dataclass(frozen=True)
class Schema:
    """An immutable table that `after` extends. It is the same however the rows are batched."""

    width: int = 0
    """0 until it is known."""
    names: tuple[str, ...] = ()
    categories: tuple[int | str, ...] = ()
    """The columns that were declared to hold labels, by position or name."""
    labels: tuple[Label, ...] = ()
    """In order of first appearance: row by row, φ before φ′, then column by column."""
    undecided: tuple[int, ...] = ()
    """The columns that have only ever been missing, and so may yet hold numbers or labels."""
    started: bool = False
    """Whether there has been a transition."""
    frozen: bool = False
    """Whether it takes no further labels."""
    clock: int | str | None = None
    """The column that holds the time: as it was declared or, once started, by position."""

    @cached_property
    def numbers(self) -> dict[Label, int]:
        """Each label's place in `labels`."""
        return numbered(self.labels)

    @cached_property
    def labelled(self) -> list[int]:
        """The columns that have shown a label, in order."""
        return sorted({column for column, _ in self.labels})

    @cached_property
    def label_columns(self) -> frozenset[int]:
        """The columns that are known to hold labels."""
        declared = self.declared(self.names, self.width) if self.started else ()
        return frozenset({*self.labelled, *declared})

    def declared(self, names: Sequence[str], width: int) -> set[int]:
        """Where `categories` are, among columns of these names and this number."""
        return {_position("categories has", each, names, width) for each in self.categories}

    def clock_among(self, names: Sequence[str], width: int) -> int | None:
        """Where the clock is, among columns of these names and this number."""
        if self.clock is None:
            return None
        column = _position("the clock is", self.clock, names, width)
        if column in self.declared(names, width):
            raise InvalidInput(f"{column_title(names, column)} cannot be the clock and a category")
        return column

    def observations(self, cells: Floats) -> Observations:
        """Cells that are in this started schema's columns and label numbers."""
        clock = self.clock if isinstance(self.clock, int) else None
        return Observations.of(cells, self.names, self.labels, clock=clock)

    def after(self, batch: Batch) -> "Schema":
        """This schema with what `batch` adds to it. Refuses a batch that does not fit."""
        if not len(batch) or (self.clock is None and self.fits(batch)):
            return self
        if not isinstance(batch.phi, Observations):  # Vectors have a fixed width and no labels.
            return self._with_names(batch.names)
        schema = self._started_by(batch.phi)
        sides = schema._aligned_sides(batch)
        if isinstance(schema.clock, int):
            for side in sides:
                check_seconds(side.title(schema.clock), side.cells[:, schema.clock])
        return schema if schema.frozen else schema._with_cells(sides)

    def fits(self, batch: Batch) -> bool:
        """Whether `batch` is in this schema's columns and label numbers as it stands."""
        if not isinstance(batch.phi, Observations):
            return self.started and batch.names in ((), self.names)
        return self._holds(batch.phi) and self._holds(cast(Observations, batch.next_phi))

    def conform(self, batch: Batch) -> Batch:
        """A batch that `after` has taken, `aligned` and with this schema's label numbers."""
        if not (isinstance(batch.phi, Observations) and len(batch)):
            return self.aligned(batch)
        phi, next_phi = map(self._numbered, self._aligned_sides(batch))
        return replace(batch, phi=phi, next_phi=next_phi)

    def aligned(self, batch: Batch) -> Batch:
        """A batch that `after` has taken, in this schema's order of columns.

        The next observation of a terminated row is all missing, since nothing is learnt from it.
        """
        if isinstance(batch.phi, Observations) and len(batch):
            phi, next_phi = self._aligned_sides(batch)
            return replace(batch, phi=phi, next_phi=next_phi)
        if batch.names in ((), self.names) or not len(batch):
            return batch
        places = np.argsort(self.order("phi", batch.names)).astype(np.uint32)
        moved = [Rows(v.offsets, places[v.indices], v.values) for v in (batch.phi, batch.next_phi)]
        return replace(batch, phi=moved[0], next_phi=moved[1], names=self.names)

    def match(self, asked: Observations, name: str = "phi") -> Observations:
        """The observations of a query, as `conform` would give them."""
        if not (self.started or asked.size) or (self._holds(asked) and not asked.history):
            return asked
        schema, history = self._started_by(asked), asked.history
        matched = schema._numbered(schema._aligned(name, asked))
        if history:
            empty = matched.with_cells(matched.cells[:0])
            history = schema.match(history, "history") if history.size else empty
        return matched.with_cells(matched.cells, history)

    def expecting(self, phi: Rows, names: tuple[str, ...]) -> "Schema":
        """The schema by which to read the φ′ that go with `phi`, whose columns have these names."""
        if not isinstance(phi, Observations):
            return replace(self, names=names) if names and not self.names else self
        schema = self._started_by(phi) if phi.width else self
        new = set(phi.label_columns) - schema.label_columns
        return replace(schema, categories=(*schema.categories, *new)) if new else schema

    def order(self, name: str, given: Sequence[str]) -> list[int]:
        """Where each of this schema's columns is among the `given` names."""
        places = numbered(given)
        if missing := [each for each in self.names if each not in places]:
            listed = reprlib.repr(missing)[1:-1] if len(missing) > 1 else repr(missing[0])
            raise InvalidInput(f"{name} has no column named {listed}")
        return [places[each] for each in self.names]

    def check_count(self, name: str, width: int) -> None:
        """Refuse observations of another number of columns."""
        if not self.width:
            check_width(name, width)
        elif width != self.width:
            known = f" ({reprlib.repr(list(self.names))[1:-1]})" if self.names else ""
            raise InvalidInput(
                f"{name} has {width:,} columns but the session takes {self.width:,}{known}"
            )

    def to_plain(self) -> dict[str, Any]:
        """What JSON can hold."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Schema":
        """Reverse `to_plain`. Raises ValueError, KeyError or TypeError if it cannot be right."""
        width = checks.whole("width", plain["width"], 0, 2**31)
        schema = cls(
            width,
            tuple(map(str, plain["names"])),
            tuple(plain["categories"]),
            tuple((checks.whole("a column", c, 0, width - 1), str(t)) for c, t in plain["labels"]),
            tuple(checks.whole("a column", column, 0, width - 1) for column in plain["undecided"]),
            bool(plain["started"]),
            bool(plain["frozen"]),
            plain.get("clock"),
        )
        check_names(schema.names)
        if schema.started and schema.clock is not None:
            checks.whole("the clock", schema.clock, 0, width - 1)
        distinct = len(schema.numbers) == len(schema.labels) <= MAX_LABELS
        if len(schema.names) not in (0, width) or not distinct or len(schema.label_columns) > width:
            raise InvalidInput("the table of columns is inconsistent")
        return schema

    def _holds(self, given: Observations) -> bool:
        """Whether `given` is in this schema's columns and label numbers already."""
        same = given.width == self.width and given.names == self.names
        same = same and given.labels is self.labels and given.clock in (None, self.clock)
        is_complete = not self.undecided and len(self.labelled) == len(self.label_columns)
        return same and self.started and is_complete

    def _with_names(self, names: tuple[str, ...]) -> "Schema":
        if names:
            self.check_count("phi", len(names))
            check_names(names)
            self.order("phi", names)
        extended = replace(self, names=self.names or names, started=True)
        return self if extended == self else extended

    def _started_by(self, first: Observations) -> "Schema":
        """With the columns of the `first` observations, unless it has started already."""
        if self.started:
            return self
        if not self.names:
            self.check_count("phi", first.width)
            check_names(first.names)
        names, width = self.names or first.names, self.width or first.width
        clock = self.clock_among(names, width)
        if clock is None and first.clock is not None:
            clock = numbered(names).get(first.names[first.clock]) if first.names else first.clock
        undecided = tuple(sorted(set(range(width)) - self.declared(names, width) - {clock}))
        started = replace(self, width=width, names=names, started=True)
        return replace(started, undecided=undecided, clock=clock)

    def _aligned_sides(self, batch: Batch) -> tuple[Observations, Observations]:
        phi, next_phi = cast("list[Observations]", [batch.phi, batch.next_phi])
        if (ended := batch.terminated).all():
            next_phi = Observations.of(np.full((len(batch), self.width), np.nan))
        elif ended.any():
            next_phi = next_phi.with_cells(np.where(ended[:, None], np.nan, next_phi.cells))
        phi, next_phi = self._aligned("phi", phi), self._aligned("next_phi", next_phi)
        either = () if phi.labels is next_phi.labels else phi.label_columns + next_phi.label_columns
        return phi.with_labels_in(either), next_phi.with_labels_in(either)

    def _aligned(self, name: str, given: Observations) -> Observations:
        """`given` in this schema's columns, with labels wherever the schema has them."""
        if self._holds(given):
            return given
        if given.names and not self.names:
            raise InvalidInput(f"{name} has named columns, but the session's have no names")
        if given.names and given.names != self.names:
            given = given.reordered(self.order(name, given.names), self.names)
        self.check_count(name, given.width)
        if given.names != self.names:
            given = Observations.of(given.cells, self.names, given.labels, clock=given.clock)
        if given.clock is not None and given.clock != self.clock:
            raise not_the_clock(f"{given.title(given.clock)} of {name}")
        if given.labels is not self.labels:
            given = given.compact()
            for column in set(given.label_columns) - {*self.label_columns, *self.undecided}:
                row, text = min((r, t) for (c, t), r in given.occurring().items() if c == column)
                refusal = not_a_time if column == self.clock else text_among_numbers
                raise refusal(row, f"{given.title(column)} of {name}", text)
        return given.with_labels_in(self.label_columns)

    def _with_cells(self, sides: tuple[Observations, Observations]) -> "Schema":
        """With the new labels of aligned sides, and what they show of the undecided columns."""
        undecided, found = np.array(self.undecided, int), list[tuple[int, int, Label]]()
        for is_next, side in enumerate(sides):
            if undecided.size:
                undecided = undecided[np.isnan(side.cells[:, undecided]).all(axis=0)]
            if side.labels and side.labels is not self.labels:
                pairs = side.occurring().items()
                found += [(row, is_next, new) for new, row in pairs if new not in self.numbers]
        if not found and len(undecided) == len(self.undecided):
            return self
        labels = dict.fromkeys(self.labels)
        for row, _, label in sorted(found):
            labels[label], title = None, column_title(self.names, label[0])
            check_text(f"row {row}: in {title}, the label", label[1])
            if len(labels) > MAX_LABELS:
                raise LimitExceeded(
                    f"row {row}: {title} has the new label {reprlib.repr(label[1])}, over the "
                    f"limit of {MAX_LABELS:,} labels in a session; leave out columns of "
                    "identifiers, and group rare labels"
                )
        return replace(self, labels=tuple(labels), undecided=tuple(undecided.tolist()))

    def _numbered(self, given: Observations) -> Observations:
        """Aligned observations over this schema's labels."""
        if given.labels is not self.labels and (given.labels or self.labels):
            given = given.over(self.labels, self.numbers)
        if not self.undecided:
            return given
        cells = given.cells.copy()
        cells[:, self.undecided] = np.nan  # Nothing has been learnt of these.
        return self.observations(cells)


def _position(setting: str, column: int | str, names: Sequence[str], width: int) -> int:
    if column not in (names if isinstance(column, str) else range(width)):
        among = f"the columns {reprlib.repr(list(names))}" if names else f"{width} columns"
        unnamed = ", which have no names" if isinstance(column, str) and not names else ""
        raise InvalidInput(f"{setting} {column!r}, which is not among {among}{unnamed}")
    return names.index(column) if isinstance(column, str) else column


def text_among_numbers(row: int, title: str, text: str) -> InvalidInput:
    """The refusal of text in a column that began with numbers."""
    return InvalidInput(
        f"row {row}: {title} holds numbers, not text such as {reprlib.repr(text)}: use None for "
        "a missing cell, or list the column in Auto(categories=...) if it holds labels"
    )


class Cells:
    """One immutable, checked observation, as the bytes of its cells under a schema."""

    __slots__ = ("data", "schema")
    data: bytes
    schema: Schema

    def observations(self) -> Observations:
        """The same observation, as a batch of one."""
        cells = np.frombuffer(self.data).reshape(1, -1)
        return self.schema.observations(cells)
