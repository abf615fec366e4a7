"""Optional dependencies."""

import importlib
from typing import Any

from ilstd_core.errors import Error

_EXTRAS = {
    "matplotlib": "plot",
    "pyarrow": "files",
    "python_calamine": "files",
    "h5py": "files",
    "gymnasium": "gym",
    "onnx": "onnx",
    "fsspec": "backup",
}


class MissingExtra(Error, ImportError):
    """An optional dependency is not installed."""


def require(module: str) -> Any:
    """Import a module of an optional dependency, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise MissingExtra(
            f"this needs {package}, ilstd's extra [{_EXTRAS[package]}]: run `pip install "
            f'{package}`, or `pip install ".[{_EXTRAS[package]}]"` in a clone of ilstd'
        ) from None
