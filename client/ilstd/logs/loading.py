"""From files or a table to a spool of checked rows, in order."""

import math
from collections import Counter
from typing import Any, NamedTuple

from ilstd.logs import rows
from ilstd.logs.clues import refuse_total
from ilstd.logs.columns import Columns, Expected, choose_columns
from ilstd.logs.datasets.d4rl import ALIASES
from ilstd.logs.names import Names
from ilstd.logs.options import Dialect, Format, Layout, flag
from ilstd.logs.reading import arrays, files
from ilstd.logs.reading.database import scratch
from ilstd.logs.reading.episodes import find_episodes
from ilstd.logs.reading.evidence import Evidence, Rules
from ilstd.logs.reading.long import widen
from ilstd.logs.reading.nesting import unpack
from ilstd.logs.reading.table import Table
from ilstd.logs.reading.times import Clock
from ilstd.logs.spool import Progress, Spool
from ilstd.logs.survey import Kind, Profile, survey
from ilstd.logs.wording import duration, excerpt, with_notes
from ilstd_core.data.observations import Label
from ilstd_core.errors import InvalidInput

# A gap is this many usual steps. Fewer would cut logs of events, whose steps vary by chance.
_GAP_STEPS = 10


class Timeline(NamedTuple):
    """The steps of time within episodes, by --time or else by a column that is only watched."""

    clock: Clock
    usual_step: float
    """The median of the first thousand, so that later rows cannot change it."""
    max_gap: float
    reordered: bool
    wraps: bool
    """Whether sorting by it would shuffle the log."""
    longest: float
    forwards: int
    backwards: int
    repeats: int
    gaps: int


class Log(NamedTuple):
    """A log that has been read."""

    name: str
    notes: list[str]
    profiles: list[Profile]
    """Of every column, used or not."""
    columns: Columns
    timeline: Timeline | None
    gamma: float
    spool: Spool
    labels: tuple[Label, ...]
    empty_cells: Counter[str]


def with_d4rl_roles(found: list[files.File], options: dict[str, Any]) -> dict[str, Any]:
    """The options, with those that a file of D4RL's columns need not be given."""
    if not found or found[0].format is not Format.ARRAYS or not found[0].path.is_file():
        return options
    roles = {"terminated": ["terminals"], "episode": ["episodes"], "step": ["steps"]}
    roles["truncated"] = list(ALIASES["timeouts"][::-1])
    if not options.get("predict"):
        roles |= {"reward": ["rewards"], "observe": ["observations"]}
    with arrays.opened(found[0].path) as file:
        known = {role: name for role, names in roles.items() for name in names if name in file}
    return options | {role: name for role, name in known.items() if not options.get(role)}


def load(
    source: Any, dialect: Dialect, layout: Layout, expected: Expected, progress: Progress
) -> Log:
    """Read and check the whole log."""
    with scratch() as database:
        table = Table(database, dialect)
        try:
            if found := files.find(source, dialect, table.notes):
                files.read(table, found, lambda: progress("Opening", 1, len(found)))
            else:
                arrays.read_frame(table, source)
            return _load(table, layout, expected, progress)
        except InvalidInput as error:  # The cause may be a sheet or a file that was not read.
            error.args = (with_notes(str(error), table.notes),)
            raise


def _load(table: Table, layout: Layout, expected: Expected, progress: Progress) -> Log:
    names = _survey(table, progress)
    if layout.long:
        names = _survey(table := _widen(table, names, layout), progress)
    columns = choose_columns(names, layout, expected)
    kinds = Kind.TIMES, Kind.NUMERIC_TIMES
    watched = [each for kind in kinds for each in names.profiles if each.kind is kind][:1]
    if expected.clock and not columns.time:
        watched = names.several("the saved clock", [expected.clock])
    clock = _clock(names, columns.time or watched, layout) if columns.time or watched else None
    if clock and expected.takes_clock and layout.time and clock.has_days:
        columns.clock = clock.name * (clock.name not in columns.observed)
    columns.clock = expected.clock or columns.clock
    rows.check_cells(table, columns)
    rows.gather_evidence(table, columns, timed=bool(clock), rewarded=bool(layout.reward))
    evidence = find_episodes(table.database, _rules(table, columns, clock, layout))
    timeline = _timeline(evidence, clock, layout) if clock else None
    about = table.name, table.notes + evidence.notes, names.profiles, columns, timeline
    return Log(*about, _discount(layout, timeline), *rows.spool_rows(table, columns, progress))


def _survey(table: Table, progress: Progress) -> Names:
    if not table.rows:
        raise InvalidInput(f"{table.name} has no rows")
    if table.advice:  # It is of CSV files or workbooks.
        refuse_total(table)
    unpack(table)
    table.parse_numbers()
    return Names(table, survey(table, progress))


def _clock(names: Names, columns: list[Profile], layout: Layout) -> Clock:
    name = ",".join(map(names.unique, columns))
    clock = Clock(names.table, [each.key for each in columns], name, layout.time_format)
    if layout.time:
        clock.check()
    return clock


def _widen(table: Table, names: Names, layout: Layout) -> Table:
    keys = [profile.key for profile in names.several("--long", layout.long)]
    if len(keys) != 2:
        raise InvalidInput("--long takes two columns: that of the sensors' names, then the values")
    clock = _clock(names, names.several("--time", layout.time), layout)
    episode, every = names.one("--episode", layout.episode), layout.seconds("every", clock.unit)
    return widen(table, keys[0], keys[1], list(clock.keys), episode.key if episode else None, every)


def _rules(table: Table, columns: Columns, clock: Clock | None, layout: Layout) -> Rules:
    episodic = not layout.terminated and bool(layout.step_limit or layout.reward)
    limit_is_known = layout.truncated or layout.ends or layout.step_limit
    return Rules(
        table.where,
        flag,
        following=next((excerpt(each.key.root) for each in columns.following), ""),
        clock=clock.name if clock and layout.time else "",
        dated=bool(clock and clock.dated),
        arriving=layout.arriving,
        terminates=layout.ends == "terminated" if layout.ends else None if episodic else False,
        step_limit=layout.step_limit,
        seeks_limit=bool(layout.reward and not limit_is_known),
        gamma=1.0 if layout.gamma is None else layout.gamma,
    )


def _timeline(log: Evidence, clock: Clock, layout: Layout) -> Timeline:
    first = "SELECT abs(elapsed) AS step FROM plan WHERE elapsed != 0 ORDER BY turn LIMIT 1000"
    steps = sorted(step for (step,) in log.run(first)) or [math.nan]
    # Seconds since 1970 are floats, so a step of 0.1 s is only near that.
    step = float(f"{steps[(len(steps) - 1) // 2]:.5g}")
    max_gap = _GAP_STEPS * step if step > 0 else math.inf
    if horizon := layout.seconds("horizon", clock.unit):
        # A sensor that reports on change is often silent for long, and its reading still holds.
        rare = max(10, log.count("true", "plan") // 100)
        longest = f"SELECT abs(elapsed) AS step FROM plan ORDER BY step DESC LIMIT {rare}"
        (common,) = log.one(f"SELECT coalesce(min(step), 0) FROM ({longest})")
        max_gap = max(max_gap, min(horizon, 2 * common))
    max_gap = layout.seconds("max_gap", clock.unit) or max_gap
    longest, *counts = log.one(f"""
        SELECT coalesce(max(abs(elapsed)), 0), count(*) FILTER (elapsed > 0),
            count(*) FILTER (elapsed < 0), count(*) FILTER (elapsed = 0),
            count(*) FILTER (abs(elapsed) > '{max_gap}') FROM plan""")
    if layout.time and clock.dateless and longest > 43_200:
        raise InvalidInput(
            f"--time: {excerpt(clock.name)} holds times of day that pass midnight: name the date's "
            "column too, as in --time date,time"
        )
    return Timeline(clock, step, max_gap, log.reordered, log.shuffled_by_time, longest, *counts)


def _discount(layout: Layout, timeline: Timeline | None) -> float:
    """γ: as given, or such that --horizon is 1/(1 − γ) usual steps."""
    if layout.gamma is not None:
        return layout.gamma
    assert timeline is not None
    step, horizon = timeline.usual_step, layout.seconds("horizon", timeline.clock.unit) or 0.0
    if math.isnan(step):
        raise InvalidInput("--horizon needs times that differ within an episode")
    if horizon < step:
        raise InvalidInput(f"--horizon must be at least the log's usual step, {duration(step)}")
    return round(1 - step / horizon, 12)
