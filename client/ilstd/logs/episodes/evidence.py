"""What shows a log's structure: a few facts about each row, and how they differ from the last's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ilstd.logs.reading.database import Database

# How many observed columns are watched for jumps. More see more resets, and more false ones.
_PROBES = 8
JUMP = 4  # In mean absolute steps of a column, which is 3.2 σ for Gaussian ones.
SHORTEST_LIMIT = 20  # A greatest length under this is as likely a task's last stage.
AGE = "(i - max(if(linked, NULL, i)) OVER (ROWS UNBOUNDED PRECEDING))"
"""SQL for how many rows of its episode come before a row of `pairs`."""


class Remedies(NamedTuple):
    """What a message tells the caller to pass."""

    episode: str = "--episode"
    step: str = "--step"
    truncated: str = "--truncated"
    limit: str = "--step-limit {}"
    no_limit: str = "--ends terminated"
    in_order: str = "--ends truncated"


class Rules(NamedTuple):
    """What the caller knows of the log, and the words in which to speak of it."""

    where: Callable[[int], str]
    """The place of row `n`."""
    remedies: Remedies
    following: str = ""
    """The name of the next observations, if there are any."""
    clock: str = ""
    """The name of the times, if the rows are to be put in their order."""
    dated: bool = False
    arriving: bool = False
    """Whether a row's reward and flags are those of the step into it."""
    terminates: bool | None = False
    """Whether an episode with no flag terminates. With None, its length must show that."""
    step_limit: int | None = None
    seeks_limit: bool = False
    """Whether nothing in the log could mark a time limit."""
    in_order: bool = False
    """Whether the caller vouches for rows that seem shuffled."""
    gamma: float = 1.0


def create_rows(database: Database, width: int) -> dict[str, int]:
    """Make the table `rows`, and say which of so many columns each of its probes is to hold.

    `n` counts from 0, `id` is the stream, and `here` and `there` are hashes of the row's
    observation and of its next observation, whose cells sum to `total` and `next_total`. The
    local clock is `ahead` of `time`. What is unknown stays NULL.
    """
    chosen = np.linspace(0, width - 1, min(width, _PROBES)).astype(int).tolist()
    database.run(f"""CREATE TABLE rows (
        n BIGINT, file INTEGER, id HUGEINT, step DOUBLE, time DOUBLE, ahead DOUBLE,
        reward DOUBLE, terminated BOOL, truncated BOOL,
        here UBIGINT, there UBIGINT, total DOUBLE, next_total DOUBLE,
        turn BIGINT, gap BOOL DEFAULT false{"".join(f", x{at} FLOAT" for at in chosen)})""")
    return {f"x{at}": at for at in chosen}


class Evidence:
    """Keeps `rows` in order of stream, and the view `pairs`, which sets each beside the last.

    | In `pairs` | The row |
    |---|---|
    | `joined` | is of the same stream as the last |
    | `flag`, `ended`, `timed_out` | has a flag; follows a row with one; follows a truncated row |
    | `after` | is `joined` and `ended` |
    | `restart` | has the counter's first value again |
    | `linked` | is joined, and nothing says that a new episode has begun |
    | `broken` | does not start at the last one's next observation |
    | `jump` | is much further from the last than rows usually are |
    | `dn`, `dfile`, `dstep`, `elapsed` | differs by this in place, file, counter and time |
    """

    def __init__(self, database: Database, rules: Rules) -> None:
        self.database, self.rules, self.notes = database, rules, list[str]()
        self.run, self.one = database.run, database.one
        self.tally, self.count = database.tally, database.count
        self.probes = [name for name, *_ in self.run("DESCRIBE rows") if name.startswith("x")]
        self.has_ids, self.has_flags, self.has_times, self.first_step = self.one("""
            SELECT count(id) > 0, bool_or(terminated OR truncated), count(time) > 0, min(step)
            FROM rows""")
        self.reordered = self.shuffled_by_time = self.has_final_states = False
        self.measure()

    def sort(self, stream: str, order: str) -> None:
        """Make a stream of the rows with each value of some SQL, in order of first appearance."""
        self.run(f"""
            CREATE OR REPLACE TABLE rows AS SELECT rows.* REPLACE (first AS id)
            FROM rows JOIN (SELECT {stream} AS key, min(n) AS first FROM rows GROUP BY key)
                ON {stream} IS NOT DISTINCT FROM key
            ORDER BY first, {order}, n""")
        self.measure()

    def rewrite(self, **columns: str) -> None:
        """Replace columns of `rows` by SQL over `pairs`."""
        types = ((name, kind) for name, kind, *_ in self.run("DESCRIBE rows"))
        chosen = ", ".join(f"({columns.get(it, it)})::{kind} AS {it}" for it, kind in types)
        self.run(f"CREATE OR REPLACE TABLE rows AS SELECT {chosen} FROM pairs")

    def truncate_every(self, limit: int) -> None:
        """Cut each episode that goes on for that many steps."""
        self.rewrite(truncated=f"truncated OR (NOT terminated AND ({AGE} + 1) % {limit} = 0)")
        self.has_flags = True

    def measure(self) -> None:
        """Find each probe's `usual` move in a step, and SQL for a `jump`, in the present order."""
        self._view("false")
        moves = "".join(f", coalesce(avg(abs(d{x})) FILTER (linked), 0)" for x in self.probes)
        _, *self.usual = self.one(f"SELECT count(*){moves} FROM pairs")
        far = (f"abs(d{x}) > {JUMP * by}" for x, by in zip(self.probes, self.usual, strict=True))
        self.jump = f"({' OR '.join([*far, 'false'])})"
        self._view(self.jump)

    def first(self, source: str, condition: str) -> str:
        """The place of the first row that meets the condition, as an aside in a message."""
        (row,) = self.one(f"SELECT min(n) FROM {source} WHERE {condition}")
        return f"(first at {self.rules.where(row)})"

    def jumpy(self, condition: str, source: str = "pairs") -> bool:
        """Whether over a third of those rows jump, and by four standard errors more than others."""
        ours, others = f"({condition})", f"linked AND ({condition}) IS NOT TRUE"
        n = self.tally(
            source, rows=ours, hits=f"{ours} AND jump", others=others, theirs=f"{others} AND jump"
        )
        chance = max(n.theirs / max(n.others, 1), 0.02)
        expected = n.rows * chance + 4 * math.sqrt(n.rows * chance * (1 - chance))
        return bool(n.others > 10 and n.hits > max(n.rows / 3, expected))

    def _view(self, jump: str) -> None:
        moves = "".join(f", {x} - lag({x}) OVER () AS d{x}" for x in self.probes)
        restart = "false" if self.first_step is None else f"step <= {self.first_step}"
        self.run(f"""
            CREATE OR REPLACE VIEW pairs AS SELECT *, joined AND ended AS after,
                joined AND {restart} AS restart, joined AND NOT ended AND NOT restart AS linked,
                coalesce({jump}, false) AS jump
            FROM (SELECT *, rowid AS i, terminated OR truncated AS flag,
                rowid > 0 AND id IS NOT DISTINCT FROM lag(id) OVER () AS joined,
                {before("terminated OR truncated")} AS ended, {before("truncated")} AS timed_out,
                coalesce(here != lag(there) OVER (), false) AS broken,
                n - lag(n) OVER () AS dn, file - lag(file) OVER () AS dfile,
                step - lag(step) OVER () AS dstep, time - lag(time) OVER () AS elapsed{moves}
            FROM rows)""")


def before(condition: str) -> str:
    """SQL for whether the last row met the condition."""
    return f"coalesce(lag({condition}) OVER (), false)"


def ahead(condition: str) -> str:
    """SQL for whether the next row meets the condition."""
    return f"coalesce(lead({condition}) OVER (), false)"


def latest(condition: str) -> str:
    """SQL for the position of the latest row so far that meets the condition."""
    return f"max(if({condition}, i, NULL)) OVER (ROWS UNBOUNDED PRECEDING)"
