"""The result, for people and for programs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ilstd.logs import Result
from ilstd.logs.spool import Progress
from ilstd.logs.wording import some
from ilstd_cli import showing
from ilstd_lab import terminal

_SPANS = {"all": "All rows", "last_20_percent": "Last 20%"}
_EMPTY_COLUMNS_SHOWN = 12
_AS_THEY_ARE = (
    *("rows", "steps", "episodes", "empty_cells", "skipped_steps", "clipped", "ranges"),
    *("gamma", "columns", "left_out", "notes"),
)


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


def show(result: Result, *, as_json: bool) -> None:
    """Print the result, and on standard error whatever was assumed or left out."""
    if as_json:
        terminal.print_json(_plain(result))
    else:
        _print_summary(result)
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def _plain(result: Result) -> dict[str, Any]:
    scores = {
        name: {span: errors._asdict() for span, errors in spans.items()}
        for name, spans in result.scores.items()
    }
    plain = {name: getattr(result, name) for name in _AS_THEY_ARE}
    plain["policy_value"] = result.policy_value and showing.plain(result.policy_value)
    plain["warnings"] = [asdict(warning) for warning in result.warnings]
    return plain | {"rmse": next(iter(scores.values())), "scores": scores}


def _print_summary(result: Result) -> None:
    ends = ", ".join(f"{count:,} {ending}" for ending, count in result.episodes.items())
    lines = [
        f"Learnt {some(result.steps, 'step')} from {some(result.rows, 'row')}. Episodes: {ends}."
    ]
    if result.empty_cells:
        cells = [f"{count:,} in {name}" for name, count in result.empty_cells.items()]
        if others := cells[_EMPTY_COLUMNS_SHOWN:]:
            cells[_EMPTY_COLUMNS_SHOWN:] = [f"and more in {some(len(others), 'other column')}"]
        lines.append(f"Empty cells: {', '.join(cells)}. Steps skipped: {result.skipped_steps:,}.")
    if result.policy_value is not None:
        lines.append(f"The policy's value: {result.policy_value}")
        if (share := result.policy_value.effective_share) is not None:
            lines.append(f"About {share:.0%} of the log bears on it.")
    terminal.console.print("\n".join(lines))
    if result.learner.settings.actions:  # The log holds none of this policy's returns.
        return
    headers = "RMSE against returns", "Rows scored", "Prediction", "Constant", "Same as now"
    rows = [
        (_SPANS[span] + (f" of {name}" if len(result.scores) > 1 else ""), *errors)
        for name, spans in result.scores.items()
        for span, errors in spans.items()
    ]
    terminal.console.print(terminal.table(headers, rows))
