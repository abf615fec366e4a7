"""`ilstd reproduce`, run as a user runs it."""

import csv
import json
import math
import os
import subprocess
import sys
from collections import defaultdict

import pytest

from ilstd_lab.reproduce.experiments import EXPERIMENTS


def reproduce(folder, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_BOUNDSCHECK"}
    command = [sys.executable, "-m", "ilstd_cli", "reproduce", *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def check_table(path):
    methods = defaultdict(set)
    for row in rows_of(path):
        methods[row["panel"], row["x_label"], row["y_label"]].add(row["method"])
        if row["diverged"] == row["runs"]:
            assert row["mean"] == row["low"] == row["high"] == "", path.name
        else:
            low, mean, high = (float(row[name]) for name in ("low", "mean", "high"))
            assert 0 < low * (1 - 1e-9) < mean < high * (1 + 1e-9) < math.inf, path.name
    assert methods, path.name
    assert all("untuned default" in shown for shown in methods.values()), path.name


@pytest.mark.soak
def test_a_quick_run_writes_every_figure_and_supports_the_main_claims(tmp_path):
    done = reproduce(tmp_path, "--quick", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    summary, out = json.loads(done.stdout), tmp_path / "ilstd-results"
    assert summary == json.loads((out / "summary.json").read_text(encoding="utf-8"))
    assert sorted(summary["files"]) == sorted(path.name for path in out.iterdir())
    assert {claim["experiment"] for claim in summary["claims"]} == set(EXPERIMENTS)

    page, pictures = (out / "summary.md").read_text(encoding="utf-8"), list(out.glob("*.png"))
    assert len(pictures) >= len(EXPERIMENTS)
    for picture in pictures:
        assert picture.read_bytes().startswith(b"\x89PNG")
        assert f"({picture.name})" in page
        check_table(picture.with_suffix(".csv"))
    assert all(claim["statement"] in page for claim in summary["claims"])

    error = {
        row["method"]: float(row["mean"])
        for row in rows_of(out / "boyan.csv")
        if row["panel"] == "Boyan chain, 100 features" and row["x"] == "500"
    }
    assert max(error["iLSTD"], error["untuned default"]) < 1.5 * error["LSTD"]
    assert error["TD"] > 10 * error["iLSTD"]
    (behind,) = [claim for claim in summary["claims"] if "far behind" in claim["statement"]]
    assert behind["verdict"] == "holds"
    assert behind["cases"][0]["ratio"] == pytest.approx(error["TD"] / error["iLSTD"])

    hard = {m["method"]: m for m in summary["methods"] if m["problem"] == "hard"}
    for metric in ("rmse", "loss"):
        assert hard["LSTD"][metric] < hard["iLSTD"][metric] < hard["TD"][metric]


@pytest.mark.soak
def test_the_grid_search_s_winners_are_what_is_run(tmp_path):
    done = reproduce(tmp_path, "boyan", "--quick", "--grid", "--runs", "2", "--out", "a/b")
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 runs of 500 episodes, with α₀ and N₀ from the grid search" in done.stdout
    out = tmp_path / "a" / "b"
    drawn = {path.stem for path in out.glob("*.png")}
    assert drawn == {"boyan", "grid-small", "grid-medium", "grid-large"}

    check_table(out / "grid-large.csv")
    tried = [row for row in rows_of(out / "grid-large.csv") if row["method"] == "TD"]
    assert len(tried) == 9
    best = min(tried, key=lambda row: float(row["mean"]))
    methods = json.loads((out / "summary.json").read_text(encoding="utf-8"))["methods"]
    (used,) = [m for m in methods if (m["problem"], m["method"]) == ("large", "TD")]
    assert [used["alpha0"], used["n0"]] == [float(part) for part in best["x"].split()]


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(["boyen"], "try boyan"), (["--runs", "1"], "--runs"), (["--out", "taken"], "taken")],
)
def test_a_mistake_is_one_line_before_any_work(tmp_path, arguments, advice):
    (tmp_path / "taken").touch()
    done = reproduce(tmp_path, *arguments)
    assert done.returncode
    assert advice in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_the_help_names_every_experiment(tmp_path):
    text = "".join(reproduce(tmp_path, "--help").stdout.split())
    assert all(name in text for name in EXPERIMENTS)
