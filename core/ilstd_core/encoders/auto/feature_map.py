"""From cells to features: a bias, the numbers themselves, and one indicator per label."""

import numpy as np
from numpy.typing import NDArray

from ilstd_core.features import Floats, Rows, offsets_of
from ilstd_core.observations import MAX_COLUMNS


def features(cells: Floats, labelled: NDArray[np.bool_]) -> Rows:
    """The features of each row of `cells`.

    A cell is NaN if it is missing. In a `labelled` column it is a label's number, which no other
    column shares, or −1 for a label that was never seen.
    """
    active = ~np.isnan(cells) & np.where(labelled, cells >= 0, cells != 0)
    places = np.where(labelled, MAX_COLUMNS + cells, np.arange(cells.shape[1])) + 1
    bias = np.ones((len(cells), 1))
    active = np.hstack([bias > 0, active])
    indices = np.hstack([0 * bias, places])[active].astype(np.uint32)
    values = np.hstack([bias, np.where(labelled, 1.0, cells)])[active]
    return Rows(offsets_of(active.sum(axis=1)), indices, values)
