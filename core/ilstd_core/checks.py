"""Checks of single arguments, which raise `InvalidInput` with the argument's name."""

import math
import numbers
import re
import reprlib
from collections.abc import Collection

from ilstd_core.errors import InvalidInput

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def number(name: str, value: object, low: float, high: float, *, above: bool = False) -> float:
    """Return `value` as a float in [low, high], or in (low, high] if `above`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        result = math.nan if isinstance(value, int) and abs(value) > 1e308 else float(value)
        if low <= result <= high and not (above and result == low):
            return result
    interval = f"{'(' if above else '['}{low:g}, {high:g}]"
    raise InvalidInput(f"{name} must be a number in {interval}, not {reprlib.repr(value)}")


def whole(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int in [low, high]."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        result = int(value)
        if low <= result <= high:
            return result
    raise InvalidInput(
        f"{name} must be a whole number from {low:,} to {high:,}, not {reprlib.repr(value)}"
    )


def choice(name: str, value: object, options: Collection[str], *kinds: type) -> None:
    """Check that `value` is one of the strings `options` or an instance of one of `kinds`."""
    if not (isinstance(value, kinds) or (isinstance(value, str) and value in options)):
        allowed = [repr(option) for option in options] + [f"{k.__name__}(...)" for k in kinds]
        raise InvalidInput(f"{name} must be one of {', '.join(allowed)}, not {reprlib.repr(value)}")


def identifier(kind: str, name: object) -> str:
    """Check the name of a session or writer, which travels in headers, labels and logs."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput(
            f"a {kind} must be 1 to 128 ASCII letters, digits, '.', '_' or '-', starting with a "
            f"letter or digit, not {reprlib.repr(name)}"
        )
    return name


def settle(frozen: object, **values: object) -> None:
    """Store checked values on a frozen dataclass from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
