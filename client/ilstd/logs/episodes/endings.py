"""Which episodes terminated, and which were only cut short by a time limit."""

import math

from ilstd.logs.episodes.evidence import SHORTEST_LIMIT, Evidence
from ilstd.logs.wording import some
from ilstd_core.errors import InvalidInput

_UNFLAGGED = "last AND NOT terminated AND NOT truncated"


def settle(log: Evidence) -> None:
    """Make `plan` of `episodes`. Endings go by the step limit, the flags, and else the rules."""
    rules, limit, terminates = log.rules, log.rules.step_limit, log.rules.terminates
    (longest,) = log.one("SELECT max(length) FROM episodes")
    if limit and longest > limit:
        raise InvalidInput(f"an episode has {longest:,} steps, over --step-limit {limit}")
    if terminates is None:
        terminates = log.has_ids or log.count("episodes", _UNFLAGGED) > 1
    terminal = f"last AND (terminated OR (NOT truncated AND {terminates}))"
    if not limit and _is_time_limit(log, longest, terminal):
        limit = longest
    terminal += f" AND length < {limit}" if limit else ""
    if rules.terminates is None and not rules.step_limit:
        advice = f" If some were cut short, pass --step-limit {longest} or --ends truncated."
        if count := log.count("episodes", f"{_UNFLAGGED} AND {terminal}"):
            note = f"{some(count, 'episode')} with no flag counted as terminated."
            log.notes.append(note if limit else note + advice)
    log.run(f"CREATE VIEW plan AS SELECT rowid, * REPLACE ({terminal} AS terminated) FROM episodes")


def has_final_states(log: Evidence) -> bool:
    """Whether the next observation at a cut is the state reached, and not the next start."""
    cuts = "(SELECT lag(last AND NOT terminated) OVER () AS was_cut, dropped FROM plan)"
    own = "was_cut AND (broken OR dropped)"  # A row that only resets begins in that state.
    n = log.tally(f"pairs POSITIONAL JOIN {cuts}", cuts="was_cut", own=own)
    return bool(10 * n.own >= n.cuts)


def _is_time_limit(log: Evidence, longest: int, terminal: str) -> bool:
    """Whether the episodes that seem to terminate at the greatest length were cut there."""
    rules, ends = log.rules, f"last AND length = {longest}"
    n = log.tally(
        "episodes",
        longest=ends,
        terminal=f"{ends} AND {terminal}",
        flagged=f"{ends} AND terminated",
        both=f"{ends} AND terminated AND truncated",
        cut="last AND truncated",
        shorter=f"last AND length < {longest}",
    )
    if 2 < n.both == n.cut and longest >= SHORTEST_LIMIT:
        log.notes.append(
            f"took {n.cut:,} episodes as truncated, though they have both flags: all are of the "
            f"greatest length, {longest:,} steps, and no other is truncated. If the task ends "
            f"there, leave out {rules.remedies.truncated}."
        )
        return True
    if n.cut or not 2 < n.terminal == n.longest:
        return False
    varied, flagged = n.shorter > 1, 2 * n.flagged > n.longest
    shortest = SHORTEST_LIMIT if flagged else SHORTEST_LIMIT // 2
    is_suspect = _piles_up(log, longest) if varied else longest >= shortest
    may_act = rules.seeks_limit and (longest >= shortest or not flagged)
    may_warn = flagged and varied and not rules.arriving
    if not (is_suspect and (may_act or may_warn)) or _task_ends(log, ends, flagged):
        return False
    evidence = (
        f"{n.longest:,} episodes {log.first('episodes', ends)} end with {'a' if flagged else 'no'} "
        f"flag at the same greatest length, {longest:,} steps"
    )
    limit, no_limit = rules.remedies.limit.format(longest), rules.remedies.no_limit
    if not may_act:
        log.notes.append(f"saw that {evidence}. If a time limit cut them, pass {limit}.")
        return False
    # If little of the discount is left by then, a start has the same value on either reading.
    if rules.gamma**longest > 0.01 and (not varied or longest < SHORTEST_LIMIT):
        raise InvalidInput(
            f"{evidence}. If a time limit cut them, pass {limit}. If the task ends there, pass "
            f"{no_limit}"
        )
    log.notes.append(f"found a time limit: {evidence}. If it is none, pass {no_limit}.")
    return True


def _piles_up(log: Evidence, longest: int) -> bool:
    """Whether more episodes have the greatest length than those just under it explain."""
    lengths = dict(log.run("SELECT length, count(*) FROM episodes WHERE last GROUP BY ALL"))
    count, near = lengths[longest], max(lengths.get(longest - less, 0) for less in (1, 2))
    lone = longest >= SHORTEST_LIMIT and not near
    return longest > 2 and (lone or count - near > 3 * math.sqrt(count + near))


def _task_ends(log: Evidence, ends: str, flagged: bool) -> bool:
    """Whether those last rows are unlike all the others, as they would not be at a time limit.

    Their states may recur, but only ever as the last. Or a flag may be borne out by a reward or an
    observation, such as the time left, that lies outside the range of the others'.
    """
    rows = (
        "(SELECT last, length, COLUMNS('^(here|reward|x\\d+)$') FROM episodes POSITIONAL JOIN rows)"
    )
    count, states, shared = log.one(f"""
        SELECT count(*), count(DISTINCT here),
            count(*) FILTER (here IN (SELECT here FROM {rows} WHERE NOT last))
        FROM {rows} WHERE {ends}""")
    if 2 * states <= count and not shared:
        return True
    for x in ["reward", *log.probes] if flagged else ():
        (outside,) = log.one(f"""
            SELECT median({x}) FILTER ({ends}) NOT BETWEEN
                min({x}) FILTER (NOT last) AND max({x}) FILTER (NOT last) FROM {rows}""")
        if outside:
            return True
    return False
