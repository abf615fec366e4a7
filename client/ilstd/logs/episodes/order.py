"""Which rows belong to one stream, and in which order: by ids, times, counter and next states."""

import math

import numpy as np

from ilstd.logs.episodes.evidence import AGE, Evidence, latest
from ilstd.logs.wording import excerpt, some
from ilstd_core.errors import InvalidInput

# More breaks than this share of the steps cannot be put down to a few lost rows.
_FEW = 0.1
# Sorting may break this share of the steps for the sake of rows that came late, or twice.
_LATE = 0.02
# Up to this many interleaved environments are looked for, in this many rows.
_WIDEST, _HEAD = 2048, 8192


def by_ids(log: Evidence) -> None:
    """Gather each id's rows. One that goes on in another file, or later, may be another episode."""
    apart = "SELECT count(*) > count(DISTINCT id) FROM pairs WHERE NOT joined"
    if is_apart := log.has_ids and log.one(apart)[0]:
        log.sort("id", "n")
    if log.rules.dated and not log.has_ids:
        return
    has_files = log.count("rows", "file > 0")
    for moved in ["dfile != 0"] * bool(has_files) + ["dn != 1"] * is_apart:
        returns = f"{moved} AND dstep IS DISTINCT FROM 1"
        resumed, in_files = f"linked AND {returns}", "file" in moved
        n = log.tally(
            "pairs",
            resumed=resumed,
            linked="linked",
            apart=f"{resumed} AND dn != 1",
            rewound=f"{resumed} AND elapsed < 0",
            backwards="linked AND elapsed < 0",
        )
        if not n.resumed or 2 * n.resumed > n.linked:
            continue
        where = log.first("pairs", resumed)
        own_time = not log.rules.dated and 2 * n.rewound > max(n.resumed, n.backwards)
        if own_time or ((n.resumed > 2 or (in_files and log.has_ids)) and log.jumpy(resumed)):
            cause = "time starts again" if own_time else "observations jump"
            log.notes.append(
                f"took an episode to start at {some(n.resumed, 'row')} {where} where "
                f"{'a file begins' if in_files else 'an id comes back'} and the {cause}."
            )
            log.rewrite(id=latest(f"NOT joined OR ({returns})"))
            log.sort("id", "n")
            log.has_ids = True
        elif in_files and n.apart and log.rules.terminates is None and not log.has_times:
            spreads = "".join(f", coalesce(stddev({x}), 0)" for x in log.probes)
            _, *spread = log.one(f"SELECT count(*){spreads} FROM rows")
            # Observations that move slowly would have shown a new start by a jump.
            if not (2 * np.array(log.usual) < spread).any():
                raise InvalidInput(
                    f"ids come back in later files {where}, and nothing shows whether "
                    "their episodes go on: give each episode its own id, or pass "
                    f"{log.rules.remedies.step}"
                )


def by_time(log: Evidence) -> None:
    """Sort by time, unless that would shuffle runs of rows that were in order."""
    rules = log.rules
    back, forth, setback = log.one("""
        SELECT count(*) FILTER (elapsed < 0), count(*) FILTER (elapsed > 0), -min(elapsed)
        FROM pairs WHERE linked""")
    # Streams with dates are learnt side by side. Those that count their own time keep their order.
    falls = "(SELECT time < lag(time) OVER () AS falls FROM (SELECT time FROM rows ORDER BY n))"
    if not back and not (rules.clock and rules.dated and log.has_ids and log.count(falls, "falls")):
        return
    # Rows of one time keep their order, which in a log written newest first is the reverse.
    order, rare = f"time, {'-n' if back > forth else 'n'}", min(back, forth)
    against = f"linked AND elapsed {'>' if back > forth else '<'} 0"
    daylight_saving = rules.dated and back and setback <= 3600
    if rare and 5 * rare < max(back, forth) and not daylight_saving:
        moves = "".join(f", {x} - lag({x}) OVER () AS d{x}" for x in log.probes)
        means = "".join(f", avg(abs(d{x}))" for x in log.probes)
        seams, jumps, *then = log.one(f"""
            SELECT count(*) FILTER (seam), count(*) FILTER (seam AND {log.jump}){means}
            FROM (SELECT abs(i - lag(i) OVER ()) > 1 AND id IS NOT DISTINCT FROM lag(id) OVER ()
                AS seam{moves} FROM (SELECT rowid AS i, * FROM rows ORDER BY id, {order}))""")
        ratios = [new / old for new, old in zip(then, log.usual, strict=True) if old and new]
        is_common = seams > max(5 * rare, _LATE * (back + forth))
        mixes = is_common and np.median(ratios or [1]) > 0.9
        # A clock that wraps once only swaps two runs, but leaves a jump where there was none.
        swaps = 0 < seams == jumps and not log.count("pairs", f"{against} AND jump")
        log.shuffled_by_time = mixes or swaps
    if log.shuffled_by_time and rules.clock:
        where = log.first("pairs", against)
        raise InvalidInput(
            f"--time: {excerpt(rules.clock)} starts again at {some(rare, 'row')} {where}, so "
            "sorting would shuffle the log. If these are several runs or machines, pass --episode. "
            "If rows came late or twice, sort the file. If the clock wraps or lacks AM and PM, "
            "mend it or drop --time. Times of day that pass midnight need --time date,time"
        )
    if rules.clock:
        log.rewrite(turn=f"row_number() OVER (ORDER BY {order}) - 1")
        log.sort("id", "turn")
        log.reordered = True


def by_step(log: Evidence) -> None:
    """Sort by the counter if it tells the rows apart. Rows that it shows to be lost leave a gap."""
    # A final observation or a padded row may repeat the last count.
    disordered = "linked AND (dstep < 0 OR (dstep = 0 AND reward NOTNULL))"
    n = log.tally("pairs", wrong=disordered, restarts="restart")
    streams = ("id", "(id, file)") if n.wrong else ("id",) if n.restarts and log.has_ids else ()
    twice = "SELECT 1 FROM rows GROUP BY {}, step HAVING count(*) > 1 LIMIT 1"
    if stream := next((each for each in streams if not log.run(twice.format(each))), None):
        log.sort(stream, "step")
        log.rewrite(turn="i")
        log.notes.append("put the rows in order of their step counter.")
    elif n.wrong and log.rules.following and not log.has_ids:
        log.first_step = None  # The next observations may still show the order.
        log.measure()
        return
    elif n.wrong:
        raise InvalidInput(
            f"the step counter neither rises nor starts again at {some(n.wrong, 'row')} "
            f"{log.first('pairs', disordered)}, so the rows are shuffled, repeated or interleaved: "
            f"pass {log.rules.remedies.episode} with ids that are not reused, or no counter"
        )
    (stride,) = log.one("SELECT min(dstep) FROM pairs WHERE linked AND dstep > 0")
    lost, late = f"linked AND dstep > {1.5 * (stride or 1)}", f"step > {log.first_step}"
    n = log.tally(
        "pairs", lost=lost, linked="linked", ids="NOT joined", late=f"NOT joined AND {late}"
    )
    if not log.rules.arriving and n.lost > _FEW * n.linked and 1 < n.late < n.ids - 1:
        raise InvalidInput(
            f"the step counter skips rows at {n.lost:,} places {log.first('pairs', lost)}, and "
            f"{n.late:,} episodes lack their start, as in a sample of a buffer: pass whole episodes"
        )
    if 0 < n.lost <= n.linked / 2:
        log.notes.append(
            f"cut the trace at {some(n.lost, 'place')} {log.first('pairs', lost)} where the step "
            "counter skips rows."
        )
        log.rewrite(gap=lost)


def by_next_observation(log: Evidence) -> None:
    """Where a row does not start at the last one's next observation, find out why."""
    rules, breaks = log.rules, "linked AND broken AND NOT gap"
    n = log.tally("pairs", breaks=breaks, linked="linked")
    if n.breaks > _FEW * n.linked and (_forgive_rounding(log, n.linked) or _uninterleave(log)):
        n = log.tally("pairs", breaks=breaks, linked="linked")
    if not (count := n.breaks):
        return
    where, few = log.first("pairs", breaks), count <= max(1, _FEW * n.linked)
    log.run(f"""CREATE TABLE breaks AS SELECT here, was, run FROM (
            SELECT *, lag(there) OVER () AS was, i - lag(start) OVER () AS run
            FROM (SELECT *, {latest("NOT linked OR broken")} AS start FROM pairs))
        WHERE {breaks}""")
    (limit,) = log.one("SELECT mode(run) FROM breaks")
    n = log.tally("breaks", resumed="was IN (SELECT here FROM breaks)", full=f"run % {limit} = 0")
    resumed, at_limit = 2 * n.resumed > count, limit > 1 and n.full >= max(2, 0.9 * count)
    if resumed and _link(log):
        log.notes.append(f"put the rows in the order that {rules.following} shows.")
    elif at_limit or (few and not resumed and log.jumpy(breaks)):
        log.notes.append(
            f"took an episode to start at {some(count, 'row')} {where} that the {rules.following} "
            "of the row before does not lead to."
        )
        log.rewrite(id=latest(f"NOT joined OR ({breaks})"))
        log.has_ids, ages = True, f"(SELECT {AGE} AS age FROM pairs)"
        # An episode that is cut in the very state in which the next one starts leaves no break.
        if at_limit and count > 4 and log.count(ages, f"age = {limit}"):
            log.truncate_every(limit)
    elif few:
        log.notes.append(
            f"took rows to be lost at {some(count, 'place')} {where}, as {rules.following} shows."
        )
        log.rewrite(gap=f"gap OR ({breaks})")
    else:
        raise InvalidInput(
            f"{count:,} rows {where} do not start at the {rules.following} of the row before, so "
            "the rows are shuffled or interleaved, and where episodes start is unknown: pass "
            f"{rules.remedies.episode} and {rules.remedies.step}. If the rows are in order, "
            f"leave out {rules.following}"
        )


def _forgive_rounding(log: Evidence, steps: int) -> bool:
    """Take an observation's two copies as one, if they were only rounded or normalised apart."""
    (move,) = log.one("SELECT avg(abs(next_total - total)) FILTER (isfinite(total)) FROM rows")
    near = f"abs(lead(total) OVER () - next_total) < least('{_FEW * (move or 0)}'::DOUBLE, 1e30)"
    if log.count(f"(SELECT {near} AS near FROM pairs)", "near") <= (1 - _FEW) * steps:
        return False
    log.rewrite(there=f"if({near}, lead(here) OVER (), there)")
    return True


def _uninterleave(log: Evidence) -> bool:
    """Tell environments apart, if nearly every step goes on after the same number of rows."""
    here, there, flag = log.database.arrays(["here", "there", "flag"], f"pairs LIMIT {_HEAD}")
    for width in () if log.has_ids else range(2, min(_WIDEST, len(here) // 4) + 1):
        goes_on = (there[:-width] == here[width:])[~flag[:-width]]
        if goes_on.size and goes_on.mean() > 1 - _FEW:
            shown = f"as {log.rules.following} shows"
            log.notes.append(f"took the rows for those of {width:,} environments in turn, {shown}.")
            log.sort(f"n % {width}", "n")
            return True
    return False


def _link(log: Evidence) -> bool:
    """Chain the rows by pointer jumping, if that gives whole episodes, and in one way only."""
    states = """(SELECT sum(own) AS leaving, sum(1 - own) AS arriving FROM (
        SELECT here AS state, 1 AS own FROM rows UNION ALL SELECT there, 0 FROM pairs WHERE NOT flag
        ) GROUP BY state)"""
    if log.count(states, "leaving * arriving > 1"):
        return False
    log.run("""CREATE TABLE links AS SELECT b.n, coalesce(a.n, b.n) AS root,
            (a.n NOTNULL)::BIGINT AS depth, b.terminated OR b.truncated AS flag
        FROM rows b LEFT JOIN (FROM rows WHERE NOT (terminated OR truncated)) a
            ON b.here = a.there""")
    for doubling in range(math.ceil(math.log2(log.count("links"))) + 1):
        log.run("""CREATE OR REPLACE TABLE links AS
            SELECT b.n, a.root, a.depth + b.depth AS depth, b.flag
            FROM links b JOIN links a ON b.root = a.n""")
        if log.one("SELECT max(depth) FROM links")[0] < 2 ** (doubling + 1):
            break
    else:
        return False  # A cycle.
    # Pieces of episodes, as in a sample of a buffer, would pass their first rows off as starts.
    chains = """(SELECT bool_or(flag) AS flag, count(*) AS size, max(size) OVER () AS longest
        FROM links GROUP BY root)"""
    n = log.tally(chains, chains="true", pieces="NOT flag AND (size < longest OR size = 1)")
    if n.pieces > max(1, _FEW * n.chains):
        return False
    log.run("""CREATE OR REPLACE TABLE rows AS SELECT rows.* REPLACE (root AS id, depth AS turn)
        FROM rows JOIN links USING (n)""")
    log.sort("id", "turn")
    log.rewrite(turn="i")
    return True
