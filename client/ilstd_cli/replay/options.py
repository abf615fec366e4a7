"""The command's options."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.logs.pipeline import replay
from ilstd.logs.request import (
    Destination,
    Encoding,
    Ending,
    Format,
    Layout,
    Outputs,
    Source,
    format_of,
)
from ilstd_cli import remote
from ilstd_cli.replay import report
from ilstd_lab.terminal import JsonFlag


def _option(name: str, metavar: str | None, text: str, **rest: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **rest)


def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet, in time order.")
    ],
    observe: Annotated[
        list[str],
        _option("--observe", "A,B,C", "The state's columns. A,...,Z takes those between too."),
    ],
    gamma: Annotated[float, _option("--gamma", "G", "The discount γ.")],
    predict: Annotated[
        str | None,
        _option("--predict", "COLUMN", "Make the reward (1 − γ) × this column's next value."),
    ] = None,
    reward: Annotated[
        str | None, _option("--reward", "COLUMN", "The reward for the step out of each row.")
    ] = None,
    reward_on_arrival: Annotated[
        bool,
        _option("--reward-on-arrival", None, "Reward, flags and ratio are of the step into a row."),
    ] = False,
    episode: Annotated[
        str | None,
        _option("--episode", "COLUMN", "Names each row's episode or machine. They may interleave."),
    ] = None,
    terminated: Annotated[
        str | None, _option("--terminated", "COLUMN", "True where an episode ends for good.")
    ] = None,
    truncated: Annotated[
        str | None, _option("--truncated", "COLUMN", "True where an episode is cut short.")
    ] = None,
    ends: Annotated[
        Ending | None,
        _option(
            "--ends",
            None,
            "How unflagged episodes end. Default: terminated with --episode and --reward but no "
            "--terminated, else truncated.",
        ),
    ] = None,
    step_limit: Annotated[
        int | None, _option("--step-limit", "N", "Episodes of N steps were cut short.", min=1)
    ] = None,
    ratio: Annotated[
        str | None, _option("--ratio", "COLUMN", "Each step's importance ratio ρ.")
    ] = None,
    lam: Annotated[float | None, _option("--lam", "L", "The trace decay λ. Default: 0.")] = None,
    half_life: Annotated[
        float | None, _option("--half-life", "STEPS", "Forget, with this half-life.")
    ] = None,
    tilings: Annotated[
        int | None, _option("--tilings", "N", "Shifted grids. Default: 8.", min=1)
    ] = None,
    bins: Annotated[
        int | None, _option("--bins", "N", "Tiles across a column's range. Default: 8.", min=1)
    ] = None,
    group: Annotated[
        list[str] | None,
        _option(
            "--group",
            "A,B",
            "Tile these together, and columns in no group alone. Repeatable. Default: up to four "
            "columns form one group.",
        ),
    ] = None,
    predictions: Annotated[
        Path | None, _option("--predictions", "OUT.csv", "Write each row's value and return.")
    ] = None,
    plot: Annotated[
        Path | None, _option("--plot", "OUT.png", "Plot the predictions and their errors.")
    ] = None,
    save: Annotated[Path | None, _option("--save", "OUT.npz", "Save what was learnt.")] = None,
    load: Annotated[Path | None, _option("--load", "IN.npz", "Go on from a saved file.")] = None,
    server: Annotated[
        str | None, _option("--server", "HOST:PORT", "Learn on this server, not in this process.")
    ] = None,
    session: Annotated[
        str | None, _option("--session", "NAME", "The server's session, created if need be.")
    ] = None,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    kind: Annotated[
        Format | None, _option("--format", None, "Default: by the file's extension, else csv.")
    ] = None,
    delimiter: Annotated[
        str | None, _option("--delimiter", "CHAR", "Default: whichever of , ; | and tab fits.")
    ] = None,
    decimal_comma: Annotated[
        bool, _option("--decimal-comma", None, "Numbers are written as 1,5.")
    ] = False,
    skip_lines: Annotated[
        int | None, _option("--skip-lines", "N", "Lines above the header.", min=0)
    ] = None,
    encoding: Annotated[Encoding, _option("--encoding", None, "Default: utf-8.")] = Encoding.UTF_8,
    as_json: JsonFlag = False,
) -> None:
    """Learn from a log file, and score the predictions against what happened."""
    layout = Layout(
        observe=observe,
        groups=group or [],
        predict=predict,
        reward=reward,
        reward_on_arrival=reward_on_arrival,
        episode=episode,
        terminated=terminated,
        truncated=truncated,
        ratio=ratio,
        ends=ends,
        step_limit=step_limit,
        gamma=gamma,
    )
    separator = "\t" if delimiter == "\\t" else delimiter
    source = Source(file, kind or format_of(file), separator, decimal_comma, skip_lines, encoding)
    settings = {"lam": lam, "half_life": half_life, "tilings": tilings, "bins": bins}
    destination = Destination(
        settings, load, server, session, lambda address: remote.connect(address, tls, tls_ca)
    )
    with report.progress() as progress:
        result = replay(source, layout, destination, Outputs(predictions, plot, save), progress)
    report.show(result, layout, as_json=as_json)
