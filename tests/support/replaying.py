"""Running `ilstd replay` in this process, on logs that a test makes up."""

import contextlib
import csv
import io
import json
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from ilstd_cli.main import main


class Replayed(NamedTuple):
    result: dict
    values: np.ndarray
    returns: np.ndarray
    notes: str


def run(*arguments):
    """The exit status, output and errors of the command."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ilstd", "replay", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    return exited.value.code or 0, out.getvalue(), err.getvalue()


def replay(log, options, *more):
    out = log.parent / "predictions.out"
    status, printed, notes = run(log, *options.split(), *more, "--json", "--predictions", out)
    assert status == 0, notes
    with out.open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(int(row["row"]) for row in rows) == list(range(1, len(rows) + 1))
    columns = (
        np.array([float(row[name] or "nan") for row in rows]) for name in ("value", "return")
    )
    return Replayed(json.loads(printed), *columns, notes)


def refusal(log, options, *more):
    status, printed, message = run(log, *options.split(), *more)
    assert (status != 0, printed, message.count("\n")) == (True, "", 1), message
    return message


def write_log(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    return path


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def waves(count, seed=0):
    """Rows of a noisy sine and cosine: the second tells where the first is heading."""
    angles = 0.3 * np.arange(count)
    noise = np.random.default_rng(seed).normal(0, 0.05, (count, 2))
    return (np.column_stack([np.sin(angles), np.cos(angles)]) + noise).round(4)
