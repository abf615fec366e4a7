"""The Compose file and the image's entry point. No container is run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.chart import DEPLOY, run
from tests.support.programs import ilstd_command


@pytest.fixture(scope="module")
def services():
    file = DEPLOY / "compose" / "compose.yaml"
    done = run("docker-compose", "-f", file, "--profile", "load", "config", "--format", "json")
    return json.loads(done.stdout)["services"]


def mounts(service):
    binds = (each for each in service.get("volumes", []) if each["type"] == "bind")
    return {each["target"]: Path(each["source"]) for each in binds}


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_temporary_keys_reach_the_server_and_the_restore(services):
    assert all(
        "AWS_SESSION_TOKEN" in services[name]["environment"] for name in ("ilstd", "restore")
    )


def test_prometheus_and_grafana_find_their_files(services, tmp_path):
    for target, source in mounts(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).name)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml").stdout
    files = mounts(services["grafana"])
    assert all(source.is_file() for source in files.values())
    providers = yaml.safe_load(files["/etc/grafana/provisioning/dashboards/ilstd.yml"].read_text())
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home in files
    assert str(Path(home).parent) == providers["providers"][0]["options"]["path"]


def environment(service, backups):
    """With a folder of the test's own in place of the volume, and no store's keys."""
    given = {name: value for name, value in service["environment"].items() if "ILSTD" in name}
    assert given["ILSTD_BACKUP_TO"] in {each["target"] for each in service["volumes"]}
    return given | {"ILSTD_BACKUP_TO": str(backups)}


@pytest.mark.long
def test_a_server_with_composes_settings_is_fed_and_restored(services, start_server, tmp_path):
    server = start_server(environment=environment(services["ilstd"], tmp_path / "backups"))
    command = [word.replace("ilstd:50051", server.address) for word in services["load"]["command"]]
    ilstd_command(*command, "--episodes=4")
    assert server.samples("ilstd_transitions_total")[0].value > 0
    pod = int(services["ilstd"]["mem_limit"])
    assert server.samples("ilstd_memory_limit_bytes")[0].value == (pod - 2**29) / 2

    assert server.stop() == 0
    shutil.rmtree(server.data_dir)
    given = environment(services["restore"], tmp_path / "backups")
    given["ILSTD_DATA_DIR"] = str(server.data_dir)
    ilstd_command(*services["restore"]["command"], env=os.environ | given)
    assert list(server.data_dir.glob("sessions/*/*.npz"))


def test_the_entry_point_copies_each_builds_kernels_to_the_volume_once(tmp_path):
    programs, built, home = tmp_path / "bin", tmp_path / "kernels" / "build-1", tmp_path / "home"
    for directory in (programs, built, home):
        directory.mkdir(parents=True)
    shutil.copy(DEPLOY / "docker" / "entrypoint.sh", programs / "entrypoint")
    (programs / "ilstd").write_text('#!/bin/sh\necho "$@" "$(cat "$NUMBA_CACHE_DIR/kernel")"\n')
    (programs / "ilstd").chmod(0o755)

    def start():
        environment = {"HOME": str(home), "PATH": f"{programs}:{os.defpath}"}
        return subprocess.check_output(["entrypoint", "serve"], env=environment, text=True).strip()

    (built / "kernel").write_text("first")
    assert start() == "serve first"
    (home / "kernels" / "build-1" / "kernel").write_text("recompiled")
    assert start() == "serve recompiled"
    (built.rename(built.with_name("build-2")) / "kernel").write_text("upgraded")
    assert start() == "serve upgraded"
    assert [path.name for path in (home / "kernels").iterdir()] == ["build-2"]
