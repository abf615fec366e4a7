"""What a replay assumed or left out, and what looks wrong, each with the option that mends it."""

from collections import defaultdict
from collections.abc import Iterator

from ilstd.logs.loading import Log
from ilstd.logs.options import SECONDS, Layout
from ilstd.logs.steps import Census
from ilstd.logs.wording import duration, excerpt, listing, some

_ENDING_WORDS = {"done", "dones", "terminal", "terminals", "terminated", "truncated", "timeouts"}
_EPISODE_WORDS = {"episode", "trajectory", "traj"}


def on_columns(log: Log, layout: Layout) -> Iterator[str]:
    """Which columns were chosen, and which of their values may stand for missing cells."""
    columns = log.columns
    if not layout.observe:
        labelled = f" Labels: {listing(columns.labelled)}." if columns.labelled else ""
        yield f"observed {listing(list(columns.observed))}.{labelled}"
    by_reason, by_mark = defaultdict(list), defaultdict(list)
    for name, reason in columns.left_out.items():
        by_reason[reason].append(name)
    if by_reason:
        parts = (f"{listing(names)} ({reason})" for reason, names in by_reason.items())
        yield f"left out {'; '.join(parts)}. --observe and --ignore choose the columns."
    numeric = [columns.observed[name] for name in columns.ranges]
    # A reward is often far from the usual one, and often the same: a win, or a crash.
    for profile in dict.fromkeys([*numeric, *(columns.signals if layout.predict else ())]):
        if suspect := profile.suspect():
            by_mark[str(suspect[0]).removesuffix(".0")].append((profile.key.name, suspect[1]))
    for mark, found in by_mark.items():
        names, counts = zip(*found, strict=True)
        yield (
            f"{mark} occurs {sum(counts):,} times in {listing(names)}, far from the other values. "
            f"If it stands for a missing cell, pass --missing {mark}."
        )


def on_roles(log: Log, layout: Layout, *, is_one_stream: bool) -> Iterator[str]:
    """Columns that seem to divide the log into episodes, if no option does."""
    is_named = layout.step or layout.episode or is_one_stream
    if (found := log.columns.starts or log.columns.step) and not is_named:
        name = excerpt(found.key.name)
        yield f"took {name} to show where episodes start. If it does not, pass --ignore {name}."
    if layout.episode or layout.terminated or layout.truncated or not is_one_stream:
        return
    for profile in log.profiles:
        name = excerpt(profile.key.name)
        if not profile.numbers or profile.low == profile.high:
            continue
        if profile.words & _ENDING_WORDS and (profile.low, profile.high) == (0, 1):
            remedy = f"If {name} marks their ends, pass it as --terminated or --truncated."
        elif profile.words & _EPISODE_WORDS and profile.whole and profile.repeats:
            remedy = f"If {name} tells them apart, pass --episode {name}."
        else:
            continue
        yield f"the log was learnt as one stream, with no episodes. {remedy}"
        return


def on_time(log: Log, layout: Layout, census: Census) -> Iterator[str]:
    """What was done with --time or, without it, what a column of times shows."""
    if (timeline := log.timeline) is None:
        return
    clock = timeline.clock
    name, step = excerpt(clock.name), duration(timeline.usual_step)
    if not layout.time:
        # Times of day start again at each midnight.
        if timeline.wraps and not clock.dateless:
            count = some(min(timeline.backwards, timeline.forwards), "row")
            yield (
                f"the column {name} starts again at {count}, and the rows were learnt as they "
                "stand. If they are of several runs, pass --episode."
            )
        elif timeline.backwards > (timeline.forwards if clock.dateless else 0):
            yield (
                f"the column {name} runs backwards at {some(timeline.backwards, 'row')}, and the "
                f"rows were learnt as they stand. Pass --time {name} to put them in order, or "
                "--episode if they are of several runs."
            )
        elif timeline.gaps > clock.dateless * timeline.backwards:
            yield (
                f"the column {name} jumps at {some(timeline.gaps, 'row')}, by up to "
                f"{duration(timeline.longest)} where the usual step is {step}. Pass --time {name} "
                "to cut the trace at each gap."
            )
        return
    if timeline.reordered:
        yield f"put the rows in order of {name}."
    if timeline.gaps and census.gaps:
        yield (
            f"cut the trace at {some(census.gaps, 'gap')} longer than {duration(timeline.max_gap)}."
            f" The usual step is {step}, and --max-gap sets the limit."
        )
    if timeline.repeats:
        yield (
            f"{name} repeats the time before it at {some(timeline.repeats, 'row')}. If the log "
            "holds several machines or sensors, pass --episode or --long."
        )
    if layout.horizon is not None:
        yield f"--horizon made γ = {log.gamma:.6g}, since the usual step is {step}."
        if clock.unit_assumed:
            unit = next(word for word, seconds in SECONDS.items() if seconds == clock.unit)
            yield f"took {name} to count in {unit}. --time-format gives its unit, such as ms or h."


def on_steps(census: Census, layout: Layout) -> Iterator[str]:
    """Which steps were lost."""
    if census.unrewarded_starts and not layout.arriving:
        yield (
            f"{some(census.unrewarded_starts, 'episode')} began with an empty reward. If a row's "
            "reward is for the step into it, pass --reward-on-arrival."
        )
    if census.unfinished:
        yield (
            f"skipped the last step of {some(census.unfinished, 'truncated episode')}, as no row "
            "holds the state that it reached."
        )
    if census.unshared:
        yield (
            f"skipped {some(census.unshared, 'step')} in which only some of the predicted columns "
            "or rewards were empty. A replay of one column would learn from all of its own steps."
        )
    if layout.long and not layout.every and census.skipped > census.steps:
        yield (
            "most times lack a reading of the predicted sensor. If sensors report at different "
            "moments, pass --every DURATION to make one row of each period."
        )
    if census.off_policy:
        yield (
            f"returns through a ratio other than 1 ({some(census.off_policy, 'step')}) are "
            "another policy's, and are not scored."
        )


def on_clipping(clipped: int, *, is_auto: bool) -> Iterator[str]:
    """How many steps had a cell that the encoder did not take as it stood."""
    if clipped and is_auto:
        yield f"passed over a value far from its column's earlier ones in {some(clipped, 'step')}."
    elif clipped:
        yield f"{some(clipped, 'step')} lay outside the session's ranges, and had values clipped."
