"""From the names that a user typed to the log's columns."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from ilstd.logs.columns.survey import Kind, Profile
from ilstd.logs.options import flag
from ilstd.logs.reading.table import Table
from ilstd.logs.wording import excerpt, listing
from ilstd_core.errors import InvalidInput


class Names:
    """Matches a name exactly or else, where only one fits, in any case and without outer spaces.

    The name of a list or an object stands for all its parts.
    """

    def __init__(self, table: Table, profiles: list[Profile]) -> None:
        self.table, self.profiles = table, profiles
        # By a name's plain form, then by the name and its copy in the header: the positions.
        self._index: dict[str, dict[tuple[str, int], list[int]]] = defaultdict(dict)
        for at, each in enumerate(profiles):
            for name in filter(None, {*each.key.parents, each.key.name, each.name}):
                self._index[_plain(name)].setdefault((name, each.key.copy), []).append(at)

    def given(self, option: str) -> list[Profile]:
        """The columns of an option that takes several."""
        return self.several(flag(option), getattr(self.table.options, option))

    def one(self, option: str) -> Profile | None:
        """The column of an option that takes one, if it is given."""
        if (name := getattr(self.table.options, option)) is None:
            return None
        first, *others = self._find(flag(option), name)
        if others:
            raise InvalidInput(f"{flag(option)} takes one column, but {excerpt(name)} has parts")
        return self.profiles[first]

    def several(self, asker: str, given: Iterable[str]) -> list[Profile]:
        """The columns of each A,B,C or A,...,C. A name that holds a comma is given alone."""
        found: list[int] = []
        for each in given:
            names = [each] if _plain(each) in self._index else each.split(",")
            for at, name in enumerate(names):
                if name.strip() not in ("...", "…") or not 0 < at < len(names) - 1:
                    found += self._find(asker, name)
                elif (last := self._find(asker, names[at + 1])[0]) >= found[-1]:
                    found += range(found[-1] + 1, last)
                else:
                    raise InvalidInput(f"{asker}: {excerpt(names[at + 1])} comes first in the file")
        if twice := [at for at, count in Counter(found).items() if count > 1]:
            raise InvalidInput(f"{asker} has {excerpt(self.profiles[twice[0]].name)} twice")
        return [self.profiles[at] for at in found]

    def _find(self, asker: str, name: str) -> list[int]:
        alike, log = self._index.get(_plain(name), {}), self.table.name
        matches = [ats for (each, _), ats in alike.items() if each == name] or [*alike.values()]
        if len(matches) == 1:
            return matches[0]
        if matches:
            places = f"column {matches[0][0] + 1} or {matches[1][0] + 1}"
            raise InvalidInput(f"{asker}: {excerpt(name)} could be {places} of {log}: rename one")
        advice = "".join(
            f"It is a label in {excerpt(each.name)}: for a long table, pass --time COLUMN --long "
            f"{each.name},VALUE_COLUMN. "
            for each in self.profiles
            if name in each.labels and each.kind is Kind.LABELS
        )
        names = dict.fromkeys(each.key.root or each.name for each in self.profiles)
        raise InvalidInput(
            f"{asker}: {log} has no column {excerpt(name)}; it has {listing(list(names))}. "
            f"{advice}{self.table.advice}"
        )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
