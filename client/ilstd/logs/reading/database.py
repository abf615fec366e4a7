"""A scratch DuckDB database, which holds in `TMPDIR` whatever does not fit its share of memory."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from ilstd_core.errors import Error

# Larger blocks spread the cost of each query, and take more memory.
BLOCK_CELLS, BLOCK_ROWS = 2**19, 2**15
# More would sort long logs sooner, and let memory grow for longer before it levels off.
_MEBIBYTES = 64
_SETTINGS: dict[str, Any] = {
    "threads": 1,  # So tables keep their order, which `lag(x) OVER ()` follows.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # Their cost is quadratic in the number of columns.
    "disabled_optimizers": "common_subexpressions,common_aggregate",
}


class Database:
    """Runs SQL. A user's text enters it only as a parameter, or through `literal`."""

    def __init__(self, folder: str) -> None:
        self.folder, self._columns = folder, -1
        self.connection = duckdb.connect(config=_SETTINGS | {"temp_directory": folder})
        self.run("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        self.allow(0)

    def allow(self, columns: int) -> None:
        """Raise the limit on memory to what a table of that width needs."""
        if columns > self._columns:
            self._columns = columns
            self.run(f"SET memory_limit = '{_MEBIBYTES + 2 * columns}MiB'")

    def run(self, query: str, *parameters: Any) -> list[Any]:
        """The rows of the answer."""
        return self.connection.execute(query, parameters).fetchall()

    def one(self, query: str, *parameters: Any) -> Any:
        """The first row of the answer, or None."""
        return next(iter(self.run(query, *parameters)), None)

    def tally(self, source: str, /, **conditions: str) -> SimpleNamespace:
        """How many rows meet each condition."""
        counts = ", ".join(f"count(*) FILTER ({each})" for each in conditions.values())
        found = self.one(f"SELECT {counts} FROM {source}")
        return SimpleNamespace(**dict(zip(conditions, found, strict=True)))

    def count(self, source: str, condition: str = "true") -> int:
        """How many rows meet the condition."""
        return int(self.tally(source, rows=condition).rows)

    def arrays(self, cells: Sequence[str], source: str) -> list[NDArray[Any]]:
        """An array of each expression. NULL is NaN among floats, and None among texts."""
        chosen = ", ".join(f"{cell} AS b{at}" for at, cell in enumerate(cells))
        found: Any = self.connection.execute(f"SELECT {chosen} FROM {source}").fetchnumpy()
        for name, each in found.items():
            empty: Any = None if each.dtype == object else np.nan
            found[name] = np.where(each.mask, empty, each.data) if np.ma.is_masked(each) else each
        return [np.asarray(each) for each in found.values()]

    def blocks(
        self, cells: Sequence[str], table: str, size: int, overlap: int = 0
    ) -> Iterator[list[NDArray[Any]]]:
        """Those arrays, for each `size` rows of the table and the `overlap` rows after them."""
        for start in range(0, self.count(table), size):
            rows = f"rowid >= {start} AND rowid < {start + size + overlap}"
            yield self.arrays(cells, f"{table} WHERE {rows}")


@contextmanager
def scratch() -> Iterator[Database]:
    """A database that is removed, with its files, on leaving."""
    with tempfile.TemporaryDirectory(prefix="ilstd-") as folder:
        database = Database(folder)
        try:
            yield database
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).splitlines()[0]
            raise Error(f"no room to read the log, in memory or in TMPDIR: {cause}") from None
        except RuntimeError as error:  # DuckDB turns Ctrl-C into this.
            raise KeyboardInterrupt if str(error) == "Query interrupted" else error from None
        finally:
            database.connection.close()


def block_rows(columns: int) -> int:
    """How many rows of that width a block holds. No result depends on it."""
    return min(BLOCK_ROWS, max(1024, BLOCK_CELLS // max(columns, 1)))


def literal(*texts: str) -> str:
    """Texts as SQL, with commas between them."""
    safe = (text.encode(errors="replace").decode().replace("\0", " ") for text in texts)
    return ", ".join("'" + text.replace("'", "''") + "'" for text in safe)
