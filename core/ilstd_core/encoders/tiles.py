"""The tile-coding encoder's description. `tile_coder` applies it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.data.arrays import numeric_array
from ilstd_core.data.features import offsets_of
from ilstd_core.encoders.base import Coder, Encoder
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, MAX_MAGNITUDE, Limits

# Tiles multiply with each column of a group, and past this many most are never seen twice.
MAX_JOINT_COLUMNS = 4


@dataclass(frozen=True, init=False)
class Tiles(Encoder):
    """Turn raw observations into binary features by tile coding.

    Args:
        low: Each column's least value. Smaller values are clipped, and counted in `stats()`.
        high: Each column's greatest value. It may equal `low`, for a constant column.
        tilings: How many shifted grids cover each group.
        bins: How many tile widths span a column's range.
        groups: Lists of the columns that are tiled together. By default up to four columns
            form one group, and more are each tiled alone.
        features: Hash the tiles into this many features. By default each has its own.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    tilings: int
    bins: int
    groups: tuple[tuple[int, ...], ...]
    features: int | None

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tilings: int = 8,
        bins: int = 8,
        groups: Iterable[Iterable[int]] | None = None,
        features: int | None = None,
    ) -> None:
        lows, highs = _bounds("low", low), _bounds("high", high)
        if len(lows) != len(highs):
            raise InvalidInput(f"low has {len(lows)} columns but high has {len(highs)}")
        for column, (least, most) in enumerate(zip(lows, highs, strict=True)):
            if least > most:
                raise InvalidInput(f"column {column}: low ({least:g}) is above high ({most:g})")
        settle(
            self,
            low=lows,
            high=highs,
            tilings=checks.whole("tilings", tilings, 1, 4096),
            bins=checks.whole("bins", bins, 1, 2**20),
            groups=_groups(groups, len(lows)),
            features=None if features is None else checks.whole("features", features, 1, MAX_INDEX),
        )
        if self.size > MAX_INDEX:
            raise InvalidInput(
                f"these groups make over {MAX_INDEX:,} tiles: use smaller groups or fewer bins, "
                "or hash the tiles with features=..."
            )

    @property
    def size(self) -> int:
        """How many features there are."""
        # A shifted grid needs one more tile than bins. Past 31 columns any grid is too large.
        grids = ((self.bins + 1) ** min(len(group), 32) for group in self.groups)
        return self.features or self.tilings * sum(grids)

    @property
    def active(self) -> int:
        """How many features each observation turns on."""
        return self.tilings * len(self.groups)

    @property
    def width(self) -> int:
        """How many columns an observation has."""
        return len(self.low)

    def start(self) -> Coder:
        """A coder for these tiles."""
        from ilstd_core.encoders.tile_coder import TileCoder  # noqa: PLC0415 - it loads numba.
        from ilstd_core.kernels.tiling import Grid  # noqa: PLC0415

        groups = offsets_of([len(group) for group in self.groups]), np.concatenate(self.groups)
        bounds = np.array(self.low), np.array(self.high)
        return TileCoder(self, Grid(*bounds, self.tilings, self.bins, *groups, self.features or 0))

    def check_within(self, limits: Limits) -> None:
        """Refuse tiles that turn on more features, or read more columns, than a row may have."""
        limits.check("active_features", self.active, "tilings × groups")
        limits.check("active_features", self.width, "columns of an observation")
        limits.check("active_features", sum(map(len, self.groups)), "columns over all groups")


def _bounds(name: str, given: ArrayLike) -> tuple[float, ...]:
    bounds = np.atleast_1d(numeric_array(name, given)).astype(np.float64)
    if bounds.ndim != 1 or not bounds.size:
        raise InvalidInput(f"{name} must hold one number per column, not shape {bounds.shape}")
    for column in np.flatnonzero(~(np.abs(bounds) <= MAX_MAGNITUDE)):
        raise InvalidInput(
            f"{name} of column {column} is {bounds[column]:g}, so tiles would have no useful "
            "width: give the finite range that the column really covers; values outside are clipped"
        )
    return tuple(bounds.tolist())


def _groups(given: Iterable[Iterable[int]] | None, columns: int) -> tuple[tuple[int, ...], ...]:
    if given is None:
        if columns <= MAX_JOINT_COLUMNS:
            return (tuple(range(columns)),)
        return tuple((column,) for column in range(columns))
    try:
        groups = tuple(
            tuple(checks.whole("a column in groups", column, 0, columns - 1) for column in group)
            for group in given
        )
    except TypeError:
        raise InvalidInput("groups must be lists of columns, such as [[0, 1], [2]]") from None
    if not groups or any(not group or len(set(group)) < len(group) for group in groups):
        raise InvalidInput("groups must hold at least one list, each of distinct columns")
    return groups
