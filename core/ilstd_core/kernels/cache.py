"""Compiled code on disk, by numba's `cache=True`, such that a failure costs only a compilation.

numba notices changes to a function's own file alone, and numbers the files of a function's
signatures in an index that a full disk or a race can leave pointing at the wrong one. Here each
signature is a function of its own, named by a digest of all that its machine code depends on.
"""

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching

_log = logging.getLogger("ilstd")
_numba: Any = numba
_KERNEL_IMPORT = re.compile(r"^ *from ilstd_core\.kernels(?:\.(\w+)| import (\([^)]*|.*))", re.M)


def compiled(function: Callable[..., Any], signature: Any, options: Mapping[str, Any]) -> Any:
    """A numba dispatcher that has this one signature."""
    copy = FunctionType(function.__code__, function.__globals__)
    build = _build(Path(function.__code__.co_filename))
    copy.__qualname__ += "_" + hashlib.sha256(f"{build}{signature}".encode()).hexdigest()[:16]
    dispatcher = _caching(copy, options) or _caching(copy, options, f"{__name__}.ReadOnlyInstall")
    if not dispatcher:
        _warn_unkept("any directory")
        return _numba.njit(signature, **options)(copy)
    files = _Files(Path(dispatcher.stats.cache_path), copy.__qualname__)
    if not files.are_whole():
        files.discard()
    if not files.checksum():
        _warn_once("ilstd is compiling its kernels for this machine; later runs will reuse them")
    try:
        dispatcher.compile(signature)
        files.seal()
    except Exception:  # The disk is full, or a damaged index was unpickled, which raises anything.
        _warn_unkept(str(files.folder))
        files.discard()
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


class _Files:
    """Those of one function, with a checksum, since numba would run damaged machine code."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self._pattern = folder, f"*.{name}-*.nb[ic]"
        self._seal = folder / f"{name}.sha256"

    def checksum(self) -> bytes:
        """Of the files, or empty if there are none that can be read."""
        with contextlib.suppress(OSError):
            if paths := sorted(self.folder.glob(self._pattern)):
                return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()
        return b""

    def _sealed(self) -> bytes:
        with contextlib.suppress(OSError):
            return self._seal.read_bytes()
        return b""

    def are_whole(self) -> bool:
        """Whether they are as they were sealed, if they were."""
        if self._sealed() in (b"", self.checksum()):
            return True
        _warn_once(f"a file in {self.folder} is damaged, so its kernel is compiled again")
        return False

    def seal(self) -> None:
        """Record their checksum."""
        if self._sealed() != (checksum := self.checksum()):
            self._seal.write_bytes(checksum)

    def discard(self) -> None:
        """Delete them, if that can be done."""
        for path in (*self.folder.glob(self._pattern), self._seal):
            with contextlib.suppress(OSError):
                path.unlink()


def sources(module: Path) -> set[Path]:
    """A module's file, and those of the kernel modules that it imports, directly or not."""
    return {module}.union(*map(_sources_of, _imported(module)))


@functools.cache
def _sources_of(name: str) -> set[Path]:
    return sources(Path(__file__).with_name(f"{name}.py"))


def _imported(module: Path) -> list[str]:
    matches = _KERNEL_IMPORT.findall(module.read_text(encoding="utf-8"))
    return [
        name for each in matches for name in re.findall(r"(?<!as )\b(?!as\b)\w+", "".join(each))
    ]


@functools.cache
def _build(module: Path) -> str:
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources(module)))))
    return f"{digest.hexdigest()}{processor}{numba.__version__}{bool(_numba.config.BOUNDSCHECK)}"


def _warn_unkept(where: str) -> None:
    _warn_once(
        f"compiled kernels cannot be kept in {where}, so each process compiles them again; set "
        "NUMBA_CACHE_DIR to a writable directory"
    )


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
