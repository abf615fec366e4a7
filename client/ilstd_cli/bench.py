"""`ilstd bench`: accuracy and speed, beside baselines that are measured in the same run."""

import importlib
import json
import os
import platform
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.extras import MissingExtra
from ilstd_lab import terminal
from ilstd_lab.bench.figures import Figure, Scope

_PICTURE = "error-by-cpu-time.png"


class Group(StrEnum):
    """Each is a module of `ilstd_lab.bench` with a function `measure`."""

    ACCURACY = "accuracy"
    KERNEL = "kernel"
    SERVICE = "service"
    ENDURANCE = "endurance"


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
    machine = {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    result: dict[str, Any] = {"machine": machine, "quick": quick, "figures": []}
    importlib.import_module("ilstd_core.warmup").warm_up()
    for group in dict.fromkeys(groups or Group):
        figures = _measure(group, scope)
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
            importlib.import_module("ilstd_lab.bench.curves").draw(scope, out / _PICTURE)
            typer.echo(f"Plot: {out / _PICTURE}", err=True)
        except MissingExtra as error:
            typer.echo(f"No plot: {error}", err=True)
    if as_json:
        terminal.print_json(result)


def _measure(group: Group, scope: Scope) -> list[Figure]:
    figures = []
    with terminal.progress() as progress:
        task = progress.add_task(group.value, total=None)
        for figure in importlib.import_module(f"ilstd_lab.bench.{group.value}").measure(scope):
            figures.append(figure)
            progress.update(task, description=f"{group.value}: {len(figures)} measured")
    return figures
