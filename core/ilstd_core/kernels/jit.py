"""How kernels are compiled and cached."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from ilstd_core import kernel_cache
from ilstd_core.kernels.compiler import Compiler, register_part
from ilstd_core.kernels.interpreter import interpreted

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (`_nrt`) would only slow every array access.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "nopython": True}
_njit: Any = numba.njit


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
    """Compile an entry point, cached on disk. Other threads run while it does."""
    return _entry_point(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """Like `kernel`, but it keeps the GIL unless it calls `native.release_gil`."""
    return _entry_point(function, nogil=bool(cast(Any, numba.config).BOUNDSCHECK))


def prepared(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call of a kernel that skips numba's look at the arguments, and so runs no Python."""
    if cast(Any, numba.config).DISABLE_JIT:
        return functools.partial(function, *arguments)
    return functools.partial(_compiled(function, tuple(map(numba.typeof, arguments))), *arguments)


@functools.cache
def _compiled(function: Any, signature: tuple[Any, ...]) -> Any:
    return function.compile(signature)


def _entry_point(function: Function, *, nogil: bool) -> Function:
    if cast(Any, numba.config).DISABLE_JIT:
        return interpreted(function)
    # numba names a cache file after the function and notices changes to that one file only. With
    # a digest of all that it inlines in the name, no edit or upgrade can meet a stale cache.
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename))}"
    options = {"nogil": nogil, "fastmath": False, "forceinline": False, **_OPTIONS}
    compiled = _njit(pipeline_class=Compiler, **options)(function)
    return cast(Function, kernel_cache.cached(compiled))


def primitive(function: Function) -> Function:
    """Compile a part of a kernel, to be inlined."""
    register_part(function, {"forceinline": True, "fastmath": False, **_INNER})
    return function


def subroutine(function: Function) -> Function:
    """Compile a part of a kernel that is too long or too rarely run to be worth inlining."""
    register_part(function, {"forceinline": False, "fastmath": False, **_INNER})
    return function


def reduction(function: Function) -> Function:
    """Compile a sum that may be reordered so that it vectorises. Its length fixes the order."""
    register_part(function, {"forceinline": False, "fastmath": {"reassoc"}, **_INNER})
    return function
