"""Results go to standard output, as tables or JSON, and progress to standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# Users' text stays text, and a pipe gets whole lines.
console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = 240


def progress() -> Progress:
    """Progress bars, shown only on a terminal and cleared when done."""
    errors = Console(stderr=True)
    errors.quiet = not errors.is_terminal  # Older releases of rich end even no bars with a line.
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


def print_json(result: Any) -> None:
    """Print a result for programs."""
    print(json.dumps(result, indent=2, allow_nan=False))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    """A table whose numbers are rounded for reading, and whose None cells show a dash."""
    rows = list(rows)
    result = Table(title=title or None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for at, header in enumerate(headers):
        numeric = any(isinstance(row[at], int | float) for row in rows)
        result.add_column(header, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(cell, row))
    return result


def cell(value: object) -> str:
    """A value as a table shows it."""
    if isinstance(value, tuple):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "–" if value is None else str(value)
