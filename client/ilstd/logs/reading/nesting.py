"""Lists and objects in cells, unpacked into a column for each part."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ilstd.logs.reading.blocks import Block, Cells, Key, check_width

MAX_PARTS = 4096
"""A cell with more parts than this, such as an image, stays whole."""

_CONTAINERS = (dict, list, tuple, np.ndarray)
_BRACKET = re.compile(r"[\[{(]")
# What NumPy and PyTorch print round the numbers of an array or a scalar.
_WRAPPING = re.compile(r"\b(array|tensor|np\.[a-z]+\d*)(?=\()|,\s*(dtype|device|grad_fn)=[^,)]+")
# NumPy prints an array with spaces for commas, and Python prints NaN in a way that it cannot read.
_NUMPY_GAP = re.compile(r"(?<=[\d.\]e])\s+(?=[-\d\[TFN])")
_NAN = re.compile(r"\bnan\b")


def unpack(block: Block) -> Block:
    """The block with columns such as `state[0]` and `pose.x` in place of `state` and `pose`."""
    columns: dict[Key, Cells] = {}
    for key, cells in block.columns.items():
        columns.update(_leaves(key, cells))
        check_width(len(columns))
    return block._replace(columns=columns)


def _leaves(key: Key, cells: Cells) -> Iterator[tuple[Key, Cells]]:
    if isinstance(cells, np.ndarray) or not _may_nest(cells):
        yield key, cells
        return
    own: list[Any] = [None] * len(cells)
    parts: dict[int | str, list[Any]] = {}
    for row, cell in enumerate(cells):
        value = _from_text(cell) if isinstance(cell, str) else cell
        if not isinstance(value, _CONTAINERS):
            # Accountants write a negative number in brackets, so those alone are not dropped.
            own[row] = value if isinstance(cell, str) and _WRAPPING.match(cell) else cell
        elif not isinstance(value, dict) and _count(value) > MAX_PARTS:
            own[row] = b"a long list"
        else:
            named = isinstance(value, dict)
            for name, part in value.items() if named else enumerate(value):  # type: ignore[union-attr]
                if name not in parts:
                    parts[name] = [None] * len(cells)
                    check_width(len(parts))
                parts[name][row] = part
    if not parts or any(cell is not None for cell in own):
        yield key, own
    for name, part in parts.items():
        suffix = f"[{name}]" if isinstance(name, int) else f".{name}"
        yield from _leaves(Key(key.name + suffix, (*key.parents, key.name), key.copy), part)


def _may_nest(cells: Cells) -> bool:
    kinds = set(map(type, cells))
    if any(issubclass(kind, _CONTAINERS) for kind in kinds):
        return True
    texts = cells if kinds == {str} else [cell for cell in cells if isinstance(cell, str)]
    return bool(_BRACKET.search("".join(texts)))


def _count(value: Any) -> int:
    """How many parts a list has, if its items are all like the first."""
    is_list = isinstance(value, list | tuple | np.ndarray)
    return len(value) and len(value) * _count(value[0]) if is_list else 1


def _from_text(text: str) -> Any:
    """The list or object that JSON, Python, NumPy or PyTorch wrote as `text`, or else the text."""
    if not _BRACKET.match(text := text.strip()) and not _WRAPPING.match(text):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            source = _NAN.sub("None", _WRAPPING.sub("", text))
            return ast.literal_eval(source if "," in source else _NUMPY_GAP.sub(",", source))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
