"""`ilstd replay`, a thin layer over `ilstd.logs`."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import Field, asdict, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from ilstd.logs import Result, replay
from ilstd.logs.options import Options, Progress, Texts, flag
from ilstd.logs.wording import some
from ilstd_cli import remote, showing
from ilstd_lab import terminal

_FILES = "CSV, JSON Lines, Parquet, Excel, HDF5 or .npz files in order, a folder, or - for a pipe."
# These are taken as lists, so that a second value is refused and not dropped.
_ONCE = {"gamma": list[float], "horizon": list[str]}
_SPANS = {"all": "All rows", "last_20_percent": "Last 20%"}
_EMPTY_COLUMNS_SHOWN = 12
_AS_THEY_ARE = (
    *("rows", "steps", "episodes", "empty_cells", "skipped_steps", "clipped", "ranges"),
    *("gamma", "columns", "left_out", "notes"),
)


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILES)],
    *,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    as_json: terminal.JsonFlag = False,
    **options: Any,
) -> None:
    """Learn from a log file, and score the predictions against what happened."""
    with ExitStack() as stack:
        if options["server"] and options["session"] and not options["load"]:
            options["server"] = stack.enter_context(remote.connect(options["server"], tls, tls_ca))
        progress = stack.enter_context(_progress())
        intervals = bool(options["predictions"] or options["plot"])
        result = replay(files, progress=progress, intervals=intervals, **options)
    if as_json:
        terminal.print_json(_plain(result))
    else:
        _print_summary(result)
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def _parameter(field: Field[Any]) -> inspect.Parameter:
    """A field of `Options`, as typer takes an option."""
    annotation: Any = field.type
    kind, (metavar, text) = annotation.__origin__, annotation.__metadata__
    if kind == Texts:
        kind, text = list[str], f"{text} Repeatable."
    elif "|" in metavar:
        kind = cast(Any, StrEnum)(field.name, metavar.split("|"))
    elif kind not in (bool, int, float, int | None, float | None):
        kind = str
    option = typer.Option(flag(field.name), metavar=metavar or None, help=text, show_default=False)
    typed = Annotated[_ONCE.get(field.name, kind), option]  # type: ignore[valid-type]
    default = False if kind is bool else field.default or None
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=typed
    )


_files, *_own, _ = inspect.signature(command).parameters.values()
_parameters = [_files, *map(_parameter, fields(Options)), *_own]
vars(command)["__signature__"] = inspect.Signature(_parameters)
command.__annotations__ = {each.name: each.annotation for each in _parameters}


@contextmanager
def _progress() -> Iterator[Progress]:
    """Show the pass that is running, as one bar."""
    with terminal.progress() as bars:
        task = bars.add_task("Opening", total=None)

        def advance(title: str, rows: int, total: int | None) -> None:
            if title != bars.tasks[0].description:
                bars.reset(task, description=title, total=total)
            bars.advance(task, rows)

        yield advance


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
