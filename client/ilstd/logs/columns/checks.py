"""The cells that each role allows, and the numbers that stand for labels."""

import re

from ilstd.logs.columns.roles import Columns
from ilstd.logs.columns.survey import WITH_MARKS, Kind, Profile
from ilstd.logs.reading.database import literal
from ilstd.logs.reading.table import Table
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

    for each in filter(None, (*columns.numeric.values(), *columns.signals, columns.ratio)):
        if each.texts or max(each.high, -each.low) > _PEAK:
            _refuse_number(table, each, is_signal=each in columns.signals)
        if 100 <= each.high < 1000 and each.high % 1 == 0 and not each.whole:
            _refuse_thousands(table, each)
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
        demand([*columns.action, *columns.policy], f"abs({{x}}) <= {MAX_CONTINUOUS}", rule)
        return
    rule = f"the actions are the whole numbers from 0 to {count - 1}, or pass --continuous"
    chosen = columns.action + columns.policy * (len(columns.policy) == 1)
    demand(chosen, f"{{x}} BETWEEN 0 AND {count - 1} AND {{x}} % 1 = 0", rule)
    if columns.policy[1:]:
        demand(columns.policy, "{x} >= 0", "a probability cannot be negative")
        total = " + ".join(each.number for each in columns.policy)
        wrong = f"SELECT rowid, {total} AS p FROM cells WHERE abs(p - 1) > {ROUNDING} LIMIT 1"
        if found := table.database.one(wrong):
            cause = f"the probabilities of --policy sum to {found[1]:g}, not 1"
            raise InvalidInput(f"{table.where(found[0])}: {cause}")


def _refuse_thousands(table: Table, column: Profile) -> None:
    """A writer that keeps the last zero of 1.020 would not write 974 bare, unless that is 1,020."""
    text, key = column.text, column.key
    if not table.first(rf"NOT regexp_full_match({text}, '(-?\d{{1,3}}(\.\d{{3}})?)?')", key):
        rule = f"others, such as {column.high:g}, have no point: remove thousands separators"
        table.refuse(rf"regexp_matches({text}, '\.\d\d0$')", key, rule)


def _refuse_number(table: Table, column: Profile, *, is_signal: bool) -> None:
    quoted, text = table.first(f"abs({column.number}) > {_PEAK}", column.key) or ("", "")
    cause = f"not a finite number: mend it, or pass --missing={text[:30]!r} if it means no reading"
    if table.options.decimal_comma and WITH_MARKS.fullmatch(text) and "." in text:
        cause = "but with --decimal-comma a number has no point and no thousands separator"
    elif re.fullmatch(r"[-+]?[\d.]+([eE]\+?\d+)?", text) and text.count(".") < 2:
        cause = f"beyond ±{_PEAK:g}: rescale it, or pass --missing={text[:30]} if it is no reading"
    elif WITH_MARKS.fullmatch(text) and "," in text:
        cause = "not a number: pass --decimal-comma, or remove thousands separators"
    cause += ". --labels takes a column as labels, and --ignore leaves it out" * (not is_signal)
    if table.advice and quoted.startswith(table.where(0) + ":"):
        cause += ". For a line of units, pass --skip-after-header N"
    raise InvalidInput(f"{quoted}, {cause}")


def encode_states(table: Table, columns: Columns) -> tuple[list[str], list[str], tuple[Label, ...]]:
    """SQL for each observed cell, the same for the row's own next state, and the labels.

    A label's number is its place among those.
    """
    cells, labels = [each.number for each in columns.observed.values()], list[Label]()
    leaders = {now: later for later, now in columns.following.items()}
    ahead = [leaders.get(each) for each in columns.observed.values()]
    reached = [each.number if each and not each.texts else "NULL::DOUBLE" for each in ahead]
    for at, (name, column) in enumerate(columns.observed.items()):
        if name in columns.numeric:
            continue
        texts = table.distinct(column.key, f"{column.number} NOTNULL", MAX_LABELS + 1)
        for side, each in ((cells, column), (reached, ahead[at])):
            place = (
                f"list_position([{literal(*texts)}]::VARCHAR[], {each.text})" if each else "NULL"
            )
            side[at] = f"({place} + {len(labels) - 1})::DOUBLE"
        for text in texts:
            check_text(f"in {excerpt(name)}, the label", text)
            labels.append((at, text))
        if len(labels) > MAX_LABELS:
            raise LimitExceeded(
                f"{listing(columns.labelled)} have more labels than the limit of {MAX_LABELS:,} in "
                f"all: leave out {excerpt(name)}"
            )
    return cells, reached, tuple(labels)
