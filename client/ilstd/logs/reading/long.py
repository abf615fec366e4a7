"""A long table of time, sensor and value, as a table with a column for each sensor."""

import numpy as np

from ilstd.logs.reading.arrays import add_columns
from ilstd.logs.reading.database import block_rows
from ilstd.logs.reading.table import MAX_COLUMNS, TEXT, Key, Table, check_width
from ilstd.logs.wording import excerpt, listing
from ilstd_core.errors import InvalidInput


def widen(
    long: Table, sensor: Key, value: Key, times: list[Key], episode: Key | None, every: float | None
) -> Table:
    """One row for each episode and time, or each period of `every` seconds, in time order."""
    database, shared = long.database, [*times, *filter(None, [episode])]
    long.refuse(f"{long.text(sensor)} = ''", sensor, "every row needs a sensor")
    # Without the small share, rounding would put 0.3 s in the period that began at 0.2 s.
    period = f"floor(time / {every} + 1e-4)" if every else "time"
    cell = long.columns[value] if long.kind(value) == TEXT else long.number(value)
    cells = "".join(f", {long.text(key)} AS s{at}" for at, key in enumerate(shared))
    stream = long.text(episode) if episode else 0
    database.run(f"""
        CREATE TABLE readings AS SELECT {{a: {period}, b: {stream}}} AS moment,
            {long.text(sensor)} AS sensor, {cell} AS value{cells}
        FROM cells POSITIONAL JOIN times ORDER BY moment, time, cells.rowid;
        CREATE OR REPLACE TABLE readings AS SELECT * EXCLUDE (moment, new),
            (sum(new::INT) OVER (ROWS UNBOUNDED PRECEDING) - 1)::BIGINT AS row
        FROM (SELECT *, moment IS DISTINCT FROM lag(moment) OVER () AS new FROM readings);
        DROP TABLE cells""")
    query = f"SELECT sensor FROM readings GROUP BY ALL ORDER BY min(rowid) LIMIT {MAX_COLUMNS + 1}"
    places = {name: at for at, (name,) in enumerate(database.run(query))}
    check_width(len(places))
    wide = Table(database, long.options, long.notes)
    wide.name = long.name
    wide.begin(f"{long.name}, at time number")
    wide.advice = "With --long, the columns are the sensors' names"
    others = [key.name for key in long.columns if key.name and key not in (sensor, value, *shared)]
    if others:
        wide.notes.append(f"--long left out {listing(others)}.")
    keys = [*shared, *(Key(name, copy=int(Key(name) in shared)) for name in places)]
    rows, size = database.one("SELECT max(row) + 1 FROM readings")[0], block_rows(len(keys))
    for start in range(0, rows, size):
        block = f"readings WHERE row >= {start} AND row < {start + size}"
        chosen = [f"row - {start}", "sensor", "value", *(f"s{at}" for at in range(len(shared)))]
        row, sensors, values, *moments = database.arrays(chosen, block)
        column = [places[name] for name in sensors]
        grid = np.full((len(places), row[-1] + 1), np.nan, values.dtype)
        grid[column, row] = values  # The last reading wins.
        for at in np.flatnonzero((grid[column, row] != values) & (values == values) & (not every)):
            raise InvalidInput(
                f"--long: {excerpt(sensors[at])} is both {values[at]} and "
                f"{grid[column[at], row[at]]} at {moments[0][at]}: pass --episode COLUMN if they "
                "are of different machines, or --every DURATION to keep the last of each period"
            )
        last = np.flatnonzero(np.diff(row, append=-1))
        add_columns(wide, keys, [*(each[last] for each in moments), *grid])
    database.run("DROP TABLE readings")
    return wide
