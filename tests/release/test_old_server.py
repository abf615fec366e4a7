"""Today's client against release 1.0.0's own server, taken from its commit."""

import subprocess
import sys

import pandas as pd
import pytest

import ilstd
from ilstd_lab.local_server import LocalServer
from ilstd_proto.v1 import evaluator_pb2 as pb
from tests.release.source import PROGRAM, path_to, python
from tests.support.servers import SOAK

pytestmark = pytest.mark.slow
# Compiling every old kernel at the start takes half a minute, and only the soak needs them all.
SERVE = """
import runpy, ilstd_server.server
ilstd_server.server.warm_up = lambda: None
runpy.run_module("ilstd_cli", run_name="__main__")
"""


class OldServer(LocalServer):
    def _spawn(self, arguments):
        with self._log.open("ab") as log:
            command = [sys.executable, "-c", SERVE, *arguments]
            return subprocess.Popen(command, stderr=log, env=self._environment)


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    with (
        OldServer(tmp_path_factory.mktemp("old"), environment=path_to(release)) as server,
        ilstd.connect(server.address) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("settings", "lack"),
    [({}, "the encoder Auto"), ({"features": 2, "actions": 3}, "the setting `actions`")],
)
def test_a_new_setting_is_refused_by_name_and_creates_nothing(old, name, settings, lack):
    with pytest.raises(ilstd.ServerTooOld, match=rf"release 1\.0.*{lack}.*upgrade the server"):
        old.create_session(name, gamma=0.9, **settings)
    with pytest.raises(ilstd.NotFound):
        old.session(name)


def test_a_new_call_is_refused_by_name(old, name):
    session = old.create_session(name, gamma=0.9, features=2)
    with pytest.raises(ilstd.ServerTooOld, match=r"BatchGetEstimates.*upgrade the server"):
        session.estimate([1, 0])
    with pytest.raises(ilstd.ServerTooOld, match="GetPolicyValue"):
        session.policy_value()


def test_a_new_file_is_refused_as_newer(old, name, tmp_path):
    ilstd.Evaluator(gamma=0.9, features=2).save(tmp_path / "new")
    with pytest.raises(ilstd.NewerFormat):
        old.restore_session(name, tmp_path / "new")


def test_what_is_old_works_and_names_go_by_position_with_a_warning(old, name):
    tiles = ilstd.Tiles([0, 0], [1, 1])
    session = old.create_session(name, gamma=0.9, encoder=tiles)
    session.writer().close()
    assert (session.encoder, session.columns, session.stats().steps) == (tiles, None, 0)
    with pytest.warns(UserWarning, match="matched by position"):
        assert session.values(pd.DataFrame({"a": [0.5], "b": 0.5})).tolist() == [0]


def test_a_server_lists_its_settings_so_that_a_later_client_can_tell(client, name, monkeypatch):
    server = client._connection.call("GetServer", pb.GetServerRequest(), name)
    assert {"gamma", "auto"} < set(server.settings) and server.version.startswith("1.")
    server.settings.remove("auto")
    monkeypatch.setattr(client._connection, "call", lambda *_: server)
    with pytest.raises(ilstd.ServerTooOld, match=f"release {server.version}.*Auto"):
        client.create_session(name, gamma=0.9)


if SOAK:

    def test_an_old_program_learns_the_same_with_the_old_client_and_the_new(old, release, name):
        address = old._connection.address
        before = python(PROGRAM, address, f"{name}-old", source=release)
        assert python(PROGRAM, address, f"{name}-new")["learnt"] == before["learnt"]
