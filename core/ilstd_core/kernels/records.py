"""The one description of each array of state, which stands where the array is declared.

Allocation and growth (`arrays`), the memory bound and the checkpoint all follow from it.
"""

import functools
import itertools
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A larger number could overflow in the first step after it is loaded.
LARGEST = 1e290


class Within(NamedTuple):
    """A type of number, with the range that it must have when it is loaded."""

    low: float = -LARGEST
    high: float = LARGEST
    dtype: Any = "f8"

    @classmethod
    def of(cls, kind: Any) -> "Within":
        """The range of a `Within` or a dtype. A bare "i8" is a count, far from overflowing."""
        if isinstance(kind, Within):
            return kind
        return cls(0, 2**62, kind) if kind == "i8" else cls(dtype=kind)


SIZE, SHARE = Within(0), Within(0, 1)
FIELDS: dict[np.dtype[Any], dict[str, Within]] = {}
"""Those of each `record`."""


def record(**fields: Any) -> np.dtype[Any]:
    """A structured dtype. Each field is a dtype or a `Within`, and is stored under its name."""
    ranges = {name: Within.of(kind) for name, kind in fields.items()}
    dtype = np.dtype([(name, within.dtype) for name, within in ranges.items()])
    FIELDS[dtype] = ranges
    return dtype


class Spec:
    """Describes a named tuple's field, as in `theta: Annotated[Array, Spec("signals slots")]`.

    Args:
        axes: Each axis's length: a number, or the name of a size.
        kind: A dtype or a `Within`.
        stored: Its name in a checkpoint, if it is in one.
        exact: Whether a float that is out of range is damage: see `arrays.in_range`.
    """

    def __init__(self, axes: str, kind: Any = "f8", stored: str = "", *, exact: bool = False):
        self.axes, self.within = axes.split(), Within.of(kind)
        self.dtype, self.stored, self.exact = np.dtype(self.within.dtype), stored, exact

    def shape(self, sizes: Mapping[str, int], otherwise: Iterable[int] = ()) -> tuple[int, ...]:
        """Its shape at these sizes. An axis that they leave out is as `otherwise`, or else 0."""
        pairs = zip(self.axes, otherwise or itertools.repeat(0), strict=False)
        return tuple([int(axis) if axis.isdigit() else sizes.get(axis, n) for axis, n in pairs])


@functools.cache
def parts_of(kind: type) -> dict[str, Any]:
    """By field of a named tuple, its `Spec`, or its class if it is a named tuple too."""
    hints = typing.get_type_hints(kind, include_extras=True)
    parts = {name: getattr(hint, "__metadata__", [hint])[0] for name, hint in hints.items()}
    return {name: p for name, p in parts.items() if isinstance(p, Spec) or hasattr(p, "_fields")}


@functools.cache
def specs_of(kind: type) -> dict[str, Spec]:
    """Every `Spec` in a named tuple and in those within it, by its dotted path."""
    found = {}
    for name, part in parts_of(kind).items():
        if isinstance(part, Spec):
            found[name] = part
        else:
            found |= {f"{name}.{path}": spec for path, spec in specs_of(part).items()}
    return found
