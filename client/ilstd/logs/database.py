"""DuckDB: a connection that stays small and offline, and its errors in the user's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ilstd.extras import require
from ilstd.logs.request import Format, Source
from ilstd_core.errors import Error, InvalidInput

_CONFIGURATION = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,
    "memory_limit": "256MB",  # Past this it spills to disk.
    "threads": 1,  # Numbering the rows is sequential anyway, and each thread holds buffers.
}
_EXCERPT = 60
_RAGGED = re.compile(r"Original Line: (.*?)\nExpected Number of Columns: (\d+) Found: (\d+)", re.S)
_MISENCODED = re.compile(r"Invalid unicode|not \S+ encoded|UTF-16", re.I)


@contextmanager
def connection(source: Source, scratch: Path) -> Iterator[Any]:
    """A database with which to read `source`. Whatever it refuses becomes `InvalidInput`."""
    duckdb = require("duckdb")
    try:
        with duckdb.connect(config={**_CONFIGURATION, "temp_directory": str(scratch)}) as database:
            database.execute("SET enable_progress_bar = false")
            yield database
    except duckdb.OutOfMemoryException as error:
        raise Error(f"{source.path} cannot be read in bounded memory: {_gist(error)}") from None
    except (duckdb.Error, UnicodeError) as error:
        raise InvalidInput(f"{source.path}: {_cause(source, error)}") from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # That is how DuckDB passes on Ctrl-C.
            raise KeyboardInterrupt from None
        raise


def literal(text: object) -> str:
    """Any text as an SQL string. Users' text enters a query in no other way."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def excerpt(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…")


def _cause(source: Source, error: Exception) -> str:
    if source.format is Format.CSV:
        return _csv_cause(source, error)
    kind = "Parquet" if source.format is Format.PARQUET else "JSON Lines"
    cause = _gist(error).replace(f' in file "{source.path.absolute()}"', "")
    # DuckDB's count of lines can be one too many.
    cause = re.sub(r", at byte \d+ in (?:line|record/value) ", " on or just before line ", cause)
    return f"not valid {kind}: {cause}"


def _csv_cause(source: Source, error: Exception) -> str:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    place = f"line {line[1]}" if line else "the file"
    if line and (ragged := _RAGGED.search(text)):
        content, expected, found = ragged[1].strip(), int(ragged[2]), int(ragged[3])
        if not content:
            return f"{place} holds only spaces: empty it"
        skip = int(line[1]) - 1
        return (
            f"{place}, {excerpt(content)}, has {'more' if found > expected else 'fewer'} cells "
            f"than the first row's {expected}: mend it or, if it is the header and a title comes "
            f"before it, pass --skip-lines {skip}"
        )
    if "unterminated quote" in text:
        return f'{place} has a quote that is not closed: inside a quoted cell, write " as ""'
    if "Error when sniffing" in text or "state machine" in text:
        return (
            "it is not a regular table: look for mixed line endings or a stray quote, or pass "
            "--format, --delimiter, --skip-lines or --encoding"
        )
    if isinstance(error, UnicodeError) or _MISENCODED.search(text):
        return (
            f"{place} is not {source.encoding} text: pass --encoding (utf-8, utf-16 or latin-1), "
            "or save it as UTF-8"
        )
    return _gist(error)


def _gist(error: Exception) -> str:
    """DuckDB's first line. The rest is advice about options that our user cannot reach."""
    return re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0]).strip()
