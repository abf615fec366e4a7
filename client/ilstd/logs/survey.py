"""The first reading of a log, which finds out what each column holds."""

import re
from enum import StrEnum

import numpy as np

from ilstd.logs.reading.blocks import Block, Cells, Key, check_width
from ilstd.logs.reading.cells import TRUTHS, Notation, as_texts, has_marks
from ilstd.logs.reading.times import LOOKS_LIKE_TIME
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import MAX_LABELS, MAX_TEXT_BYTES

# Words that make a column a clock or a counter, if its numbers also run one way.
_TIME_WORDS = {"time", "timestamp", "stamp", "ts", "date", "datetime", "epoch", "unix", "utc"}
_TIME_WORDS |= {"elapsed", "sec", "secs", "seconds", "ms", "millis"}
_COUNTER_WORDS = {"index", "idx", "id", "no", "number", "row", "step", "timestep", "frame", "seq"}
_COUNTER_WORDS |= {"episode", "year"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
# The share of steps that must agree. Lower takes counters of shorter episodes, and more sensors.
_MOSTLY = 0.9
# Up to this many distinct texts are labels, however few rows repeat them.
_FEW_LABELS = 32
_EXTREMES = 8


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

    def __init__(self, key: Key) -> None:
        self.key = key
        self.labels: set[str] = set()
        """Distinct texts, up to just past the limit."""
        self.has_parts = self._wordy = False
        self.numbers = self.texts = 0
        self.whole = True
        self._truths = self._times = self._marked = self._opaque = self._sampled = 0
        self._rises = self._falls = self._even = 0
        self._step = self._sum = 0.0
        self._last = self._extremes = self._counts = np.empty(0)

    @property
    def low(self) -> float:
        """The least number."""
        return float(self._extremes[0])

    @property
    def high(self) -> float:
        """The greatest number."""
        return float(self._extremes[-1])

    @property
    def repeats(self) -> bool:
        """Whether most of its numbers are the same as the one before."""
        return 2 * (self._rises + self._falls) < self.numbers

    @property
    def words(self) -> set[str]:
        """The words of its name, in lower case."""
        return {word.lower() for word in _WORD.findall(self.key.name)}

    @property
    def kind(self) -> Kind:
        """What the column holds, judging by all its cells and its name."""
        if not self.numbers + self.texts:
            return Kind.EMPTY
        if self.has_parts or self._opaque:
            return Kind.MIXED if self.has_parts else Kind.OPAQUE
        if 2 * self._times > self._sampled > 0 and self.texts > self.numbers:
            return Kind.TIMES
        if _UNNAMED.fullmatch(self.key.name):
            return Kind.UNNAMED
        # One word among numbers, however common, is more likely a mark for a missing cell.
        numbers = self.numbers - self._truths
        marked = 2 * self._marked > self._sampled or (numbers and len(self.labels) == 1)
        if self.texts > numbers and not marked:
            crowded = len(self.labels) > max(_FEW_LABELS, min(MAX_LABELS, self.texts // 2))
            return Kind.FREE_TEXT if crowded or self._wordy else Kind.LABELS
        return self._numeric_kind()

    def add(self, cells: Cells, notation: Notation) -> None:
        """Take in the column's next cells."""
        numbers = notation.numbers(cells)
        if (finite := numbers[np.isfinite(numbers)]).size:
            self._add_numbers(finite)
        if not (others := np.flatnonzero(np.isinf(numbers))).size:
            return
        self.texts += others.size
        typed = isinstance(cells, np.ndarray) and cells.dtype.kind in "mM"
        if not typed and isinstance(cells[int(others[0])], bytes):
            self._opaque += 1
        elif len(self.labels) <= MAX_LABELS:
            texts = as_texts([cells[at] for at in others.tolist()])
            fresh = set(texts) - self.labels
            self.labels |= fresh
            self._sampled += len(fresh)
            self._wordy |= any(len(t.encode(errors="replace")) > MAX_TEXT_BYTES for t in fresh)
            self._times += sum(typed or bool(LOOKS_LIKE_TIME.match(text)) for text in fresh)
            self._marked += sum(map(has_marks, fresh))
            self._truths += sum(str(cell).strip().lower() in TRUTHS for cell in cells)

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

    def _add_numbers(self, numbers: Floats) -> None:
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
        values, places = np.unique(np.concatenate([self._extremes, numbers]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self._counts, np.ones(numbers.size)]))
        middle = slice(_EXTREMES, -_EXTREMES)
        self._extremes, self._counts = np.delete(values, middle), np.delete(counts, middle)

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


class Survey:
    """A profile of each column, in the order of the log."""

    def __init__(self, notation: Notation) -> None:
        self._notation, self._profiles = notation, dict[Key, Profile]()
        self.rows = 0

    def add(self, block: Block) -> None:
        """Take in the next rows."""
        self.rows += block.size
        for key, cells in block.columns.items():
            if key not in self._profiles:
                self._profiles[key] = Profile(key)
            self._profiles[key].add(cells, self._notation)
        check_width(len(self._profiles))

    def profiles(self) -> list[Profile]:
        """The columns so far. The parts of a list stand together, in its place."""
        parents = {(name, key.copy) for key in self._profiles for name in key.parents}
        roots: dict[tuple[str, int], list[Profile]] = {}
        for key, profile in self._profiles.items():
            profile.has_parts = (key.name, key.copy) in parents
            family = roots.setdefault(((*key.parents, key.name)[0], key.copy), [])
            if not (profile.has_parts and profile.kind is Kind.EMPTY):
                family.append(profile)
        return [profile for family in roots.values() for profile in family]
