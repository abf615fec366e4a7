"""A mapping of D4RL's columns. They may be arrays, or an open HDF5 file's datasets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.offline.source import Piece, Source
from ilstd_core.data.actions import MAX_ACTIONS, Actions, Continuous
from ilstd_core.data.arrays import any_array, numeric_array
from ilstd_core.data.features import Features
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings

_REQUIRED = ("observations", "actions", "rewards", "terminals", "timeouts")
_NEXT, _PROBABILITIES = "next_observations", "action_probabilities"
# Rows in a piece. More call the policy less often, and take more memory.
_ROWS = 4096


class Columns(Source):
    """Without next observations, the step that an episode is cut at has no end, and is left out."""

    def __init__(self, data: Mapping[str, Any], *, acts: bool) -> None:
        """The actions are read only if `acts`."""
        required = [name for name in _REQUIRED if acts or name != "actions"]
        if missing := [name for name in required if name not in data]:
            raise InvalidInput(f"data has no {', '.join(missing)}; it needs {', '.join(required)}")
        optional = [name for name in (_NEXT, _PROBABILITIES) if name in data]
        self._columns = {name: data[name] for name in required + optional}
        lengths = {name: _length(name, column) for name, column in self._columns.items()}
        self.steps = lengths["rewards"]
        for name, length in lengths.items():
            if length != self.steps:
                raise InvalidInput(f"{name} has {length:,} rows but rewards has {self.steps:,}")

    def pieces(self) -> Iterator[Piece]:
        """See `Source`."""
        for start in range(0, self.steps, _ROWS):
            if (piece := self._piece(start, min(_ROWS, self.steps - start))).now.size:
                yield piece

    def actions(self, answer: NDArray[Any]) -> Actions:
        """Actions are discrete if their type is whole, or the policy gives probabilities."""
        first = self._numbers("actions", 0, 1)
        if first.size == 1 and answer.ndim == 2 and answer.shape[1] > 1:
            return int(answer.shape[1])
        if first.size > 1 or first.dtype.kind == "f":
            return Continuous(first.size)
        starts = range(0, self.steps, _ROWS)
        taken = max(np.nanmax(self._numbers("actions", at, at + _ROWS)) for at in starts)
        return int(min(max(1, taken, np.nan_to_num(answer).max(initial=0)) + 1, MAX_ACTIONS))

    def states(self, observations: Any, rows: NDArray[Any], settings: Settings) -> Features:
        """See `Source`."""
        if isinstance(observations, dict):
            return {name: self.states(part, rows, settings) for name, part in observations.items()}
        return observations[rows][:, None] if observations.ndim == 1 else observations[rows]

    def _piece(self, start: int, count: int) -> Piece:
        # One more row is read, for the last step's end and to see whether it is the last step.
        stop, columns = start + count + 1, self._columns
        terminal, cut = (self._flags(name, start, stop) for name in ("terminals", "timeouts"))
        cut[-1] |= stop >= self.steps
        cut &= ~terminal
        observations = _read("observations", columns["observations"], slice(start, stop))
        now, size = np.arange(count), terminal.size
        then = np.where(terminal[:count], now, now + 1)
        if _NEXT in columns:
            following = _read(_NEXT, columns[_NEXT], slice(start, start + count))
            differs = _differs(following, observations, np.minimum(then, size - 1))
            own = np.flatnonzero((differs | cut[:count]) & ~terminal[:count])
            observations, then[own] = _joined(observations, following, own), size + now[: own.size]
            size += own.size
        else:
            now, cut = now[~cut[:count]], np.append(cut[1:], False) & ~terminal
        kept = {"reward": self._numbers("rewards", start, stop)[now]}
        kept |= {"terminated": terminal[now], "truncated": cut[now]}
        if "actions" in columns:
            kept["action"] = self._numbers("actions", start, start + count).reshape(count, -1)[now]
        probabilities = None
        if _PROBABILITIES in columns:
            probabilities = self._one_each(_PROBABILITIES, start, stop)[now]
        return Piece(
            observations,
            size,
            now,
            then[now],
            kept,
            lambda row: f"row {start + now[row]}",
            probabilities,
        )

    def _numbers(self, name: str, start: int, stop: int) -> NDArray[Any]:
        return numeric_array(name, self._columns[name][start:stop])

    def _one_each(self, name: str, start: int, stop: int) -> NDArray[Any]:
        values = self._numbers(name, start, stop)
        if values.size != len(values):
            raise InvalidInput(f"{name} must have one number per row, not {values.shape[1:]}")
        return values.ravel()

    def _flags(self, name: str, start: int, stop: int) -> NDArray[np.bool_]:
        flags = self._one_each(name, start, stop)
        for row in np.flatnonzero((flags != 0) & (flags != 1)):
            raise InvalidInput(f"row {start + row}: {name} is {flags[row]}, not true or false")
        return flags.astype(np.bool_)


def _length(name: str, column: Any) -> int:
    if isinstance(column, Mapping):
        lengths = {_length(name, part) for part in column.values()}
        if len(lengths) != 1:
            raise InvalidInput(f"the parts of {name} must have equally many rows")
        return lengths.pop()
    try:
        return len(column)
    except TypeError:
        raise InvalidInput(f"{name} must have one row per step") from None


def _read(name: str, column: Any, rows: slice) -> Any:
    if isinstance(column, Mapping):
        return {key: _read(name, part, rows) for key, part in column.items()}
    return any_array(name, column[rows])


def _differs(following: Any, observations: Any, rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of the next observations are not the observations at `rows`."""
    if _form(following) != _form(observations):
        forms = f"{_form(following)}, but observations has {_form(observations)}"
        raise InvalidInput(f"{_NEXT} has rows of {forms}")
    if isinstance(following, dict):
        parts = [_differs(part, observations[key], rows) for key, part in following.items()]
        return np.asarray(np.any(parts, axis=0))
    return np.asarray((following != observations[rows]).reshape(rows.size, -1).any(axis=1))


def _form(part: Any) -> str:
    return f"the parts {sorted(part)}" if isinstance(part, dict) else f"shape {part.shape[1:]}"


def _joined(observations: Any, following: Any, rows: NDArray[Any]) -> Any:
    if isinstance(observations, dict):
        return {key: _joined(part, following[key], rows) for key, part in observations.items()}
    return np.concatenate([observations, following[rows]])
