"""Which sessions learn as dense rows, with `kernels.dense` and a `Blend`, and their layout.

Those of an encoder with dense features always do. Plain features do from the first row that looks
dense, which depends on the rows alone and not on their batches.
"""

import numpy as np

from ilstd_core.data.features import Rows
from ilstd_core.kernels.arrays import zeros
from ilstd_core.kernels.state import Traces
from ilstd_core.settings import Settings

# More features would make the exact solves of a blend take seconds.
MAX_FEATURES = 2048
# A session is sparse for good unless one of this many first rows is dense. Sessions that were
# stored before there were blends therefore go on as they were.
FIRST_ROWS = 64
# A row is dense if this many features are active, and this share of them all, with values that
# differ. Fewer gain nothing from a product, and tiles and other indicators have a better prior.
_LEAST_ACTIVE, _LEAST_SHARE = 8, 0.1


def first_dense(phi: Rows, settings: Settings, steps: int) -> int | None:
    """The first row of `phi` that makes the session dense, after so many `steps`."""
    if steps >= FIRST_ROWS or settings.encoder or not settings.method.blends:
        return None
    least = max(_LEAST_ACTIVE, _LEAST_SHARE * settings.features)
    if settings.weight_count > MAX_FEATURES or phi.values.size < least:
        return None
    for row in np.flatnonzero(phi.lengths()[: FIRST_ROWS - steps] >= least):
        values = phi.values[phi.offsets[row] : phi.offsets[row + 1]]
        if (active := values[values != 0]).size >= least and active.min() < active.max():
            return int(row)
    return None


def in_slot_order(traces: Traces, seen: int) -> Traces:
    """The traces with an entry for every seen slot, in order."""
    lanes, values = traces.lanes.copy(), zeros((traces.lanes.size, seen))
    for into, (start, length) in zip(values, lanes[["start", "length"]].tolist(), strict=True):
        into[traces.slots[start : start + length]] = traces.values[start : start + length]
    lanes["start"], lanes["room"], lanes["length"] = np.arange(lanes.size) * seen, seen, seen
    slots = np.tile(np.arange(seen, dtype=np.uint32), lanes.size)
    return traces._replace(
        lanes=lanes, slots=slots, values=values.ravel(), cutoffs=zeros((values.size,))
    )
