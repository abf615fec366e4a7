"""One pass over a log: into a session, and into a `Sample` of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ilstd.evaluator import Evaluator
from ilstd.logs.datasets import Dataset, Piece
from ilstd.offline.asking import Candidate, Where, naming_rows
from ilstd.offline.coding import Coding, mapped, rows_of, shape_of
from ilstd.offline.progress import Advance
from ilstd.offline.sample import Flags, Sample, Whole
from ilstd_core.data import actions
from ilstd_core.data.actions import Actions, Continuous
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
    if (space := actions.checked_actions(given)) is not None:
        return space
    logged, spaces = log.actions(np.zeros(1, np.int64)), [log.actions(each) for each in answers]
    widths = [each.shape[1] for each in answers if each.ndim == 2 and each.shape[1] > 1]
    if widths and candidates[0].name is not None:  # So that one which does not fit is blamed.
        fitting = [width for width in widths if isinstance(logged, int) and width >= logged]
        spaces = [log.actions(np.zeros((1, min(fitting)))) if fitting else logged]
    found = filter(None, spaces or [logged])
    return max(found, key=lambda each: each if isinstance(each, int) else np.inf)


def by_session(
    log: Dataset, policy: Candidate | None, level: float, settings: dict[str, Any], advance: Advance
) -> Estimate:
    """The value of a policy, or else of the one that acted, by a session of the whole log."""
    space = space_of(log, [policy], settings.get("actions")) if policy else None
    evaluator = Evaluator(**{**settings, "actions": space})
    for piece in log.pieces():
        given = {name: part for name, part in piece.columns.items() if space or name != "action"}
        if policy:
            used = _with_used_observations(piece)
            choices = policy.choices(used.observations, _where(used), space, log.first_action)
            given["policy"], given["next_policy"] = choices[used.now], choices[used.then]
        with naming_rows(piece.where):
            if policy and piece.probabilities is not None:
                taken = given["action"], given["policy"], piece.probabilities
                given["ratio"] = actions.ratios_of(*taken, space)
            _add(log, evaluator, piece, given)
        advance(piece.now.size / log.steps)
    estimate = evaluator.policy_value(level)
    return estimate if policy else replace(estimate, effective_share=1.0)


def gather(
    log: Dataset, settings: dict[str, Any], space: int | Continuous, level: float, advance: Advance
) -> tuple[Sample, Any, Where]:
    """Take all of a short log, and random episodes of a long one.

    Returns also its observations as the log has them, and how an error names each.
    """
    evaluator, done, held, batches, parts = Evaluator(**settings | {"actions": None}), 0, 0, [], []
    width = shape_of(next(log.pieces()).observations)[1] + actions.policy_width(space)
    most = min(MOST_STEPS, _MOST_CELLS // width)
    for whole, rows, cut in _chosen(log, most, evaluator.settings.seed):
        if rows.size:
            piece = _part(whole, rows, cut)
            given = dict(piece.columns)
            with naming_rows(piece.where):
                taken = actions.as_actions("action", given.pop("action"), rows.size, space)
                actions.check_actions("action", taken, space, Limits())
                if piece.probabilities is not None:
                    actions.ratios_of(taken, taken, piece.probabilities, space)  # This checks them.
                _add(log, evaluator, piece, given)
            own = held + piece.now, held + piece.then, taken, given["reward"], given["terminated"]
            parts.append((*own, _ends(piece), done + rows, piece.probabilities))
            batches.append(piece.observations)
            held += piece.size
        done += whole.now.size
        advance(whole.now.size / log.steps)
    observations = mapped(lambda *each: np.concatenate(each), *batches)
    columns: list[Any] = [
        None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True)
    ]
    now, then, taken, rewards, terminated, ends, steps, probabilities = columns
    ends[-1], rest = True, np.zeros(now.size)
    if (cuts := np.flatnonzero(ends & ~terminated)).size:
        rest[cuts] = evaluator.values(log.states(observations, then[cuts], evaluator.settings))
    acted = evaluator.policy_value(level, over="visits" if log.endless else None)
    about = evaluator.settings, replace(acted, effective_share=1.0), space, log.first_action
    coding, rewards = Coding(observations), rewards.astype(np.float64).ravel()
    by_step = now, then, taken, rewards, terminated, ends, rest, probabilities
    sample = Sample(*about, coding, coding.cells(observations), *by_step)
    return sample, observations, lambda at: _name(log, steps[_step(now, then, at)])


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
    part = piece._replace(
        now=piece.now[rows],
        then=np.where(ended, piece.now[rows], piece.then[rows]),
        columns=columns,
        where=lambda at: piece.where(int(rows[at])),
        probabilities=None if piece.probabilities is None else piece.probabilities[rows],
    )
    return _with_used_observations(part)


def _with_used_observations(piece: Piece) -> Piece:
    used, places = np.unique(np.append(piece.now, piece.then), return_inverse=True)
    (now, then), observations = np.split(places, 2), rows_of(piece.observations, used)
    return piece._replace(observations=observations, size=used.size, now=now, then=then)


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
