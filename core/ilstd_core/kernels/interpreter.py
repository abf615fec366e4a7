"""Kernels as plain Python, for a debugger or a coverage tool: set NUMBA_DISABLE_JIT=1."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def interpreted(function: Function) -> Function:
    """`function`, with records and overflows that behave as in compiled code."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_with_attributes, arguments))

    return cast(Function, call)


class _Record(np.void):  # type: ignore[misc]
    """Its fields are its attributes."""

    def __getattribute__(self, name: str) -> Any:
        fields = np.void.__getattribute__(self, "dtype").fields
        return self[name] if name in fields else np.void.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = np.asarray(value).astype(self.dtype[name].base)


def _with_attributes(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view(np.dtype((_Record, value.dtype)))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_with_attributes, value))
    return value
