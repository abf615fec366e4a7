"""The passes, in order."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ilstd.logs import database, plot
from ilstd.logs.columns import find_columns
from ilstd.logs.episodes import Episodes
from ilstd.logs.learning import learn
from ilstd.logs.predictions import write_predictions
from ilstd.logs.reading import Reader
from ilstd.logs.request import Destination, Layout, Outputs, Source
from ilstd.logs.returns import realise
from ilstd.logs.scoring import Scores
from ilstd.logs.spool import Advance, Progress, Spool
from ilstd.logs.steps import Census, make_steps
from ilstd.logs.tables import open_table
from ilstd.logs.target import Target
from ilstd_core.errors import InvalidInput


class Result(NamedTuple):
    """What each pass found."""

    reader: Reader
    census: Census
    scores: Scores
    clipped: int


def replay(
    source: Source, layout: Layout, destination: Destination, outputs: Outputs, progress: Progress
) -> Result:
    """Learn from a log, write the files that were asked for, and say how it went."""
    outputs.check(source.path, destination.load)
    figure = plot.blank_figure(outputs.plot) if outputs.plot else None
    with ExitStack() as stack:
        target = Target(destination, layout.gamma, stack)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ilstd-replay-")))
        spool = Spool(scratch)

        with database.connection(source, scratch / "spill") as connection:
            table = open_table(connection, source)
            columns = find_columns(table, layout)
            target.expect(len(columns.observed), columns.groups)
            reader, episodes = Reader(table, columns), Episodes(arriving=layout.arriving)
            for piece in reader.pieces():
                spool.append(episodes.mark(piece))
                progress("Reading", len(piece.rows), None)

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
    return lambda rows: progress(title, rows, spool.rows)
