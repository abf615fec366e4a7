"""Flags that are on the wrong row or stay set, and the rows after them that are no steps."""

import math

import numpy as np

from ilstd.logs.episodes.evidence import Evidence, ahead, before, latest
from ilstd.logs.wording import some

# After a flag, a row with none starts an episode on any reading. One with a flag may be padding.
_FRESH, _REPEAT = "after AND NOT flag", "after AND flag"


def align(log: Evidence) -> None:
    """Move flags that are one row late, as in on-policy buffers, or one row early."""
    afresh = "broken" if log.rules.following else "jump"
    # Discrete states may not jump, but often each episode starts in the same one.
    (first,) = log.one("SELECT coalesce(here, 0) FROM rows LIMIT 1")
    for name in ("terminated", "truncated"):
        for sign in (afresh, f"here = {first}") if afresh == "jump" else (afresh,):
            start = f"(NOT joined OR restart OR {sign})"
            n = log.tally(
                f"""(SELECT {name} AS flagged, reward, lead(reward) OVER () AS next_reward,
                    {start} AS here, {ahead(start)} AS next, lead({start}, 2) OVER () AS second
                    FROM pairs) WHERE flagged""",
                flags="true",
                late="here AND reward NOTNULL",
                right="next",
                early="coalesce(second, true)",
                paid="NOT next AND next_reward != 0",
            )
            if n.flags < 3 or n.right >= 0.2 * n.flags:
                break
            if n.late > 0.8 * n.flags and sign == afresh:
                side, evidence, moved = "before", "on those rows", ahead(name)
            elif n.early > 0.8 * n.flags and n.paid:  # Unpaid rows may only reset the environment.
                side, evidence, moved = "after", "two rows later", f"joined AND {before(name)}"
            else:
                continue
            log.notes.append(
                f"took {n.flags:,} flags {log.first('pairs', name)} for those of the row {side}, "
                f"since the observations start afresh {evidence}."
            )
            log.rewrite(**{name: moved})
            break


def split_padded_blocks(log: Evidence) -> None:
    """Give ids to episodes that were filled up to one length with rows of zeros."""
    zeros = " AND ".join(f"{x} = 0" for x in ["reward", *log.probes])
    resumes = f"(SELECT i, NOT ({zeros}) AND {before(zeros)} AS resumes FROM pairs) WHERE resumes"
    (starts,) = log.database.arrays(["i"], f"{resumes} LIMIT 1000")
    size = int(np.gcd.reduce(starts)) if starts.size > 4 else 0
    if size < 3:
        return
    n = log.tally(f"pairs WHERE after AND i % {size} > 0", early_ends="true", padded=zeros)
    if n.padded == n.early_ends > 4:
        log.rewrite(id=f"i // {size}")
        log.has_ids = True


def mark_episodes(log: Evidence) -> None:
    """Make the table `episodes`: `plan` but for its endings, with each row's `length` so far."""
    opens, padding, reset = "NOT linked", "false", "false"
    if log.has_flags:
        _move_flags_to_final_observations(log)
        if starts := _starts_after_padding(log):
            opens = f"NOT joined OR restart OR {starts}"
            padding = f"coalesce({latest('after')} > {latest(opens)}, false)"
    log.run(f"CREATE VIEW marks AS SELECT *, {opens} AS opens, {padding} AS dropped FROM pairs")
    if count := log.count("marks", "dropped"):
        log.notes.append(
            f"left out {some(count, 'row')} {log.first('marks', 'dropped')} that went on after an "
            "episode's flag, with no new start."
        )
    if log.has_flags and not log.rules.arriving:
        reset = _reset_rows(log)
    log.run(f"""
        CREATE TABLE episodes AS SELECT n, coalesce(turn, n) AS turn, terminated, truncated,
            dropped, gap AND NOT opens AS gap, if(opens OR dropped, NULL, elapsed) AS elapsed,
            time, ahead, if(dropped, 0, i - {latest("opens")}) AS age,
            age + (reward NOTNULL AND {not log.rules.arriving})::INT AS length,
            NOT dropped AND coalesce(lead(opens OR dropped) OVER (), true) AS last
        FROM (SELECT * REPLACE (dropped OR {reset} AS dropped, opens OR {before(reset)} AS opens)
            FROM marks)""")


def _move_flags_to_final_observations(log: Evidence) -> None:
    """A row with no reward, after a flagged step, is the state that the step reached."""
    unpaid = "after AND NOT restart AND reward IS NULL"
    if log.rules.arriving or not log.count("pairs", unpaid):
        return
    early, final = f"reward NOTNULL AND {ahead(unpaid)}", f"{unpaid} AND {before('reward NOTNULL')}"
    moved = f"({{0}} AND NOT ({early})) OR ({final} AND {before('{0}')})"
    log.rewrite(terminated=moved.format("terminated"), truncated=moved.format("truncated"))


def _starts_after_padding(log: Evidence) -> str:
    """If flags stay set after the end, SQL for the rows that truly start an episode.

    Flagged rows that follow flagged ones could also be episodes of one step. So what follows the
    `ends` of longer episodes is compared with what follows those `shorts`.
    """
    long, short = (f"after AND NOT restart AND {it}was_linked" for it in ("", "NOT "))
    n = log.tally(
        f"(SELECT *, {before('linked')} AS was_linked, lag(here) OVER () AS was FROM pairs)",
        ends=f"{long} AND (flag OR NOT timed_out)",
        repeats=f"{long} AND flag",
        chained=f"{long} AND flag AND NOT broken",
        idle=f"{long} AND flag AND (reward = 0 OR here = was)",
        repeat_jumps=f"{long} AND flag AND jump",
        shorts=short,
        short_repeats=f"{short} AND flag",
        fresh=_FRESH,
        unchained=f"{_FRESH} AND broken",
        fresh_jumps=f"{_FRESH} AND jump",
        timeouts="after AND truncated AND NOT timed_out",
        runs="flag AND NOT after",
        parts="NOT joined OR restart",
        restarts="restart",
    )
    # The ids or the counter tell episodes apart by themselves, and flags only say how they end.
    told_apart = n.parts > 2 and n.runs <= 1.5 * n.parts
    if told_apart and (n.restarts or (_is_still_after_flags(log) if n.fresh else n.repeats > 2)):
        return "false"
    if n.repeats < 3:
        return ""
    if log.rules.following and n.chained > 0.9 * n.repeats and n.unchained > 0.1 * n.fresh:
        return "(broken AND NOT gap) OR (timed_out AND NOT flag)"
    if mostly := n.repeats >= 0.8 * n.ends:
        if told_apart:
            return "false"
        # An agent may leave the goal again, which clears the flag and starts nothing.
        wanders = log.jumpy("timed_out") and not log.jumpy(f"{_FRESH} AND NOT timed_out")
        if n.timeouts > n.ends / 5 or wanders:
            return "timed_out"
    # An episode of one step would be as likely after a long one as after a short one.
    chance = (n.repeats + n.short_repeats) / (n.ends + n.shorts)
    error = math.sqrt(chance * (1 - chance) * (1 / n.ends + 1 / max(n.shorts, 1)))
    is_odd = abs(n.repeats / n.ends - n.short_repeats / max(n.shorts, 1)) > 3 * error
    is_plain = n.fresh_jumps > 0.9 * n.fresh and n.repeat_jumps < 0.1 * n.repeats
    is_idle = n.idle == n.repeats
    stay = (is_odd or mostly or is_plain) and (is_idle or n.repeat_jumps < n.repeats / 3)
    is_padded = (
        _runs_are_regular(log)
        or (stay and log.jumpy(_FRESH) and not log.jumpy(_REPEAT))
        or ((is_odd or (mostly and is_idle)) and _repeats_are_no_starts(log))
    )
    return _FRESH if is_padded else ""


def _is_still_after_flags(log: Evidence) -> bool:
    """Whether each stream earns nothing after its flag, and stays in one state, as padding does."""
    rows = f"""(SELECT {latest("after")} > {latest("NOT joined")} AS is_past,
        reward != 0 OR (NOT after AND here != lag(here) OVER ()) AS stirs FROM pairs)"""
    return not log.count(rows, "is_past AND stirs")


def _runs_are_regular(log: Evidence) -> bool:
    """Whether the runs of flagged rows are too alike in length to be episodes of one step.

    The number of those between two longer episodes would be geometric, with the variance m(1 + m).
    """
    count, mean, variance = log.one(f"""
        SELECT count(*), avg(extra), var_samp(extra) FROM (
            SELECT i - {latest("NOT flag")} - 1 AS extra, truncated,
                flag AND NOT coalesce(lead(flag) OVER (), true) AS closes FROM pairs)
        WHERE closes AND (extra > 0 OR (extra = 0 AND NOT truncated))""")
    # The logarithm of the ratio of the two has a standard error of about 2/√count.
    share = min(0.5, math.exp(-6 / math.sqrt(count or 1)))
    return bool(count > 1 and variance < share * mean * (1 + mean))


def _repeats_are_no_starts(log: Evidence) -> bool:
    """Whether episodes start in a few states, in which the repeated flags seldom are."""
    (states,) = log.one(f"SELECT count(DISTINCT here) FROM pairs WHERE {_FRESH}")
    foreign = f"{_REPEAT} AND here NOT IN (SELECT here FROM pairs WHERE {_FRESH})"
    n = log.tally("pairs", fresh=_FRESH, repeats=_REPEAT, foreign=foreign)
    return bool(0 < 3 * states <= n.fresh and n.foreign > 0.8 * n.repeats)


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
        f"left out {some(count, 'row')} {log.first('marks', reset)} that only reset the "
        "environment: each follows an end, earns 0 and leads to a start."
    )
    return reset
