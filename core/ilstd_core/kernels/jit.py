"""How kernels are compiled and cached, and the few operations that numba lacks."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ilstd_core import kernel_cache
from ilstd_core.kernels.compiler import Compiler, register_part

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (`_nrt`) would only slow every array access.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "nopython": True}
_njit: Any = numba.njit
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


_KERNEL_IMPORT = re.compile(r"^from ilstd_core\.kernels(?:\.(\w+)| import (\([^)]*|.*))", re.M)


def sources(module: Path) -> set[Path]:
    """A module's file, and those of the kernel modules that it imports, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported(path)
    return found


@functools.cache
def _imported(module: Path) -> list[Path]:
    matches = _KERNEL_IMPORT.findall(module.read_text(encoding="utf-8"))
    names = (
        name
        for one, listed in matches
        for name in re.findall(r"(?<!as )\b(?!as\b)\w+", one or listed)
    )
    return [Path(__file__).with_name(f"{name}.py") for name in names]


@functools.cache
def _fingerprint(module: Path) -> str:
    digest = hashlib.sha256(b"checked" if cast(Any, numba.config).BOUNDSCHECK else b"")
    for source in sorted(sources(module)):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile an entry point, cached on disk."""
    # numba names a cache file after the function and notices changes to that one file only. With
    # a digest of all that it inlines in the name, no edit or upgrade can meet a stale cache.
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename))}"
    compiled = _njit(fastmath=False, forceinline=False, pipeline_class=Compiler, **_OPTIONS)(
        function
    )
    return cast(Function, kernel_cache.cached(compiled))


def primitive(function: Function) -> Function:
    """Compile a part of a kernel, to be inlined."""
    register_part(function, {"forceinline": True, "fastmath": False, **_INNER})
    return function


def reduction(function: Function) -> Function:
    """Compile a sum that may be reordered so that it vectorises. Its length fixes the order."""
    register_part(function, {"forceinline": False, "fastmath": {"reassoc"}, **_INNER})
    return function


@_intrinsic
def bits(_context: Any, _value: Any) -> Any:
    """A float's bits as an int64. They order non-negative floats, and integer maxima vectorise."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), build


@_intrinsic
def nanoseconds(_context: Any) -> Any:
    """`time.perf_counter_ns`, through the function of CPython's that needs no GIL."""

    def build(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        word = ir.IntType(64)
        if sys.version_info < (3, 13):
            shape, name = ir.FunctionType(word, []), "_PyTime_GetPerfCounter"
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [])
        now = cgutils.alloca_once(builder, word)
        shape, name = ir.FunctionType(ir.IntType(32), [now.type]), "PyTime_PerfCounterRaw"
        builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [now])
        return builder.load(now)

    return types.int64(), build


@_intrinsic
def prefetch(_context: Any, array: Any, _index: Any) -> Any:
    """Start loading `array[index]` into the cache."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, flag(1), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), build
