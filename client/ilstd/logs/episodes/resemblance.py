"""What the observations alone show of a log with no ids, counter or next observations."""

import math

import numpy as np

from ilstd.logs.episodes.evidence import AGE, JUMP, SHORTEST_LIMIT, Evidence
from ilstd_core.errors import InvalidInput

# Limits up to this are looked for, in this many rows. More would cost time and memory.
_LONGEST_LIMIT, _HEAD = 10_000, 2**18
# Order is judged by this many rows. With under the least, a weak dependence would pass for none.
_LEAST_ROWS, _MOST_ROWS = 400, 2**14
_PERMUTATIONS = 24


def refuse_interleaving(log: Evidence) -> None:
    """Refuse rows that are far nearer to those some way back than to their neighbours."""
    flag, *probes = log.database.arrays(["flag", *log.probes], f"pairs LIMIT {_MOST_ROWS // 8}")
    cells = np.nan_to_num([x for x, by in zip(probes, log.usual, strict=True) if by])
    if not cells.size or flag.size < 100 or flag.mean() > 0.2:
        return
    steps = [np.abs(cells[:, by:] - cells[:, :-by]) for by in range(1, min(257, flag.size // 8))]
    # The steps that reset an environment are among the largest tenths, and are left out.
    moves = np.array([np.quantile(each, 0.7, axis=1) for each in steps]) + 1e-30
    nearness = np.median(moves / moves[0], axis=1)
    width = int(np.argmax(nearness < 1.5 * nearness.min())) + 1
    if nearness[width - 1] > 0.6 or log.jumpy("after"):
        return
    # The seasons also bring rows back near their old places, but not with a jump after each flag.
    far = (steps[width - 1] / steps[width - 1].mean(axis=1, keepdims=True).clip(1e-30)).max(axis=0)
    ends = np.flatnonzero(flag[: -2 * width])
    if ends.size > 2 and max(far[ends].mean(), far[ends + width].mean()) > 2 * far.mean():
        raise InvalidInput(
            f"each row resembles the one {width} rows before it far more than its neighbour, so "
            f"{width} environments seem interleaved: pass {log.rules.remedies.episode} with each "
            f"row's environment, such as its number modulo {width}"
        )


def refuse_shuffling(log: Evidence) -> None:
    """Refuse episodes whose rows depend on the row before no more than on any other.

    Contexts that are drawn afresh at each step are like that too. So the log is refused only if
    the flags also depend on the state, or time limits come at random.
    """
    cells = ["flag", "truncated", "coalesce(here % 16, 0)", *log.probes]
    flag, truncated, state, *probes = log.database.arrays(cells, f"pairs LIMIT {_MOST_ROWS}")
    lengths, rows = np.diff(np.flatnonzero(flag)), len(flag)
    if log.rules.clock or rows < _LEAST_ROWS or lengths.size < 5 or lengths.mean() < 2:
        return
    # In shuffled rows the lengths are geometric, so they vary about as much as their mean, and
    # time limits do not pile up at the greatest.
    cut = lengths[truncated[flag][1:]]
    if lengths.std() < lengths.mean() / 2 or np.count_nonzero(cut == lengths.max()) >= 5:
        return
    events = [flag, *(state == each for each in range(16))]
    events += [x > cut for x in np.nan_to_num(probes) for cut in np.quantile(x, [0.25, 0.5, 0.75])]
    z = np.array([(each - each.mean()) / each.std() for each in events if each.std()], np.float32)
    # Between independent rows, each of these correlations is a standard normal variable.
    serial = z[:, 1:] @ z[:, :-1].T / math.sqrt(rows)
    if len(z) < 2 or np.abs(serial).max() > 5.5:
        return
    random = np.random.default_rng(0)
    chance = [np.sum((z @ random.permutation(z.T)) ** 2) / rows for _ in range(_PERMUTATIONS)]
    if np.sum(serial**2) > np.mean(chance) + 5 * np.std(chance):
        return
    remedies = log.rules.remedies
    evidence = (
        f"none of the first {rows:,} rows tells anything of the next, as if they were shuffled"
    )
    advice = f"If so, pass {remedies.episode} and {remedies.step}, or add the next observations"
    is_telling = truncated.any() or np.abs(z[1:] @ z[0]).max() > 5 * math.sqrt(rows)
    if is_telling and not log.rules.in_order:
        raise InvalidInput(f"{evidence}. {advice}. If they are in order, pass {remedies.in_order}")
    if lengths.mean() > 8:
        log.notes.append(f"took the rows as they stand, though {evidence}. {advice}.")


def cut_at_time_limit(log: Evidence) -> None:
    """Look for a number of steps after each multiple of which the observations jump."""
    cells = "".join(f", coalesce(d{x}, 0) AS d{x}" for x in log.probes)
    source = f"(SELECT {AGE} AS age, linked{cells} FROM pairs) WHERE linked LIMIT {_HEAD}"
    ages, *steps = log.database.arrays(["age", *(f"d{x}" for x in log.probes)], source)
    # Calendars, and readings that are only renewed now and then, also jump at fixed times.
    moves = np.abs([x for x in steps if x.size and np.mean(x == np.median(x)) < 0.8])
    if not moves.size:
        return
    moves = moves / moves.mean(axis=1, keepdims=True)
    rows, jumps = np.bincount(ages), np.bincount(ages, (moves > JUMP).any(axis=0))
    found, rarity = [(0.0, 0)], math.log((rows.sum() + 1) / (jumps.sum() + 1))
    for limit in range(SHORTEST_LIMIT // 4, min(len(rows), _LONGEST_LIMIT)):
        count, hits = int(rows[limit::limit].sum()), int(jumps[limit::limit].sum())
        # Many limits are tried, so the chance of so many hits must be under e⁻¹².
        if 2 * hits > count and hits * rarity - count * math.log(2) > 12:
            found.append((hits**2 / count, limit))
    # A reset moves most of the columns, where a meter that starts again each day is alone.
    if (limit := max(found)[1]) and np.mean(moves[:, ages % limit == 0].mean(axis=1) > 1.5) >= 0.5:
        log.notes.append(
            f"took episodes as cut short after {limit:,} steps, where the observations jump. If "
            f"they were not, pass {log.rules.remedies.truncated}."
        )
        log.truncate_every(limit)
