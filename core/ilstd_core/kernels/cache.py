"""Compiled code on disk, by numba's `cache=True`, such that a failure costs only a compilation.

numba notices changes to a function's own file alone, and numbers the files of a function's
signatures in an index that a full disk or a race can leave pointing at the wrong one. Here each
signature is a function of its own, named by a digest of all that its machine code depends on. Its
files have a checksum, since numba would run damaged machine code.
"""

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching

_numba: Any = numba
_warn_once = functools.cache(logging.getLogger("ilstd").warning)
_KERNEL_IMPORT = re.compile(r"^ *from ilstd_core\.kernels(?:\.(\w+)| import (\([^)]*|.*))", re.M)
_UNKEPT = (
    "compiled kernels cannot be kept in %s, so each process compiles them again; set "
    "NUMBA_CACHE_DIR to a writable directory"
)


def compiled(function: Callable[..., Any], signature: Any, options: Mapping[str, Any]) -> Any:
    """A numba dispatcher that has this one signature."""
    copy = FunctionType(function.__code__, function.__globals__)
    build = _build(Path(function.__code__.co_filename))
    copy.__qualname__ += "_" + hashlib.sha256(f"{build}{signature}".encode()).hexdigest()[:16]
    dispatcher = _caching(copy, options) or _caching(copy, options, f"{__name__}.ReadOnlyInstall")
    if not dispatcher:
        _warn_once(_UNKEPT, "any directory")
        return _numba.njit(signature, **options)(copy)
    folder, pattern = Path(dispatcher.stats.cache_path), f"*.{copy.__qualname__}-*.nb[ic]"
    seal, sealed = folder / f"{copy.__qualname__}.sha256", b""
    with contextlib.suppress(OSError):
        if (sealed := seal.read_bytes()) not in (b"", _checksum(folder.glob(pattern))):
            _warn_once("a file in %s is damaged, so its kernel is compiled again", folder)
            _discard(*folder.glob(pattern))
    if not any(folder.glob(pattern)):
        _warn_once("ilstd is compiling its kernels for this machine; later runs will reuse them")
    try:
        dispatcher.compile(signature)
        if sealed != (checksum := _checksum(folder.glob(pattern))):
            seal.write_bytes(checksum)
    except Exception:  # The disk is full, or a damaged index was unpickled, which raises anything.
        _warn_once(_UNKEPT, folder)
        _discard(seal, *folder.glob(pattern))
        if not dispatcher.signatures:
            return _numba.njit(signature, **options)(copy)
    dispatcher.disable_compile()
    return dispatcher


def _caching(function: Any, options: Mapping[str, Any], locator: str = "") -> Any:
    """A dispatcher with a cache, or None if numba finds no directory for one."""
    usual = getattr(_numba.config, "CACHE_LOCATOR_CLASSES", "")
    _numba.config.CACHE_LOCATOR_CLASSES = locator or usual
    try:
        return _numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return None
    finally:
        _numba.config.CACHE_LOCATOR_CLASSES = usual


class ReadOnlyInstall(getattr(caching, "InTreeCacheLocator", object)):  # type: ignore[misc]
    """The last resort, from numba 0.62: what was compiled when installing."""

    def ensure_cache_path(self) -> None:
        """Do not insist that it is writable."""


def _checksum(paths: Iterable[Path]) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(paths)))).digest()


def _discard(*paths: Path) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


@functools.cache
def sources(module: Path) -> set[Path]:
    """A module's file, and those of the kernel modules that it imports, directly or not."""
    imports = " ".join(map("".join, _KERNEL_IMPORT.findall(module.read_text(encoding="utf-8"))))
    names = re.findall(r"\w+", re.sub(r" as \w+", "", imports))
    return {module}.union(*(sources(Path(__file__).with_name(f"{name}.py")) for name in names))


@functools.cache
def _build(module: Path) -> str:
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    code = _checksum(sources(module)).hex()
    return f"{code}{processor}{numba.__version__}{bool(_numba.config.BOUNDSCHECK)}"
