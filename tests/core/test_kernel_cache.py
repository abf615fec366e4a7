"""A cache of compiled kernels that is damaged or unwritable costs a compilation, and no more."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import numba
from ilstd_core.kernel_cache import cached

@cached
@numba.njit
def double(x):
    return 2 * x

print(double(21))
"""


def said(folder):
    """Run the program from `folder`, with no home to fall back on, and return its messages."""
    if not (script := folder / "program.py").exists():
        script.write_text(PROGRAM)
    nowhere = {"HOME": str(script), "XDG_CACHE_HOME": str(script), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run(
        [sys.executable, script], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr
    return done.stderr


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_compiling_is_announced_and_a_damaged_file_is_compiled_again(tmp_path):
    assert "is compiling" in said(tmp_path)
    for pattern, damage in (("*.nbi", lambda _: b""), ("*.nbc", flipped)):
        (path,) = (tmp_path / "__pycache__").glob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        assert "is damaged" in said(tmp_path)
    assert said(tmp_path) == ""


def test_with_no_writable_directory_each_process_compiles(tmp_path):
    (tmp_path / "__pycache__").touch()  # Permissions would not stop root.
    assert "set NUMBA_CACHE_DIR" in said(tmp_path)
