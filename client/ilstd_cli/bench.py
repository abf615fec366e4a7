"""`ilstd bench`: accuracy and speed, beside baselines that are measured in the same run."""

from pathlib import Path
from typing import Annotated

import typer

from ilstd_lab import terminal
from ilstd_lab.bench.measuring import Scope
from ilstd_lab.bench.run import Group, run


def command(
    groups: Annotated[
        list[Group] | None, typer.Argument(help="What to measure. Default: all.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small workloads, too short to judge by.")
    ] = False,
    out: Annotated[
        Path, typer.Option(help="For the JSON, the plots and the server's files.")
    ] = Path("ilstd-bench"),
    as_json: terminal.JsonFlag = False,
) -> None:
    """Measure accuracy and speed beside their baselines. Run it on a quiet machine."""
    result = run(groups or Group, Scope(quick, out), show=not as_json)
    if as_json:
        terminal.print_json(result)
