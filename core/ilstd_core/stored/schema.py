"""Arrays of state to a checkpoint and back, as the `Spec` of each says.

The stored names of the arrays, and the names of their records' fields, are the format, so a change
to one needs a migration. An addition needs none: what a file lacks starts at zero.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from ilstd_core.kernels.arrays import in_range
from ilstd_core.kernels.records import FIELDS, Array, Spec, specs_of

# Every format has these. So a file's own size bounds what loading it allocates.
_REQUIRED = {"counters", "signals", "features", "moments", "theta", "b", "mu", "ridge", "inverse"}
_REQUIRED |= {"a_offsets", "a_rows", "a_values", "lanes", "lane_writers", "lane_labels"}
_REQUIRED |= {"trace_slots", "trace_values", "cohorts"}

Sizes = Mapping[str, int]


def views(tree: Any, sizes: Sizes) -> dict[str, Array]:
    """The stored arrays of a named tuple by their stored names, without their spare capacity."""
    return {
        spec.stored: attrgetter(path)(tree)[tuple(map(slice, spec.shape(sizes)))]
        for path, spec in specs_of(tree.__class__).items()
        if spec.stored
    }


def checked(kind: type, arrays: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    """What `arrays` have for a named tuple of this kind. Raises unless it fits the specs."""
    specs = [spec for spec in specs_of(kind).values() if spec.stored]
    return {
        spec.stored: _checked(spec, arrays[spec.stored], sizes)
        for spec in specs
        if spec.stored in arrays or spec.stored in _REQUIRED
    }


def load(tree: Any, arrays: Mapping[str, Array], sizes: Sizes) -> None:
    """Copy `checked` arrays into a new named tuple that has room for them."""
    for name, view in views(tree, sizes).items():
        view[...] = arrays.get(name, 0)


def _checked(spec: Spec, array: Array, sizes: Sizes) -> Array:
    name, (low, high, _) = spec.stored, spec.within
    require(array.shape == spec.shape(sizes), f"the shape of {name}")
    if not spec.dtype.names:
        require(array.dtype == spec.dtype, f"the type of {name}")
        return in_range(name, array, low, high, exact=spec.exact)
    require(array.dtype.names, f"the type of {name}")
    records = np.zeros(array.shape, spec.dtype)
    for field, (low, high, _) in FIELDS[spec.dtype].items():
        if field in (array.dtype.names or ()):
            require(array.dtype[field] == spec.dtype[field], f"the type of {name}.{field}")
            records[field] = array[field]
        records[field] = in_range(f"{name}.{field}", records[field], low, high)
    return records


def require(holds: object, what: str) -> None:
    """Raise the ValueError that `checkpoint.reading` reports as damage, unless `holds`."""
    if not holds:
        raise ValueError(f"{what} cannot be right")
