"""numba's cache on disk, changed so that its failure costs a compilation and nothing else.

As it comes, numba raises on a damaged file or a full disk, runs damaged machine code if the pickle
around it is whole, and refuses to define a cached function when no directory is writable.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
from pathlib import Path
from typing import Any, TypeVar

from numba.core import caching, serialize

Function = TypeVar("Function")

_log = logging.getLogger("ilstd")
_numba: Any = caching


def cached(dispatcher: Function) -> Function:
    """Give a function from `numba.njit` a cache on disk, in place of `cache=True`."""
    if hasattr(dispatcher, "py_func"):  # Under NUMBA_DISABLE_JIT it is the plain function.
        dispatcher._cache = _Cache(dispatcher.py_func)  # type: ignore[attr-defined]
    return dispatcher


class _ReadOnlyInstall(_numba._SourceFileBackedLocatorMixin, _numba._CacheLocator):  # type: ignore[misc]
    """The last resort, when no directory is writable: what was compiled when installing."""

    def __init__(self, function: Any, source: str) -> None:
        self._py_file, self._lineno = source, function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(Path(self._py_file).with_name("__pycache__"))

    def ensure_cache_path(self) -> None:
        """Do not insist that it is writable."""


class _Checksummed(_numba.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*_numba.CompileResultCacheImpl._locator_classes, _ReadOnlyInstall)

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(compiled))  # type: ignore[no-untyped-call, unused-ignore]
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        digest, payload = stored
        if hashlib.sha256(payload).digest() != digest:
            raise ValueError("its checksum is wrong")
        return super().rebuild(context, pickle.loads(payload))


class _Cache(_numba.FunctionCache):  # type: ignore[misc]
    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            _warn_once(f"a file in {self.cache_path} is damaged, so its kernel is compiled again")
            with contextlib.suppress(OSError):
                self.flush()
            return None
        if compiled is None:
            _warn_once(
                "ilstd is compiling its kernels for this machine; later runs will reuse them"
            )
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # Saving reads the index too, which may be damaged and read-only.
            _warn_once(
                f"compiled kernels cannot be kept in {self.cache_path}, so each process compiles "
                "them again; set NUMBA_CACHE_DIR to a writable directory"
            )


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
