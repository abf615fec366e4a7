"""Where episodes start, how they end, and which rows are no steps of any."""

import math

import numpy as np

from ilstd.logs.reading.database import Database
from ilstd.logs.reading.evidence import JUMP, Evidence, Rules, ahead, before, latest
from ilstd.logs.reading.order import arrange
from ilstd.logs.wording import some
from ilstd_core.errors import InvalidInput

# A greatest length under this is as likely a task's last stage as a time limit.
_SHORTEST_LIMIT = 20
# Limits up to this are looked for, in this many rows. More would cost time and memory.
_LONGEST_LIMIT, _HEAD = 10_000, 2**18


def find_episodes(database: Database, rules: Rules) -> Evidence:
    """Check the table `rows` against itself, and make the table `plan`, one stream after another.

    It has each row's `n`, `turn` in learning, `age` in its episode and time `elapsed` in it. A row
    may be `dropped`, follow a `gap`, or be the `last` of an episode, which may have `terminated`.
    """
    log = Evidence(database, rules)
    arrange(log)
    if rules.seeks_limit and not log.has_ids and log.first_step is None and not rules.following:
        _cut_at_time_limit(log)
    opens, dropped, reset = "NOT linked", "false", "false"
    if log.has_flags:
        _move_flags_to_final_observations(log)
        if starts := _starts_after_padding(log):
            opens = f"NOT joined OR restart OR {starts}"
            dropped = f"coalesce({latest('after')} > {latest(opens)}, false)"
    log.run(f"""CREATE TABLE marks AS SELECT n, i, turn, gap, terminated, truncated, reward, here,
        elapsed, flag, ended, linked, jump, {opens} AS opens, {dropped} AS dropped FROM pairs""")
    if count := log.count("dropped", "marks"):
        log.notes.append(
            f"left out {some(count, 'row')} {log.first('dropped', 'marks')} that went on after an "
            "episode's flag, with no new start."
        )
    if log.has_flags and not rules.arriving:
        reset = _reset_rows(log)
    log.run(f"""
        CREATE TABLE plan AS SELECT n, coalesce(turn, n) AS turn, terminated, truncated, here,
            dropped, gap AND NOT opens AS gap, if(opens OR dropped, NULL, elapsed) AS elapsed,
            if(dropped, 0, i - {latest("opens")}) AS age,
            age + (reward NOTNULL AND {not rules.arriving})::INT AS length,
            NOT dropped AND coalesce(lead(opens OR dropped) OVER (), true) AS last
        FROM (SELECT * REPLACE (dropped OR {reset} AS dropped, opens OR {before(reset)} AS opens)
            FROM marks);
        DROP TABLE marks; DROP VIEW pairs; DROP TABLE rows""")
    _settle_endings(log)
    return log


def _cut_at_time_limit(log: Evidence) -> None:
    """Look for a number of steps after each multiple of which the observations jump."""
    age = f"(i - {latest('NOT linked')})"
    cells = ", ".join([f"{age} AS age", "linked", *(f"coalesce(d{x}, 0)" for x in log.probes)])
    query = f"FROM (SELECT {cells} FROM pairs) WHERE linked LIMIT {_HEAD}"
    ages, _, *steps = log.database.arrays(query).values()
    # Calendars, and readings that are only renewed now and then, also jump at fixed times.
    moves = np.abs([x for x in steps if x.size and np.mean(x == np.median(x)) < 0.8])
    if not moves.size:
        return
    moves = moves / moves.mean(axis=1, keepdims=True)
    rows, jumps = np.bincount(ages), np.bincount(ages, (moves > JUMP).any(axis=0))
    found, rarity = [(0.0, 0)], math.log((rows.sum() + 1) / (jumps.sum() + 1))
    for limit in range(_SHORTEST_LIMIT // 4, min(len(rows), _LONGEST_LIMIT)):
        count, hits = int(rows[limit::limit].sum()), int(jumps[limit::limit].sum())
        # Many limits are tried, so the chance of so many hits must be under e⁻¹².
        if 2 * hits > count and hits * rarity - count * math.log(2) > 12:
            found.append((hits**2 / count, limit))
    # A reset moves most of the columns, where a meter that starts again each day is alone.
    if (limit := max(found)[1]) and np.mean(moves[:, ages % limit == 0].mean(axis=1) > 1.5) >= 0.5:
        log.notes.append(
            f"took episodes as cut short after {limit:,} steps, where the observations jump. If "
            f"they were not, pass {log.rules.option('truncated')}."
        )
        log.rewrite(truncated=f"NOT terminated AND ({age} + 1) % {limit} = 0")
        log.has_flags = True


def _move_flags_to_final_observations(log: Evidence) -> None:
    """A row with no reward, after a flagged step, is the state that the step reached."""
    unpaid = "after AND NOT restart AND reward IS NULL"
    if log.rules.arriving or not log.count(unpaid):
        return
    early, final = f"reward NOTNULL AND {ahead(unpaid)}", f"{unpaid} AND {before('reward NOTNULL')}"
    moved = f"({{0}} AND NOT ({early})) OR ({final} AND {before('{0}')})"
    log.rewrite(terminated=moved.format("terminated"), truncated=moved.format("truncated"))


def _starts_after_padding(log: Evidence) -> str:
    """If flags stay set after the end, SQL for the rows that truly start an episode.

    Flagged rows that follow flagged ones could also be episodes of one step.
    """
    long, short = (f"after AND NOT restart AND {it}was_linked" for it in ("", "NOT "))
    fresh = "after AND NOT flag"
    n = log.tally(
        f"(SELECT *, {before('linked')} AS was_linked FROM pairs)",
        ends=f"{long} AND (flag OR NOT timed_out)",
        repeats=f"{long} AND flag",
        chained=f"{long} AND flag AND NOT broken",
        shorts=short,
        short_repeats=f"{short} AND flag",
        fresh=fresh,
        unchained=f"{fresh} AND broken",
        timeouts="after AND truncated AND NOT timed_out",
        runs="flag AND NOT after",
        parts="NOT joined OR restart",
        restarts="restart",
        fresh_jumps=f"{fresh} AND jump",
        repeat_jumps=f"{long} AND flag AND jump",
    )

    def stays() -> bool:
        return log.jumpy(fresh) and not log.jumpy("after AND flag")

    # The ids or the counter tell episodes apart by themselves, and flags only say how they end.
    told_apart = n.parts > 2 and n.runs <= 1.5 * n.parts
    if told_apart and (n.restarts or (n.repeats > 2 and not n.fresh)):
        return "false"
    if n.repeats < 3:
        return ""
    if log.rules.following and n.chained > 0.9 * n.repeats and n.unchained > 0.1 * n.fresh:
        return "(broken AND NOT gap) OR (timed_out AND NOT flag)"
    if n.repeats < 0.8 * n.ends:
        # Only some episodes may be padded. One of one step would be as likely after any other.
        chance = (n.repeats + n.short_repeats) / (n.ends + n.shorts)
        error = math.sqrt(chance * (1 - chance) * (1 / n.ends + 1 / max(n.shorts, 1)))
        is_odd = abs(n.repeats / n.ends - n.short_repeats / max(n.shorts, 1)) > 3 * error
        is_plain = n.fresh_jumps > 0.9 * n.fresh and n.repeat_jumps < 0.1 * n.repeats
        return fresh if (is_odd or is_plain) and stays() else ""
    if told_apart:
        return "false"
    # An agent may leave the goal again, which clears the flag and starts nothing.
    wanders = log.jumpy("timed_out") and not log.jumpy(f"{fresh} AND NOT timed_out")
    if n.timeouts > n.ends / 5 or wanders:
        return "timed_out"
    in_runs = 2 * n.short_repeats <= n.shorts
    return fresh if in_runs or stays() else ""


def _reset_rows(log: Evidence) -> str:
    """SQL for rows that only reset a vector environment: from a last state to a first, unpaid."""
    opening = "opens AND ended AND NOT dropped"
    reset = f"coalesce({opening} AND reward = 0 AND NOT flag, false)"
    found = log.tally("marks", openings=opening, resets=reset)
    if (count := found.resets) < max(3, 0.95 * found.openings) or log.jumpy(reset, "marks"):
        return "false"
    source = f"(SELECT *, {reset} AS reset, {before(reset)} AS second FROM marks)"
    start = "here IN (SELECT here FROM marks WHERE opens AND NOT ended)"
    n = log.tally(
        source,
        others="NOT reset",
        unpaid="NOT reset AND reward = 0",
        unpaid_start="i = 0 AND reward = 0",
        at_start=f"reset AND {start}",
        to_start=f"second AND {start}",
    )
    all_else_paid = count >= 10 and n.unpaid < n.others / 10 and not n.unpaid_start
    lead_to_starts = 2 * n.to_start > count and 4 * n.at_start < count
    if not (all_else_paid or lead_to_starts or log.jumpy("second", source)):
        return "false"
    log.notes.append(
        f"left out {some(count, 'row')} {log.first(reset, 'marks')} that only reset the "
        "environment: each follows an end, earns 0 and leads to a start."
    )
    return reset


def _settle_endings(log: Evidence) -> None:
    """Decide which episodes terminated: by the step limit, the flags, and else the rules."""
    limit, terminates = log.rules.step_limit, log.rules.terminates
    both, cut_option = "last AND terminated AND truncated", log.rules.option("truncated")
    n = log.tally(
        "plan",
        episodes="last",
        unflagged="last AND NOT terminated AND NOT truncated",
        cut="last AND truncated",
        longest=f"{both} AND length = (SELECT max(length) FROM plan)",
    )
    (longest,) = log.one("SELECT max(length) FROM plan")
    if limit and longest > limit:
        raise InvalidInput(f"an episode has {longest:,} steps, over --step-limit {limit}")
    if not limit and 2 < n.longest == n.cut and longest >= _SHORTEST_LIMIT:
        limit = longest
        log.notes.append(
            f"took {n.cut:,} episodes as truncated, though they have both flags: all are of the "
            f"greatest length, {limit:,} steps, and no other is truncated. If the task ends there, "
            f"leave out {cut_option}."
        )
    if not (limit or n.cut or n.unflagged > 1 or log.rules.arriving) and _piles_up(log, longest):
        log.notes.append(
            "took the flags as they stand, though many episodes terminate at the greatest length, "
            f"{longest:,} steps. If that is a time limit, mark it with {cut_option}."
        )
    if terminates is None:
        terminates = log.has_ids or n.unflagged > 1
        if terminates and log.rules.seeks_limit and n.unflagged:
            limit = _time_limit(log, longest)
        assumed = f"last AND NOT terminated AND NOT truncated AND length != {limit or -1}"
        if terminates and (count := log.count(assumed, "plan")):
            advice = f" If some were cut short, pass --step-limit {longest} or --ends truncated."
            note = f"{some(count, 'episode')} with no flag counted as terminated."
            log.notes += [note + advice * (not limit)] * (not log.rules.step_limit)
    ending = f"length < {limit or 2**62} AND (terminated OR (NOT truncated AND {terminates}))"
    log.run(
        f"CREATE OR REPLACE TABLE plan AS SELECT * REPLACE (last AND {ending} AS terminated) "
        "FROM plan"
    )


def _piles_up(log: Evidence, longest: int) -> bool:
    """Whether episodes vary in length, and more have the greatest than chance explains."""
    lengths = dict(log.run("SELECT length, count(*) FROM plan WHERE last GROUP BY ALL"))
    count, near = lengths.pop(longest, 0), max(lengths.get(longest - less, 0) for less in (1, 2))
    lone = count > 2 and longest >= _SHORTEST_LIMIT and not near
    is_odd = lone or count - near > 3 * math.sqrt(count + near)
    return longest > 2 and sum(lengths.values()) > 1 and is_odd


def _time_limit(log: Evidence, longest: int) -> int | None:
    """The greatest length, if episodes with no flags were cut there."""
    ends = f"last AND length = {longest}"
    n = log.tally(
        "plan",
        longest=ends,
        shorter=f"last AND length < {longest}",
        shared=f"{ends} AND here IN (SELECT here FROM plan WHERE NOT last)",
    )
    count, varied = n.longest, n.shorter > 1
    if not (_piles_up(log, longest) if varied else count > 2 and longest >= _SHORTEST_LIMIT // 2):
        return None
    # States that recur, but only ever as the last, are where the task itself ends.
    (states,) = log.one(f"SELECT count(DISTINCT here) FROM plan WHERE {ends}")
    if 2 * states <= count and not n.shared:
        return None
    evidence = (
        f"{count:,} episodes {log.first(ends, 'plan')} have no flag and the same greatest length, "
        f"{longest:,} steps"
    )
    if log.rules.gamma**longest > 0.01 and (not varied or longest < _SHORTEST_LIMIT):
        raise InvalidInput(
            f"{evidence}. If a time limit cut them, pass --step-limit {longest}. If the task ends "
            "there, pass --ends terminated"
        )
    log.notes.append(f"{evidence}: taken for a time limit. If it is none, pass --ends terminated.")
    return longest
