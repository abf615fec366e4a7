"""However a log is written, `ilstd replay` gives the clean file's result or names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ilstd
import ilstd.logs
from ilstd.logs.reading import arrays, database, table
from tests.support.replaying import refusal, replay, saved, waves, write_log

OPTIONS = "--predict x --gamma 0.5 --tilings 4"
HEADER = ["x", "y", "place"]
ROWS = [(x, y, "Zürich") for x, y in waves(40).tolist()]
CLEAN = "".join(f"{x},{y},{place}\n" for x, y, place in [HEADER, *ROWS])
LINES = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def with_line(number, line):
    return "".join([*LINES[: number - 1], line + "\n", *LINES[number - 1 :]])


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", content)
    return packed.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(table, **options):
    pq.write_table(table, content := io.BytesIO(), **options)
    return content.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.fixture(scope="module")
def same_as_clean(tmp_path_factory):
    clean = replay(saved(tmp_path_factory.mktemp("clean") / "log.csv", CLEAN), OPTIONS)
    assert clean.result["columns"] == ["x", "y"]

    def check(replayed):
        assert replayed.result["rmse"] == clean.result["rmse"]
        np.testing.assert_array_equal(replayed.values, clean.values)

    return check


READABLE = {
    "semicolons": (CLEAN.replace(",", ";"), ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "spaces": (CLEAN.replace(",", " "), "--delimiter= "),
    "aligned": (
        "".join(f" {x:>9} \t{y:<9}  {place}  \n" for x, y, place in [HEADER, *ROWS]),
        "--delimiter=whitespace",
    ),
    "savetxt": ("# " + CLEAN.replace(",", " "), "--delimiter=whitespace"),
    "decimal commas": (EUROPEAN, "--decimal-comma"),
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 9).replace("h\n", "h\r", 9), ""),
    "blank rows": ("\n,,\n" + with_line(5, "\n,,\n \t ") + "\n\n", ""),
    "repeated header": (with_line(20, "x,y,place"), ""),
    "trailing separators": (CLEAN.replace("\n", ",\n"), ""),
    "trailing separators below the header": (CLEAN.replace("h\n", "h,\n"), ""),
    "unnamed column": ("".join(f"{at * at or ''},{line}" for at, line in enumerate(LINES)), ""),
    "title": ("Monday's run\n\n" + CLEAN, "--skip-lines=2"),
    "header case": (CLEAN.replace("x,y", "X , Y"), ""),
    "padded cells": (CLEAN.replace(",", " , "), ""),
    "quoted cells": (CLEAN.replace("Zürich", '"a, ""b""\nc"'), ""),
    "latin-1": (CLEAN.encode("latin-1"), "--encoding=latin-1"),
    "cp1252": (CLEAN.replace("ü", "€").encode("cp1252"), "--encoding=cp1252"),
    "shift_jis": (CLEAN.replace("ü", "表").encode("shift_jis"), "--encoding=shift_jis"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding=utf-16"),
    "big-endian utf-16": (("\ufeff" + CLEAN).encode("utf-16-be"), "--encoding=utf-16"),
    "utf-16 with no mark": (CLEAN.encode("utf-16-be"), "--encoding=utf-16-be"),
}


@pytest.mark.parametrize("form", READABLE)
def test_a_csv_saved_another_way_gives_the_same_result(tmp_path, same_as_clean, form):
    content, option = READABLE[form]
    same_as_clean(replay(saved(tmp_path / "log.csv", content), OPTIONS, *filter(None, [option])))


FORMATS = {
    "log.jsonl": lambda: "".join(json.dumps(record) + "\n" for record in RECORDS),
    "log.json": lambda: json.dumps(RECORDS, indent=2),
    "log.parquet": lambda: parquet(pa.Table.from_pylist(RECORDS), row_group_size=7),
    "log.xlsx": lambda: workbook(data=[HEADER, *ROWS]),
    **{
        f"log.csv.{end}": lambda pack=pack: pack(CLEAN.encode())
        for end, pack in COMPRESSORS.items()
    },
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_give_the_same_result(tmp_path, same_as_clean, name):
    same_as_clean(replay(saved(tmp_path / name, FORMATS[name]()), OPTIONS))


def test_the_format_may_be_given(tmp_path, same_as_clean):
    log = saved(tmp_path / "log.txt", FORMATS["log.jsonl"]())
    same_as_clean(replay(log, OPTIONS, "--format", "jsonl"))


def test_without_a_header_the_columns_are_numbered(tmp_path, same_as_clean):
    log = saved(tmp_path / "log.csv", "".join(LINES[1:]))
    assert "--no-header" in refusal(log, OPTIONS)
    same_as_clean(replay(log, OPTIONS.replace("x", "1"), "--no-header"))


def test_a_workbook_has_sheets_and_may_have_a_title(tmp_path, same_as_clean):
    log = saved(
        tmp_path / "log.xlsx", workbook(about=[["Hello"]], data=[[], ["Run"], HEADER, *ROWS])
    )
    same_as_clean(replay(log, OPTIONS, "--sheet", "data", "--skip-lines", "2"))
    assert "only 'about', 'data'" in refusal(log, OPTIONS, "--sheet", "other")
    assert "--sheet" in refusal(log, OPTIONS)


def test_several_files_or_a_folder_are_read_in_order(tmp_path, same_as_clean):
    (folder := tmp_path / "parts").mkdir()
    saved(folder / "README.md", "About these files")
    first = saved(folder / "day2.csv", "".join(LINES[:15]))
    second = write_log(folder / "day10.csv", HEADER[::-1], [row[::-1] for row in ROWS[14:]])
    same_as_clean(replay(folder, OPTIONS))
    same_as_clean(replay(first, OPTIONS, second))
    other = saved(tmp_path / "other.csv", "x,z\n1,2\n")
    assert "not parts of one log" in refusal(first, OPTIONS, other)


def test_standard_input_is_read(tmp_path, same_as_clean, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    same_as_clean(replay(type(tmp_path)("-"), OPTIONS))


REFUSED = {
    "title": ("Monday's run\n" + CLEAN, ["--skip-lines 1"]),
    "padded title": ("Monday's run,,\n" + CLEAN, ["no column 'x'", "Monday", "--skip-lines"]),
    "decimal commas": (EUROPEAN, ["line 2", "'0,0063'", "--decimal-comma"]),
    "aligned": (CLEAN.replace(",", "   "), ["--delimiter whitespace"]),
    "unknown column": (CLEAN.replace("x,y", "w,z"), ["no column 'x'", "'w', 'z', 'place'"]),
    "repeated column": (CLEAN.replace("place", "x"), ["'x' could be column 1 or 3"]),
    "text": ("\n" + with_line(9, "\n,,\n1,oops,a"), ["line 12", "'y' is 'oops'", "--missing"]),
    "infinity": (with_line(3, "inf,1,a"), ["line 3", "not a finite number"]),
    "huge": (with_line(3, "1e200,1,a"), ["line 3", "beyond ±1e+12"]),
    "short row": (with_line(7, "1,2"), ["line 7", "fewer cells"]),
    "long row": (with_line(7, "1,5,2,5,a"), ["line 7", "more cells"]),
    "open quote": (with_line(20, '1,2,"open'), ["line 20", "quote"]),
    "latin-1": (CLEAN.encode("latin-1"), ["line 2", "--encoding"]),
    "utf-16": (CLEAN.encode("utf-16"), ["--encoding"]),
    "empty column": ("x,y\n,1\n,2\n", ["'x' is empty in every row"]),
    "one row": ("x,y\n1,2\n", ["no step to learn from"]),
    "totals": (CLEAN + "9,9,Total\n", ["line 42", "totals"]),
    "no rows": ("x,y\n", ["has no rows"]),
    "nothing": ("", ["is empty"]),
    "too wide": ("x" + ",c" * table.MAX_COLUMNS + "\n", ["limit of 16,384"]),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_csv_that_cannot_be_trusted_is_refused_with_its_cause(tmp_path, form):
    content, causes = REFUSED[form]
    out = tmp_path / "out.csv"
    message = refusal(saved(tmp_path / "log.csv", content), OPTIONS, "--predictions", out)
    assert all(cause in message for cause in causes), message
    assert not out.exists()


def test_a_point_is_ambiguous_among_decimal_commas(tmp_path):
    log = saved(tmp_path / "log.csv", EUROPEAN + "1.234;1;a\n")
    assert "line 42: 'x' is '1.234'" in refusal(log, OPTIONS, "--decimal-comma")


def assert_refused_with_nothing_learnt(log):
    evaluator = ilstd.Evaluator(gamma=0.5)
    with pytest.raises(ilstd.InvalidInput, match=r"damaged|cut short"):
        ilstd.logs.replay(log, predict="x", gamma=0.5, load=evaluator)
    assert evaluator.stats().steps == 0


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "log.jsonl"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    content = FORMATS[name]()
    for lost in (1, 3, len(content) // 2):
        assert_refused_with_nothing_learnt(saved(tmp_path / name, content[:-lost]))


def test_a_long_zstandard_file_that_is_cut_is_refused(tmp_path):
    content = COMPRESSORS["zst"](write_log(tmp_path / "a", "xy", waves(30_000)).read_bytes())
    assert_refused_with_nothing_learnt(saved(tmp_path / "a.csv.zst", content[: len(content) // 2]))


def test_one_changed_digit_fails_the_checksum(tmp_path):
    packed = gzip.compress(CLEAN.encode(), 0).replace(b"0.0063", b"0.0064")
    assert_refused_with_nothing_learnt(saved(tmp_path / "log.csv.gz", packed))
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pages = parquet(pa.Table.from_pylist(RECORDS), **plain)
    spoilt = pages.replace(np.float64(0.0063).tobytes(), np.float64(0.0064).tobytes())
    assert_refused_with_nothing_learnt(saved(tmp_path / "log.parquet", spoilt))


def test_one_large_row_group_of_parquet_is_read_in_pieces(tmp_path, monkeypatch):
    cells = np.random.default_rng(0).random((4, 500_000))
    columns = pa.table(list(cells), names=[f"c{at}" for at in range(4)])
    log = saved(tmp_path / "log.parquet", parquet(columns, use_dictionary=False))
    before, held = pa.total_allocated_bytes(), []
    monkeypatch.setattr(
        table.Table, "add", lambda *_: held.append(pa.total_allocated_bytes() - before)
    )
    with log.open("rb") as file, database.scratch() as scratch:
        arrays.read_parquet(table.Table(scratch, None, []), file, "log")
    assert max(held) < cells.nbytes / 2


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


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.timestamp("ns", "UTC"), pa.int64()])
def test_episodes_may_be_named_by_nanosecond_times(tmp_path, kind):
    starts = pa.array([1_700_000_000_000_000_000 + row // 10 for row in range(40)], kind)
    log = saved(
        tmp_path / "log.pq", parquet(pa.Table.from_pylist(RECORDS).append_column("e", starts))
    )
    assert replay(log, OPTIONS, "--episode", "e").result["episodes"]["truncated"] == 4


def test_late_rows_may_differ_from_all_before_them(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BLOCK_ROWS", 100)
    lines = '{"x": 1, "y": 0}\n' * 250 + '{"x": 1.25, "y": 0, "done": true}\n'
    result = replay(saved(tmp_path / "log.jsonl", lines), OPTIONS, "--terminated", "done").result
    assert (result["ranges"]["x"], result["episodes"]["terminated"]) == ([1, 1.25], 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.jsonl", '{"x": 1, "y": 2}\n{"x": oops\n', "not valid JSON Lines"),
        ("log.jsonl", '{"x": 1, "y": 2}\n\n{"x": [1,2]}\n', "both lists and single values"),
        ("log.parquet", CLEAN, "not valid Parquet"),
        ("log.xlsx", CLEAN, "not a valid workbook"),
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
    same_as_clean(replay(log, "--gamma 0.5 --tilings 4", *columns))


@pytest.mark.parametrize("option", ["--predictions", "--save", "--plot"])
def test_no_output_may_overwrite_the_log(tmp_path, option):
    log = saved(tmp_path / "log.csv", CLEAN)
    (tmp_path / "soft.png").symlink_to(log)
    (tmp_path / "hard.png").hardlink_to(log)
    for name in ("log.csv", "soft.png", "hard.png"):
        assert f"{option} would overwrite the log" in refusal(log, OPTIONS, option, tmp_path / name)
    assert log.read_text(encoding="utf-8") == CLEAN


def test_a_missing_file_or_an_empty_folder_is_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "log.csv", OPTIONS)
    assert "has no files" in refusal(tmp_path, OPTIONS)


def test_rows_that_r_numbered_are_read_under_their_own_names(tmp_path):
    rows = [f'"{number + 140}",{x},{y}\n' for number, (x, y) in enumerate(waves(20))]
    log = saved(tmp_path / "log.csv", '"x","y"\n' + "".join(rows))
    ranges = ilstd.logs.replay(log, predict="x", gamma=0.5, bins=2).ranges
    assert ranges == {name: (min(c), max(c)) for name, c in zip("xy", waves(20).T, strict=True)}


def test_a_data_sets_folder_of_descriptions_is_passed_over(tmp_path):
    for name in ("data", "meta"):
        (tmp_path / name).mkdir()
    write_log(tmp_path / "data/log.csv", "xy", waves(20).tolist())
    saved(tmp_path / "meta/episodes.jsonl", '{"x": 1, "length": 20}\n')
    result = ilstd.logs.replay(tmp_path, predict="x", gamma=0.5, bins=2)
    assert result.rows == 20
    assert "episodes.jsonl" in result.notes[0]


@pytest.mark.slow
def test_an_output_that_takes_only_ascii_gets_the_whole_report(tmp_path):
    log = write_log(tmp_path / "log.csv", ["t", "é", "γ"], np.c_[np.arange(20), waves(20)].tolist())
    command = [sys.executable, "-m", "ilstd_cli", "replay", log, "--predict=é,γ", "--gamma=0.5"]
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"of \u03b3" in subprocess.check_output([*command, "--bins=2"], env=plain)


@pytest.mark.parametrize(
    ("head", "option"),
    [("x,y\nm,m/s\n1,\n", "--skip-after-header=1"), ("x,y\n1\n", "--short-rows")],
)
def test_units_and_short_rows_are_read_with_the_option_that_is_named(tmp_path, head, option):
    body, options = "".join(f"{x},{y}\n" for x, y in waves(20)), "--predict x --gamma 0.5 --bins 2"
    log = saved(tmp_path / "log.csv", head + body)
    clean = replay(saved(tmp_path / "clean.csv", "x,y\n1,\n" + body), options)
    assert option.partition("=")[0] in refusal(log, options)
    np.testing.assert_equal(tuple(replay(log, options, option)), tuple(clean))


def test_partitioned_parquet_keeps_the_columns_in_its_folders_names(tmp_path):
    machines = pa.array(["a/b", "c"]).take(np.arange(40) // 20)
    pq.write_to_dataset(pa.Table.from_pylist(RECORDS).append_column("m", machines), tmp_path, ["m"])
    result = ilstd.logs.replay(tmp_path, predict="x", gamma=0.5, bins=2, episode="m")
    assert result.steps == 38
    (tmp_path / "_delta_log").mkdir()
    assert "Delta table" in refusal(tmp_path, OPTIONS)


def test_no_table_in_a_folder_is_passed_over_in_silence(tmp_path):
    for name in ("day1.csv", "license_usage.csv", "_day2.csv", "day3.txt"):
        saved(tmp_path / name, CLEAN)
    result = ilstd.logs.replay(tmp_path, predict="x", gamma=0.5, bins=2)
    assert (result.rows, result.notes[0]) == (80, "did not read '_day2.csv', 'day3.txt'.")


def test_an_error_cell_in_a_workbook_is_refused(tmp_path):
    log = saved(tmp_path / "log.xlsx", workbook(data=[HEADER, *ROWS, [1, "#DIV/0!", "a"]]))
    assert "row 42: 'y' is '#DIV/0!'" in refusal(log, OPTIONS)


def test_labels_that_python_would_read_as_one_number_stay_apart():
    table = {"x": waves(40)[:, 0], "e": ["1_2"] * 20 + ["12"] * 20}
    assert ilstd.logs.replay(table, predict="x", gamma=0.5, bins=2, episode="e").steps == 38


def test_reading_changes_no_setting_of_the_process_and_fetches_no_extension(tmp_path):
    before = csv.field_size_limit(), np.geterr(), list(warnings.filters), dict(os.environ)
    replay(saved(tmp_path / "log.csv", CLEAN), OPTIONS)
    assert (csv.field_size_limit(), np.geterr(), warnings.filters, os.environ) == before
    with database.scratch() as scratch:
        fetches = "FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert scratch.run(f"SELECT value {fetches}") == [("false",)] * 2


@pytest.mark.parametrize(("line", "cause"), [("1,2", "has fewer"), ('1,2,"open', "has over")])
def test_a_fault_in_one_of_many_files_is_named_by_its_own_line(tmp_path, line, cause):
    for day in range(3):
        saved(tmp_path / f"day{day}.csv", with_line(7, line) if day == 1 else CLEAN)
    assert f"day1.csv, line 7 {cause}" in refusal(tmp_path, OPTIONS)
