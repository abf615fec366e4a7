"""Cells as numbers and as labels."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ilstd.logs.reading.blocks import Cells
from ilstd_core.data.features import Floats

_EMPTY = frozenset(("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"))
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Swapping the marks makes 1.234 an error too, where it could mean a thousand or one.
_SWAP_MARKS = str.maketrans(",.", ".,")
_WITH_MARKS = re.compile(r"[-+−]?(?=.*[.,])[\d.,]*\d([eE][-+]?\d+)?")


class Notation:
    """How a log writes its numbers and its missing cells."""

    def __init__(self, missing: Sequence[str], decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._words = {as_text(mark) for mark in missing}
        self._marks: list[float] = []
        for word in self._words:
            with suppress(ValueError):
                self._marks.append(float(word.replace(",", ".") if decimal_comma else word))

    def numbers(self, cells: Cells) -> Floats:
        """Each cell's number: NaN if it is empty or missing, and infinity if it is no number."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
            return np.where(np.isnat(cells), np.nan, np.inf)
        marks = np.array(self._marks)
        if isinstance(cells, np.ndarray):
            numbers = cells.astype(np.float64)
            if cells.dtype.kind == "f":  # A file of 32-bit floats holds -999.9 rounded.
                with np.errstate(over="ignore"):
                    marks = marks.astype(cells.dtype)
        else:
            try:
                given = map(self._swapped, cells) if self._decimal_comma else cells
                numbers = np.fromiter(map(float, given), np.float64, len(cells))
            except (ValueError, TypeError, OverflowError):
                known = {cell: self._number(cell) for cell in set(cells)}
                return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))
        numbers[np.isin(numbers, marks)] = np.nan
        return numbers

    def labels(self, cells: Cells) -> list[str | None]:
        """Each cell's text, or None if it is empty or missing."""
        missing = np.isnan(self.numbers(cells)).tolist()
        return [None if gone else text for gone, text in zip(missing, as_texts(cells), strict=True)]

    def why_no_number(self, text: str) -> str:
        """The end of a message about a cell that should hold a number."""
        if has_marks(text):
            if self._decimal_comma:
                return "but with --decimal-comma a number has no point and no thousands separator"
            if "," in text:
                return "not a number: pass --decimal-comma, or remove thousands separators"
        return (
            f"not a finite number: mend it, or pass --missing={text[:30]!r} if it means no reading"
        )

    def _swapped(self, cell: Any) -> Any:
        return cell.translate(_SWAP_MARKS) if isinstance(cell, str) else cell

    def _number(self, cell: Any) -> float:
        if cell is None or isinstance(cell, bytes):
            return math.nan if cell is None else math.inf
        text = str(cell).strip()
        if text.lower() in _EMPTY or text in self._words:
            return math.nan
        if self._decimal_comma and isinstance(cell, str):
            text = text.translate(_SWAP_MARKS)
        try:
            number = float(text.replace("−", "-"))
        except ValueError:
            return TRUTHS.get(text.lower(), math.inf)
        return math.nan if number in self._marks else number


def has_marks(text: str) -> bool:
    """Whether it is a number in some country's use of points and commas."""
    return bool(_WITH_MARKS.fullmatch(text))


def as_texts(cells: Cells) -> list[str]:
    """Each cell as a name. Times keep every digit."""
    if isinstance(cells, np.ndarray):
        distinct, places = np.unique(cells, return_inverse=True)
        texts = [as_text(cell) for cell in distinct]
        return [texts[place] for place in places.tolist()]
    known = {cell: as_text(cell) for cell in set(cells)}
    return [known[cell] for cell in cells]


def as_text(cell: Any) -> str:
    """A cell as a name, in which one kind of space, accent or number is as good as another."""
    if not isinstance(cell, str):
        if cell is None or cell != cell:
            return ""
        if isinstance(cell, float | np.floating) and float(cell).is_integer():
            return str(int(cell))
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())
