"""Running other programs, and the `ilstd` command."""

import os
import shutil
import subprocess
import sys

import pytest


def missing(reason):
    """Skip a test for something that this machine lacks, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    """The path of a program, which the test cannot do without."""
    return shutil.which(program) or missing(f"{program} is not installed")


def ilstd_command(*arguments, status=0, **options):
    """Run `ilstd`, check its exit status, and return the finished process."""
    command = [sys.executable, "-m", "ilstd_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
