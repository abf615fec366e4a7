import subprocess

import pytest

from tests.release.source import COMMIT, HERE, PACKAGES
from tests.support.programs import missing, need


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with release 1.0.0's source."""
    command = [need("git"), "archive", COMMIT, *PACKAGES]
    archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        missing(f"this copy has no history back to {COMMIT}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
