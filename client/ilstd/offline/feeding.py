"""One pass over a log: into a session, and into a `Sample` of bounded size."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ilstd.evaluator import Evaluator
from ilstd.logs.datasets import Dataset, Piece
from ilstd.offline.asking import Candidate, Where, naming_rows
from ilstd.offline.coding import Coding, mapped, rows_of, width_of
from ilstd.offline.sample import Flags, Sample, Whole
from ilstd_core.data.actions import (
    Actions,
    Continuous,
    as_actions,
    check_actions,
    checked_actions,
    policy_width,
    ratios_of,
)
from ilstd_core.estimates import Estimate
from ilstd_core.limits import Limits

# A sample holds at most this many steps, and this many numbers in its observations and in one
# policy's answers. More would narrow the intervals of long logs, for memory and time.
MOST_STEPS, _MOST_CELLS = 2**18, 2**23
# A longer log gives at least this many episodes, cut short if need be, or stretches of a stream.
_LEAST_PARTS = 64


def space_of(log: Dataset, candidates: Sequence[Candidate], given: Actions) -> int | Continuous:
    """The actions: as given, or else as the log and the candidates' first answers show."""
    piece = next(log.pieces())
    answers = [each.answer(piece.observations, piece.now, _where(piece)) for each in candidates]
    if (space := checked_actions(given)) is not None:
        return space
    logged, spaces = log.actions(np.zeros(1, np.int64)), [log.actions(each) for each in answers]
    widths = [each.shape[1] for each in answers if each.ndim == 2 and each.shape[1] > 1]
    if not candidates or candidates[0].name is not None:  # One that does not fit is to be blamed.
        fitting = [width for width in widths if isinstance(logged, int) and width >= logged]
        spaces = (
            [log.actions(np.zeros((1, min(fitting))))]
            if fitting
            else [logged, *spaces * (not widths)]
        )
    return max(filter(None, spaces), key=lambda each: each if isinstance(each, int) else np.inf)


def feed(
    log: Dataset, evaluator: Evaluator, candidate: Candidate | None, report: Callable[[int], None]
) -> None:
    """Add the whole log. With a candidate, the evaluator must have `actions`."""
    done, space = 0, evaluator.settings.actions
    for piece in log.pieces():
        given = {name: part for name, part in piece.columns.items() if space or name != "action"}
        if candidate:
            rows, places = np.unique(np.append(piece.now, piece.then), return_inverse=True)
            asked = piece.observations, rows, _where(piece), space, log.first_action
            given["policy"], given["next_policy"] = np.split(candidate.choices(*asked)[places], 2)
        with naming_rows(piece.where):
            if candidate and piece.probabilities is not None:
                taken = given["action"], given["policy"], piece.probabilities
                given["ratio"] = ratios_of(*taken, space)
            _add(log, evaluator, piece, given)
        report(done := done + piece.now.size)


class Gathered(NamedTuple):
    """A sample, and what it takes to ask a policy about it."""

    sample: Sample
    acted: Estimate
    observations: Any
    """As the log has them, one for each row of the sample's cells."""
    where: Where


def gather(
    log: Dataset,
    evaluator: Evaluator,
    space: int | Continuous,
    level: float,
    report: Callable[[int], None],
) -> Gathered:
    """Take all of a short log, and random episodes of a long one. `evaluator` learns them too."""
    settings, done, held, batches, parts = evaluator.settings, 0, 0, [], []
    width = width_of(next(log.pieces()).observations) + policy_width(space)
    most = min(MOST_STEPS, _MOST_CELLS // width)
    for whole, rows, cut in _chosen(log, most, settings.seed):
        if rows.size:
            piece = _part(whole, rows, cut)
            given = dict(piece.columns)
            with naming_rows(piece.where):
                actions = as_actions("action", given.pop("action"), rows.size, space)
                check_actions("action", actions, space, Limits())
                if piece.probabilities is not None:
                    ratios_of(actions, actions, piece.probabilities, space)  # This checks them.
                _add(log, evaluator, piece, given)
            flags = given["terminated"], _ends(piece)
            own = held + piece.now, held + piece.then, actions, given["reward"], *flags
            parts.append((*own, done + rows, piece.probabilities))
            batches.append(piece.observations)
            held += piece.size
        report(done := done + whole.now.size)
    observations = mapped(lambda *each: np.concatenate(each), *batches)
    columns: list[Any] = [
        None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True)
    ]
    now, then, actions, rewards, terminated, ends, steps, probabilities = columns
    ends[-1], rest = True, np.zeros(now.size)
    if (cuts := np.flatnonzero(ends & ~terminated)).size:
        rest[cuts] = evaluator.values(log.states(observations, then[cuts], settings))
    acted = evaluator.policy_value(level, over="visits" if log.endless else None)
    coding, rewards = Coding(observations), rewards.astype(np.float64).ravel()
    about = settings.gamma, space, log.first_action, acted.over == "visits", coding
    by_step = now, then, actions, rewards, terminated, ends, rest, probabilities
    sample = Sample(*about, coding.cells(observations), *by_step)
    return Gathered(sample, acted, observations, lambda at: _name(log, steps[_step(now, then, at)]))


def _chosen(log: Dataset, most: int, seed: int) -> Iterator[tuple[Piece, Whole, Flags]]:
    """Each piece, its rows that are kept, and which of those cut an episode short."""
    longest = most // (_LEAST_PARTS if log.endless else min(_LEAST_PARTS, log.episodes))
    count = -(-log.steps // longest) if log.endless else log.episodes
    wanted = min(count, max(_LEAST_PARTS, count * most // log.steps))
    kept = np.zeros(count + 1, np.bool_)
    kept[np.random.default_rng(seed).choice(count, wanted, replace=False)] = True
    part, depth = 0, 0
    for piece in log.pieces():
        rows = np.arange(piece.now.size)
        if log.steps <= most:
            yield piece, rows, rows < 0
            continue
        ends = (depth + rows + 1) % longest == 0 if log.endless else _ends(piece)
        parts = part + ends.cumsum() - ends
        depths = rows - np.maximum.accumulate(np.where(np.append(False, ends[:-1]), rows, -depth))
        rows = rows[kept[parts] & (depths < longest)]
        yield piece, rows, depths[rows] == longest - 1
        part, depth = part + ends.sum(), 0 if ends[-1] else depths[-1] + 1


def _part(piece: Piece, rows: Whole, cut: Flags) -> Piece:
    columns = {name: np.asarray(column)[rows] for name, column in piece.columns.items()}
    ended = columns["terminated"] = columns["terminated"].astype(np.bool_)
    columns["truncated"] = (columns["truncated"] | cut) & ~ended
    sides = piece.now[rows], np.where(ended, piece.now[rows], piece.then[rows])
    used, places = np.unique(np.concatenate(sides), return_inverse=True)
    return piece._replace(
        observations=rows_of(piece.observations, used),
        size=used.size,
        now=places[: rows.size],
        then=places[rows.size :],
        columns=columns,
        where=lambda at: piece.where(int(rows[at])),
        probabilities=None if piece.probabilities is None else piece.probabilities[rows],
    )


def _add(log: Dataset, evaluator: Evaluator, piece: Piece, given: dict[str, Any]) -> None:
    phi, next_phi = (
        log.states(piece.observations, rows, evaluator.settings) for rows in (piece.now, piece.then)
    )
    evaluator.add_batch(phi=phi, next_phi=next_phi, **given)


def _ends(piece: Piece) -> Flags:
    return np.asarray(piece.columns["terminated"] | piece.columns["truncated"], np.bool_)


def _where(piece: Piece) -> Where:
    return lambda at: piece.where(_step(piece.now, piece.then, at))


def _step(now: Whole, then: Whole, observation: int) -> int:
    """The step that starts from an observation, or else the one that ends at it."""
    return int(np.argmax(2 * (now == observation) + (then == observation)))


def _name(log: Dataset, step: int) -> str:
    """It reads the log again, since only an error needs a name."""
    for piece in log.pieces():
        if step < piece.now.size:
            break
        step -= piece.now.size
    return piece.where(int(step))
