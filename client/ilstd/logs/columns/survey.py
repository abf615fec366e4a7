"""What each column of a log holds."""

import re
from collections.abc import Callable
from enum import StrEnum
from functools import cached_property

import numpy as np

from ilstd.logs.options import Progress
from ilstd.logs.reading.database import block_rows
from ilstd.logs.reading.table import OPAQUE, Key, Table
from ilstd.logs.reading.times import LOOKS_LIKE_TIME
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import MAX_LABELS, MAX_TEXT_BYTES

# Words that make a column a clock or a counter, if its numbers also run one way.
_TIME_WORDS = {"time", "timestamp", "stamp", "ts", "date", "datetime", "epoch", "unix", "utc"}
_TIME_WORDS |= {"elapsed", "sec", "secs", "seconds", "ms", "millis"}
_COUNTER_WORDS = {"index", "idx", "id", "no", "number", "row", "step", "timestep", "frame", "seq"}
_COUNTER_WORDS |= {"episode", "year"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
WITH_MARKS = re.compile(r"[-+−]?(?=.*[.,])[\d.,]*\d([eE][-+]?\d+)?")
"""A number in some country's use of points and commas."""
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
# The share of steps that must agree. Lower takes counters of shorter episodes, and more sensors.
_MOSTLY = 0.9
# Up to this many distinct texts are labels, however few rows repeat them.
_FEW_LABELS = 32
_EXTREMES = 8
# Up to this many runs of empty cells are outages, however long. More are a slower sensor.
_FEW_OUTAGES = 10
# A logger's code for no reading, and how many ranges of the other values it must lie from them.
# Fewer would find codes nearer to the readings, and take more real ones for codes.
_CODE, _CODE_RANGES = re.compile(r"-?9{3,}\.[09]9*"), 20


class Kind(StrEnum):
    """What a column holds, in the words of the note that says why it is left out."""

    NUMBERS = "numbers"
    LABELS = "labels"
    TIMES = "times or dates"
    NUMERIC_TIMES = "times as numbers"
    COUNTER = "running numbers"
    EMPTY = "empty"
    FREE_TEXT = "ids or free text"
    OPAQUE = "images, bytes or long lists"
    MIXED = "both lists and single values"
    UNNAMED = "unnamed"


class Profile:
    """What is known of one column. Its size does not grow with the log."""

    def __init__(self, table: Table, key: Key) -> None:
        self.key, self.number, self.text = key, table.number(key), table.text(key)
        """`number` and `text` are SQL."""
        self.name = f"{key.name} ({key.copy + 1})" if key.copy else key.name
        """Made distinct if the header repeats it or gives none."""
        self.labels: list[str] = []
        """Distinct texts, up to just past the limit."""
        self.has_parts, self.whole = False, True
        self.numbers = self.texts = self.truths = 0
        self._rises = self._falls = self._even = self._lapses = self._empty = 0
        self._step = self._sum = 0.0
        self._last = self._extremes = self._counts = np.empty(0)
        self.low = self.high = np.nan

    @property
    def code(self) -> str:
        """SQL for a number that is equal for equal cells, also if some were stored in 32 bits."""
        cell = f"hash({self.text}) % {2**24}" if self.texts else self.number
        return f"try_cast({cell} AS FLOAT)"

    @property
    def repeats(self) -> bool:
        """Whether most of its numbers are the same as the one before."""
        return 2 * (self._rises + self._falls) < self.numbers

    @property
    def is_slow(self) -> bool:
        """Whether it is read less often than the rows come: many cells are empty, in many runs."""
        return 3 * self._empty > self.numbers and self._lapses > _FEW_OUTAGES

    @property
    def words(self) -> set[str]:
        """The words of its name, in lower case."""
        return {word.lower() for word in _WORD.findall(self.key.name)}

    @cached_property
    def kind(self) -> Kind:
        """What the column holds, judging by all its cells and its name."""
        if not self.numbers + self.texts:
            return Kind.EMPTY
        if self.has_parts or OPAQUE in self.labels:
            return Kind.MIXED if self.has_parts else Kind.OPAQUE
        if self._mostly(LOOKS_LIKE_TIME.match) and self.texts > self.numbers:
            return Kind.TIMES
        if _UNNAMED.fullmatch(self.key.name):
            return Kind.UNNAMED
        # One word among numbers, however common, is more likely a mark for a missing cell.
        numbers = self.numbers - self.truths
        marked = self._mostly(WITH_MARKS.fullmatch) or (numbers and len(self.labels) == 1)
        if self.texts > numbers and not marked:
            crowded = len(self.labels) > max(_FEW_LABELS, min(MAX_LABELS, self.texts // 2))
            wordy = any(len(text.encode()) > MAX_TEXT_BYTES for text in self.labels)
            return Kind.FREE_TEXT if crowded or wordy else Kind.LABELS
        return self._numeric_kind()

    def add(self, numbers: Floats) -> None:
        """Take in the column's next cells."""
        self.texts += int(np.isinf(numbers).sum())
        self._empty += int((is_empty := np.isnan(numbers)).sum())
        self._lapses += int((is_empty[1:] & ~is_empty[:-1]).sum())
        if not (numbers := numbers[np.isfinite(numbers)]).size:
            return
        self.numbers += numbers.size
        self.whole = self.whole and bool((numbers == np.floor(numbers)).all())
        with np.errstate(over="ignore", invalid="ignore"):
            self._sum += float(numbers.sum())
            steps, self._last = np.diff(np.concatenate([self._last, numbers])), numbers[-1:].copy()
            self._rises += int((steps > 0).sum())
            self._falls += int((steps < 0).sum())
            if steps.size and not self._step:
                self._step = float(np.median(steps))
            self._even += int((np.abs(steps - self._step) < 1e-3 * abs(self._step)).sum())
        if self._extremes.size == 2 * _EXTREMES:
            low, high = self._extremes[_EXTREMES - 1 : _EXTREMES + 1]
            numbers = numbers[(numbers <= low) | (numbers >= high)]
        values, counts = np.unique(numbers, return_counts=True)
        values, places = np.unique(np.append(self._extremes, values), return_inverse=True)
        counts = np.bincount(places, np.append(self._counts, counts))
        middle = slice(_EXTREMES, -_EXTREMES)
        self._extremes, self._counts = np.delete(values, middle), np.delete(counts, middle)
        self.low, self.high = float(values[0]), float(values[-1])

    def suspect(self) -> tuple[float, int] | None:
        """A value far from all the others that repeats, and how often: perhaps a missing cell."""
        values, counts = self._extremes, self._counts
        for end, near in ((0, 1), (-1, -2)) if values.size > 2 else ():
            inner = values[1:-1] if values.size > 3 else np.delete(values, end)
            # Far against the others' range and, where there are few, against their spacing.
            far = max(np.ptp(inner) / 2, 10 * np.diff(inner).min())
            if abs(values[end] - values[near]) > far and counts[end] >= max(3, self.numbers / 1000):
                return float(values[end]), int(counts[end])
        return None

    def drop_code(self) -> float | None:
        """Take as missing a value such as -9999 that repeats very far from the others. Gives it."""
        values = self._extremes
        for end, near in ((0, 1), (-1, -2)) if values.size > 4 else ():
            is_far = abs(values[end] - values[near]) > _CODE_RANGES * np.ptp(values[1:-1])
            if is_far and self._counts[end] > 1 and _CODE.fullmatch(str(np.float32(values[end]))):
                self.number = f"nullif({self.number}, '{values[end]}')"
                self.numbers -= int(self._counts[end])
                self._extremes, self._counts = np.delete(values, end), np.delete(self._counts, end)
                self.low, self.high = self._extremes[[0, -1]].tolist()
                return float(values[end])
        return None

    def _mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(map(bool, map(test, self.labels))) > len(self.labels)

    def _numeric_kind(self) -> Kind:
        moves, name = self._rises + self._falls, self.key.name
        if not moves:
            return Kind.NUMBERS
        words = self.words
        one_way = max(self._rises, self._falls)
        runs = one_way >= _MOSTLY * moves
        timed = name == "t" or bool(words & _TIME_WORDS) or self.low > 1e9
        if (runs and timed) or name.lower() in ("time", "timestamp", "date", "datetime"):
            return Kind.NUMERIC_TIMES
        count = self.numbers
        ramp = one_way == moves and self._even >= _MOSTLY * (count - 1)
        shuffled = self.whole and self.high - self.low + 1 == count > _FEW_LABELS
        shuffled = shuffled and self._sum == count * (self.low + self.high) / 2
        counts = ramp or shuffled or (runs and self.whole and bool(words & _COUNTER_WORDS))
        return Kind.COUNTER if counts else Kind.NUMBERS


def survey(table: Table, progress: Progress) -> list[Profile]:
    """A profile of each column, in the log's order. The parts of a list stand in its place."""
    profiles = [Profile(table, key) for key in table.columns]
    cells = [each.number for each in profiles]
    for block in table.database.blocks(cells, "cells", block_rows(len(cells))):
        for each, numbers in zip(profiles, block, strict=True):
            each.add(numbers)
        progress("Looking at the columns", len(block[0]), None)
    parents = {(name, key.copy) for key in table.columns for name in key.parents}
    roots: dict[tuple[str, int], list[Profile]] = {}
    for each in profiles:
        if each.texts:
            each.labels = table.distinct(each.key, f"isinf({each.number})", MAX_LABELS + 1)
        if each.texts and each.numbers:
            truths = f"lower({each.text}) IN ('true', 'false', 'yes', 'no')"
            each.truths = table.database.count("cells", truths)
        each.has_parts = (each.key.name, each.key.copy) in parents
        family = roots.setdefault((each.key.root, each.key.copy), [])
        if each.numbers + each.texts or not each.has_parts:
            family.append(each)
    profiles = [each for family in roots.values() for each in family]
    for at, each in enumerate(profiles, 1):
        each.name = each.name if each.key.name else f"column {at}"
    return profiles
