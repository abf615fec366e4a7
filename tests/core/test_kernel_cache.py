"""A cache of compiled kernels that is damaged or unwritable costs a compilation, and no more."""

import os
import subprocess
import sys

import numba
import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import resource, signal, sys, tempfile
import numpy as np
from ilstd_core.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x[0]

if "full" in sys.argv:  # An index fits, and machine code does not.
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
if "read-only" in sys.argv:  # This is how numba tries a directory.
    tempfile.TemporaryFile = lambda dir: open(dir)
print(*(float(double(np.array([21], kind))) for kind in sys.argv[1]))
"""


def said(folder, kinds="d", *options):
    """Run the program from `folder`, with no home to fall back on, and return its messages."""
    if not (script := folder / "program.py").exists():
        script.write_text(PROGRAM)
    nowhere = {"HOME": str(script), "XDG_CACHE_HOME": str(script), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", script, kinds, *options]
    done = subprocess.run(command, env=os.environ | nowhere, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["42.0"] * len(kinds)), done.stderr
    return done.stderr


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.long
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


@pytest.mark.long
@pytest.mark.skipif(numba.version_info.short < (0, 62), reason="it takes no other locator")
def test_what_a_read_only_installation_has_compiled_is_used(tmp_path):
    said(tmp_path)
    assert said(tmp_path, "d", "read-only") == ""


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
def test_a_full_disk_never_leaves_one_signature_with_the_code_of_another(tmp_path):
    said(tmp_path, "d")
    (index,) = (tmp_path / "__pycache__").glob("*.nbi")
    index.unlink()
    assert "cannot be kept" in said(tmp_path, "q", "full")
    said(tmp_path, "qd")
