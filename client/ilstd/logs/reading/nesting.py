"""Lists and objects in cells, unpacked into a column for each part."""

from ilstd.logs.reading.database import Database, literal
from ilstd.logs.reading.table import MAX_COLUMNS, MAX_PARTS, OPAQUE, TEXT, Key, Table, check_width

_DEEPEST = 16
_WRAPPER = r"\b(?:array|tensor|np\.[a-z]+\d*)\(([^()]*)\)"
# These make JSON of what Python, NumPy and PyTorch print. Accountants write -5 as (5), so it stays.
_TO_JSON = (
    (r",\s*(dtype|device|grad_fn)=[^,)]+", ""),
    *[(_WRAPPER, r"\1"), (r"\(([^()]*,[^()]*)\)", r"[\1]")] * 2,
    (r"(\d)\.([^\d]|$)", r"\1.0\2"),
    *[(r"([\d\]efn])\s+([-\d\[TFNin])", r"\1,\2")] * 2,
    *((r"\bTrue\b", "true"), (r"\bFalse\b", "false"), (r"\bNone\b", "null"), ("'", '"')),
)


def unpack(table: Table) -> None:
    """Put columns such as `state[0]` and `pose.x` in the place of `state` and `pose`."""
    keys = [key for key in table.columns if table.kind(key) == TEXT]
    for _ in range(_DEEPEST):
        cells = f"unnest([{', '.join(table.columns[key] for key in keys)}]::VARCHAR[]) AS c"
        nested = table.database.run(f"""
            SELECT DISTINCT i
            FROM (SELECT {cells}, unnest(range({len(keys)})) AS i FROM cells)
            WHERE c LIKE '%]%' OR c LIKE '%}}%' OR c LIKE '%)%' ORDER BY i""")
        if not (keys := [part for (at,) in nested for part in _split(table, keys[at])]):
            break


def members(database: Database, table: str, cell: str) -> tuple[list[int | str], str]:
    """The names of the parts of a column of JSON, and SQL for the list of their cells."""
    shapes = database.run(
        f"SELECT json_keys({cell}), json_array_length({cell}) FROM {table} WHERE {cell} NOTNULL "
        f"GROUP BY ALL ORDER BY min(rowid) LIMIT {64 * MAX_COLUMNS}"
    )
    names: list[int | str] = [*range(max((length for _, length in shapes), default=0))]
    names += dict.fromkeys(name for keys, _ in shapes for name in keys)
    check_width(len(names))
    paths = ("/" + str(name).replace("~", "~0").replace("/", "~1") for name in names)
    return names, f"json_extract_string({cell}, [{literal(*paths)}]::VARCHAR[])"


def _split(table: Table, key: Key) -> list[Key]:
    database, column = table.database, table.columns[key]
    printed = f"trim({column})"
    for pattern, replacement in _TO_JSON:
        printed = f"regexp_replace({printed}, {literal(pattern, replacement)}, 'g')"
    database.run(f"""
        CREATE OR REPLACE TABLE nested AS SELECT
            if(whole AND NOT long, json, NULL) AS parts,
            CASE WHEN whole THEN if(long, '{OPAQUE}', NULL)
                WHEN regexp_matches(cell, {literal(_WRAPPER)}) THEN json ELSE cell END AS own
        FROM (SELECT *, ltrim(json)[1] IN ('[', '{{') AND json_valid(json) AS whole,
                ltrim(json)[1] = '['
                    AND strlen(json) - strlen(replace(json, ',', '')) >= {MAX_PARTS} AS long
            FROM (SELECT {column} AS cell, if(json_valid(cell), cell, {printed}) AS json
                FROM cells))
        """)
    names, cells = members(database, "nested", "parts")
    parts = {key.part(name): f"items[{at}]" for at, name in enumerate(names, 1)}
    source = f"cells POSITIONAL JOIN (SELECT own, {cells if names else 0} AS items FROM nested)"
    table.extend(parts, source, f"cells.* REPLACE (own AS {column})")
    database.run("DROP TABLE nested")
    return list(parts)
