"""What the caller asked for, checked as far as it can be without reading the log.

Each field is a keyword of `ilstd.logs.replay` and, with dashes, an option of `ilstd replay`.
"""

import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ilstd.client import Client
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, checked_level

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator

WHITESPACE = "whitespace"
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_NAMES = {"µs": "us", "sec": "s", "second": "s", "minute": "min", "m": "min", "hour": "h"}
_UNIT_NAMES |= {"hr": "h", "day": "d"}
_Options = TypeVar("_Options", "Dialect", "Layout", "Destination", "Outputs")


class Format(StrEnum):
    """The kinds of file. CSV stands for any separator, and ARRAYS for HDF5 and .npz."""

    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"
    EXCEL = "excel"
    ARRAYS = "arrays"


class Ending(StrEnum):
    """How an episode ends."""

    TERMINATED = "terminated"
    TRUNCATED = "truncated"


@dataclass(frozen=True)
class Dialect:
    """How the files are written."""

    format: Format | None = None
    delimiter: str | None = None
    decimal_comma: bool = False
    skip_lines: int = 0
    skip_after_header: int = 0
    no_header: bool = False
    short_rows: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        _check_choice("--format", self.format, Format)
        checks.whole("--skip-lines", self.skip_lines, 0, 2**62)
        checks.whole("--skip-after-header", self.skip_after_header, 0, 2**62)
        if self.skip_after_header and self.no_header:
            raise InvalidInput("--skip-after-header does not go with --no-header: use --skip-lines")
        if self.delimiter == "\\t":
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter not in (None, WHITESPACE) and not re.fullmatch(
            '[^"\r\n]', self.delimiter
        ):
            raise InvalidInput("--delimiter must be one character, \\t for a tab, or whitespace")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InvalidInput(
                f"--encoding: Python knows no text encoding {self.encoding!r}; common ones are "
                "utf-8, cp1252, latin-1 and utf-16"
            ) from None


@dataclass(frozen=True)
class Layout:
    """What the log's columns and rows mean. Column names are as the caller gave them."""

    gamma: float | None = None
    horizon: str | float | None = None
    predict: Sequence[str] = ()
    reward: Sequence[str] = ()
    observe: Sequence[str] = ()
    ignore: Sequence[str] = ()
    labels: Sequence[str] = ()
    group: Sequence[str] = ()
    reward_on_arrival: bool = False
    episode: str | None = None
    step: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    ends: Ending | None = None
    step_limit: int | None = None
    time: Sequence[str] = ()
    time_format: str | None = None
    max_gap: str | float | None = None
    long: Sequence[str] = ()
    every: str | float | None = None
    ratio: str | None = None
    action: Sequence[str] = ()
    policy: Sequence[str] = ()
    probability: str | None = None
    continuous: bool = False

    def __post_init__(self) -> None:
        if (self.gamma is None) == (self.horizon is None):
            raise InvalidInput("give either --gamma G or, with --time, --horizon DURATION")
        if self.gamma is not None:
            checks.number("--gamma", self.gamma, 0, 1)
        if bool(self.predict) == bool(self.reward):
            raise InvalidInput("give either --predict COLUMN or --reward COLUMN")
        if self.predict and self.gamma == 1:
            raise InvalidInput(
                "--predict needs --gamma below 1, as its reward is (1 − γ) × a value"
            )
        if self.predict and self.reward_on_arrival:
            raise InvalidInput("--reward-on-arrival goes with --reward, not --predict")
        self._check_actions()
        _check_choice("--ends", self.ends, Ending)
        if self.step_limit is not None:
            checks.whole("--step-limit", self.step_limit, 1, 2**62)
        for name in ("horizon", "max_gap", "time_format", "long"):
            if getattr(self, name) not in (None, ()) and not self.time:
                raise InvalidInput(f"{flag(name)} needs --time COLUMN")
        if self.every is not None and not self.long:
            raise InvalidInput("--every goes with --long")
        for name in ("horizon", "max_gap", "every"):
            self.seconds(name, 1.0)

    def _check_actions(self) -> None:
        if bool(self.action) != bool(self.policy):
            raise InvalidInput("--action and --policy go together")
        for name in ("probability", "continuous"):
            if getattr(self, name) and not self.action:
                raise InvalidInput(f"{flag(name)} needs --action and --policy")
        if self.probability and (self.ratio or self.continuous):
            raise InvalidInput("--probability goes with neither --ratio nor --continuous")

    @property
    def arriving(self) -> bool:
        """Whether a row's reward and flags belong to the step into it, not the step out of it."""
        return bool(self.predict) or self.reward_on_arrival

    def seconds(self, name: str, plain_unit: float | None) -> float | None:
        """The duration in that field, if given. A bare number counts `plain_unit` seconds each."""
        given = getattr(self, name)
        if given is None:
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


@dataclass(frozen=True)
class Destination:
    """Who learns, and with which settings. A setting is None unless the caller gave it."""

    lam: float | None = None
    half_life: float | None = None
    tilings: int | None = None
    bins: int | None = None
    load: "str | os.PathLike[str] | Evaluator | None" = None
    server: str | Client | None = None
    session: str | None = None

    def __post_init__(self) -> None:
        if (self.server is None) != (self.session is None):
            raise InvalidInput("--server and --session go together; without them, use --save")
        if self.server is not None and self.load is not None:
            raise InvalidInput("--load is for learning in this process, not with --server")


@dataclass(frozen=True)
class Outputs:
    """The files to write, and the confidence level of their intervals."""

    predictions: str | os.PathLike[str] | None = None
    plot: str | os.PathLike[str] | None = None
    save: str | os.PathLike[str] | None = None
    level: float = DEFAULT_LEVEL

    def __post_init__(self) -> None:
        checked_level(self.level)

    def check(self, logs: Iterable[Path], load: object) -> None:
        """Refuse, before the long work, files that cannot be written or would replace another."""
        paths = {"--predictions": self.predictions, "--plot": self.plot, "--save": self.save}
        written = [(option, Path(path)) for option, path in paths.items() if path]
        read = [("the log", path) for path in logs]
        read += [("--load", Path(load))] if isinstance(load, str | os.PathLike) else []
        for option, path in written:
            if path.is_dir():
                raise InvalidInput(f"{option}: {path} is a directory")
            if not path.parent.is_dir():
                raise InvalidInput(f"{option}: there is no directory {path.parent}")
        pairs = [*((old, new) for old in read for new in written), *combinations(written, 2)]
        for (first, old), (second, new) in pairs:
            if (first, second) != ("--load", "--save") and _same(old, new):
                raise InvalidInput(f"{second} would overwrite {first}, {old}")


def check_known(options: Iterable[str]) -> None:
    """Refuse a keyword that is no option."""
    known = [each.name for kind in (Layout, Dialect, Destination, Outputs) for each in fields(kind)]
    for name in sorted(set(options) - set(known)):
        raise InvalidInput(f"unknown option {name!r}; the options are {', '.join(known)}")


def take(kind: type[_Options], options: dict[str, Any]) -> _Options:
    """The options of one kind. None stands for the default."""
    given: dict[str, Any] = {}
    for field in fields(kind):
        value = options.get(field.name)
        if value is not None and field.default == ():
            several = isinstance(value, Iterable) and not isinstance(value, str)
            given[field.name] = tuple(map(_listed, value if several else [value]))
        elif isinstance(value, list | tuple):
            if len(value) > 1:
                raise InvalidInput(f"{flag(field.name)} takes one value: run a replay for each")
            given |= dict(zip([field.name], value, strict=False))
        elif value is not None:
            given[field.name] = str(value) if field.type == str | None else value
    return kind(**given)


def flag(name: str) -> str:
    """A keyword as the command spells it, which is how messages name it."""
    return "--" + name.replace("_", "-")


def _listed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _check_choice(option: str, given: object, choices: type[StrEnum]) -> None:
    if given is not None and given not in list(choices):
        raise InvalidInput(f"{option} must be one of {', '.join(choices)}, not {given!r}")


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
