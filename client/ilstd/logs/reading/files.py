"""Files, folders and pipes, read in order as one table."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ilstd.extras import require
from ilstd.logs.options import Dialect, Format, flag
from ilstd.logs.reading import frames, grids, objects
from ilstd.logs.reading.blocks import Block, Key
from ilstd.logs.reading.nesting import unpack
from ilstd.logs.wording import listing
from ilstd_core.errors import InvalidInput

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), Format.CSV),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), Format.JSONL),
    **dict.fromkeys((".parquet", ".pq"), Format.PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Format.EXCEL),
}
_ONLY_FOR = {
    "delimiter": {Format.CSV},
    "decimal_comma": {Format.CSV},
    "skip_lines": {Format.CSV, Format.EXCEL},
    "skip_after_header": {Format.CSV, Format.EXCEL},
    "short_rows": {Format.CSV},
    "no_header": {Format.CSV, Format.EXCEL},
    "encoding": {Format.CSV, Format.JSONL},
    "sheet": {Format.EXCEL},
}
_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e", re.IGNORECASE)
# Folders that describe a data set, as in LeRobot's.
_METADATA = {"meta", "metadata"}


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
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class _File(NamedTuple):
    name: str
    path: Path
    format: Format


class Files:
    """A pipe, or "-" for standard input, is first copied to a file that `stack` removes."""

    def __init__(
        self, paths: Sequence[str | os.PathLike[str]], dialect: Dialect, stack: ExitStack
    ) -> None:
        self._dialect, self._skipped = dialect, list[str]()
        self._files = [file for path in paths for file in self._find(Path(path), stack)]
        self.paths = [file.path for file in self._files]
        self.notes: list[str] = []
        self.name = "the log" if len(self._files) > 1 else self._files[0].name
        formats = {file.format for file in self._files}
        self.has_header = Format.JSONL not in formats
        for option, fitting in _ONLY_FOR.items():
            if getattr(dialect, option) != getattr(Dialect, option) and not fitting & formats:
                raise InvalidInput(
                    f"{flag(option)} is only for {' and '.join(sorted(fitting))} files"
                )
        self.advice = ""
        if formats & {Format.CSV, Format.EXCEL}:
            self.advice = (
                "If that is not the header, pass --skip-lines N for a title above it, --no-header, "
                "or --delimiter with the separator (--delimiter whitespace for aligned columns)"
            )

    def blocks(self) -> Iterator[Block]:
        """All the rows, with lists and objects unpacked."""
        self.notes = [f"did not read {listing(self._skipped)}."] if self._skipped else []
        first: tuple[_File, set[Key]] | None = None
        for file in self._files:
            with _explained(file, self._dialect):
                for number, block in enumerate(self._read(file)):
                    if not number:
                        names = {key for key in block.columns if key.name}
                        first = first or (file, names)
                        _check_alike(*first, file, names)
                    yield unpack(block)

    def _find(self, path: Path, stack: ExitStack) -> Iterator[_File]:
        if str(path) != "-" and path.is_dir():
            for each in self._in_folder(path):
                yield from self._find(each, stack)
            return
        name, kind = str(path), self._dialect.format or _FORMATS.get(_suffix(path), Format.CSV)
        if name != "-" and not path.exists():
            raise InvalidInput(f"{path} does not exist")
        if name == "-" or not path.is_file():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            copy = Path(folder, "log").with_suffix(path.suffix)
            source = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
            with copy.open("wb") as file:
                shutil.copyfileobj(source, file)
            name, path = "standard input" if name == "-" else name, copy
        if not path.stat().st_size:
            raise InvalidInput(f"{name} is empty")
        yield _File(name, path, Format(kind))

    def _in_folder(self, folder: Path) -> list[Path]:
        """Its tables, at any depth and in natural order: 2 comes before 10."""
        found = [
            path
            for path in sorted(folder.rglob("*"), key=_natural)
            if path.is_file() and not any(map(_NOT_DATA.match, path.relative_to(folder).parts))
        ]
        # Beside tables, a .json or .txt file is a description of them.
        tables = [path for path in found if _suffix(path) in _FORMATS.keys() - {".json"}] or found
        tables = [t for t in tables if not _METADATA & {*t.relative_to(folder).parts[:-1]}]
        if not tables:
            raise InvalidInput(f"the folder {folder} has no files")
        self._skipped += [str(path.relative_to(folder)) for path in sorted({*found} - {*tables})]
        return tables

    def _read(self, file: _File) -> Iterator[Block]:
        dialect = self._dialect
        decompress = _DECOMPRESSORS.get(file.path.suffix.lower())
        with decompress(file.path) if decompress else file.path.open("rb") as stream:
            if file.format is Format.PARQUET:
                yield from frames.read_parquet(stream, file.name)
            elif file.format is Format.EXCEL:
                yield from grids.read_workbook(stream, file.name, dialect, self.notes)
            else:
                with io.TextIOWrapper(stream, dialect.encoding) as text:
                    if file.format is Format.JSONL:
                        yield from objects.read_json(text, file.name)
                    else:
                        yield from grids.read_delimited(
                            _lines(text), file.name, dialect, self.notes
                        )


def _lines(text: IO[str]) -> Iterator[str]:
    """Each line, without the byte order mark that begins a file, or each of several joined."""
    count = 0
    try:
        for line in text:
            count += 1
            yield line.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        error.add_note(f"line {count + 1 + error.object.count(10, 0, error.start)}")
        raise


@contextmanager
def _explained(file: _File, dialect: Dialect) -> Iterator[None]:
    """Put what the decoder and the decompressor refuse in the user's terms."""
    try:
        yield
    except UnicodeError as error:
        place = getattr(error, "__notes__", ["it"])[0]
        raise InvalidInput(
            f"{file.name}: {place} is not {dialect.encoding} text: pass --encoding with the file's "
            "own, such as cp1252 (Excel on Windows), latin-1 or utf-16; or else --format"
        ) from None
    except _DAMAGE as error:
        if getattr(error, "errno", None):
            raise
        raise InvalidInput(f"{file.name} is damaged or cut short: {error}") from None


def _check_alike(first: _File, expected: set[Key], file: _File, found: set[Key]) -> None:
    if Format.JSONL in (first.format, file.format) and expected & found:
        return  # A row of JSON may leave out any key.
    if differing := sorted(key.name for key in expected ^ found):
        raise InvalidInput(
            f"{file.name} and {first.name} are not parts of one log: only one of them has "
            f"{listing(differing)}"
        )


def _suffix(path: Path) -> str:
    """The extension that gives the format, compressed or not."""
    return (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
