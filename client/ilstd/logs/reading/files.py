"""Files, folders and pipes, read in order as one table."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from ilstd.extras import require
from ilstd.logs.options import FORMATS, Progress, flag
from ilstd.logs.reading import arrays, text
from ilstd.logs.reading.database import literal
from ilstd.logs.reading.table import FILE_BITS, Key, Table
from ilstd.logs.wording import listing
from ilstd_core.errors import InvalidInput

FORMAT_OF_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".npz"), "arrays"),
}
"""The format that a file's extension stands for."""
_UNREAD = ".arrow", ".feather", ".mat", ".npy", ".pickle", ".pkl", ".pt", ".tfrecord"
_ONLY_FOR = {
    **dict.fromkeys(("delimiter", "decimal_comma", "short_rows"), ("csv",)),
    **dict.fromkeys(("skip_lines", "skip_after_header", "no_header"), ("csv", "excel")),
    **{"encoding": ("csv", "jsonl"), "sheet": ("excel",), "format": FORMATS},
}
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.|$)|meta(data)?$", re.IGNORECASE)
# Their folders keep files that were deleted or replaced, which only their own logs tell apart.
_VERSIONED = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [each for each in archive.namelist() if not each.endswith("/")]
        names = [each for each in files if not _NOT_DATA.match(Path(each).name)]
        if len(names) != 1:
            raise InvalidInput(f"{path} holds {listing(names)}, not one file: unpack it")
        return archive.open(names[0])


# Each of these raises if its stream is cut short or fails its checksum.
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: require("pyarrow").input_stream(path.open("rb"), "zstd"),
    ".zip": _open_zip,
}


class File(NamedTuple):
    """One part of a log."""

    path: Path
    format: str
    constants: dict[Key, str]
    """The columns that its folders' names give, as in `machine=7/`."""


def find(source: Any, form: str | None, notes: list[str]) -> list[File]:
    """The files that a source names, in that format or else their own. A table has none."""
    given = source if isinstance(source, list | tuple) else [source]
    if not (given and all(isinstance(each, str | os.PathLike) for each in given)):
        return []
    # Folders that were named for all the files, such as `runs/seed=0/`, tell no rows apart.
    above = set.intersection(*({*Path(root).parts} for root in given))
    paths = (path for root in given for path in _tables(Path(root), notes))
    return [
        File(it, form or FORMAT_OF_SUFFIX.get(_suffix(it), "csv"), _hive(it, above)) for it in paths
    ]


def read(table: Table, source: Any, files: list[File], progress: Progress) -> None:
    """Fill the table from the source's files or, if it has none, from the source itself."""
    formats = {file.format for file in files}
    for name, fitting in _ONLY_FOR.items():
        if (
            table.options.has(name)
            and not formats & {*fitting}
            and (files or name != "decimal_comma")
        ):
            raise InvalidInput(f"{flag(name)} is only for files of {' or '.join(fitting)}")
    if not files:
        arrays.read_frame(table, source)
        return
    delimited, first = text.Delimited(table), None
    for file in files:
        name = "standard input" if str(file.path) == "-" else str(file.path)
        table.name = "the log" if files[1:] else name
        table.begin(f"{name}, {'line' if file.format == 'csv' else 'row'}")
        try:
            names = {key.name for key in _read(table, delimited, file, name) if key.name}
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if getattr(error, "errno", None):
                raise
            raise InvalidInput(f"{name} is damaged or cut short: {error}") from None
        first = names if first is None else first
        # A row of JSON may leave out any key.
        if names != first and not ("jsonl" in (file.format, files[0].format) and names & first):
            raise InvalidInput(
                f"{name} and {files[0].path} are not parts of one log: only one of them has "
                f"{listing(sorted(names ^ first))}"
            )
        progress("Opening", 1, len(files))
    delimited.flush()
    if formats & {"csv", "excel"}:
        text.refuse_total(table)
        table.advice = (
            "If that is not the header, pass --skip-lines N for a title above it, --no-header, "
            "or --delimiter with the separator (--delimiter whitespace for aligned columns)"
        )
    keys = {key: None for file in files for key in file.constants if key not in table.columns}
    if keys and table.rows:
        lists = {key: literal(*(file.constants.get(key, "") for file in files)) for key in keys}
        table.extend({key: f"[{it}][1 + (place >> {FILE_BITS})]" for key, it in lists.items()})


def _read(table: Table, delimited: text.Delimited, file: File, name: str) -> list[Key]:
    path, encoding = file.path, table.options.encoding
    if str(path) == "-" or not path.is_file():  # A pipe.
        pipe = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        path = Path(table.database.folder, "piped").with_suffix(path.suffix)
        with path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if not path.stat().st_size:
        raise InvalidInput(f"{name} is empty")
    if _suffix(path) in _UNREAD and not table.options.format:
        raise InvalidInput(f"{name} is of a format that is not read: save it as Parquet or .npz")
    unpack = _DECOMPRESSORS.get(path.suffix.lower()) if file.format != "arrays" else None
    with unpack(path) if unpack else path.open("rb") as stream:
        if file.format == "csv":
            return delimited.add(text.decoded(stream, name, encoding), name)
        if file.format == "excel":
            return delimited.add(text.sheet_lines(table, stream, name), name, ",")
        delimited.flush()
        if file.format == "jsonl":
            return text.read_json(table, text.decoded(stream, name, encoding, 2**20), name)
        if file.format == "parquet":
            return arrays.read_parquet(table, stream, name)
        return arrays.read_arrays(table, path)


def _hive(path: Path, above: set[str]) -> dict[Key, str]:
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part and part not in above)
    return {
        Key(unquote(k)): unquote(v).removeprefix("__HIVE_DEFAULT_PARTITION__") for k, v in pairs
    }


def _tables(folder: Path, notes: list[str]) -> list[Path]:
    """A file alone, or a folder's tables at any depth, in natural order: 2 comes before 10."""
    if str(folder) != "-" and not folder.exists():
        raise InvalidInput(f"{folder} does not exist")
    if str(folder) == "-" or not folder.is_dir():
        return [folder]
    above = folder.resolve().parents
    for pattern, kind in _VERSIONED.items():
        if any(folder.rglob(pattern)) or any((up / pattern).exists() for up in above):
            raise InvalidInput(
                f"{folder} holds {kind} table, whose files include deleted rows: export it to "
                "Parquet, or pass it from Python as a DataFrame"
            )
    found = [path for path in sorted(folder.rglob("*"), key=_natural) if path.is_file()]
    data = [p for p in found if not any(map(_NOT_DATA.match, p.relative_to(folder).parts))]
    # Beside tables, a .json or .txt file is a description of them.
    tables = [path for path in data if _suffix(path) in FORMAT_OF_SUFFIX.keys() - {".json"}] or data
    if not tables:
        raise InvalidInput(f"the folder {folder} has no files of data")
    others = {*data, *(path for path in found if _suffix(path) in FORMAT_OF_SUFFIX)} - {*tables}
    others |= {path for path in folder.rglob("*") if path.is_symlink() and path.is_dir()}
    if others:
        notes.append(f"did not read {listing(sorted(str(p.relative_to(folder)) for p in others))}.")
    return tables


def _suffix(path: Path) -> str:
    """The extension that gives the format, compressed or not."""
    return (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


def _natural(path: Path) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]
