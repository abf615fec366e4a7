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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from ilstd.extras import require
from ilstd.logs.options import Dialect, Format, flag
from ilstd.logs.reading import arrays, text
from ilstd.logs.reading.table import Key, Table
from ilstd.logs.wording import listing
from ilstd_core.errors import InvalidInput

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), Format.CSV),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), Format.JSONL),
    **dict.fromkeys((".parquet", ".pq"), Format.PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Format.EXCEL),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".npz"), Format.ARRAYS),
}
_UNREAD = ".arrow", ".feather", ".mat", ".npy", ".pickle", ".pkl", ".pt", ".tfrecord"
_ONLY_FOR = {
    **dict.fromkeys(("delimiter", "decimal_comma", "short_rows"), (Format.CSV,)),
    **dict.fromkeys(("skip_lines", "skip_after_header", "no_header"), (Format.CSV, Format.EXCEL)),
    "encoding": (Format.CSV, Format.JSONL),
    "sheet": (Format.EXCEL,),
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
    format: Format
    constants: dict[Key, str]
    """The columns that its folders' names give, as in `machine=7/`."""


def find(source: Any, dialect: Dialect, notes: list[str]) -> list[File]:
    """The files that a source names. A table in memory has none."""
    given = source if isinstance(source, list | tuple) else [source]
    roots = [*map(Path, given)] if all(isinstance(p, str | os.PathLike) for p in given) else []
    paths = [path for root in roots for path in _tables(root, notes)]
    # Folders that were named for all the files, such as `runs/seed=0/`, tell no rows apart.
    above = set.intersection(*({*root.parts} for root in roots)) if roots else set()
    files = [
        File(path, Format(dialect.format or _FORMATS.get(_suffix(path), "csv")), _hive(path, above))
        for path in paths
    ]
    formats = {file.format for file in files}
    for option, given in vars(dialect).items():
        if given == getattr(Dialect, option) or option == "missing":
            continue
        if not files and option != "decimal_comma":
            raise InvalidInput(f"{flag(option)} is only for files")
        if files and not formats & {*(fitting := _ONLY_FOR.get(option, formats))}:
            raise InvalidInput(f"{flag(option)} is only for {' and '.join(fitting)} files")
    return files


def read(table: Table, files: Sequence[File], done: Callable[[], None]) -> None:
    """Add the files to the table, and call `done` after each."""
    first: tuple[File, set[str]] | None = None
    for file in files:
        name = "standard input" if str(file.path) == "-" else str(file.path)
        table.name, table.constants = "the log" if files[1:] else name, file.constants
        table.origins.append(f"{name}, {'line' if file.format is Format.CSV else 'row'}")
        try:
            names = {key.name for key in _read(table, file, name) if key.name}
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if getattr(error, "errno", None):
                raise
            raise InvalidInput(f"{name} is damaged or cut short: {error}") from None
        first = first or (file, names)
        # A row of JSON may leave out any key.
        may_differ = Format.JSONL in (file.format, first[0].format) and names & first[1]
        if names != first[1] and not may_differ:
            raise InvalidInput(
                f"{name} and {first[0].path} are not parts of one log: only one of them has "
                f"{listing(sorted(names ^ first[1]))}"
            )
        if file.format in (Format.CSV, Format.EXCEL):
            table.advice = (
                "If that is not the header, pass --skip-lines N for a title above it, --no-header, "
                "or --delimiter with the separator (--delimiter whitespace for aligned columns)"
            )
        done()


def _read(table: Table, file: File, name: str) -> list[Key]:
    path, encoding = file.path, table.dialect.encoding
    if str(path) == "-" or not path.is_file():  # A pipe.
        path = Path(table.database.folder, "piped").with_suffix(path.suffix)
        with path.open("wb") as copy:
            shutil.copyfileobj(
                sys.stdin.buffer if name != str(file.path) else file.path.open("rb"), copy
            )
    if not path.stat().st_size:
        raise InvalidInput(f"{name} is empty")
    if _suffix(path) in _UNREAD and not table.dialect.format:
        raise InvalidInput(f"{name} is of a format that is not read: save it as Parquet or .npz")
    if file.format is Format.ARRAYS:
        return arrays.read_arrays(table, path)
    unpack = _DECOMPRESSORS.get(path.suffix.lower())
    with unpack(path) if unpack else path.open("rb") as stream:
        if file.format is Format.PARQUET:
            return arrays.read_parquet(table, stream, name)
        if file.format is Format.EXCEL:
            return text.read_workbook(table, stream, name)
        if file.format is Format.JSONL:
            return text.read_json(table, text.decoded(stream, name, encoding, 2**20), name)
        return text.read_delimited(table, text.decoded(stream, name, encoding), name)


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
    tables = [path for path in data if _suffix(path) in _FORMATS.keys() - {".json"}] or data
    if not tables:
        raise InvalidInput(f"the folder {folder} has no files of data")
    others = {*data, *(path for path in found if _suffix(path) in _FORMATS)} - {*tables}
    others |= {path for path in folder.rglob("*") if path.is_symlink() and path.is_dir()}
    if others:
        notes.append(f"did not read {listing(sorted(str(p.relative_to(folder)) for p in others))}.")
    return tables


def _suffix(path: Path) -> str:
    """The extension that gives the format, compressed or not."""
    return (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


def _natural(path: Path) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]
