"""`ilstd reproduce`: the papers' experiments."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ilstd_lab.terminal import JsonFlag, print_json


def command(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(
            help="Any of boyan, conference, mountain-car, timing, steepest, traces, selection, "
            "batch and control. By default, all.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="Where plots, their data and the summary go.")] = Path(
        "ilstd-results"
    ),
    quick: Annotated[
        bool, typer.Option("--quick", help="4 runs of 500 episodes, in place of 30 of 1,000.")
    ] = False,
    grid: Annotated[
        bool,
        typer.Option("--grid", help="Search for each α₀ and N₀, in place of using Appendix A's."),
    ] = False,
    runs: Annotated[int | None, typer.Option(min=2, max=1000, help="Runs of each method.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the trajectories.")] = 0,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Worker processes. By default, one per core.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the papers' experiments, and check their claims."""
    # Loaded here, as they would slow `ilstd --help`.
    from ilstd_lab.reproduce import measuring, run, summary  # noqa: PLC0415

    scale = measuring.QUICK if quick else measuring.Scale()
    scale = replace(scale, runs=runs or scale.runs, seed=seed)
    result = run.run(experiments or [], scale, out, grid=grid, jobs=jobs or _cores())
    if as_json:
        print_json(result)
    else:
        summary.show(result, out)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
