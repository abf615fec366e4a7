"""Features that Q has beyond the copies of the state's, fitted to a session's first rows."""

import numpy as np

from ilstd_core import blas
from ilstd_core.data.actions import KNOTS
from ilstd_core.data.features import Floats, Rows, even_offsets
from ilstd_core.data.observations import Observations

# Whole numbers may be labels if each occurs this often on average. Less would also take counters.
_LEAST_VISITS = 4
# Of each feature's mean square. It only keeps the regression's weights bounded.
_RIDGE = 1e-4


def whole_labels(states: Observations, most: int) -> Floats:
    """At most so many rows of a column and a value, for the numbers that may be labels."""
    found, cells = [np.empty((0, 2))], states.cells
    whole = ((cells == cells.round()) | np.isnan(cells)).all(axis=0)
    whole[states.label_columns] = False
    for column in np.flatnonzero(whole):
        values = np.unique(cells[~np.isnan(cells[:, column]), column])
        if 2 < values.size <= min(states.size / _LEAST_VISITS, most - sum(map(len, found))):
            found.append(np.column_stack([np.full(values.size, column), values]))
    return np.vstack(found)


def with_indicators(states: Rows, cells: Floats, labels: Floats, first: int, kept: int) -> Rows:
    """The `kept` first of each row's features, and indicators of `labels` numbered from `first`."""
    if not len(cells):
        return states
    indices = [states.indices.reshape(len(cells), -1)[:, :kept]]
    values = [states.values.reshape(len(cells), -1)[:, :kept]]
    for column in np.unique(labels[:, 0]).astype(int):
        own = np.flatnonzero(labels[:, 0] == column)
        at = own.take(labels[own, 1].searchsorted(cells[:, column]), mode="clip")
        indices.append((first + at[:, None]).astype(np.uint32))
        values.append(labels[at, 1:] == cells[:, [column]])
    table = np.hstack(values)
    return Rows(even_offsets(*table.shape), np.hstack(indices).ravel(), table.ravel())


def fit_aim(states: Rows, actions: Floats, policies: Floats, count: int) -> Floats:
    """Weights w on the first `count` features, with w·φ(s) ≈ π(s); and the RMS of a − w·φ(s)."""
    x = _first(states, count)
    with blas.one_thread():
        gram = x.T @ x
        weights = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + 1e-9), x.T @ policies)
        scale = np.sqrt(np.mean((actions - x @ weights) ** 2, axis=0))
    return np.vstack([weights, np.maximum(scale, 1e-6)])


def hinges(states: Rows, actions: Floats, aim: Floats) -> Floats:
    """|u − k| for each knot k, where u is how far an action is from the evaluated policy's."""
    # Unlike a matrix product, a running sum rounds alike in batches of any size.
    aimed = (_first(states, len(aim) - 1)[:, :, None] * aim[:-1]).cumsum(axis=1)[:, -1]
    apart = (actions - aimed) / aim[-1]
    each: Floats = np.abs(apart.clip(-100, 100)[:, :, None] - KNOTS)
    return each.reshape(-1, len(KNOTS) * aim.shape[1])


def _first(states: Rows, count: int) -> Floats:
    return np.asarray(states.values[states.offsets[:-1, None] + np.arange(count)])
