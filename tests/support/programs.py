"""Running other programs, and the `ilstd` command."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.forking import COMMAND, Forked, can_fork


def missing(reason):
    """Skip a test for something that this machine lacks, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    """The path of a program, which the test cannot do without."""
    return shutil.which(program) or missing(f"{program} is not installed")


def ilstd_command(*arguments, status=0, cwd=".", env=os.environ, **options):
    """Run `ilstd`, check its exit status, and return the finished process."""
    arguments = list(map(str, arguments))
    if options or not can_fork(env):
        options |= {"cwd": cwd, "env": env, "capture_output": True, "text": True, "timeout": 240}
        done = subprocess.run([*COMMAND, *arguments], **options)
    else:
        done = _run_fork(arguments, cwd, env)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def _run_fork(arguments, cwd, environment):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked(arguments, environment, *outputs, cwd)
        try:
            status = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, status, *(o.read_text() for o in outputs))
