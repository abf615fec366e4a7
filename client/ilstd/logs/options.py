"""The keywords of `ilstd.logs.replay`, from which `ilstd replay` makes its options and its help."""

import io
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from ilstd.client import Client
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, checked_level

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told a pass's title, how many more rows it has done, and how many it has in all, if known."""
Text: TypeAlias = str | None
Texts: TypeAlias = tuple[str, ...]
Duration: TypeAlias = str | float | None
File: TypeAlias = str | os.PathLike[str] | None

FORMATS = "csv", "jsonl", "parquet", "excel", "arrays"
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_NAMES = {"µs": "us", "sec": "s", "second": "s", "minute": "min", "m": "min", "hour": "h"}
_UNIT_NAMES |= {"hr": "h", "day": "d"}
_NEEDS = dict.fromkeys(("horizon", "max_gap", "time_format", "long"), "time")
_NEEDS |= {"every": "long", "probability": "action", "continuous": "action"}
_TOGETHER = ("action", "policy"), ("server", "session")
_APART = (
    ("predict", "reward_on_arrival"),
    ("probability", "ratio"),
    ("probability", "continuous"),
    ("server", "load"),
    ("skip_after_header", "no_header"),
)


@dataclass(frozen=True)
class Options:
    """What the caller asked for. A field has its type, its value's name in help, and its help."""

    predict: Annotated[Texts, "A,B", "Predict each of these columns over the horizon."] = ()
    reward: Annotated[Texts, "COLUMN", "The reward for the step out of each row."] = ()
    gamma: Annotated[float | None, "G", "The discount γ."] = None
    horizon: Annotated[Duration, "DURATION", "With --time, discount by time, such as 6h."] = None
    observe: Annotated[Texts, "A,B,C", "The state's columns, or A,...,Z. Default: all usable."] = ()
    ignore: Annotated[Texts, "A,B", "Do not observe these columns."] = ()
    labels: Annotated[Texts, "A,B", "These columns' numbers are labels."] = ()

    time: Annotated[Texts, "COLUMN", "Order the rows by this or DATE,TIME, and cut at gaps."] = ()
    time_format: Annotated[Text, "FORMAT", "Such as '%d/%m/%Y %H:%M', or a unit such as ms."] = None
    max_gap: Annotated[Duration, "DURATION", "A longer step is a gap. Default: 10 usual."] = None
    long: Annotated[Texts, "SENSOR,VALUE", "With --time, each row is one sensor's reading."] = ()
    every: Annotated[Duration, "DURATION", "With --long, make one row of each such period."] = None

    reward_on_arrival: Annotated[bool, "", "A reward and flags are of the step into a row."] = False
    episode: Annotated[Text, "COLUMN", "Each row's episode or machine. They may interleave."] = None
    step: Annotated[Text, "COLUMN", "Counts each episode's steps, to show starts and order."] = None
    terminated: Annotated[Text, "COLUMN", "True where an episode ends for good."] = None
    truncated: Annotated[Text, "COLUMN", "True where an episode is cut short."] = None
    ends: Annotated[Text, "terminated|truncated", "How episodes with no flag end."] = None
    step_limit: Annotated[int | None, "N", "Episodes of N steps were cut short."] = None

    ratio: Annotated[Text, "COLUMN", "Each step's importance ratio ρ."] = None
    action: Annotated[Texts, "COLUMN", "The action taken. Discrete ones count from 0."] = ()
    policy: Annotated[Texts, "A,B", "The evaluated policy's probabilities, or its action."] = ()
    probability: Annotated[Text, "COLUMN", "The acting policy's, of the action taken."] = None
    continuous: Annotated[bool, "", "Actions are real numbers, a column per dimension."] = False

    lam: Annotated[float | None, "L", "The trace decay λ. Default: 0.9, or 0 with tiles."] = None
    half_life: Annotated[float | None, "STEPS", "Forget, with this half-life."] = None
    tilings: Annotated[int | None, "N", "Use tiles, with N shifted grids. Default: 8."] = None
    bins: Annotated[int | None, "N", "Use tiles, N across each range. Default: 8."] = None
    group: Annotated[Texts, "A,B", "Use tiles: these columns together, the others alone."] = ()

    predictions: Annotated[File, "OUT.csv", "Write each row's value, return and ranges."] = None
    plot: Annotated[File, "OUT.png", "Plot the predictions and their errors."] = None
    level: Annotated[float, "P", "Of the intervals and ranges. Default: 0.95."] = DEFAULT_LEVEL
    save: Annotated[File, "OUT.npz", "Save what was learnt."] = None
    load: Annotated["File | Evaluator", "IN.npz", "Go on from a saved file."] = None
    server: Annotated[Text | Client, "HOST:PORT", "Learn on this server."] = None
    session: Annotated[Text, "NAME", "The server's session, created if need be."] = None

    format: Annotated[Text, "|".join(FORMATS), "Default: by the file's extension, else csv."] = None
    delimiter: Annotated[Text, "CHAR", "Or whitespace. Default: , ; | or tab, as fits."] = None
    decimal_comma: Annotated[bool, "", "Numbers are written as 1,5."] = False
    skip_lines: Annotated[int, "N", "Lines above the header."] = 0
    skip_after_header: Annotated[int, "N", "Lines below the header, such as units."] = 0
    short_rows: Annotated[bool, "", "The cells that a row lacks at its end are empty."] = False
    no_header: Annotated[bool, "", "Name the columns 1, 2, 3 and so on."] = False
    encoding: Annotated[str, "NAME", "Such as cp1252 or utf-16. Default: utf-8."] = "utf-8"
    sheet: Annotated[Text, "NAME", "A workbook's sheet. Default: the first."] = None
    missing: Annotated[Texts, "MARK", "Stands for a missing cell, such as -200 or ?."] = ()

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "Options":
        """The options, checked as far as they can be without the log. None is the default."""
        types, given = {each.name: each.type for each in fields(cls)}, {}
        for name, value in keywords.items():
            if name not in types:
                raise InvalidInput(f"unknown option {name!r}; the options are {', '.join(types)}")
            if value is not None:
                given[name] = _converted(name, value, types[name])
        options = cls(**given)
        options._check_combination()
        options._check_values()
        return options

    @property
    def arriving(self) -> bool:
        """Whether a row's reward and flags belong to the step into it, not the step out of it."""
        return bool(self.predict) or self.reward_on_arrival

    def has(self, name: str) -> bool:
        """Whether that option differs from its default."""
        return bool(getattr(self, name) != getattr(Options, name))

    def seconds(self, name: str, plain_unit: float | None) -> float | None:
        """The duration in that field, if given. A bare number counts `plain_unit` seconds each."""
        if (given := getattr(self, name)) is None:
            return None
        if hasattr(given, "total_seconds"):
            given = f"{given.total_seconds()}s"
        if found := re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?) *([a-zµ]*)", str(given).strip()):
            word = found[2] if len(found[2]) < 3 else found[2].removesuffix("s")
            unit = SECONDS.get(_UNIT_NAMES.get(word, word)) if word else plain_unit or 1.0
            if unit and float(found[1]):
                return float(found[1]) * unit
        raise InvalidInput(
            f"{flag(name)} must be a duration such as 500ms, 30s, 10min, 6h or 2d, not {given!r}"
        )

    def _check_combination(self) -> None:
        if self.has("gamma") == self.has("horizon"):
            raise InvalidInput("give either --gamma G or, with --time, --horizon DURATION")
        if self.has("predict") == self.has("reward"):
            raise InvalidInput("give either --predict COLUMN or --reward COLUMN")
        if self.predict and self.gamma == 1:
            raise InvalidInput("--predict needs --gamma below 1: its reward is (1 − γ) × a value")
        for first, second in _TOGETHER:
            if self.has(first) != self.has(second):
                raise InvalidInput(f"{flag(first)} and {flag(second)} go together")
        for first, second in _NEEDS.items():
            if self.has(first) and not self.has(second):
                raise InvalidInput(f"{flag(first)} needs {flag(second)}")
        for first, second in _APART:
            if self.has(first) and self.has(second):
                raise InvalidInput(f"{flag(first)} does not go with {flag(second)}")

    def _check_values(self) -> None:
        checked_level(self.level)
        if self.has("gamma"):
            checks.number("--gamma", self.gamma, 0, 1)
        for name, choices in (("format", FORMATS), ("ends", ("terminated", "truncated"))):
            if self.has(name):
                checks.choice(flag(name), getattr(self, name), choices)
        for name in filter(self.has, ("step_limit", "skip_lines", "skip_after_header")):
            checks.whole(flag(name), getattr(self, name), 1, 2**62)
        for name in ("horizon", "max_gap", "every"):
            self.seconds(name, 1.0)
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]|whitespace', self.delimiter):
            raise InvalidInput("--delimiter must be one character, \\t for a tab, or whitespace")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InvalidInput(
                f"--encoding: Python knows no text encoding {self.encoding!r}; common ones are "
                "utf-8, cp1252, latin-1 and utf-16"
            ) from None


def flag(name: str) -> str:
    """A keyword as the command spells it, which is how messages name it."""
    return "--" + name.replace("_", "-")


def _converted(name: str, value: Any, annotation: Any) -> Any:
    """A keyword's value as its field holds it. A list stands for an option that is repeated."""
    if annotation.__origin__ == Texts:
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        lists = (each if isinstance(each, list | tuple) else [each] for each in values)
        return tuple(",".join(map(str, each)) for each in lists)
    if isinstance(value, list | tuple):
        if len(value) > 1:
            raise InvalidInput(f"{flag(name)} takes one value: run a replay for each")
        return value[0] if value else getattr(Options, name)
    if name == "delimiter" and value == "\\t":
        return "\t"
    return str(value) if annotation.__origin__ == Text else value
