"""What the user asked for, checked as far as it can be without reading the file."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from pathlib import Path
from typing import Any

from ilstd.client import Client
from ilstd_core import checks
from ilstd_core.errors import InvalidInput


class Format(StrEnum):
    """The kinds of file. CSV stands for any separator."""

    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


class Encoding(StrEnum):
    """The encodings that DuckDB reads without an extension."""

    UTF_8 = "utf-8"
    UTF_16 = "utf-16"
    LATIN_1 = "latin-1"


class Ending(StrEnum):
    """How an episode ends."""

    TERMINATED = "terminated"
    TRUNCATED = "truncated"


@dataclass(frozen=True)
class Source:
    """The file, and how it is written."""

    path: Path
    format: Format
    delimiter: str | None
    decimal_comma: bool
    skip_lines: int | None
    encoding: Encoding

    def __post_init__(self) -> None:
        if not self.path.is_file():
            cause = "is not a regular file" if self.path.exists() else "does not exist"
            raise InvalidInput(f"{self.path} {cause}")
        if not self.path.stat().st_size:
            raise InvalidInput(f"{self.path} is empty")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InvalidInput("--delimiter must be one character, or \\t for a tab")
        for_text = self.delimiter or self.decimal_comma or self.skip_lines
        if self.format is not Format.CSV and (for_text or self.encoding is not Encoding.UTF_8):
            raise InvalidInput(
                "--delimiter, --decimal-comma, --skip-lines and --encoding are only for CSV and TSV"
            )


def format_of(path: Path) -> Format:
    """The format that a file's name implies, compressed or not."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".zst")
    if name.endswith((".parquet", ".pq")):
        return Format.PARQUET
    return Format.JSONL if name.endswith((".jsonl", ".ndjson", ".json")) else Format.CSV


@dataclass(frozen=True)
class Layout:
    """What the log's columns and rows mean. Column names are as the user typed them."""

    observe: list[str]
    groups: list[str]
    predict: str | None
    reward: str | None
    reward_on_arrival: bool
    episode: str | None
    terminated: str | None
    truncated: str | None
    ratio: str | None
    ends: Ending | None
    step_limit: int | None
    gamma: float

    def __post_init__(self) -> None:
        checks.number("--gamma", self.gamma, 0, 1)
        if (self.predict is None) == (self.reward is None):
            raise InvalidInput("give either --predict COLUMN or --reward COLUMN")
        if self.predicts and self.gamma == 1:
            raise InvalidInput(
                "--predict needs --gamma below 1, as its reward is (1 − γ) × a value"
            )
        if self.predicts and self.reward_on_arrival:
            raise InvalidInput("--reward-on-arrival goes with --reward, not --predict")
        if self.step_limit and not (self.episode or self.terminated or self.truncated):
            raise InvalidInput("--step-limit needs --episode, --terminated or --truncated")

    @property
    def predicts(self) -> bool:
        """Whether the reward is made from a column's next value."""
        return self.predict is not None

    @property
    def arriving(self) -> bool:
        """Whether a row's reward and flags belong to the step into it, not the step out of it."""
        return self.predicts or self.reward_on_arrival

    @property
    def unflagged_end(self) -> Ending:
        """How an episode ends when neither a flag nor the step limit says."""
        if self.ends:
            return self.ends
        episodic = self.episode and not self.terminated and (self.step_limit or not self.predicts)
        return Ending.TERMINATED if episodic else Ending.TRUNCATED


@dataclass(frozen=True)
class Destination:
    """Who learns. Each of `settings` is None unless the user gave it."""

    settings: dict[str, Any]
    load: Path | None
    server: str | None
    session: str | None
    connect: Callable[[str], Client]

    def __post_init__(self) -> None:
        if (self.server is None) != (self.session is None):
            raise InvalidInput("--server and --session go together; without them, use --save")
        if self.server is not None and self.load:
            raise InvalidInput("--load is for learning in this process, not with --server")


@dataclass(frozen=True)
class Outputs:
    """The files to write."""

    predictions: Path | None
    plot: Path | None
    save: Path | None

    def check(self, log: Path, load: Path | None) -> None:
        """Refuse, before the long work, files that cannot be written or would replace another."""
        written = {f"--{name}": path for name, path in vars(self).items() if path}
        for option, path in written.items():
            if path.is_dir():
                raise InvalidInput(f"{option}: {path} is a directory")
            if not path.parent.is_dir():
                raise InvalidInput(f"{option}: there is no directory {path.parent}")
        files = {"the log": log, **({"--load": load} if load else {}), **written}
        for first, second in combinations(files, 2):
            allowed = second == "--load" or (first, second) == ("--load", "--save")
            if not allowed and _same(files[first], files[second]):
                raise InvalidInput(f"{second} would overwrite {first}, {files[first]}")


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
