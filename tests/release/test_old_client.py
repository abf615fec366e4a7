"""Release 1.0.0's own client, taken from its commit, against today's server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import missing, need

COMMIT = "66a8989"
PACKAGES = "client", "core", "proto"
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with release 1.0.0's source."""
    command = [need("git"), "archive", COMMIT, *PACKAGES]
    archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        missing(f"this copy has no history back to {COMMIT}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def python(*arguments, source=None):
    """The JSON that a Python program prints, with the packages in `source` or else today's."""
    path = source and {"PYTHONPATH": os.pathsep.join(str(source / each) for each in PACKAGES)}
    command, environment = [sys.executable, *arguments], {**os.environ, **(path or {})}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_old_program_learns_the_same_with_the_old_client_and_the_new(release, server, name):
    old = python(HERE / "program_1_0.py", server.address, f"{name}-old", source=release)
    new = python(HERE / "program_1_0.py", server.address, f"{name}-new")
    assert Path(old["package"]).is_relative_to(release)
    assert old["learnt"] == new["learnt"]
    assert old["learnt"]["refusals"] == ["NotFound", "AlreadyExists", "InvalidInput"]


def test_the_old_command_lists_sessions_with_settings_that_it_does_not_know(
    release, server, client, name
):
    kinds = {"plain": {"features": 3}}
    names = {client.create_session(f"{name}-{k}", gamma=0.9, **v).name for k, v in kinds.items()}
    command = "-m", "ilstd_cli", "sessions", "--json", "--server", server.address
    assert names <= {session["name"] for session in python(*command, source=release)}
