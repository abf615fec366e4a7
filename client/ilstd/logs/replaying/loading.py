"""From a table of cells to checked columns and episodes."""

from ilstd.logs.columns.checks import check_cells, encode_states
from ilstd.logs.columns.names import Names
from ilstd.logs.columns.roles import Columns
from ilstd.logs.columns.survey import Kind, Profile, survey
from ilstd.logs.episodes import Remedies, Rules, create_rows, find_episodes
from ilstd.logs.options import Progress
from ilstd.logs.reading.long import widen
from ilstd.logs.reading.nesting import unpack
from ilstd.logs.reading.table import FILE_BITS, TEXT, Table
from ilstd.logs.reading.times import Clock
from ilstd.logs.replaying.target import Target
from ilstd.logs.replaying.timeline import Timeline
from ilstd.logs.wording import excerpt
from ilstd_core.errors import InvalidInput


class Log:
    """A log that has been checked. While its database is open, that has `cells` and `plan`."""

    def __init__(self, table: Table, target: Target, progress: Progress) -> None:
        options, schema, names = table.options, target.schema, _survey(table, progress)
        if options.long:
            names = _survey(table := _widen(names), progress)
        self.table, self.options = table, options
        columns = self.columns = Columns(names, schema, target.actions, tiled=target.is_tiled)
        times = columns.time or names.several("the saved clock", filter(None, [columns.clock]))
        for kind in (Kind.TIMES, Kind.NUMERIC_TIMES):
            times = times or [each for each in names.profiles if each.kind is kind][:1]
        clock = _clock(table, times) if times else None
        is_open = schema.clock is not None or not (
            target.is_tiled or schema.started or schema.width
        )
        if clock and options.time and clock.has_days and is_open and not columns.clock:
            columns.clock = "" if clock.name in columns.observed else clock.name
        check_cells(table, columns)
        self.states, reached, self.labels = encode_states(table, columns)
        self._fill_rows(timed=bool(clock))
        evidence = find_episodes(table.database, self._rules(clock))
        table.notes += evidence.notes
        self.reached = reached if evidence.has_final_states and not columns.actions else []
        """SQL for the state that a row's step reached, if the row itself tells that at a cut."""
        self.timeline = Timeline(evidence, clock, options) if clock else None
        self.gamma = (
            self.timeline.gamma() if self.timeline and options.horizon else options.gamma or 0.0
        )

    def _fill_rows(self, *, timed: bool) -> None:
        """Make the table `rows`, of which `create_rows` tells."""
        table, columns = self.table, self.columns
        numeric = [columns.observed[name] for name in columns.ranges] + columns.state_ids
        cells = {
            x: numeric[at].number for x, at in create_rows(table.database, len(numeric)).items()
        }
        cells |= {"n": "n", "file": f"place >> {FILE_BITS}"}
        for name, flag in (("terminated", columns.terminated), ("truncated", columns.truncated)):
            cells[name] = f"coalesce({flag.number} = 1, false)" if flag else "false"
        cells["reward"] = f"greatest({', '.join(f'abs({it.number})' for it in columns.signals)})"
        state = columns.following.values() or columns.observed.values()
        here, there = (", ".join(each.code for each in side) for side in (state, columns.following))
        if self.options.reward:
            cells["here"] = f"hash({here})"
        if there:
            cells["there"] = f"hash({there})"
            cells |= {"total": f"list_sum([{here}])", "next_total": f"list_sum([{there}])"}
        if starts := columns.starts:
            cells["id"] = f"count(*) FILTER ({starts.number} = 1) OVER (ROWS UNBOUNDED PRECEDING)"
        if episode := columns.episode:
            is_text = table.kind(episode.key) == TEXT
            cells["id"] = f"hash({episode.text if is_text else table.columns[episode.key]})"
        cells |= {"step": columns.step.number} if columns.step else {}
        cells |= {"time": "time", "ahead": "ahead"} if timed else {}
        table.database.run(f"""
            INSERT INTO rows ({", ".join(cells)}) SELECT {", ".join(cells.values())}
            FROM (SELECT rowid AS n, * FROM cells) {"POSITIONAL JOIN times" * timed}""")

    def _rules(self, clock: Clock | None) -> Rules:
        options = self.options
        episodic = not self.columns.terminated and bool(options.step_limit or options.reward)
        limit_is_known = self.columns.truncated or options.ends or options.step_limit
        return Rules(
            self.table.where,
            Remedies(),
            following=next((excerpt(each.key.root) for each in self.columns.following), ""),
            clock=clock.name if clock and options.time else "",
            dated=bool(clock and clock.dated),
            arriving=options.arriving,
            terminates=options.ends == "terminated" if options.ends or not episodic else None,
            step_limit=options.step_limit,
            seeks_limit=bool(options.reward and not limit_is_known),
            in_order=bool(options.ends or options.predict),
            gamma=1.0 if options.gamma is None else options.gamma,
        )


def _survey(table: Table, progress: Progress) -> Names:
    if not table.rows:
        raise InvalidInput(f"{table.name} has no rows")
    unpack(table)
    table.parse_numbers()
    return Names(table, survey(table, progress))


def _clock(table: Table, columns: list[Profile]) -> Clock:
    name = ",".join(each.name for each in columns)
    clock = Clock(table, [each.key for each in columns], name, table.options.time_format)
    if table.options.time:
        clock.check()
    return clock


def _widen(names: Names) -> Table:
    table, keys = names.table, [each.key for each in names.given("long")]
    if len(keys) != 2:
        raise InvalidInput("--long takes two columns: that of the sensors' names, then the values")
    clock, episode = _clock(table, names.given("time")), names.one("episode")
    every = table.options.seconds("every", clock.unit)
    return widen(table, keys[0], keys[1], list(clock.keys), episode.key if episode else None, every)
