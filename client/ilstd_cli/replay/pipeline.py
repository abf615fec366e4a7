"""The passes, in order."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from rich.progress import Progress

from ilstd_cli.replay import database, plot
from ilstd_cli.replay.columns import find_columns
from ilstd_cli.replay.episodes import Episodes
from ilstd_cli.replay.learning import learn
from ilstd_cli.replay.predictions import write_predictions
from ilstd_cli.replay.reading import Reader
from ilstd_cli.replay.report import Result
from ilstd_cli.replay.request import Destination, Layout, Outputs, Source
from ilstd_cli.replay.returns import realise
from ilstd_cli.replay.scoring import Scores
from ilstd_cli.replay.spool import Advance, Spool
from ilstd_cli.replay.steps import make_steps
from ilstd_cli.replay.tables import open_table
from ilstd_cli.replay.target import Target
from ilstd_core.errors import InvalidInput
from ilstd_lab import terminal


def replay(source: Source, layout: Layout, destination: Destination, outputs: Outputs) -> Result:
    """Learn from a log, write the files that were asked for, and say how it went."""
    outputs.check(source.path, destination.load)
    figure = plot.blank_figure(outputs.plot) if outputs.plot else None
    with ExitStack() as stack:
        target = Target(destination, layout.gamma, stack)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ilstd-replay-")))
        progress = stack.enter_context(terminal.progress())
        spool = Spool(scratch)

        reading = progress.add_task("Reading", total=None)
        with database.connection(source, scratch / "spill") as connection:
            table = open_table(connection, source)
            columns = find_columns(table, layout)
            target.expect(len(columns.observed), columns.groups)
            reader, episodes = Reader(table, columns), Episodes(arriving=layout.arriving)
            for piece in reader.pieces():
                spool.append(episodes.mark(piece))
                progress.update(reading, description=f"Reading: {spool.rows:,} rows")
        progress.update(reading, total=1, completed=1)

        census = make_steps(spool, layout, _bar(progress, "Pairing rows", spool))
        if not census.steps:
            raise InvalidInput(
                f"{source.path} has no step to learn from: that takes two consecutive rows of one "
                "episode, with no empty cell"
            )
        advance = _bar(progress, "Learning", spool)
        learner, feed = target.open(reader.low, reader.high, episodes.lanes)
        clipped = learner.stats().clipped
        learn(spool, learner, feed, advance)
        clipped = learner.stats().clipped - clipped
        if outputs.save:
            learner.save(outputs.save)

        realise(spool, layout.gamma, _bar(progress, "Finding returns", spool))
        scores = Scores(spool.rows, layout)
        for chunk in spool.read(_bar(progress, "Scoring", spool)):
            scores.add(chunk)
        if outputs.predictions:
            write_predictions(outputs.predictions, spool.read(_bar(progress, "Writing", spool)))
        if outputs.plot:
            plot.draw(figure, scores, outputs.plot)
    return Result(reader, census, scores, clipped)


def _bar(progress: Progress, title: str, spool: Spool) -> Advance:
    task = progress.add_task(title, total=spool.rows)
    return lambda rows: progress.advance(task, rows)
