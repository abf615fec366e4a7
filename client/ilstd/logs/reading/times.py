"""Cells as times, in seconds."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from ilstd.logs.options import SECONDS
from ilstd.logs.reading.blocks import Block, Key, Table
from ilstd.logs.reading.cells import Notation, as_texts
from ilstd.logs.wording import excerpt
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput

LOOKS_LIKE_TIME = re.compile(
    r"\d{4}([-/.])\d\d?(\1\d|$)|\d\d?([-/. ])(\d\d?|[a-z]{3,9})\3\d\d|\d\d?:\d\d|\d{8}T\d"
    r"|([a-z]{3},? )?[a-z]{3,9} +\d\d?,? \d\d(\d\d|:)",
    re.IGNORECASE,
)
FIRST_DATE = 1e8
"""Times before this, in 1973, count from some start of their own."""

# ISO 8601 is read first. These are the other usual ways to write a date, and then a time of day.
_DATES = (
    *("", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y %m %d", "%Y %m %d %H", "%Y %m %d %H %M", "%Y %m %d %H %M %S"),
    *("%Y-%m-%d %H", "%d/%m/%Y %H", "%m/%d/%Y %H", "%d/%m/%y %H", "%m/%d/%y %H"),
)
# Dates that pass for numbers, by their count of digits. As seconds they would lie in the 2030s.
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H.%M.%S")
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:(?:^|[ T])(\d\d?:\d\d.*)| (\d\d\.\d\d\.\d\d))?")
_MIDNIGHT_OF_DATE = re.compile(r"[ T]00:00:00[.0]* (?=\d)")
_EPOCH, _MIDNIGHT = datetime(1970, 1, 1), datetime(1900, 1, 1)
_LAST_SECOND = 1e10  # In 2286. A larger number counts milliseconds, or something finer.


class Clock:
    """Reads the time that one or several columns hold, such as a date and a time of day."""

    def __init__(
        self, table: Table, keys: Sequence[Key], written: str | None, notation: Notation
    ) -> None:
        self.keys, self._notation = keys, notation
        self.name = ",".join(key.name for key in keys)
        self.unit = SECONDS.get(written or "")
        """The seconds in each unit, if the times are plain numbers."""
        self.unit_assumed = False
        self.dateless = False
        """Whether these are times of day, which start again at midnight."""
        self._format, self._dates = None if self.unit else written, [""]
        if not written:
            self._examine(table)

    def seconds(self, block: Block) -> Floats:
        """Each row's time. It is NaN where a cell is empty or holds no time."""
        cells = block.cells(self.keys[0])
        if len(self.keys) == 1 and isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
            since = cells - np.datetime64(0, "s") if cells.dtype.kind == "M" else cells
            return np.asarray(since / np.timedelta64(1, "s"), np.float64)
        if self.unit:
            numbers = self._notation.numbers(cells)
            return np.where(np.isinf(numbers), np.nan, numbers * self.unit)
        return np.array([self._parse(text, self._dates[0]) for text in self._texts(block)])

    def checked_seconds(self, block: Block) -> Floats:
        """The same, for a log in which every row must have a time."""
        if len(self._dates) > 1:
            raise InvalidInput(
                f"--time: the dates of {excerpt(self.name)} could have the day or the month first: "
                "pass --time-format, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
            )
        seconds = self.seconds(block)
        for row in np.flatnonzero(np.isnan(seconds))[:1].tolist():
            cells = " and ".join(block.quote(key, row) for key in self.keys)
            raise InvalidInput(
                f"{cells}, but every row needs a time: mend it, or say how times are written with "
                "--time-format, such as '%d/%m/%Y %H:%M:%S'"
            )
        return seconds

    def _texts(self, block: Block) -> list[str]:
        columns = (as_texts(block.cells(key)) for key in self.keys)
        texts = [" ".join(parts) for parts in zip(*columns, strict=True)]
        # A workbook or a DataFrame gives a date the time 00:00, which the next column replaces.
        return [_MIDNIGHT_OF_DATE.sub(" ", text) for text in texts] if self.keys[1:] else texts

    def _examine(self, table: Table) -> None:
        """Find the unit or the form of date. It reads on only while several forms fit."""
        spans: dict[str, tuple[float, float]] | None = None
        for block in table.blocks():
            texts = [text for text in self._texts(block) if text.strip()]
            if not texts:
                continue
            if spans is None:
                numbers = self._notation.numbers(block.cells(self.keys[0]))
                if len(self.keys) == 1 and np.isfinite(numbers).any():
                    if form := _compact_form(texts):
                        self._format = form
                        return
                    size = float(np.abs(numbers[np.isfinite(numbers)]).max())
                    units = (unit for unit in (1.0, 1e-3, 1e-6) if size * unit < _LAST_SECOND)
                    self.unit, self.unit_assumed = next(units, 1e-9), True
                    return
                if not math.isnan(_iso(texts[0])):
                    return
                self.dateless = bool(re.match(r"\d\d?:", texts[0]))
                fitting = (form for form in _DATES if not math.isnan(self._parse(texts[0], form)))
                spans = dict.fromkeys(fitting, (math.inf, -math.inf))
            times = {form: np.array([self._parse(text, form) for text in texts]) for form in spans}
            fewest = min((np.isnan(each).sum() for each in times.values()), default=0)
            spans = {
                form: (
                    np.fmin.reduce(times[form], initial=low),
                    np.fmax.reduce(times[form], initial=high),
                )
                for form, (low, high) in spans.items()
                if np.isnan(times[form]).sum() == fewest
            }
            if len(spans) < 2:
                break
        # Forms that give one span, as within a single day, give the same order and steps.
        by_span = {high - low: form for form, (low, high) in reversed((spans or {}).items())}
        self._dates = [by_span[span] for span in sorted(by_span)] or [""]

    def _parse(self, text: str, date_format: str) -> float:
        if self._format:
            return _strptime(text, self._format)
        if not date_format and not math.isnan(seconds := _iso(text)):
            return seconds
        date, clock, dotted = _DATE_AND_CLOCK.fullmatch(text).groups()  # type: ignore[union-attr]
        day = (
            _strptime(date, date_format) if date else 0.0 if clock and not date_format else math.nan
        )
        if math.isnan(day) and not date_format:
            day = _iso(date)
        return day + _time_of_day(clock or dotted or "0:00")


def _compact_form(texts: list[str]) -> str | None:
    """The format that makes a date of each of these numbers, such as 202003131800, if one does."""
    form = _COMPACT.get(len(texts[0]))
    if form and all(re.fullmatch(r"(19|20)\d+", t) and len(t) == len(texts[0]) for t in texts):
        return None if any(math.isnan(_strptime(text, form)) for text in texts) else form
    return None


def _iso(text: str) -> float:
    try:
        return _since_epoch(datetime.fromisoformat(text.removesuffix(" UTC")))
    except ValueError:
        return math.nan


@lru_cache(1024)
def _strptime(text: str, form: str) -> float:
    try:
        return _since_epoch(datetime.strptime(text, form))
    except (ValueError, re.error):
        return math.nan


@lru_cache(2**12)
def _time_of_day(text: str) -> float:
    if text in ("24:00", "24:00:00"):  # Meters stamp each period with its end.
        return SECONDS["d"]
    if not math.isnan(seconds := _iso(f"1970-01-01T{text}")):
        return seconds
    for form in _CLOCKS:
        with suppress(ValueError):
            return (datetime.strptime(text, form) - _MIDNIGHT).total_seconds()
    return math.nan


def _since_epoch(moment: datetime) -> float:
    """A time with no zone is taken as it stands, whatever this machine's zone."""
    epoch = _EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
    return (moment - epoch).total_seconds()
