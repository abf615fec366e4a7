"""Records the public surface and the stored files of the release that `pyproject.toml` names."""

import sys
import tempfile
import tomllib
from pathlib import Path

from tests.release import stored, surface
from tests.support.servers import WatchedServer

HERE = Path(__file__).parent
VERSION = tomllib.loads((HERE / "../../pyproject.toml").read_text("utf-8"))["project"]["version"]

if __name__ == "__main__":
    names, folder = HERE / f"{VERSION}.json", HERE / VERSION
    if names.exists() or folder.exists():
        sys.exit(f"{VERSION} is recorded already. If it was never released, delete {folder}*")
    stored.record(folder)
    with tempfile.TemporaryDirectory() as directory, WatchedServer(Path(directory)) as server:
        surface.record(names, server)
