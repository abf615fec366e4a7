"""From the names that a user typed to positions in the file."""

import unicodedata
from dataclasses import dataclass

from ilstd.logs.database import excerpt
from ilstd.logs.request import Layout
from ilstd.logs.tables import Table
from ilstd_core.errors import InvalidInput

_ELLIPSES = ("...", "…")
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Columns:
    """Positions in the file, or None for a column that was not asked for."""

    observed: list[int]
    reward: int
    """The column of --reward or --predict."""
    ratio: int | None
    terminated: int | None
    truncated: int | None
    episode: int | None
    groups: list[list[int]] | None
    """Positions in `observed`, as `Tiles` takes them."""


def find_columns(table: Table, layout: Layout) -> Columns:
    """Match names exactly or else, where only one fits, in any case and without outer spaces."""

    def optional(option: str, name: str | None) -> int | None:
        return None if name is None else _find(table, option, name)

    observed = [at for given in layout.observe for at in _find_list(table, "--observe", given)]
    for at in observed:
        if observed.count(at) > 1:
            raise InvalidInput(f"--observe has {excerpt(table.names[at])} twice")
    option = "--predict" if layout.predicts else "--reward"
    return Columns(
        observed=observed,
        reward=_find(table, option, layout.predict or layout.reward or ""),
        ratio=optional("--ratio", layout.ratio),
        terminated=optional("--terminated", layout.terminated),
        truncated=optional("--truncated", layout.truncated),
        episode=optional("--episode", layout.episode),
        groups=_groups(table, layout.groups, observed) if layout.groups else None,
    )


def _groups(table: Table, given: list[str], observed: list[int]) -> list[list[int]]:
    groups = [_find_list(table, "--group", each) for each in given]
    grouped = {at for group in groups for at in group}
    for at in grouped - set(observed):
        raise InvalidInput(f"--group has {excerpt(table.names[at])}, which --observe has not")
    groups += [[at] for at in observed if at not in grouped]
    return [[observed.index(at) for at in group] for group in groups]


def _find_list(table: Table, option: str, given: str) -> list[int]:
    """The columns of A,B,C or A,...,C. A name that holds a comma is given alone."""
    names = [given] if _matches(table, given) else given.split(",")
    found: list[int] = []
    for at, name in enumerate(names):
        if name.strip() in _ELLIPSES and 0 < at < len(names) - 1:
            first, last = found[-1], _find(table, option, names[at + 1])
            if last < first:
                raise InvalidInput(
                    f"{option}: {excerpt(table.names[last])} comes first in the file"
                )
            found += range(first + 1, last)
        else:
            found.append(_find(table, option, name))
    return found


def _find(table: Table, option: str, name: str) -> int:
    matches = _matches(table, name)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InvalidInput(
            f"{option}: {excerpt(name)} could be column {matches[0] + 1} or {matches[1] + 1} of "
            f"{table.source.path}: rename one"
        )
    shown = ", ".join(map(excerpt, table.names[:_NAMES_SHOWN])) or "none"
    if len(table.names) > _NAMES_SHOWN:
        shown += f" and {len(table.names) - _NAMES_SHOWN:,} more"
    raise InvalidInput(
        f"{option}: {table.source.path} has no column {excerpt(name)}; it has {shown}. "
        f"{table.advice}"
    )


def _matches(table: Table, name: str) -> list[int]:
    if not name:  # A stray comma must not pick an unnamed column, such as an index.
        return []
    exact = [at for at, each in enumerate(table.names) if each == name]
    return exact or [at for at, each in enumerate(table.names) if _plain(each) == _plain(name)]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
