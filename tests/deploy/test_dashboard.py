"""A real Prometheus, on Compose's configuration, scraping a server under load."""

import json
import math
import re
import shutil
import threading
import urllib.parse

import pytest
import yaml

import ilstd
from ilstd.simulators import MountainCar
from tests.deploy.chart import CHART, DEPLOY
from tests.deploy.loopback import eventually, get, running
from tests.support.servers import WatchedServer

DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())


def work(server, stop):
    """Start again and again, since refinements become rare as a session ages."""
    car = MountainCar(False)
    episodes = car.episodes(30)
    with ilstd.connect(server.address) as client:
        session = client.create_session("car", features=car.features, gamma=car.gamma)
        with session.writer() as writer:
            for _ in range(1000):
                session.reset()
                episodes.feed(writer)
                writer.flush()
                session.values(episodes.phi.part(0, 1))
                if stop.wait(0.3):
                    return


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Calls Prometheus's HTTP API."""
    directory, stop = tmp_path_factory.mktemp("prometheus"), threading.Event()
    config, log = directory / "prometheus.yml", directory / "prometheus.log"
    with WatchedServer(directory, "--checkpoint-interval", "0.3") as server:
        settings = yaml.safe_load((DEPLOY / "compose" / "prometheus.yml").read_text())
        settings["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        (job,) = settings["scrape_configs"]
        job["static_configs"] = [{"targets": [server.metrics_address]}]
        config.write_text(yaml.safe_dump(settings))
        shutil.copy(CHART / "files" / "alerts.yml", directory)
        options = f"--config.file={config}", f"--storage.tsdb.path={directory / 'tsdb'}"
        with running("prometheus", *options, "--web.listen-address=127.0.0.1:0", log=log):
            listening = r'"Listening on" address=(127\.0\.0\.1:\d+)'
            address = eventually(lambda: re.search(listening, log.read_text()), log.read_text)[1]
            eventually(lambda: get(address, "/-/ready")[0] == 200)

            def call(path, **parameters):
                status, body = get(address, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
                assert status == 200, body
                return json.loads(body)["data"]

            load = threading.Thread(target=work, args=(server, stop))
            load.start()
            yield call
            stop.set()
            load.join()


def as_grafana_sends(query):
    return re.sub(r"\$(instance|session)", ".+", query).replace("$__rate_interval", "1m")


def wait_for_data(ask, queries):
    def answered(query):
        series = ask("query", query=as_grafana_sends(query))["result"]
        return any(math.isfinite(float(each["value"][1])) for each in series)

    def all_answered():
        waiting[:] = [query for query in waiting if not answered(query)]
        return not waiting

    waiting = list(queries)
    assert waiting
    eventually(all_answered, lambda: f"no data for {waiting}")


@pytest.mark.long
def test_every_panel_gets_data(ask):
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert all(panel["targets"] for panel in panels)
    wait_for_data(ask, [target["expr"] for panel in panels for target in panel["targets"]])


def test_every_variable_gets_values(ask):
    variables = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    parts = [re.fullmatch(r"label_values\((.+), (\w+)\)", v["query"]).groups() for v in variables]
    wait_for_data(
        ask,
        [
            f'count by ({label}) ({series}) and on ({label}) {{{label}!=""}}'
            for series, label in parts
        ],
    )


def test_every_alert_reads_series_that_exist_and_a_healthy_server_fires_none(ask):
    def rules():
        return ask("rules")["groups"][0]["rules"]

    selector = r"\b(?:ilstd_\w+|up\b)(?:\{[^}]*\})?"
    wait_for_data(ask, {each for rule in rules() for each in re.findall(selector, rule["query"])})
    eventually(lambda: all(rule["health"] == "ok" for rule in rules()), rules)
    assert [rule["name"] for rule in rules() if rule["state"] == "firing"] == []
