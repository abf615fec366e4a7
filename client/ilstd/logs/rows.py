"""The chosen columns as checked numbers: for the evidence on episodes, and for the spool."""

import re
from collections import Counter

import numpy as np

from ilstd.logs.columns import Columns
from ilstd.logs.reading import evidence
from ilstd.logs.reading.database import literal
from ilstd.logs.reading.table import Table
from ilstd.logs.spool import Progress, Spool, row_type
from ilstd.logs.survey import WITH_MARKS, Kind, Profile, identity
from ilstd.logs.wording import excerpt, listing
from ilstd_core.data.actions import MAX_CONTINUOUS, ROUNDING
from ilstd_core.data.observations import MAX_LABELS, Label, check_text
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits

_PEAK = Limits().magnitude


def check_cells(table: Table, columns: Columns) -> None:
    """Refuse the first cell that its column's role does not allow."""

    def demand(profiles: list[Profile | None] | list[Profile], good: str, rule: str) -> None:
        for each in filter(None, profiles):
            table.refuse(f"NOT ({good.format(x=each.number)})", each.key, rule)

    numeric = [each for name, each in columns.observed.items() if name not in columns.labelled]
    for each in filter(None, (*numeric, *columns.signals, columns.ratio)):
        if each.texts or (each.numbers and max(each.high, -each.low) > _PEAK):
            _refuse_number(table, each, is_signal=each in columns.signals)
    demand([columns.ratio], "{x} >= 0", "a ratio cannot be negative")
    flags = [columns.terminated, columns.truncated]
    demand(flags, "{x} IN (0, 1)", "a flag must be true, false, 1, 0 or empty")
    demand([columns.step], "coalesce(isfinite({x}), false)", "every row needs a count of steps")
    if columns.episode and columns.episode.kind is Kind.OPAQUE:
        raise InvalidInput(f"--episode: {excerpt(columns.episode.key.name)} holds {Kind.OPAQUE}")
    if (episode := columns.episode) and episode.numbers < table.rows:
        table.refuse(f"{episode.text} = ''", episode.key, "every row needs an episode")
    rule = "the probability of an action that was taken must be from 1e-09 to 1"
    demand([columns.probability], "{x} BETWEEN 1e-9 AND 1", rule)
    if not isinstance(count := columns.actions, int):
        rule = f"an action must be within ±{MAX_CONTINUOUS:g}"
        return demand([*columns.action, *columns.policy], f"abs({{x}}) <= {MAX_CONTINUOUS}", rule)
    rule = f"the actions are the whole numbers from 0 to {count - 1}, or pass --continuous"
    chosen = columns.action + columns.policy * (len(columns.policy) == 1)
    demand(chosen, f"{{x}} BETWEEN 0 AND {count - 1} AND {{x}} % 1 = 0", rule)
    if columns.policy[1:]:
        demand(columns.policy, "{x} >= 0", "a probability cannot be negative")
        total = " + ".join(each.number for each in columns.policy)
        for row, found in table.database.run(
            f"SELECT rowid, {total} AS p FROM {table.sql} WHERE abs(p - 1) > {ROUNDING} LIMIT 1"
        ):
            raise InvalidInput(
                f"{table.where(row)}: the probabilities of --policy sum to {found:g}, not 1"
            )
    return None


def _refuse_number(table: Table, column: Profile, *, is_signal: bool) -> None:
    quoted, text = table.first(f"abs({column.number}) > {_PEAK}", column.key) or ("", "")
    cause = f"not a finite number: mend it, or pass --missing={text[:30]!r} if it means no reading"
    if table.dialect.decimal_comma and WITH_MARKS.fullmatch(text) and "." in text:
        cause = "but with --decimal-comma a number has no point and no thousands separator"
    elif re.fullmatch(r"[-+]?[\d.]+([eE]\+?\d+)?", text) and text.count(".") < 2:
        cause = f"beyond ±{_PEAK:g}: rescale it, or pass --missing={text[:30]} if it is no reading"
    elif WITH_MARKS.fullmatch(text) and "," in text:
        cause = "not a number: pass --decimal-comma, or remove thousands separators"
    cause += ". --labels takes a column as labels, and --ignore leaves it out" * (not is_signal)
    if table.advice and quoted.startswith(table.where(0) + ":"):
        cause += ". For a line of units, pass --skip-after-header N"
    raise InvalidInput(f"{quoted}, {cause}")


def gather_evidence(table: Table, columns: Columns, *, timed: bool, rewarded: bool) -> None:
    """Make the table `rows`, of which `evidence.create_rows` tells."""
    numeric = [columns.observed[name] for name in columns.ranges]
    probes = evidence.create_rows(table.database, len(numeric))
    cells = {x: numeric[at].number for x, at in probes.items()} | {"n": "n", "file": "file"}
    for name, flag in (("terminated", columns.terminated), ("truncated", columns.truncated)):
        cells[name] = f"coalesce({flag.number} = 1, false)" if flag else "false"
    cells["reward"] = f"greatest({', '.join(f'abs({each.number})' for each in columns.signals)})"
    if rewarded:
        cells["here"] = f"hash({identity(columns.following.values() or columns.observed.values())})"
    if pairs := columns.following:
        cells["there"] = f"hash({identity(pairs)})"
        cells["total"] = f"list_sum({identity(pairs.values())})"
        cells["next_total"] = f"list_sum({identity(pairs)})"
    if starts := columns.starts:
        cells["id"] = f"count(*) FILTER ({starts.number} = 1) OVER (ROWS UNBOUNDED PRECEDING)"
    if episode := columns.episode:
        cells["id"] = f"hash({table.exact(episode.key)})"
    cells |= {"step": columns.step.number} if columns.step else {}
    cells |= {"time": "time"} if timed else {}
    table.database.run(f"""
        INSERT INTO rows ({", ".join(cells)}) SELECT {", ".join(cells.values())}
        FROM (SELECT rowid AS n, * FROM {table.sql}) {"POSITIONAL JOIN times" * timed}""")


def spool_rows(
    table: Table, columns: Columns, progress: Progress
) -> tuple[Spool, tuple[Label, ...], Counter[str]]:
    """The rows in the order of `plan`, the labels that their cells number, and the empty cells."""
    database, labels = table.database, list[Label]()
    ratio = columns.ratio or columns.probability
    roles = {"state": list(columns.observed.values()), "signal": columns.signals}
    roles |= {"action": columns.action, "policy": columns.policy, "ratio": [ratio] if ratio else []}
    fields = {(role, at): it.number for role in roles for at, it in enumerate(roles[role])}
    for at, (name, each) in enumerate(columns.observed.items()):
        if name in columns.labelled:
            fields["state", at] = _codes(table, each, at, labels, columns)
    spool = Spool(row_type(len(columns.inputs), len(columns.signals), columns.actions), progress)
    database.run("""CREATE TABLE placed AS SELECT n + 1 AS row, turn AS place, age, elapsed, gap,
        last, terminated, dropped, if(dropped, -1, rowid - age) AS lane FROM plan ORDER BY n""")
    for block in database.blocks(table.sql, list(fields.values())):
        rows = np.zeros(len(block[0]), spool.dtype)
        span = f"WHERE rowid >= {spool.rows} AND rowid < {spool.rows + len(rows)}"
        rows["ratio"], rows["time"], rows["margin"] = 1, np.nan, np.nan
        for (field, at), cells in zip(fields, block, strict=True):
            rows[field].reshape(len(rows), -1)[:, at] = cells
        for name, cells in database.arrays(f"FROM placed {span}").items():
            rows[name] = cells
        if isinstance(columns.actions, int) and len(columns.policy) == 1:
            chosen = rows["policy"][:, :1]
            rows["policy"] = (chosen == np.arange(columns.actions)) + 0 * chosen
        if columns.time or columns.clock:
            time, ahead = database.arrays(f"FROM times {span}").values()
            rows["time"] = time if columns.time else np.nan
            rows["state"][:, len(columns.observed) :] = (time + ahead)[:, None]
        for run in np.split(rows, np.flatnonzero(np.diff(rows["place"]) != 1) + 1):
            spool.write(int(run["place"][0]), run)
        spool.rows += len(rows)
        progress("Reading", len(rows), None)
    read = dict.fromkeys([*columns.observed.values(), *columns.with_roles])
    counted = (each for each in read if each not in (columns.episode, *columns.time))
    empty = {each.key.name: spool.rows - each.numbers - each.texts for each in counted}
    return spool, tuple(labels), +Counter(empty)


def _codes(table: Table, column: Profile, at: int, labels: list[Label], columns: Columns) -> str:
    """SQL for the place of a cell's text among the labels, to which the column's own are added."""
    texts = table.distinct(column.key, f"{column.number} NOTNULL", MAX_LABELS + 1)
    for text in texts:
        check_text(f"in {excerpt(column.key.name)}, the label", text)
    labels += [(at, text) for text in texts]
    if len(labels) > MAX_LABELS:
        raise LimitExceeded(
            f"{listing(columns.labelled)} have more labels than the limit of {MAX_LABELS:,} in "
            f"all: leave out {excerpt(column.key.name)}"
        )
    place = f"list_position([{literal(*texts)}]::VARCHAR[], {column.text})"
    return f"({place} + {len(labels) - len(texts) - 1})::DOUBLE"
