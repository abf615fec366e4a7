import contextlib

import pytest

from ilstd_core.solving import storage


@contextlib.contextmanager
def _hashed_storage():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "ALWAYS_DENSE", 0)
        patch.setattr(storage, "DENSE_FILL", 0)
        yield


@pytest.fixture(scope="session")
def layouts():
    """Contexts in which a small A is stored as a dense block, or as hashed columns."""
    return {"dense": contextlib.nullcontext, "hashed": _hashed_storage}
