import os

import pytest


@pytest.fixture
def unchecked():
    """An environment with the kernels as users get them, without bounds checks."""
    return {**os.environ, "NUMBA_BOUNDSCHECK": "0"}
