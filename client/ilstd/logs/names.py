"""From the names that a user typed to the log's columns."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from ilstd.logs.reading.table import Table
from ilstd.logs.survey import Kind, Profile
from ilstd.logs.wording import excerpt, listing
from ilstd_core.errors import InvalidInput

_ELLIPSES = ("...", "…")


class Names:
    """Matches a name exactly or else, where only one fits, in any case and without outer spaces.

    The name of a list or an object stands for all its parts.
    """

    def __init__(self, table: Table, profiles: list[Profile]) -> None:
        self.table, self.profiles = table, profiles
        self._parts: dict[tuple[str, int], list[int]] = defaultdict(list)
        self._alike: dict[str, dict[tuple[str, int], None]] = defaultdict(dict)
        for at, profile in enumerate(profiles):
            # A stray comma must not pick an unnamed column.
            if not profile.key.name:
                self._parts[f"column {at + 1}", 0].append(at)
                self._alike[f"column {at + 1}"][f"column {at + 1}", 0] = None
            for name in filter(None, (*profile.key.parents, profile.key.name)):
                self._parts[name, profile.key.copy].append(at)
                self._alike[_plain(name)][name, profile.key.copy] = None

    def unique(self, profile: Profile) -> str:
        """The column's name, made distinct if the header repeats it or gives none."""
        name, _, copy = profile.key
        if not name:
            return f"column {self.profiles.index(profile) + 1}"
        return f"{name} ({copy + 1})" if copy else name

    def several(self, option: str, given: Iterable[str]) -> list[Profile]:
        """The columns of each A,B,C or A,...,C. A name that holds a comma is given alone."""
        found: list[int] = []
        for each in given:
            names = [each] if _plain(each) in self._alike else each.split(",")
            for at, name in enumerate(names):
                if name.strip() in _ELLIPSES and 0 < at < len(names) - 1:
                    last = self._find(option, names[at + 1])[0]
                    if last < found[-1]:
                        raise InvalidInput(
                            f"{option}: {excerpt(names[at + 1])} comes first in the file"
                        )
                    found += range(found[-1] + 1, last)
                else:
                    found += self._find(option, name)
        seen = set()
        for at in found:
            if at in seen:
                raise InvalidInput(f"{option} has {excerpt(self.profiles[at].key.name)} twice")
            seen.add(at)
        return [self.profiles[at] for at in found]

    def one(self, option: str, name: str | None) -> Profile | None:
        """The single column of that name, if one is given."""
        if name is None:
            return None
        first, *others = self._find(option, name)
        if others:
            raise InvalidInput(f"{option} takes one column, but {excerpt(name)} has several parts")
        return self.profiles[first]

    def _find(self, option: str, name: str) -> list[int]:
        alike = list(self._alike.get(_plain(name), ()))
        matches = [each for each in alike if each[0] == name] or alike
        if len(matches) > 1:
            first, second = (self._parts[each][0] + 1 for each in matches[:2])
            raise InvalidInput(
                f"{option}: {excerpt(name)} could be column {first} or {second} of "
                f"{self.table.name}: rename one"
            )
        if matches:
            return self._parts[matches[0]]
        if renamed := [at for at, each in enumerate(self.profiles) if self.unique(each) == name]:
            return renamed
        advice = self.table.advice
        for profile in self.profiles:
            if name in profile.labels and profile.kind is Kind.LABELS:
                advice = (
                    f"It is a label in {excerpt(profile.key.name)}: for a long table, pass --time "
                    f"COLUMN --long {profile.key.name},VALUE_COLUMN. {advice}"
                )
        names = dict.fromkeys(
            each.key.root or f"column {at}" for at, each in enumerate(self.profiles, 1)
        )
        raise InvalidInput(
            f"{option}: {self.table.name} has no column {excerpt(name)}; it has "
            f"{listing(list(names))}. {advice}"
        )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
