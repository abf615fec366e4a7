"""The part that each column plays."""

from collections import defaultdict
from collections.abc import Iterator

from ilstd.logs.columns import clues
from ilstd.logs.columns.names import Names
from ilstd.logs.columns.survey import Kind, Profile
from ilstd.logs.wording import excerpt, listing
from ilstd_core.data.actions import MAX_ACTIONS, Actions, Continuous
from ilstd_core.data.observations import MAX_COLUMNS, MAX_LABELS
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.limits import Limits

_ENDING_WORDS = {"done", "dones", "terminal", "terminals", "terminated", "truncated", "timeouts"}
_EPISODE_WORDS = {"episode", "trajectory", "traj"}


class Columns:
    """Those that the options name, each under its option's name, and those that are observed.

    `schema` and `actions` are the learner's, if it exists. One that is `tiled` takes no labels.
    """

    def __init__(self, names: Names, schema: Schema, actions: Actions, *, tiled: bool) -> None:
        self._names, self._options, self._tiled = names, names.table.options, tiled
        self.signals = names.given("predict") or names.given("reward")
        self.time, self.action, self.policy = map(names.given, ("time", "action", "policy"))
        self.episode, self.step = names.one("episode"), names.one("step")
        self.terminated, self.truncated = names.one("terminated"), names.one("truncated")
        self.ratio, self.probability = names.one("ratio"), names.one("probability")
        self.actions = self._actions(actions)
        self.left_out: dict[str, str] = {}
        """Why each column that has no role is not observed, if the choice was not the user's."""
        self.starts: Profile | None = None
        """Flags of the episodes' first rows, if nothing else tells them apart."""
        self._done: Profile | None = None
        self.clock = schema.clock if isinstance(schema.clock, str) else ""
        """The name under which the time follows the observed columns, if the learner gets it."""
        if isinstance(schema.clock, int) and schema.names:
            self.clock = schema.names[schema.clock]

        labels, ignored, roles = {*names.given("labels")}, {*names.given("ignore")}, self.with_roles
        if labels and tiled:
            raise InvalidInput("--labels does not go with tiles, which take only numbers")
        chosen = [each for each in names.given("observe") if each not in ignored]
        for each in (*chosen, *self.signals, *filter(None, [self.ratio])):
            is_predicted = bool(self._options.predict) and each in self.signals
            _check_usable(each, as_labels=each in chosen and not tiled, is_predicted=is_predicted)
        free = [each for each in names.profiles if each not in roles and each not in ignored]
        if self._options.predict and not self.episode:
            self._find_machines(free, taken={*schema.names, *(each.name for each in chosen)})
        following = self._find_clues([each for each in free if each is not self.episode], chosen)
        roles |= {*filter(None, (self.episode, self.terminated, self.truncated))}
        saved = [name for name in schema.names if name != self.clock]
        if not (saved or self._options.observe):
            chosen = self._usable(roles, ignored, labels, following)
        self.observed = self._observed(chosen, saved)
        seen = {*self.observed.values()}
        self.following = {
            later: now
            for later, now in following.items()
            if now in seen
            and later not in seen
            and later not in roles
            and not self._options.arriving
        }
        """With --reward, the columns of the next state, each with the one that it follows."""
        known, is_new = {*schema.label_columns, *schema.categories}, not (tiled or schema.started)
        self.state_ids = clues.state_ids(chosen) if is_new and self._options.reward else []
        """A column of numbers that is taken as labels unasked."""
        labels |= {*self.state_ids}
        self.labelled = [
            name
            for at, (name, each) in enumerate(self.observed.items())
            if {at, name} & known
            or (is_new and (each in labels or each.kind in (Kind.LABELS, Kind.FREE_TEXT)))
        ]
        self.numeric = {
            name: each for name, each in self.observed.items() if name not in self.labelled
        }
        self._readings = dict.fromkeys(self.numeric.values())
        if self._options.predict:  # A reward is often far from the usual one: a win, or a crash.
            self._readings |= dict.fromkeys(self.signals)
        for each in () if self._options.missing else self._readings:
            if (self._options.predict or each not in self.signals) and (code := each.drop_code()):
                names.table.notes.append(
                    f"took {code:g} in {excerpt(each.name)} for a missing cell, as with --missing "
                    f"{code:g}. If it is a reading, pass --missing with another mark, such as NA."
                )

    @property
    def with_roles(self) -> set[Profile]:
        """Those that have a part other than being observed."""
        single = self.episode, self.step, self.terminated, self.truncated, self.ratio
        several = *self.signals, *self.time, *self.action, *self.policy
        return {*filter(None, (*single, self.probability, *several))}

    @property
    def slow(self) -> list[Profile]:
        """The predicted columns whose readings hold until the next."""
        return [each for each in self.signals if self._options.predict and each.is_slow]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of a state's cells."""
        return (*self.observed, *filter(None, [self.clock]))

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and greatest value of each observed column of numbers."""
        return {name: (each.low, each.high) for name, each in self.numeric.items() if each.numbers}

    def groups(self) -> tuple[tuple[int, ...], ...]:
        """Those of --group as positions in `observed`, and each other column alone."""
        places = {profile: at for at, profile in enumerate(self.observed.values())}
        groups = [self._names.several("--group", [each]) for each in self._options.group]
        grouped = {profile for group in groups for profile in group}
        if unseen := [profile.name for profile in grouped - places.keys()]:
            raise InvalidInput(f"--group has {listing(unseen)}, which --observe has not")
        groups += [[profile] for profile in places if profile not in grouped]
        return tuple(tuple(places[profile] for profile in group) for group in groups)

    def notes(self, *, is_one_stream: bool) -> Iterator[str]:
        """Which columns were chosen, and which seem to hold missing cells or to mark episodes."""
        options, by_reason = self._options, defaultdict(list)
        by_mark = defaultdict[str, dict[str, int]](dict)
        if not options.observe:
            labelled = f" Labels: {listing(self.labelled)}." if self.labelled else ""
            yield f"observed {listing(list(self.observed))}.{labelled}"
        for name, reason in self.left_out.items():
            by_reason[reason].append(name)
        if parts := [f"{listing(names)} ({reason})" for reason, names in by_reason.items()]:
            yield f"left out {'; '.join(parts)}. --observe and --ignore choose the columns."
        for each in self._readings:
            if suspect := each.suspect():
                by_mark[str(suspect[0]).removesuffix(".0")][each.name] = suspect[1]
        for mark, counts in by_mark.items():
            yield (
                f"{mark} occurs {sum(counts.values()):,} times in {listing(list(counts))}, far "
                f"from the other values. If it stands for a missing cell, pass --missing {mark}."
            )
        if (found := self.starts or self.step) and not (
            options.step or self.episode or is_one_stream
        ):
            name = excerpt(found.name)
            yield f"took {name} to show where episodes start. If it does not, pass --ignore {name}."
        is_undivided = is_one_stream and not (self.episode or self.terminated or self.truncated)
        if is_undivided and (remedy := next(filter(None, map(_divider, self._names.profiles)), "")):
            yield f"the log was learnt as one stream, with no episodes. {remedy}"

    def _actions(self, known: Actions) -> Actions:
        action, policy = self.action, self.policy
        if self._options.continuous:
            if len(policy) != len(action):
                raise InvalidInput("with --continuous, --policy needs as many columns as --action")
            return Continuous(len(action))
        if len(action) > 1:
            raise InvalidInput("--action takes one column of whole numbers, or pass --continuous")
        if len(policy) != 1:
            return len(policy) or None
        highest = max([1, *(each.high for each in (*action, *policy) if each.numbers)])
        return known if isinstance(known, int) else int(min(highest + 1, MAX_ACTIONS))

    def _find_machines(self, free: list[Profile], taken: set[str]) -> None:
        """Rows of several machines in turn are told apart, if a column is named for them."""
        table = self._names.table
        if not (column := clues.machines(table, free, self.signals[0])):
            return
        name = excerpt(column.name)
        cause = f"rows with the same {name} are far more alike than neighbours are"
        if column.words & clues.MACHINE_WORDS and column.name not in taken:
            self.episode = column
            note = f"took {name} as --episode, since {cause}. If it is not, pass --ignore {name}."
        else:
            note = f"{cause}. If they are of different machines, pass --episode {name}."
        table.notes.append(note)

    def _find_clues(self, free: list[Profile], chosen: list[Profile]) -> dict[Profile, Profile]:
        """Look among the free columns for what shows the episodes. Gives the next states."""
        table, options = self._names.table, self._options
        unseen = [each for each in free if each not in chosen]
        self.step = self.step or clues.step_counter(table, unseen, self.episode)
        if not (self.step or self.episode or options.predict):
            self.starts = clues.flags(free, "starts")
        if options.reward:
            free = self._take_named_roles(free, unseen)
        marks = [self.episode, self.step, self.terminated, self.truncated]
        if not (any(marks) or self.starts):
            if options.step_limit:
                raise InvalidInput("--step-limit needs --episode, --step, or a column of flags")
            if options.reward and not (options.ends or options.observe):
                clues.refuse_unnamed_counter(table, free)
        return clues.next_states(table, free + self.signals, marks)

    def _take_named_roles(self, free: list[Profile], unseen: list[Profile]) -> list[Profile]:
        """Take the columns that RL libraries name for the episodes. Gives those still free."""
        self._done = clues.flags(unseen, "done")
        found = {role: clues.flags(unseen, role) for role in ("terminated", "truncated")}
        is_divided = self.episode or self.step or self.starts
        if not (is_divided and (self.truncated or found["truncated"])):  # Else `done` adds nothing.
            found["terminated"] = found["terminated"] or self._done
        flags = self.terminated, self.truncated, *found.values()
        if not (is_divided or any(each and each.high for each in flags)):
            found["episode"] = clues.episode_ids(unseen)
        for role, column in found.items():
            if column and not getattr(self, role):
                setattr(self, role, column)
                name = excerpt(column.name)
                note = f"took {name} as --{role}. If it is not, pass --ignore {name}."
                self._names.table.notes.append(note)
        return [each for each in free if each not in {*self.with_roles, self._done}]

    def _usable(
        self,
        roles: set[Profile],
        ignored: set[Profile],
        labels: set[Profile],
        following: dict[Profile, Profile],
    ) -> list[Profile]:
        """Every column that can be observed. The others' reasons go to `left_out`."""
        predicted = set(self.signals if self._options.predict else ())
        taken = (roles - predicted) | ignored
        free = [each for each in self._names.profiles if each not in taken]
        reasons: dict[Profile, str] = {}
        room = MAX_LABELS
        for each in sorted(free, key=lambda each: len(each.labels)):
            if each in predicted or each in labels:
                continue
            if each in following or each is self._done or clues.OF_NEXT_STEP.search(each.key.name):
                reasons[each] = "of the next step"
            elif each.kind is Kind.LABELS:
                if self._tiled:
                    reasons[each] = "labels, which tiles do not take"
                elif (room := room - len(each.labels)) < 0:
                    reasons[each] = f"labels past the limit of {MAX_LABELS:,} in all"
            elif each.kind is not Kind.NUMBERS:
                reasons[each] = each.kind.value
            elif each.numbers and each.whole and each.low > Limits().magnitude:
                reasons[each] = Kind.FREE_TEXT.value
        shown = (each for each in free if each.key.name or each.kind is not Kind.EMPTY)
        self.left_out = {each.name: reasons[each] for each in shown if each in reasons}
        return [each for each in free if each not in reasons]

    def _observed(self, chosen: list[Profile], saved: list[str]) -> dict[str, Profile]:
        """The columns by name: those of a learner that knows its own, or else the chosen ones."""
        if saved:
            known = self._names.several("the saved columns", saved)
            if self._options.observe and set(chosen) != set(known):
                raise InvalidInput(f"what was saved observes {listing(saved)}: drop --observe")
            return dict(zip(saved, known, strict=True))
        if not chosen:
            reasons = "; ".join(f"{excerpt(name)}: {why}" for name, why in self.left_out.items())
            raise InvalidInput(
                f"no column is left to observe ({reasons or 'none'}): pass --observe"
            )
        if len(chosen) > MAX_COLUMNS:
            raise LimitExceeded(
                f"{len(chosen):,} observed columns are over the limit of {MAX_COLUMNS:,}: choose "
                "fewer with --observe or --ignore"
            )
        if len(observed := {each.name: each for each in chosen}) < len(chosen):
            raise InvalidInput("a column has the name of another's part: rename or --ignore it")
        return observed


def _check_usable(column: Profile, *, as_labels: bool, is_predicted: bool) -> None:
    """Refuse a named column that no mending of a cell would make usable."""
    name, kind = excerpt(column.name), column.kind
    if kind is Kind.EMPTY:
        raise InvalidInput(f"{name} is empty in every row")
    if kind in (Kind.TIMES, Kind.OPAQUE, Kind.MIXED):
        raise InvalidInput(f"{name} holds {kind}, where numbers are needed")
    if is_predicted and kind is Kind.LABELS and not column.numbers:
        raise InvalidInput(
            f"{name} holds labels such as {excerpt(column.labels[0])}, and only numbers can be "
            "predicted: for a label's chance, add a column that is 1 where it occurs and else 0"
        )
    if as_labels and kind is Kind.FREE_TEXT and len(column.labels) > MAX_LABELS:
        raise LimitExceeded(f"{name} has more labels than the limit of {MAX_LABELS:,}")


def _divider(column: Profile) -> str:
    """Advice on a column that seems to divide the log into episodes."""
    name, varies = excerpt(column.name), column.numbers and column.low < column.high
    if varies and column.words & _ENDING_WORDS and (column.low, column.high) == (0, 1):
        return f"If {name} marks their ends, pass it as --terminated or --truncated."
    if varies and column.words & _EPISODE_WORDS and column.whole and column.repeats:
        return f"If {name} tells them apart, pass --episode {name}."
    return ""
