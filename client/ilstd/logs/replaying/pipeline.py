"""The passes, in order."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import combinations, product
from pathlib import Path
from typing import Any

from ilstd.logs.datasets.d4rl import ALIASES
from ilstd.logs.options import Options, Progress, flag
from ilstd.logs.reading import arrays, files
from ilstd.logs.reading.database import scratch
from ilstd.logs.reading.table import Table
from ilstd.logs.replaying import plot, steps
from ilstd.logs.replaying.learning import Lesson
from ilstd.logs.replaying.loading import Log
from ilstd.logs.replaying.result import Predictions, Result
from ilstd.logs.replaying.scoring import ALL, LAST_FIFTH, REMAINDER, Scores, realise
from ilstd.logs.replaying.target import Target
from ilstd.logs.wording import some
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import LITTLE_DATA

_SPANS = {"all": ALL, "last_20_percent": LAST_FIFTH}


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
    notes, progress = list[str](), progress or _ignore
    found = files.find(source, options.get("format"), notes)
    given = Options.of(_with_d4rl_roles(found, options))
    _check_outputs(given, [file.path for file in found])
    figure = plot.blank_figure(Path(given.plot)) if given.plot else None
    with ExitStack() as stack:
        target = Target(given, stack)
        try:
            with scratch() as database:
                files.read(table := Table(database, given, notes), source, found, progress)
                log = Log(table, target, progress)
                spool, census = steps.spool_steps(log, progress, tiled=target.is_tiled)
            notes += [*(log.timeline.notes(census["gaps"]) if log.timeline else ())]
            notes += steps.notes(census, log)
            if not census["steps"]:
                cause = "that takes two consecutive rows of one episode, with their reward"
                raise InvalidInput(f"{table.name} has no step to learn from: {cause}")
        except InvalidInput as error:  # The cause may be a sheet or a file that was not read.
            error.args = (" ".join([str(error), *(f"(Note: {note})" for note in notes)]),)
            raise
        columns, learner = log.columns, target.open(log.columns, log.gamma, log.labels)
        clipped = learner.stats().clipped
        lesson = Lesson(log, spool, learner, given.level if intervals else None)
        lesson.run(stack)
        verdict, clipped = learner.policy_value(given.level), learner.stats().clipped - clipped
        if given.save:
            learner.save(given.save)
        realise(spool, lesson.repeated_rows)
        scores = Scores(spool, log.gamma, predicts=bool(given.predict))
        predictions = Predictions(log, spool)
        if given.predictions:
            predictions.write(Path(given.predictions))
        if given.plot:
            notes += plot.draw(figure, predictions, scores, given.level, Path(given.plot))
    spool.progress = _ignore
    notes += columns.notes(is_one_stream=(census["terminated"], census["truncated"]) == (0, 1))
    notes += _on_learning(lesson, census, scores, clipped, tiled=target.is_tiled)
    # A few long episodes say little of the policy's value, but can be plenty for predictions.
    is_enough = given.predict and scores.has_intervals.all()
    counted = {*columns.observed.values(), *columns.with_roles} - {columns.episode, *columns.time}
    empty = {each.name: spool.rows - each.numbers - each.texts for each in counted}
    return Result(
        learner=learner,
        gamma=log.gamma,
        rows=spool.rows,
        steps=census["steps"],
        skipped_steps=census["skipped"] + census["unfinished"] + census["gaps"],
        episodes={ending: census[ending] for ending in ("terminated", "truncated")},
        columns=tuple(columns.observed),
        left_out=columns.left_out,
        empty_cells={name: count for name, count in sorted(empty.items()) if count},
        ranges=columns.ranges,
        clipped=clipped,
        scores={
            name: {span: scores.errors(at, parts) for span, parts in _SPANS.items()}
            for at, name in enumerate(predictions.signals)
        },
        policy_value=verdict if given.reward or given.action else None,
        warnings=tuple(it for it in verdict.warnings if not (is_enough and it.code == LITTLE_DATA)),
        notes=tuple(notes),
        _log=predictions,
    )


def _with_d4rl_roles(found: list[files.File], options: dict[str, Any]) -> dict[str, Any]:
    """The options, with those that a file of D4RL's columns need not be given."""
    if not found or found[0].format != "arrays" or not found[0].path.is_file():
        return options
    roles = {"terminated": ["terminals"], "episode": ["episodes"], "step": ["steps"]}
    roles["truncated"] = list(ALIASES["timeouts"][::-1])
    if not options.get("predict"):
        roles |= {"reward": ["rewards"], "observe": ["observations"]}
    with arrays.opened(found[0].path) as file:
        known = {role: name for role, names in roles.items() for name in names if name in file}
    return options | {role: name for role, name in known.items() if not options.get(role)}


def _check_outputs(options: Options, logs: list[Path]) -> None:
    """Refuse, before the long work, files that cannot be written or would replace another."""
    given = {flag(name): getattr(options, name) for name in ("predictions", "plot", "save")}
    written = [(option, Path(path)) for option, path in given.items() if path]
    read = [("the log", path) for path in logs]
    read += [("--load", Path(options.load))] if isinstance(options.load, str | os.PathLike) else []
    for option, path in written:
        if path.is_dir():
            raise InvalidInput(f"{option}: {path} is a directory")
        if not path.parent.is_dir():
            raise InvalidInput(f"{option}: there is no directory {path.parent}")
    for (first, old), (second, new) in (*product(read, written), *combinations(written, 2)):
        exist = old.exists() and new.exists()
        is_same = old.samefile(new) if exist else old.resolve() == new.resolve()
        if is_same and (first, second) != ("--load", "--save"):
            raise InvalidInput(f"{second} would overwrite {first}, {old}")


def _on_learning(
    lesson: Lesson, census: Counter[str], scores: Scores, clipped: int, *, tiled: bool
) -> Iterator[str]:
    if clipped and tiled:
        yield f"{some(clipped, 'step')} lay outside the session's ranges, and had values clipped."
    elif clipped:
        yield f"passed over a value far from its column's earlier ones in {some(clipped, 'step')}."
    if lesson.repeated_steps:
        yield (
            f"went on after the {some(lesson.repeated_steps, 'step')} that an interrupted replay "
            "had learnt. Their rows have no predictions here, and are not scored."
        )
    elif not census["off_policy"] and not scores.errors(0, ALL).scored:
        yield (
            "no return could be scored: that takes an episode that terminates, or one that runs on "
            f"with no skipped step until the discount falls under {REMAINDER:.0%}."
        )


def _ignore(_title: str, _rows: int, _total: int | None) -> None:
    pass
