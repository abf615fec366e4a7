"""Cells as times."""

import re
from collections.abc import Sequence

import duckdb

from ilstd.logs.options import SECONDS
from ilstd.logs.reading.database import literal
from ilstd.logs.reading.table import TIMESTAMPS, Key, Table
from ilstd.logs.wording import excerpt
from ilstd_core.errors import InvalidInput

LOOKS_LIKE_TIME = re.compile(
    r"\d{4}([-/.])\d\d?(\1\d|$)|\d\d?([-/. ])(\d\d?|[a-z]{3,9})\3\d\d|\d\d?:\d\d|\d{8}T\d"
    r"|([a-z]{3},? )?[a-z]{3,9} +\d\d?,? \d\d(\d\d|:)",
    re.IGNORECASE,
)
_ISO = "iso"
_DATES = (
    *(_ISO, "", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y %m %d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y"),
)
_CLOCKS = (
    *(" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%n", " %I:%M:%S %p", " %I:%M %p", " %H.%M.%S"),
    *(" %H:%M:%S,%n", " %H", " %H %M", " %H %M %S", "T%H%M%S", "T%H%M"),
)
# Dates that pass for numbers, by their count of digits. As seconds they would lie in the 2030s.
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2}
_HOURS |= {"EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_HOURS |= {"HST": -10, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5}
_HOURS |= {"EST": -5, "EDT": -4}
_ZONE = rf"([:T]\d\d[\d:.]*(?: [AP]M)?) ?({'|'.join(_HOURS)}|(?:UTC|GMT)?[-+]\d\d:?(?:\d\d)?)$"
_FIRST_DATE = 1e8  # Times before this, in 1973, count from some start of their own.
_LAST_SECOND = 1e10  # In 2286. A larger number counts milliseconds, or something finer.
_SERIAL_1970 = 25_569  # Spreadsheets count days from the end of 1899.


class Clock:
    """Reads the time that one or several columns hold, such as a date and a time of day.

    It makes the table `times`, with each row's `time` in seconds, or NULL, and the seconds by
    which its local clock is `ahead` of that.
    """

    def __init__(self, table: Table, keys: Sequence[Key], name: str, written: str | None) -> None:
        self._table, self.keys, self.name = table, keys, name
        self.unit = SECONDS.get(written or "")
        """The seconds in each unit, if the times are plain numbers."""
        self.unit_assumed = self._ambiguous = self.dateless = False
        time, source, ahead = "", "cells", "0"
        if not (written or keys[1:]) and table.kind(keys[0]) in TIMESTAMPS:
            time = f"epoch({table.columns[keys[0]]}::TIMESTAMP)"
        elif self.unit or not (written or keys[1:]):
            time, written = self._of_numbers(table.number(keys[0]))
        if not time:
            source, ahead = "texts", self._split_zones()
            if written and ahead != "0":
                written = re.sub(r" ?(%[zZ]|Z|UTC|GMT)$", "", written)
            time = (_parsed([written]) if written else self._of_dates()) + f" - {ahead}"
        try:
            query = f"SELECT {time} AS time, {ahead}::DOUBLE AS ahead FROM {source}"
            table.database.run(f"CREATE OR REPLACE TABLE times AS {query}")
        except duckdb.InvalidInputException as error:
            raise InvalidInput(f"--time-format: {str(error).splitlines()[0]}") from None
        table.database.run("DROP TABLE IF EXISTS texts")
        farthest, span = table.database.one(
            "SELECT coalesce(max(abs(time)), 0), coalesce(max(time) - min(time), 0) FROM times"
        )
        self.dated = farthest > _FIRST_DATE
        self.has_days = self.dated or span > SECONDS["d"]
        """Whether a time of day can be told from it."""

    def check(self) -> None:
        """Refuse a log in which a row has no time, or the dates could be read in two ways."""
        if self._ambiguous:
            raise InvalidInput(
                f"--time: the dates of {excerpt(self.name)} could have the day or the month first, "
                "or the year: pass --time-format, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
            )
        if untimed := self._table.database.one(
            "SELECT rowid FROM times WHERE time IS NULL LIMIT 1"
        ):
            cells = (self._table.first(f"rowid = {untimed[0]}", key) for key in self.keys)
            raise InvalidInput(
                f"{' and '.join(cell[0] for cell in cells if cell)}, but every row needs a time: "
                "mend it, or say how times are written with --time-format, such as "
                "'%d/%m/%Y %H:%M:%S'"
            )

    def _of_numbers(self, x: str) -> tuple[str, str | None]:
        """SQL for the seconds that a column of numbers stands for, or else its dates' format."""
        low, high, whole, round_, on_seconds = self._table.database.one(f"""
            SELECT min({x}), max(abs({x})), bool_and({x} % 1 = 0),
                bool_and(abs({x} - round({x}, 3)) < 1e-7),
                avg((abs({x} * 86400 - round({x} * 86400)) < 0.1)::INT) > 0.95
            FROM cells WHERE isfinite({x})""")
        x = f"if(isfinite({x}), {x}, NULL)"
        if not self.unit:
            if low is None:
                return "", None
            form = whole and str(low)[:2] in ("19", "20") and _COMPACT.get(len(str(int(high))))
            undated = f"try_strptime({x}::BIGINT::VARCHAR, '{form}') IS NULL AND {x} NOTNULL"
            if form and not self._table.first(undated, self.keys[0]):
                return "", form
            says_days = re.search("date|serial|day$", self.name, re.IGNORECASE)
            if 1e4 < low <= high < 8e4 and (says_days or (on_seconds and not round_)):
                return f"round(({x} - {_SERIAL_1970}) * 86400, {0 if on_seconds else 3})", None
            units = (unit for unit in (1.0, 1e-3, 1e-6) if high * unit < _LAST_SECOND)
            self.unit, self.unit_assumed = next(units, 1e-9), True
        return f"{x} * {self.unit}::DOUBLE", None

    def _split_zones(self) -> str:
        """Make the table `texts`, of the local times `t` and their zones. Gives SQL for `ahead`."""
        table, run = self._table, self._table.database.run
        text = f"concat_ws(' ', {', '.join(map(table.text, self.keys))})"
        if self.keys[1:]:  # A workbook gives a date the time 00:00, which the next column replaces.
            text = rf"regexp_replace({text}, '[ T]00:00:00[.0]* (\d)', ' \1')"
        run(f"CREATE TABLE texts AS SELECT {text} AS t FROM cells")
        if not run(f"FROM texts WHERE regexp_matches(t, '{_ZONE}') LIMIT 1"):
            return "0"
        run(rf"""CREATE OR REPLACE TABLE texts AS SELECT regexp_replace(t, '{_ZONE}', '\1') AS t,
            regexp_extract(t, '{_ZONE}', 2) AS zone FROM texts""")
        cases = ""
        for (zone,) in run("SELECT DISTINCT zone FROM texts"):
            digits = re.sub(r"\D", "", zone).ljust(4, "0")
            hours = (int(digits[:2]) + int(digits[2:]) / 60) * (-1 if "-" in zone else 1)
            cases += f" WHEN '{zone}' THEN {round(3600 * _HOURS.get(zone, hours))}"
        return f"(CASE zone{cases} END)"

    def _of_dates(self) -> str:
        """SQL for the seconds, by the form of date that fits the most rows."""
        one, forms = self._table.database.one, {}
        for date in _DATES:
            clocks = [(date + clock).strip() for clock in _CLOCKS if date or ":" in clock]
            forms[date] = _parsed(clocks) + " + 2208988800" * (not date)
        # A cast would take 01-02-24 for the year 1, and drop a zone that it does not know.
        forms[_ISO] = (
            r"if(regexp_full_match(t, '\d{4}-[-\d:. T]*'), epoch(try_cast(t AS TIMESTAMP)), NULL)"
        )
        fits: dict[str, tuple[int, float]] = {}
        for rows in ("(FROM texts WHERE t != '' LIMIT 64)", "texts"):
            if len(forms) > 1:
                fits = {
                    d: one(f"SELECT count(x), max(x) - min(x) FROM (SELECT {x} AS x FROM {rows})")
                    for d, x in forms.items()
                }
                best = [date for date in forms if fits[date][0] == max(n for n, _ in fits.values())]
                forms = {date: forms[date] for date in ([_ISO] if _ISO in best else best)}
        # Forms that give one span, as within a single day, give the same order and steps.
        self._ambiguous = len({fits[date][1] for date in forms}) > 1
        date = min(forms, key=lambda date: fits[date][1] or 0)
        self.dateless = not date
        if date.endswith("%y") and "%m" in date:  # With the year first, each day would be a year.
            other = _parsed([f"%y{date[2]}%m{date[2]}%d{clock}" for clock in _CLOCKS])
            self._ambiguous |= one(f"""
                SELECT count(y) = count(x) AND 100 * (max(y) - min(y)) < max(x) - min(x)
                FROM (SELECT {forms[date]} AS x, {other} AS y FROM texts)""") == (True,)
        return forms[date]


def _parsed(formats: list[str]) -> str:
    """SQL for the seconds of `t` in the first format that fits. Meters end a day with 24:00."""
    late = r"'(^|[ T])24:00(:00)?$'"
    text = rf"if(contains(t, '24:00'), regexp_replace(t, {late}, '\100:00\2'), t)"
    seconds = f"epoch(try_strptime({text}, [{literal(*formats)}]))"
    # %Y takes a year of two digits too, as one of the first century.
    return f"(nullif(greatest({seconds}, -3e10), -3e10) + 86400 * regexp_matches(t, {late})::INT)"
