"""A mapping of D4RL's columns. They may be arrays, or an open HDF5 file's datasets."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.datasets.base import Dataset, Piece
from ilstd.logs.episodes import Remedies, Rules, create_rows, find_episodes
from ilstd.logs.reading.arrays import refuse_side_by_side
from ilstd.logs.reading.database import Database, block_rows
from ilstd.logs.wording import listing
from ilstd_core.data.actions import MAX_ACTIONS, Actions, Continuous
from ilstd_core.data.arrays import any_array, numeric_array
from ilstd_core.data.features import Features
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings

_NEXT, _PROBABILITIES = "next_observations", "action_probabilities"
ALIASES = {
    "timeouts": ("timeouts", "episode_terminals", "truncations", "truncated", "truncateds"),
    _NEXT: (_NEXT, "next_obs", "new_obs", "obs_next"),
    **{name: (name,) for name in (_PROBABILITIES, "episodes", "steps")},
}
"""The optional columns, with the names that libraries give them."""
_REMEDIES = Remedies(
    *("`episodes`", "`steps`", "`timeouts`", "`timeouts` that are true there"),
    *("`timeouts` that are all false", "`episodes` that are all 0"),
)
# Transitions in a piece. More call the policy less often, and take more memory.
_ROWS = 4096


class D4rl(Dataset):
    """The step that an episode is cut at is left out, unless a next observation holds its end."""

    def __init__(self, database: Database, data: Any, acts: bool, given: dict[str, Any]) -> None:
        self._database, self._columns = database, _columns(data, acts, given)
        self.steps, self._highest = 0, 1.0
        if not (rows := len(self._columns["rewards"])):
            return
        width = _flat(self._read("observations", np.arange(1))).shape[1]
        probes, size = create_rows(database, width), block_rows(width)
        for start in range(0, rows, size):
            facts = self._facts(np.arange(start, min(start + size, rows)), probes)
            database.connection.register("block", _each(facts, np.ascontiguousarray))
            database.run("INSERT INTO rows BY NAME FROM block")
        following, seeks = _NEXT * (_NEXT in self._columns), "timeouts" not in self._columns
        rules = Rules("row {}".format, _REMEDIES, following, seeks_limit=seeks)
        self.notes = tuple((found := find_episodes(database, rules)).notes)
        (self.endless,) = database.one(
            "SELECT count(*) = 1 AND NOT bool_or(terminated) FROM plan WHERE last"
        )
        database.run(f"""CREATE TABLE steps AS SELECT n, following, terminated,
                episode IS DISTINCT FROM lead(episode) OVER () AS last,
                last AND NOT terminated AND {not self.endless} AS truncated
            FROM (SELECT n, terminated, last AS is_cut,
                    if(last OR lead(gap) OVER (), -1, lead(n) OVER ()) AS following,
                    sum((age = 0)::INT) OVER (ROWS UNBOUNDED PRECEDING) AS episode
                FROM plan WHERE NOT dropped)
            WHERE following >= 0 OR terminated
                OR {bool(following)} AND ({found.has_final_states} OR NOT is_cut)""")
        self.steps, self.episodes = database.one("SELECT count(*), count_if(last) FROM steps")

    def pieces(self) -> Iterator[Piece]:
        """See `Dataset`."""
        cells = "n", "following", "terminated", "truncated"
        for rows, following, terminated, truncated in self._database.blocks(cells, "steps", _ROWS):
            held = np.union1d(rows, following[following >= 0])
            observations, now = self._read("observations", held), np.searchsorted(held, rows)
            then = np.where(terminated, now, np.searchsorted(held, following))
            if (own := np.flatnonzero((following < 0) & ~terminated)).size:
                observations = _joined(observations, self._read(_NEXT, rows[own]))
                then[own] = held.size + np.arange(own.size)
            columns = {"terminated": terminated, "truncated": truncated}
            columns["reward"] = self._numbers("rewards", rows)
            if "actions" in self._columns:
                columns["action"] = self._numbers("actions", rows).reshape(rows.size, -1)
            where = partial(lambda rows, at: f"row {rows[at]}", rows)
            chances = self._one_each(_PROBABILITIES, rows)
            yield Piece(observations, held.size + own.size, now, then, columns, where, chances)

    def actions(self, answer: NDArray[Any]) -> Actions:
        """Actions are discrete if the policy gives probabilities, or they and its own are whole."""
        first = self._numbers("actions", np.arange(1))
        if first.size == 1 and answer.ndim == 2 and answer.shape[1] > 1:
            return int(answer.shape[1])
        are_floats = first.dtype.kind == "f"
        highest = max(self._highest, _highest_action(answer, strict=are_floats))
        if first.size > 1 or (are_floats and highest >= MAX_ACTIONS):
            return Continuous(first.size)
        return int(min(highest + 1, MAX_ACTIONS))

    def states(self, observations: Any, rows: NDArray[Any], settings: Settings) -> Features:
        """See `Dataset`."""
        return _each(observations, lambda x: x[rows, None] if x.ndim == 1 else x[rows])

    def _facts(self, rows: NDArray[Any], probes: dict[str, int]) -> dict[str, NDArray[Any]]:
        """What the table `rows` holds of those rows."""
        cells = _flat(observations := self._read("observations", rows))
        rewards = np.nan_to_num(self._numbers("rewards", rows).astype(float), nan=1)
        facts = {"n": rows, "here": _hashes(cells)}
        facts |= {x: np.nan_to_num(cells[:, at], posinf=0, neginf=0) for x, at in probes.items()}
        facts["reward"] = np.abs(rewards).reshape(rows.size, -1).max(axis=1)
        for ours, name in (("terminated", "terminals"), ("truncated", "timeouts")):
            flags = self._one_each(name, rows) if name in self._columns else 0 * rows
            for at in np.flatnonzero((flags != 0) & (flags != 1)):
                raise InvalidInput(f"row {rows[at]}: {name} is {flags[at]}, not true or false")
            facts[ours] = flags == 1
        if _NEXT in self._columns:
            following = self._read(_NEXT, rows)
            ours, theirs = (_each(it, lambda x: x.shape[1:]) for it in (observations, following))
            if theirs != ours:
                raise InvalidInput(
                    f"{_NEXT} has rows of shape {theirs}, but observations has {ours}"
                )
            facts["there"] = _hashes(next_cells := _flat(following))
            with np.errstate(all="ignore"):
                facts |= {"total": cells.sum(axis=1), "next_total": next_cells.sum(axis=1)}
        if "episodes" in self._columns:
            facts["id"] = np.array([hash(str(x)) for x in self._read("episodes", rows).tolist()])
        if "steps" in self._columns:
            facts["step"] = steps = self._one_each("steps", rows).astype(float)
            for at in np.flatnonzero(~np.isfinite(steps)):
                raise InvalidInput(f"row {rows[at]}: steps is {steps[at]}, not a count")
        if "actions" in self._columns:
            taken = self._numbers("actions", rows)
            highest = _highest_action(taken, strict=taken.dtype.kind == "f")
            self._highest = max(self._highest, highest)
        return facts

    def _read(self, name: str, rows: NDArray[Any]) -> Any:
        """Those rows of a column. A file is read in one piece, unless they are far apart."""
        low, high = rows.min(), rows.max() + 1
        if high - low <= 16 * _ROWS + rows.size:
            return _each(self._columns[name], lambda x: any_array(name, x[low:high])[rows - low])
        rising, places = np.unique(rows, return_inverse=True)
        return _each(self._columns[name], lambda x: any_array(name, x[rising])[places])

    def _numbers(self, name: str, rows: NDArray[Any]) -> NDArray[Any]:
        return numeric_array(name, self._read(name, rows))

    def _one_each(self, name: str, rows: NDArray[Any]) -> Any:
        """A number for each row, or None if there is no such column."""
        if name not in self._columns:
            return None
        if (values := self._numbers(name, rows)).size != rows.size:
            raise InvalidInput(f"{name} must have one number per row, not {values.shape[1:]}")
        return values.ravel()


def _columns(data: Any, acts: bool, given: dict[str, Any]) -> dict[str, Any]:
    """The columns that are read, under D4RL's names. `given` has columns, or their names."""
    refuse_side_by_side(data)
    names = {name: name for name in ("observations", *["actions"] * acts, "rewards", "terminals")}
    names |= {name: each for name, each in given.items() if isinstance(each, str)}
    if missing := [each for each in names.values() if each not in data]:
        raise InvalidInput(
            f"data has no {', '.join(missing)}; it needs {', '.join(names.values())}, and has "
            f"{listing([*map(str, data)])}. Give the observations as one array of rows"
        )
    known = {name: each for name, some in ALIASES.items() for each in some[::-1] if each in data}
    columns = {name: data[each] for name, each in (known | names).items()}
    columns |= {name: it for name, it in given.items() if not isinstance(it, str | None)}
    for name, column in columns.items():
        if (length := _length(name, column)) != (rows := _length("rewards", columns["rewards"])):
            raise InvalidInput(f"{name} has {length:,} rows but rewards has {rows:,}")
    return {name: _each(column, partial(_indexable, name)) for name, column in columns.items()}


def _highest_action(actions: NDArray[Any], *, strict: bool) -> float:
    """With `strict`, it is infinite unless all could number discrete actions."""
    actions = np.nan_to_num(actions)
    odd = strict and ((actions % 1).any() or actions.min(initial=0) < 0)
    return np.inf if odd else float(actions.max(initial=0))


def _each(column: Any, change: Callable[[Any], Any]) -> Any:
    """A column after a change to it or, if it is a mapping, to each of its parts."""
    if isinstance(column, Mapping):
        return {key: _each(part, change) for key, part in column.items()}
    return change(column)


def _indexable(name: str, column: Any) -> Any:
    if hasattr(column, "iloc"):
        column = column.to_numpy()
        column = column.tolist() if column.dtype == object else column
    return any_array(name, column) if isinstance(column, list | tuple | range) else column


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


def _flat(observations: Any) -> NDArray[np.float32]:
    """A row of numbers for each observation, which is the same if it was stored in 32 bits."""
    if isinstance(observations, dict):
        return np.hstack([_flat(observations[key]) for key in sorted(observations, key=str)])
    cells = observations.reshape(len(observations), -1)
    if cells.dtype.kind not in "biuf":
        cells = np.vectorize(lambda x: zlib.crc32(str(x).encode(errors="replace")) >> 8)(cells)
    with np.errstate(over="ignore"):
        return np.asarray(cells.astype(np.float32) + np.float32(0))


def _hashes(cells: NDArray[np.float32]) -> NDArray[np.uint64]:
    bits = np.where(np.isnan(cells), np.float32(np.nan), cells).view(np.uint32)
    weights = np.random.default_rng(0).integers(2**64, size=cells.shape[1], dtype=np.uint64)
    return np.asarray(bits @ (weights | np.uint64(1)))


def _joined(observations: Any, following: Any) -> Any:
    if isinstance(observations, dict):
        return {key: _joined(part, following[key]) for key, part in observations.items()}
    return np.concatenate([observations, following])
