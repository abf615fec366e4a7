"""The second reading of a log, which turns the chosen columns into checked numbers."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.columns import Columns
from ilstd.logs.reading.blocks import Block
from ilstd.logs.reading.cells import Notation, as_text, as_texts
from ilstd.logs.reading.times import Clock
from ilstd.logs.spool import Chunk, row_type
from ilstd.logs.survey import Profile
from ilstd.logs.wording import excerpt, listing
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import MAX_LABELS, Label, check_text
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits

_PEAK = Limits().magnitude


class Converter:
    """Takes the log's blocks in order, and refuses a bad cell.

    A label is stored as its place in `labels`. `clock` is that of --time or, without that option,
    of a column that is only watched.
    """

    def __init__(self, columns: Columns, notation: Notation, clock: Clock | None) -> None:
        self._columns, self._notation, self._clock = columns, notation, clock
        self._done = 0
        self.dtype = row_type(len(columns.observed), len(columns.signals), columns.choices.actions)
        self.labels: dict[Label, int] = {}
        self.empty_cells = Counter[str]()

    def convert(self, block: Block) -> Chunk:
        """The block's rows."""
        columns, rows = self._columns, np.zeros(block.size, self.dtype)
        empty: dict[str, int] = {}

        def read(profile: Profile, convert: Callable[[Block, Profile], Floats]) -> Floats:
            numbers = convert(block, profile)
            empty[profile.key.name] = int(np.isnan(numbers).sum())
            return numbers

        for at, (name, profile) in enumerate(columns.observed.items()):
            convert = partial(self._codes, at) if name in columns.labelled else self._numbers
            rows["state"][:, at] = read(profile, convert)
        for at, profile in enumerate(columns.signals):
            rows["signal"][:, at] = read(profile, self._numbers)
        rows["ratio"] = read(columns.ratio, self._ratios) if columns.ratio else 1
        if columns.choices.actions:
            columns.choices.fill(rows, block, lambda profile: read(profile, self._numbers))
        if columns.terminated:
            rows["ends_for_good"] = read(columns.terminated, self._flags) == 1
        if columns.truncated:
            rows["ends_early"] = read(columns.truncated, self._flags) == 1
        if columns.episode:
            rows["episode"] = self._episodes(block, columns.episode)
        rows["margin"] = np.nan
        rows["time"] = self._times(block)
        rows["row"] = np.arange(self._done, self._done + block.size) + 1
        self._done += block.size
        self.empty_cells += Counter(empty)
        return rows

    def _numbers(self, block: Block, profile: Profile) -> Floats:
        numbers = self._notation.numbers(block.cells(profile.key))
        for row in _first(np.abs(numbers) > _PEAK):
            text = as_text(block.cells(profile.key)[row])
            cause = (
                f"beyond ±{_PEAK:g}: rescale it, or pass --missing={text[:30]} if it is no reading"
            )
            if np.isinf(numbers[row]):
                cause = self._notation.why_no_number(text)
                if profile not in self._columns.signals:
                    cause += ". --labels takes a column as labels, and --ignore leaves it out"
                if block.places[row] == block.below_header:
                    cause += ". For a line of units, pass --skip-after-header N"
            raise InvalidInput(f"{block.quote(profile.key, row)}, {cause}")
        return numbers

    def _ratios(self, block: Block, profile: Profile) -> Floats:
        ratios = self._numbers(block, profile)
        for row in _first(ratios < 0):
            raise InvalidInput(f"{block.quote(profile.key, row)}, but a ratio cannot be negative")
        return ratios

    def _flags(self, block: Block, profile: Profile) -> Floats:
        flags = self._notation.numbers(block.cells(profile.key))
        for row in _first((flags != 0) & (flags != 1) & ~np.isnan(flags)):
            cell = block.quote(profile.key, row)
            raise InvalidInput(f"{cell}, but a flag must be true, false, 1, 0 or empty")
        return flags

    def _codes(self, column: int, block: Block, profile: Profile) -> Floats:
        labels = self._notation.labels(block.cells(profile.key))
        codes = dict.fromkeys(labels, np.nan)
        for text in filter(None, codes):
            check_text(f"in {excerpt(profile.key.name)}, the label", text)
            codes[text] = self.labels.setdefault((column, text), len(self.labels))
        if len(self.labels) > MAX_LABELS:
            raise LimitExceeded(
                f"{listing(self._columns.labelled)} have more labels than the limit of "
                f"{MAX_LABELS:,} in all: leave out {excerpt(profile.key.name)}"
            )
        return np.array([codes[text] for text in labels], np.float64)

    def _episodes(self, block: Block, profile: Profile) -> list[int]:
        """A 64-bit hash of each name, so that no table of names grows with the log."""
        names = as_texts(block.cells(profile.key))
        if "" in names:
            cell = block.quote(profile.key, names.index(""))
            raise InvalidInput(f"{cell}, but every row needs an episode")
        hashes = {name: _hash(name) for name in set(names)}
        return [hashes[name] for name in names]

    def _times(self, block: Block) -> Floats | float:
        if self._clock is None:
            return np.nan
        return (self._clock.checked_seconds if self._columns.time else self._clock.seconds)(block)


def _first(bad: NDArray[np.bool_]) -> list[int]:
    return [int(bad.argmax())] if bad.any() else []


def _hash(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
