"""JSON objects, one for each row: on lines of their own, indented, or in an array."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from ilstd.logs.reading.blocks import Block, from_records
from ilstd.logs.wording import excerpt
from ilstd_core.errors import InvalidInput

_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
# An object is decoded once this much text lies ahead, so it is also the most that one may take.
_OBJECT_CHARACTERS = 2**22


def read_json(text: IO[str], name: str) -> Iterator[Block]:
    """The blocks of a JSON Lines or JSON file."""
    return from_records(_objects(text, name), f"{name}, line")


def _objects(file: IO[str], name: str) -> Iterator[tuple[int, dict[str, Any], int]]:
    decode = json.JSONDecoder().raw_decode
    text, at, line, depth, ended = "", 0, 1, 0, False
    while not ended or at < len(text):
        if not ended and len(text) - at < _OBJECT_CHARACTERS:
            more = file.read(_OBJECT_CHARACTERS)
            text, at, ended = text[at:] + more, 0, not more
        elif between := _BETWEEN.match(text, at)[0]:  # type: ignore[index]
            depth += between.count("[") - between.count("]")
            at, line = at + len(between), line + between.count("\n")
        else:
            try:
                row, end = decode(text, at)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InvalidInput(
                    f"{name}: not valid JSON Lines, or cut short: line {line}: {cause}"
                ) from None
            if not isinstance(row, dict):
                raise InvalidInput(
                    f"{name}, line {line}: a row must be a JSON object, not {excerpt(text[at:end])}"
                )
            yield line, row, text.count(",", at, end) + 1
            at, line = end, line + text.count("\n", at, end)
    if depth:
        raise InvalidInput(f"{name}: not valid JSON: its array is cut short")
