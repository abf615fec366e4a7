"""However a log is written, `ilstd replay` gives the clean file's result or names the cause."""

import gzip
import json

import duckdb
import numpy as np
import pytest

from ilstd.logs import database
from ilstd.logs.request import Encoding, Format, Source
from tests.support.replaying import refusal, replay, waves, write_log

OPTIONS = "--observe x,y --predict x --gamma 0.5 --lam 0.5"
HEADER = ["x", "y", "place"]
ROWS = [(x, y, "Zürich") for x, y in waves(40).tolist()]
CLEAN = "".join(f"{x},{y},{place}\n" for x, y, place in [HEADER, *ROWS])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def with_line(number, line):
    lines = CLEAN.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line + "\n", *lines[number - 1 :]])


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture(scope="module")
def same_as_clean(tmp_path_factory):
    clean = replay(saved(tmp_path_factory.mktemp("clean") / "log.csv", CLEAN), OPTIONS)

    def check(replayed):
        assert replayed.result["rmse"] == clean.result["rmse"]
        np.testing.assert_array_equal(replayed.values, clean.values)

    return check


READABLE = {
    "semicolons": (CLEAN.replace(",", ";"), ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "spaces": (CLEAN.replace(",", " "), "--delimiter= "),
    "decimal commas": (EUROPEAN, "--decimal-comma"),
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "blank rows": ("\n,,\n" + with_line(5, "\n,,\n") + "\n\n", ""),
    "title": ("Monday's run\n\n" + CLEAN, "--skip-lines=2"),
    "header case": (CLEAN.replace("x,y", "X , Y"), ""),
    "padded cells": (CLEAN.replace(",", " , "), ""),
    "quoted cells": (CLEAN.replace("Zürich", '"a, ""b""\nc"'), ""),
    "latin-1": (CLEAN.encode("latin-1"), "--encoding=latin-1"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding=utf-16"),
}


@pytest.mark.parametrize("form", READABLE)
def test_a_csv_saved_another_way_gives_the_same_result(tmp_path, same_as_clean, form):
    content, option = READABLE[form]
    same_as_clean(replay(saved(tmp_path / "log.csv", content), OPTIONS, *filter(None, [option])))


def test_other_formats_give_the_same_result(tmp_path, same_as_clean):
    lines = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS)
    same_as_clean(replay(saved(tmp_path / "log.jsonl", lines), OPTIONS))
    same_as_clean(replay(saved(tmp_path / "log.txt", lines), OPTIONS, "--format", "jsonl"))
    same_as_clean(replay(saved(tmp_path / "log.csv.gz", gzip.compress(CLEAN.encode())), OPTIONS))
    (folder := tmp_path / "x=7").mkdir()  # DuckDB would take this for a column's value.
    table = duckdb.read_csv(str(saved(tmp_path / "log.csv", CLEAN)))
    table.select("{'y': [1], 'z': 2} AS nested, *").write_parquet(str(folder / "log.parquet"))
    same_as_clean(replay(folder / "log.parquet", OPTIONS))


REFUSED = {
    "title": ("Monday's run\n" + CLEAN, ["--skip-lines"]),
    "padded title": ("Monday's run,,\n" + CLEAN, ["no column 'x'", "Monday", "--skip-lines"]),
    "decimal commas": (EUROPEAN, ["line 2", "'0,0063'", "--decimal-comma"]),
    "unknown column": (CLEAN.replace("x,y", "x,z"), ["no column 'y'", "'x', 'z', 'place'"]),
    "repeated column": (CLEAN.replace("place", "y"), ["'y' could be column 2 or 3"]),
    "text": ("\n" + with_line(9, "\n,,\n1,oops,a"), ["line 12", "'y' is 'oops'"]),
    "infinity": (with_line(3, "inf,1,a"), ["line 3", "not a finite number"]),
    "huge": (with_line(3, "1e200,1,a"), ["line 3", "beyond ±1e+12"]),
    "short row": (with_line(7, "1,2"), ["line 7", "fewer cells"]),
    "long row": (with_line(7, "1,5,2,5,a"), ["line 7", "more cells"]),
    "only spaces": (with_line(7, "  "), ["line 7", "only spaces"]),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 9), ["mixed line endings"]),
    "latin-1": (CLEAN.encode("latin-1"), ["line 2", "--encoding"]),
    "empty column": ("x,y\n1,\n2,\n", ["'y' is empty in every row"]),
    "one row": ("x,y\n1,2\n", ["no step to learn from"]),
    "no rows": ("x,y\n", ["has no rows"]),
    "nothing": ("", ["is empty"]),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_csv_that_cannot_be_trusted_is_refused_with_its_cause(tmp_path, form):
    content, causes = REFUSED[form]
    out = tmp_path / "out.csv"
    message = refusal(saved(tmp_path / "log.csv", content), OPTIONS, "--predictions", out)
    assert all(cause in message for cause in causes), message
    assert not out.exists()


def test_an_open_quote_does_not_swallow_the_rows_after_it(tmp_path):
    log = saved(tmp_path / "log.csv", with_line(20, '1,2,"open'))
    assert "quote" in refusal(log, OPTIONS, "--delimiter", ",")


def test_a_point_is_ambiguous_among_decimal_commas(tmp_path):
    log = saved(tmp_path / "log.csv", EUROPEAN + "1.234;1;a\n")
    assert "line 42: 'x' is '1.234'" in refusal(log, OPTIONS, "--decimal-comma")


@pytest.mark.parametrize(
    ("option", "cell", "cause"),
    [
        ("--terminated", "2", "'c' is '2', but a flag must be"),
        ("--truncated", "maybe", "'c' is 'maybe', but a flag must be"),
        ("--ratio", "-1", "'c' is '-1', but a ratio cannot be negative"),
        ("--episode", "", "'c' is empty, but every row needs an episode"),
    ],
)
def test_a_bad_flag_ratio_or_episode_is_refused(tmp_path, option, cell, cause):
    log = write_log(tmp_path / "log.csv", "xyc", [(1, 2, 1), (2, 3, cell)])
    assert f"line 3: {cause}" in refusal(log, OPTIONS, option, "c")


def test_late_rows_may_differ_from_all_before_them(tmp_path):
    lines = '{"x": 1, "y": 0}\n' * 25_000 + '{"x": 1.25, "y": 0, "done": true}\n'
    result = replay(saved(tmp_path / "log.jsonl", lines), OPTIONS, "--terminated", "done").result
    assert (result["ranges"]["x"], result["episodes"]["terminated"]) == ([1, 1.25], 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.jsonl", '{"x": 1, "y": 2}\n{"x": oops\n', "not valid JSON Lines"),
        ("log.jsonl", '{"x": 1, "y": 2}\n\n{"x": [1,2]}\n', "line 3: 'x' is '[1,2]', not one"),
        ("log.parquet", CLEAN, "not valid Parquet"),
    ],
)
def test_other_broken_files_are_refused_with_their_cause(tmp_path, name, content, cause):
    assert cause in refusal(saved(tmp_path / name, content), OPTIONS)


@pytest.mark.parametrize("name", ['it\'s "a" log', "log[12]", "log*", "log?", "log'); --"])
def test_a_files_name_is_only_text(tmp_path, same_as_clean, name):
    saved(tmp_path / "log1.csv", "x,y,place\n5,5,a\n6,6,a\n")
    same_as_clean(replay(saved(tmp_path / f"{name}.csv", CLEAN), OPTIONS))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "names", [('a "b", c', "it's'); --"), ("*", "$.a/b~0[1]"), ("c1", "record")]
)
def test_a_columns_name_is_only_text(tmp_path, same_as_clean, suffix, names):
    rows, log = [row[:2] for row in ROWS], tmp_path / f"log.{suffix}"
    if suffix == "csv":
        write_log(log, names, rows)
    else:
        saved(log, "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows))
    columns = "--observe", names[0], "--observe", names[1], "--predict", names[0]
    same_as_clean(replay(log, "--gamma 0.5 --lam 0.5", *columns))


@pytest.mark.parametrize("option", ["--predictions", "--save", "--plot"])
def test_no_output_may_overwrite_the_log(tmp_path, option):
    log = saved(tmp_path / "log.csv", CLEAN)
    (tmp_path / "soft.png").symlink_to(log)
    (tmp_path / "hard.png").hardlink_to(log)
    for name in ("log.csv", "soft.png", "hard.png"):
        assert f"{option} would overwrite the log" in refusal(log, OPTIONS, option, tmp_path / name)
    assert log.read_text(encoding="utf-8") == CLEAN


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "log.csv", OPTIONS)
    assert "not a regular file" in refusal(tmp_path, OPTIONS)


def test_duckdb_may_neither_fetch_nor_load_extensions(tmp_path):
    source = Source(
        saved(tmp_path / "log.csv", CLEAN), Format.CSV, None, False, None, Encoding.UTF_8
    )
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    with database.connection(source, tmp_path / "spill") as connection:
        assert connection.cursor().execute(query).fetchall() == [("false",)] * 2
