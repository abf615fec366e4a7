"""The result, for people and for programs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ilstd.logs.pipeline import Result
from ilstd.logs.request import Ending, Layout
from ilstd.logs.returns import REMAINDER
from ilstd.logs.scoring import ALL, LAST_FIFTH
from ilstd.logs.spool import Progress
from ilstd_lab import terminal


@contextmanager
def progress() -> Iterator[Progress]:
    """Show the pass that is running, as one bar."""
    with terminal.progress() as bars:
        task, running = bars.add_task("Opening", total=None), ""

        def advance(title: str, rows: int, total: int | None) -> None:
            nonlocal running
            if title != running:
                running = title
                bars.reset(task, description=title, total=total)
            bars.advance(task, rows)

        yield advance


def show(result: Result, layout: Layout, *, as_json: bool) -> None:
    """Print the result, and on standard error whatever was assumed or left out."""
    if as_json:
        terminal.print_json(_plain(result))
    else:
        _print_summary(result)
    for note in _notes(result, layout):
        print(f"Note: {note}", file=sys.stderr)


def _plain(result: Result) -> dict[str, Any]:
    reader, census, scores, clipped = result
    ranges = zip(reader.names, reader.low.tolist(), reader.high.tolist(), strict=True)
    return {
        "rows": scores.rows,
        "steps": census.steps,
        "episodes": {"terminated": census.terminated, "truncated": census.truncated},
        "empty_cells": reader.empty_cells,
        "skipped_steps": census.skipped + census.unfinished,
        "clipped": clipped,
        "ranges": {name: [low, high] for name, low, high in ranges},
        "rmse": {
            "all": scores.errors(ALL)._asdict(),
            "last_20_percent": scores.errors(LAST_FIFTH)._asdict(),
        },
    }


def _print_summary(result: Result) -> None:
    reader, census, scores, _ = result
    lines = [
        f"Learnt {_some(census.steps, 'step')} from {_some(scores.rows, 'row')}. Episodes: "
        f"{census.terminated:,} terminated, {census.truncated:,} truncated."
    ]
    if reader.empty_cells:
        cells = ", ".join(f"{count:,} in {name}" for name, count in reader.empty_cells.items())
        lines.append(f"Empty cells: {cells}. Steps skipped for them: {census.skipped:,}.")
    terminal.console.print("\n".join(lines))
    headers = "RMSE against returns", "Rows scored", "Prediction", "Constant", "Same as now"
    spans = ("All rows", ALL), ("Last 20%", LAST_FIFTH)
    rows = [(name, *scores.errors(parts)) for name, parts in spans]
    terminal.console.print(terminal.table(headers, rows))


def _notes(result: Result, layout: Layout) -> Iterator[str]:
    reader, census, scores, clipped = result
    guessed = census.assumed and not (layout.ends or layout.step_limit)
    if guessed and layout.unflagged_end is Ending.TERMINATED:
        advice = "If they were cut short, pass --ends truncated or --step-limit N."
        if census.as_long > 1:
            advice = (
                f"The longest {census.as_long:,} all have {_some(census.longest, 'step')}: if that "
                f"is a time limit, pass --step-limit {census.longest}."
            )
        yield f"{_some(census.assumed, 'episode')} with no flag counted as terminated. {advice}"
    if census.unrewarded_starts and not layout.arriving:
        yield (
            f"{_some(census.unrewarded_starts, 'episode')} began with an empty reward. If a row's "
            "reward is for the step into it, pass --reward-on-arrival."
        )
    if census.unfinished:
        yield (
            f"skipped the last step of {_some(census.unfinished, 'truncated episode')}, as no row "
            "holds the state that it reached."
        )
    if reader.blank_rows:
        yield f"ignored {_some(reader.blank_rows, 'blank row')}."
    if clipped:
        yield f"{_some(clipped, 'step')} lay outside the session's ranges, and had values clipped."
    if census.off_policy:
        yield (
            f"returns through a ratio other than 1 ({_some(census.off_policy, 'step')}) are "
            "another policy's, and are not scored."
        )
    elif not scores.errors(ALL).scored:
        yield (
            "no return could be scored: that takes an episode that terminates, or one that runs on "
            f"until the discount falls under {REMAINDER:.0%}."
        )


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
