"""A scratch DuckDB database, which holds in `TMPDIR` whatever does not fit its share of memory."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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

    def arrays(self, query: str) -> dict[str, NDArray[Any]]:
        """The columns of the answer. NULL is NaN among floats, and None among texts."""
        found: dict[str, Any] = self.connection.execute(query).fetchnumpy()
        for name, each in found.items():
            if np.ma.is_masked(each):
                empty: Any = None if each.dtype == object else np.nan
                found[name] = np.where(each.mask, empty, each.data)
        return {name: np.asarray(each) for name, each in found.items()}

    def append(self, table: str, columns: dict[str, NDArray[Any]]) -> None:
        """Add rows to a table. NaN becomes NULL."""
        self.connection.register("block", {k: np.ascontiguousarray(v) for k, v in columns.items()})
        self.run(f"INSERT INTO {table} BY NAME FROM block")

    def blocks(
        self, table: str, cells: Sequence[str], size: int = 0
    ) -> Iterator[list[NDArray[Any]]]:
        """Those expressions, for one block of the table's rows after another."""
        size = size or block_rows(len(cells))
        chosen = ", ".join(f"{cell} AS b{at}" for at, cell in enumerate(cells))
        for start in range(0, self.one(f"SELECT count(*) FROM {table}")[0], size):
            rows = f"rowid >= {start} AND rowid < {start + size}"
            yield list(self.arrays(f"SELECT {chosen} FROM {table} WHERE {rows}").values())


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
