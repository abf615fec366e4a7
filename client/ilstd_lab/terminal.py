"""Results go to standard output, as tables or JSON, and progress to standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich import console as rich_console
from rich.progress import Progress, TimeElapsedColumn
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from ilstd_lab.escaping import escaped

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class Console(rich_console.Console):
    """It escapes text itself, so that its own styles and moves can bypass `Escaping`."""

    @property  # type: ignore[misc]
    def file(self) -> Any:
        """The stream that it writes to."""
        return getattr(super().file, "unescaped", super().file)

    def render_str(self, text: str, **options: Any) -> Text:
        """Escape a string before it is laid out."""
        return super().render_str(escaped(text), **options)

    def render(self, *arguments: Any, **options: Any) -> Iterable[Segment]:
        """Escape whatever else has text."""
        for each in super().render(*arguments, **options):
            yield each if each.control else each._replace(text=escaped(each.text))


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
