"""A server under the limits that containers and service managers set."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import ilstd
from tests.deploy.chart import DEPLOY
from tests.deploy.loopback import eventually, get, loopback_hosts
from tests.support.programs import need
from tests.support.servers import WatchedServer


def run_under(*wrapper):
    """Skip unless this machine lets the program `wrapper` do what it is asked."""
    command = [need(wrapper[0]), *wrapper[1:]]
    if (tried := subprocess.run([*command, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"this machine does not allow it: {tried.stderr}")
    return command


def test_the_images_addresses_take_both_versions_of_ip(tmp_path):
    image = dict(re.findall(r"(ILSTD_\w+)=(\S+)", (DEPLOY / "docker" / "Dockerfile").read_text()))
    server = WatchedServer(tmp_path, "--insecure")
    server.address = image["ILSTD_LISTEN"].replace(":50051", ":0")
    server.metrics_address = image["ILSTD_METRICS"].replace(":9464", ":0")
    with server:
        for host in loopback_hosts():
            assert get(server.metrics_address.replace("[::]", host), "/healthz")[0] == 200
            with ilstd.connect(server.address.replace("[::]", host)) as client:
                assert client.sessions() == []


@pytest.mark.long
def test_a_crowd_cannot_take_the_files_that_checkpoints_and_probes_need(tmp_path):
    server = WatchedServer(tmp_path)
    server.wrapper = run_under("prlimit", "--nofile=64:400")
    with server, ilstd.connect(server.address) as client, contextlib.ExitStack() as crowd:
        limits = Path(f"/proc/{server.process.pid}/limits").read_text()
        assert re.search(r"Max open files +400 +400", limits)
        assert "400 open files allows only 200 connections" in server.log
        session = client.create_session("steady", features=3, gamma=0.5)
        writer = session.writer()
        host, port = server.address.split(":")
        for _ in range(450):
            last = crowd.enter_context(socket.create_connection((host, int(port)), 60))
        assert last.recv(1) == b""
        with writer:
            writer.add([1, 0, 0], 1.0, None, terminated=True)
        session.checkpoint()
        assert server.checkpoints(session)
        assert get(server.metrics_address, "/healthz")[0] == 200
        crowd.close()
        with ilstd.connect(server.address) as later:
            assert later.session("steady").stats().steps == 1


@pytest.mark.long
def test_a_data_directory_whose_parent_cannot_be_listed_is_served(tmp_path):
    server = WatchedServer(tmp_path / "parent")
    server.data_dir = tmp_path / "closed" / "data"
    server.data_dir.mkdir(parents=True)
    server.data_dir.parent.chmod(0o111)
    if os.geteuid() == 0:
        server.wrapper = run_under("setpriv", "--bounding-set=-dac_override,-dac_read_search")
    try:
        with server, ilstd.connect(server.address) as client:
            client.create_session("kept", features=3, gamma=0.5).checkpoint()
    finally:
        server.data_dir.parent.chmod(0o755)


# In place of the installed command, one that gives its outer process id at some stage, and waits.
HELD_UP = """
import os, pathlib, signal, time
from ilstd_cli import main
from ilstd_cli.__main__ import run

def wait_for(condition):
    assert os.getpid() == 1
    pathlib.Path("reached").write_text(os.readlink("/proc/self"))
    while not condition():
        time.sleep(0.01)
"""
STAGES = {
    "before it has a handler": "wait_for(signal.sigpending)",
    "while it loads": "main.main = lambda: wait_for(lambda: False)",
}


@pytest.mark.parametrize("stage", STAGES)
def test_as_process_1_a_starting_server_stops_on_sigterm(tmp_path, stage):
    programs, reached = tmp_path / "bin", tmp_path / "reached"
    for directory in (programs, tmp_path / "kernels" / "build-1"):
        directory.mkdir(parents=True)
    shutil.copy(DEPLOY / "docker" / "entrypoint.sh", programs / "entrypoint")
    (programs / "ilstd").write_text(f"#!{sys.executable}\n{HELD_UP}{STAGES[stage]}\nrun()\n")
    (programs / "ilstd").chmod(0o755)
    command = [*run_under("unshare", "--map-root-user", "--pid", "--kill-child"), "entrypoint"]
    environment = os.environ | {"HOME": str(tmp_path), "PATH": f"{programs}:{os.defpath}"}
    serve = "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"
    with subprocess.Popen([*command, *serve], env=environment, cwd=tmp_path) as outer:
        try:
            eventually(lambda: reached.exists() and reached.read_text())
            os.kill(int(reached.read_text()), signal.SIGTERM)
            assert outer.wait(60) == 0
        finally:
            outer.kill()
