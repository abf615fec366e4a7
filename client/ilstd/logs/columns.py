"""The part that each column plays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ilstd.logs import clues
from ilstd.logs.names import Names
from ilstd.logs.options import Layout
from ilstd.logs.survey import Kind, Profile
from ilstd.logs.wording import excerpt, listing
from ilstd_core.data.actions import MAX_ACTIONS, Actions, Continuous
from ilstd_core.data.observations import MAX_COLUMNS, MAX_LABELS
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits


@dataclass(frozen=True)
class Expected:
    """What the learner that will take the observations asks of them."""

    takes_labels: bool
    takes_new_labels: bool
    """Whether any column may hold them, as before the first transition."""
    names: Sequence[str] = ()
    """Its columns, if it exists and knows them."""
    labelled: Sequence[int | str] = ()
    """The places or names of its columns that hold labels."""
    actions: Actions = None
    """Its setting, if it exists."""
    clock: str = ""
    """The name of its clock, if it has one. That is not among `names`."""
    takes_clock: bool = False
    """Whether it may yet be given one."""


@dataclass
class Columns:
    """The columns that are read. A role that was not asked for is None or empty."""

    signals: list[Profile]
    """Those of --predict or --reward."""
    ratio: Profile | None
    terminated: Profile | None
    truncated: Profile | None
    episode: Profile | None
    step: Profile | None
    time: list[Profile]
    action: list[Profile]
    policy: list[Profile]
    probability: Profile | None
    actions: Actions = None
    """The setting that suits `action` and `policy`."""
    starts: Profile | None = None
    """Flags of the episodes' first rows, if nothing else tells them apart."""
    following: dict[Profile, Profile] = field(default_factory=dict)
    """With --reward, the columns of the next state, each with the one that it follows."""
    observed: dict[str, Profile] = field(default_factory=dict)
    clock: str = ""
    """The name under which the time follows the observed columns, if the learner gets it."""
    labelled: list[str] = field(default_factory=list)
    """The names of the observed columns that hold labels."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each column that has no role is not observed, if the choice was not the user's."""
    groups: list[list[int]] | None = None
    """Positions in `observed`, as `Tiles` takes them."""

    @property
    def with_roles(self) -> Iterator[Profile]:
        """Those that an option other than --observe names."""
        yield from (*self.signals, *self.time, *self.action, *self.policy)
        yield from filter(
            None,
            (
                self.ratio,
                self.probability,
                self.terminated,
                self.truncated,
                self.episode,
                self.step,
            ),
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of a state's cells."""
        return (*self.observed, *filter(None, [self.clock]))

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and greatest value of each observed column of numbers."""
        return {
            name: (profile.low, profile.high)
            for name, profile in self.observed.items()
            if profile.numbers and name not in self.labelled
        }


def choose_columns(names: Names, layout: Layout, expected: Expected) -> Columns:
    """Find the columns that the options name and, without --observe, every other usable one."""
    option = "--predict" if layout.predict else "--reward"
    columns = Columns(
        signals=names.several(option, layout.predict or layout.reward),
        ratio=names.one("--ratio", layout.ratio),
        terminated=names.one("--terminated", layout.terminated),
        truncated=names.one("--truncated", layout.truncated),
        episode=names.one("--episode", layout.episode),
        time=names.several("--time", layout.time),
        step=names.one("--step", layout.step),
        action=names.several("--action", layout.action),
        policy=names.several("--policy", layout.policy),
        probability=names.one("--probability", layout.probability),
    )
    columns.actions = _actions(columns, layout, expected.actions)
    labels = set(names.several("--labels", layout.labels))
    ignored = set(names.several("--ignore", layout.ignore))
    observed = [each for each in names.several("--observe", layout.observe) if each not in ignored]
    for profile in (*observed, *columns.signals, *filter(None, [columns.ratio])):
        _check_usable(profile, as_labels=profile in observed and expected.takes_labels)
    table, roles = names.table, {*columns.with_roles}
    unnamed = [each for each in names.profiles if each not in roles and each not in ignored]
    unseen = [each for each in unnamed if each not in observed]
    step = columns.step or clues.step_counter(table, unseen, columns.episode, bool(layout.reward))
    if not (step or columns.episode or layout.predict):
        columns.starts = clues.start_flags(unnamed)
    marks = [columns.episode, step, columns.terminated, columns.truncated]
    following = clues.next_states(table, unnamed + columns.signals, marks, lags=layout.arriving)

    if expected.names:
        known = names.several("the saved columns", expected.names)
        if layout.observe and set(observed) != set(known):
            raise InvalidInput(f"what was saved observes {listing(expected.names)}: drop --observe")
        columns.observed = dict(zip(expected.names, known, strict=True))
    else:
        if not layout.observe:
            tiled = not expected.takes_labels
            observed = _usable(names, layout, columns, ignored, labels, following, tiled=tiled)
        columns.observed = {names.unique(profile): profile for profile in observed}
        if len(columns.observed) < len(observed):
            raise InvalidInput("a column has the name of another's part: rename or --ignore it")
    columns.step, seen = step, {*columns.observed.values()}
    if not layout.arriving:
        columns.following = {
            b: a for b, a in following.items() if a in seen and b not in seen | roles
        }
    marks.append(columns.starts)
    if layout.step_limit and not any(marks):
        raise InvalidInput("--step-limit needs --episode, --step, --terminated or --truncated")
    if layout.reward and not (any(marks) or layout.ends or layout.observe):
        clues.refuse_unnamed_counter(table, unnamed)
    for at, (name, profile) in enumerate(columns.observed.items()):
        seems = profile in labels or profile.kind in (Kind.LABELS, Kind.FREE_TEXT)
        if {at, name} & {*expected.labelled} or (seems and expected.takes_new_labels):
            columns.labelled.append(name)
    if labels and not expected.takes_labels:
        raise InvalidInput("--labels does not go with tiles, which take only numbers")
    if not columns.observed:
        reasons = "; ".join(f"{excerpt(name)}: {why}" for name, why in columns.left_out.items())
        raise InvalidInput(f"no column is left to observe ({reasons or 'none'}): pass --observe")
    if len(columns.observed) > MAX_COLUMNS:
        raise LimitExceeded(
            f"{len(columns.observed):,} observed columns are over the limit of {MAX_COLUMNS:,}: "
            "choose fewer with --observe or --ignore"
        )
    if layout.group:
        columns.groups = _groups(names, layout.group, list(columns.observed.values()))
    return columns


def _actions(columns: Columns, layout: Layout, known: Actions) -> Actions:
    action, policy = columns.action, columns.policy
    if layout.continuous:
        if len(policy) != len(action):
            raise InvalidInput("with --continuous, --policy needs as many columns as --action")
        return Continuous(len(action))
    if len(action) > 1:
        raise InvalidInput("--action takes one column of whole numbers, or pass --continuous")
    if len(policy) != 1:
        return len(policy) or None
    highest = max([1, *(each.high for each in (*action, *policy) if each.numbers)])
    return known if isinstance(known, int) else int(min(highest + 1, MAX_ACTIONS))


def _check_usable(profile: Profile, *, as_labels: bool) -> None:
    """Refuse a named column that no mending of a cell would make usable."""
    name, kind = excerpt(profile.key.name), profile.kind
    if kind is Kind.EMPTY:
        raise InvalidInput(f"{name} is empty in every row")
    if kind in (Kind.TIMES, Kind.OPAQUE, Kind.MIXED):
        raise InvalidInput(f"{name} holds {kind}, where numbers are needed")
    if as_labels and kind is Kind.FREE_TEXT and len(profile.labels) > MAX_LABELS:
        raise LimitExceeded(f"{name} has more labels than the limit of {MAX_LABELS:,}")


def _usable(
    names: Names,
    layout: Layout,
    columns: Columns,
    ignored: set[Profile],
    labels: set[Profile],
    following: dict[Profile, Profile],
    *,
    tiled: bool,
) -> list[Profile]:
    predicted = set(columns.signals if layout.predict else ())
    taken = {*columns.with_roles, *ignored} - (predicted - ignored)
    reasons: dict[Profile, str] = {}
    free = [profile for profile in names.profiles if profile not in taken]
    room = MAX_LABELS
    for profile in sorted(free, key=lambda each: len(each.labels)):
        kind = profile.kind
        if profile in predicted or profile in labels:
            continue
        if profile in following or clues.OF_NEXT_STEP.search(profile.key.name):
            reasons[profile] = "of the next step"
        elif kind is Kind.LABELS:
            if tiled:
                reasons[profile] = "labels, which tiles do not take"
            elif (room := room - len(profile.labels)) < 0:
                reasons[profile] = f"labels past the limit of {MAX_LABELS:,} in all"
        elif kind is not Kind.NUMBERS:
            reasons[profile] = kind.value
        elif profile.numbers and profile.whole and profile.low > Limits().magnitude:
            reasons[profile] = Kind.FREE_TEXT.value
    for at, profile in enumerate(names.profiles, 1):
        if profile in reasons and (profile.key.name or profile.kind is not Kind.EMPTY):
            columns.left_out[names.unique(profile) or f"column {at}"] = reasons[profile]
    return [profile for profile in free if profile not in reasons]


def _groups(names: Names, given: Sequence[str], observed: list[Profile]) -> list[list[int]]:
    places = {profile: at for at, profile in enumerate(observed)}
    groups = [names.several("--group", [each]) for each in given]
    grouped = {profile for group in groups for profile in group}
    for profile in grouped - places.keys():
        raise InvalidInput(f"--group has {excerpt(profile.key.name)}, which --observe has not")
    groups += [[profile] for profile in observed if profile not in grouped]
    return [[places[profile] for profile in group] for group in groups]
