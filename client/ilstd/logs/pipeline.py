"""The passes, in order."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ilstd.logs import notes, plot
from ilstd.logs.learning import Lesson
from ilstd.logs.loading import Log, load, with_d4rl_roles
from ilstd.logs.options import Destination, Dialect, Layout, Outputs, check_known, take
from ilstd.logs.predictions import write_predictions
from ilstd.logs.reading import files
from ilstd.logs.result import Result
from ilstd.logs.returns import REMAINDER, realise
from ilstd.logs.scoring import ALL, LAST_FIFTH, Scores
from ilstd.logs.spool import Progress
from ilstd.logs.steps import Census, Rules, make_steps
from ilstd.logs.target import Target
from ilstd.logs.wording import some, with_notes
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import LITTLE_DATA, Caveat, Estimate


def replay(
    source: Any, /, *, progress: Progress | None = None, intervals: bool = True, **options: Any
) -> Result:
    """Predict each row of a log from the rows up to it, learn from it, and score the predictions.

    The whole log is checked first, so a bad one raises `InvalidInput` with nothing learnt.

    Args:
        source: A file, a folder, a list of those, or "-" for standard input. Or a table: a
            DataFrame of pandas or Polars, an Arrow table, or a mapping of names to columns.
        progress: Called with a pass's title, the rows that it has done since the last call, and
            the rows that it has in all, or None.
        intervals: Whether each prediction gets its interval and range, which takes some time.
        **options: Those of `ilstd replay`, such as `predict="level"`, `gamma=0.9` or
            `half_life=1000`. One that may be repeated also takes a list. `load` also takes an
            `Evaluator`, which goes on learning, and `server` a `Client`.
    """
    check_known(options)
    found = files.find(source, dialect := take(Dialect, options), [])
    layout = take(Layout, with_d4rl_roles(found, options))
    destination, outputs = take(Destination, options), take(Outputs, options)
    with ExitStack() as stack:
        outputs.check([file.path for file in found], destination.load)
        figure = plot.blank_figure(Path(outputs.plot)) if outputs.plot else None
        target = Target(destination, layout, stack)
        log = load(source, dialect, layout, target.expected, progress or _ignore)
        gamma, census = log.gamma, _pair_rows(log, layout, takes_missing=target.is_auto)
        is_one_stream = (census.terminated, census.truncated) == (0, 1)

        learner = target.open(log, census.lanes)
        clipped = learner.answers.stats().clipped
        level, timed = outputs.level if intervals else None, bool(layout.time)
        lesson = Lesson(log.spool, learner, level, timed=timed, predicts=bool(layout.predict))
        lesson.run()
        verdict = learner.answers.policy_value(outputs.level)
        clipped = learner.answers.stats().clipped - clipped
        if outputs.save:
            learner.answers.save(outputs.save)

        realise(log.spool, lesson.repeated_rows)
        scores = _score(log, layout, gamma)
        if outputs.predictions:
            write_predictions(log, Path(outputs.predictions))
        if outputs.plot:
            plot.draw(figure, scores, outputs.level, Path(outputs.plot))
    log.spool.progress = _ignore
    spans = {"all": ALL, "last_20_percent": LAST_FIFTH}
    return Result(
        learner=learner.answers,
        gamma=gamma,
        rows=log.spool.rows,
        steps=census.steps,
        skipped_steps=census.skipped + census.unfinished + census.gaps,
        episodes={"terminated": census.terminated, "truncated": census.truncated},
        columns=tuple(log.columns.observed),
        left_out=log.columns.left_out,
        empty_cells=dict(log.empty_cells),
        ranges=log.columns.ranges,
        clipped=clipped,
        scores={
            name: {span: each.errors(parts) for span, parts in spans.items()}
            for name, each in scores.items()
        },
        policy_value=verdict if layout.reward or layout.action else None,
        warnings=_warnings(verdict, layout, scores),
        notes=(
            *log.notes,
            *notes.on_columns(log, layout),
            *notes.on_roles(log, layout, is_one_stream=is_one_stream),
            *notes.on_time(log, layout, census),
            *notes.on_steps(census, layout),
            *notes.on_clipping(clipped, is_auto=target.is_auto),
            *_on_learning(lesson, census, scores, plotted=bool(outputs.plot)),
        ),
        _log=log,
    )


def _pair_rows(log: Log, layout: Layout, *, takes_missing: bool) -> Census:
    max_gap = log.timeline.max_gap if layout.time and log.timeline else math.inf
    step = log.timeline.usual_step if layout.horizon and log.timeline else math.nan
    census = make_steps(log.spool, Rules(layout, log.gamma, max_gap, step, takes_missing))
    if not census.steps:
        hints = (*log.notes, *notes.on_time(log, layout, census), *notes.on_steps(census, layout))
        cause = "that takes two consecutive rows of one episode, with their reward"
        raise InvalidInput(with_notes(f"{log.name} has no step to learn from: {cause}", hints))
    return census


def _warnings(policy: Estimate, layout: Layout, scores: dict[str, Scores]) -> tuple[Caveat, ...]:
    """A few long episodes say little of the policy's value, but can be plenty for predictions."""
    if layout.predict and not any(each.is_unsure for each in scores.values()):
        return tuple(each for each in policy.warnings if each.code != LITTLE_DATA)
    return policy.warnings


def _score(log: Log, layout: Layout, gamma: float) -> dict[str, Scores]:
    scores = {
        signal.key.name: Scores(log.spool.rows, at, gamma, predicts=bool(layout.predict))
        for at, signal in enumerate(log.columns.signals)
    }
    for chunk in log.spool.chunks("Scoring"):
        for each in scores.values():
            each.add(chunk)
    return scores


def _on_learning(
    lesson: Lesson, census: Census, scores: dict[str, Scores], *, plotted: bool
) -> Iterator[str]:
    if lesson.repeated_steps:
        yield (
            f"went on after the {some(lesson.repeated_steps, 'step')} that an interrupted replay "
            "had learnt. Their rows have no predictions here, and are not scored."
        )
    elif not census.off_policy and not any(each.errors(ALL).scored for each in scores.values()):
        yield (
            "no return could be scored: that takes an episode that terminates, or one that runs on "
            f"until the discount falls under {REMAINDER:.0%}."
        )
    if plotted and len(scores) > plot.MAX_SIGNALS:
        yield f"the plot shows the first {plot.MAX_SIGNALS} of the {len(scores):,} predictions."


def _ignore(_title: str, _rows: int, _total: int | None) -> None:
    pass
