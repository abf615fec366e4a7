"""The command's options."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.logs import replay
from ilstd.logs.options import Ending, Format
from ilstd_cli import remote, showing
from ilstd_cli.replay import report
from ilstd_core.estimates import DEFAULT_LEVEL
from ilstd_lab.terminal import JsonFlag

# Every other parameter is an option of `ilstd.logs.replay`, under the same name.
_OF_THE_COMMAND = ("files", "tls", "tls_ca", "as_json")


def _option(name: str, metavar: str | None, text: str, **rest: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **rest)


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="CSV, JSON Lines, Parquet, Excel, HDF5 or .npz files in order, a folder, or - "
            "for standard input.",
        ),
    ],
    predict: Annotated[
        list[str] | None,
        _option("--predict", "A,B", "Predict each of these columns over the horizon. Repeatable."),
    ] = None,
    reward: Annotated[
        list[str] | None,
        _option("--reward", "COLUMN", "The reward for the step out of each row. Repeatable."),
    ] = None,
    gamma: Annotated[list[float] | None, _option("--gamma", "G", "The discount γ.")] = None,
    horizon: Annotated[
        list[str] | None,
        _option("--horizon", "DURATION", "With --time, discount by time: such as 10min or 6h."),
    ] = None,
    observe: Annotated[
        list[str] | None,
        _option(
            "--observe",
            "A,B,C",
            "The state's columns. A,...,Z takes those between too. Default: every usable one.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, _option("--ignore", "A,B", "Do not observe these columns.")
    ] = None,
    labels: Annotated[
        list[str] | None, _option("--labels", "A,B", "These columns' numbers are labels.")
    ] = None,
    time: Annotated[
        list[str] | None,
        _option("--time", "COLUMN", "Order the rows by this, or by DATE,TIME, and cut at gaps."),
    ] = None,
    time_format: Annotated[
        str | None,
        _option("--time-format", "FORMAT", "Such as '%d/%m/%Y %H:%M', or a unit such as ms."),
    ] = None,
    max_gap: Annotated[
        str | None,
        _option("--max-gap", "DURATION", "A longer step is a gap. Default: ten usual steps."),
    ] = None,
    long: Annotated[
        list[str] | None,
        _option("--long", "SENSOR,VALUE", "With --time, each row is one sensor's reading."),
    ] = None,
    every: Annotated[
        str | None,
        _option("--every", "DURATION", "With --long, make one row of each such period."),
    ] = None,
    reward_on_arrival: Annotated[
        bool,
        _option("--reward-on-arrival", None, "Reward, flags and ratio are of the step into a row."),
    ] = False,
    episode: Annotated[
        str | None,
        _option("--episode", "COLUMN", "Names each row's episode or machine. They may interleave."),
    ] = None,
    step: Annotated[
        str | None,
        _option(
            "--step", "COLUMN", "Counts each episode's steps. It shows starts, order and gaps."
        ),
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
    action: Annotated[
        list[str] | None,
        _option(
            "--action",
            "COLUMN",
            "The action taken, to evaluate --policy. Discrete ones count from 0.",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        _option(
            "--policy", "A,B", "The evaluated policy's probability of each action, or its action."
        ),
    ] = None,
    probability: Annotated[
        str | None,
        _option("--probability", "COLUMN", "The acting policy's probability of the action taken."),
    ] = None,
    continuous: Annotated[
        bool,
        _option(
            "--continuous", None, "Actions are real numbers, with a column for each dimension."
        ),
    ] = False,
    lam: Annotated[
        float | None, _option("--lam", "L", "The trace decay λ. Default: 0.9, or 0 with tiles.")
    ] = None,
    half_life: Annotated[
        float | None, _option("--half-life", "STEPS", "Forget, with this half-life.")
    ] = None,
    tilings: Annotated[
        int | None, _option("--tilings", "N", "Use tiles, with N shifted grids. Default: 8.", min=1)
    ] = None,
    bins: Annotated[
        int | None, _option("--bins", "N", "Use tiles, N across each range. Default: 8.", min=1)
    ] = None,
    group: Annotated[
        list[str] | None,
        _option(
            "--group",
            "A,B",
            "Use tiles: these columns together, and those in no group alone. Repeatable. Default: "
            "up to four columns form one group.",
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        _option("--predictions", "OUT.csv", "Write each row's value, return, ranges and surprise."),
    ] = None,
    plot: Annotated[
        Path | None, _option("--plot", "OUT.png", "Plot the predictions and their errors.")
    ] = None,
    level: showing.Level = DEFAULT_LEVEL,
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
    format: Annotated[
        Format | None, _option("--format", None, "Default: by the file's extension, else csv.")
    ] = None,
    delimiter: Annotated[
        str | None,
        _option("--delimiter", "CHAR", "Or whitespace. Default: whichever of , ; | and tab fits."),
    ] = None,
    decimal_comma: Annotated[
        bool, _option("--decimal-comma", None, "Numbers are written as 1,5.")
    ] = False,
    skip_lines: Annotated[
        int | None, _option("--skip-lines", "N", "Lines above the header.", min=0)
    ] = None,
    skip_after_header: Annotated[
        int | None,
        _option("--skip-after-header", "N", "Lines below the header, such as units.", min=0),
    ] = None,
    short_rows: Annotated[
        bool, _option("--short-rows", None, "The cells that a row lacks at its end are empty.")
    ] = False,
    no_header: Annotated[
        bool, _option("--no-header", None, "Name the columns 1, 2, 3 and so on.")
    ] = False,
    encoding: Annotated[
        str, _option("--encoding", "NAME", "Such as cp1252 or utf-16. Default: utf-8.")
    ] = "utf-8",
    sheet: Annotated[
        str | None, _option("--sheet", "NAME", "A workbook's sheet. Default: the first.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        _option("--missing", "MARK", "Stands for a missing cell, such as -200 or ?. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn from a log file, and score the predictions against what happened."""
    options = {name: value for name, value in locals().items() if name not in _OF_THE_COMMAND}
    with ExitStack() as stack:
        if server is not None and session is not None and load is None:
            options["server"] = stack.enter_context(remote.connect(server, tls, tls_ca))
        progress = stack.enter_context(report.progress())
        result = replay(files, progress=progress, intervals=bool(predictions or plot), **options)
    report.show(result, as_json=as_json)
