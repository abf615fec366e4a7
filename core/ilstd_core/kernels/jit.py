"""The decorators that compile kernels and their parts."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending, types

from ilstd_core.kernels import cache
from ilstd_core.kernels.interpreter import interpreted
from ilstd_core.kernels.references import Marked

Function = TypeVar("Function", bound=Callable[..., Any])
_numba: Any = numba

# Kernels allocate nothing, so reference counting (`_nrt`) would only slow every array access.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "fastmath": False}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "nopython": True, "forceinline": False}
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


def _register_part(name: Any, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Have compiled code run `function` where it calls `name`."""
    cast(Any, extending).overload(name, jit_options=options, strict=False)(lambda *_: function)


if tuple(map(int, numba.__version__.split(".")[:2])) <= (0, 68):
    from ilstd_core.kernels import compiler

    _PIPELINE, register_part = {"pipeline_class": compiler.Compiler}, compiler.register_part
else:
    _PIPELINE, register_part = {}, _register_part


class Kernel:
    """An entry point into compiled code. It is compiled, or loaded, when it is first called."""

    def __init__(self, function: Callable[..., Any], *, nogil: bool) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._options = {**_OPTIONS, "nogil": nogil, "forceinline": False, **_PIPELINE}
        kinds = [each.annotation for each in inspect.signature(function).parameters.values()]
        self._scalars = [_SCALARS.get(kind) for kind in kinds]
        self._marked = [
            at for at, kind in enumerate(kinds) if Marked in getattr(kind, "__bases__", ())
        ]
        self._others = [
            at for at, scalar in enumerate(self._scalars) if not (scalar or at in self._marked)
        ]
        self.versions: dict[tuple[Any, ...], Any] = {}
        """By signature. `warm_up` should leave none to be added."""
        self._code: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Run it."""
        code, passed = self._found(arguments)
        return code(*passed)

    def prepared(self, arguments: tuple[Any, ...]) -> Callable[[], Any]:
        """A call of the machine code for these. A number is taken as its annotation says."""
        code, passed = self._found(arguments)
        return functools.partial(code, *passed)

    def _found(self, arguments: tuple[Any, ...]) -> tuple[Callable[..., Any], list[Any]]:
        """The machine code, and what it is given. numba's own choice of it is slower."""
        passed, found = [*arguments], []
        for at in self._marked:
            passed[at] = address = passed[at].reference
            found.append(address._numba_type_.name)
        for at in self._others:
            found.append(_kinds(passed[at]))
        if (kinds := tuple(found)) not in self._code:
            signature = tuple(
                scalar or getattr(given, "_numba_type_", None) or _numba.typeof(given)
                for scalar, given in zip(self._scalars, passed, strict=True)
            )
            if signature not in self.versions:
                self.versions[signature] = cache.compiled(self._function, signature, self._options)
            self._code[kinds] = self.versions[signature].get_overload(signature)
        return self._code[kinds], passed


def _kinds(value: Any) -> Any:
    """All that numba's type for a value depends on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_kinds, value)
    return getattr(value, "_numba_type_", type(value))


def kernel(function: Function) -> Function:
    """Compile an entry point, cached on disk. Other threads run while it does.

    Compiled code may call it too, as a `subroutine`.
    """
    return _entry_point(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """Like `kernel`, but it keeps the GIL unless it calls `native.release_gil`."""
    return _entry_point(function, nogil=bool(_numba.config.BOUNDSCHECK))


def _entry_point(function: Function, *, nogil: bool) -> Function:
    if _numba.config.DISABLE_JIT:
        return interpreted(function)
    register_part(entry := Kernel(function, nogil=nogil), function, _INNER)
    return cast(Function, entry)


def prepared(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call of a kernel that skips numba's look at the arguments, and so runs no Python."""
    if isinstance(function, Kernel):
        return function.prepared(arguments)
    return functools.partial(function, *arguments)


def primitive(function: Function) -> Function:
    """Compile a part of a kernel, to be inlined."""
    register_part(function, function, {**_INNER, "forceinline": True})
    return function


def subroutine(function: Function) -> Function:
    """Compile a part of a kernel that is too long or too rarely run to be worth inlining."""
    register_part(function, function, _INNER)
    return function


def reduction(function: Function) -> Function:
    """Compile a sum that may be reordered so that it vectorises. Its length fixes the order."""
    register_part(function, function, {**_INNER, "fastmath": {"reassoc"}})
    return function
