"""Running programs on the source of release 1.0.0."""

import json
import os
import subprocess
import sys
from pathlib import Path

COMMIT = "66a8989"
PACKAGES = "client", "core", "proto", "server"
HERE = Path(__file__).parent
PROGRAM = HERE / "program_1_0.py"


def path_to(source):
    folders = *(str(source / each) for each in PACKAGES), os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def python(*arguments, source=None):
    """The JSON that a Python program prints, with the packages in `source` or else today's."""
    command, environment = (
        [sys.executable, *arguments],
        os.environ | (path_to(source) if source else {}),
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
