"""`ilstd bench`: accuracy and speed, beside baselines that are measured in the same run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.extras import MissingExtra
from ilstd_lab import terminal
from ilstd_lab.bench import run
from ilstd_lab.bench.figures import Scope
from ilstd_lab.bench.run import Group


def command(
    groups: Annotated[
        list[Group] | None, typer.Argument(help="What to measure. Default: all.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small workloads, too short to judge by.")
    ] = False,
    out: Annotated[
        Path, typer.Option(help="For the JSON, the plot and the server's files.")
    ] = Path("ilstd-bench"),
    as_json: terminal.JsonFlag = False,
) -> None:
    """Measure accuracy and speed beside their baselines. Run it on a quiet machine."""
    out.mkdir(parents=True, exist_ok=True)
    scope = Scope(quick, out)
    result: dict[str, Any] = {"machine": run.machine(), "quick": quick, "figures": []}
    for group in dict.fromkeys(groups or Group):
        figures = run.measure(group, scope)
        result["figures"] += [{"group": group.value, **asdict(f), "met": f.met} for f in figures]
        (out / "bench.json").write_text(json.dumps(result, indent=2))
        if not as_json:
            verdicts = {True: "met", False: "MISSED", None: ""}
            rows = [
                (f.measure, f.value, f.unit, f.target, verdicts[f.met], f.detail) for f in figures
            ]
            terminal.console.print(
                terminal.table([group.value, "value", "", "target", "", ""], rows)
            )
    if Group.KERNEL in (groups or Group):
        try:
            typer.echo(f"Plot: {run.draw(scope)}", err=True)
        except MissingExtra as error:
            typer.echo(f"No plot: {error}", err=True)
    if as_json:
        terminal.print_json(result)
