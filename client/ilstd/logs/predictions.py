"""The file of predictions."""

import math
from collections.abc import Iterable
from pathlib import Path

from ilstd.logs.spool import Chunk


def write_predictions(path: Path, chunks: Iterable[Chunk]) -> None:
    """Write a line for each row of the log. A number that is not known is an empty cell."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("row,value,return\n")
        rows = (row for chunk in chunks for row in chunk[["value", "return"]].tolist())
        for number, (value, realised) in enumerate(rows, 1):
            file.write(f"{number},{_cell(value)},{_cell(realised)}\n")


def _cell(number: float) -> str:
    return "" if math.isnan(number) else repr(number)
