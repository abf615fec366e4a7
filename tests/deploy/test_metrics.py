"""The HTTP port of a server."""

import re

from prometheus_client.parser import text_string_to_metric_families

import ilstd
from ilstd.simulators import BoyanChain
from ilstd_lab.local_server import LocalServer
from tests.deploy.chart import DEPLOY, run
from tests.deploy.loopback import eventually, get
from tests.support.ports import reserve_port


def learn(client, name, episodes, **settings):
    session = client.create_session(name, features=25, gamma=1.0, **settings)
    with session.writer() as writer:
        BoyanChain(25).episodes(episodes).feed(writer)
    return session


def with_series(server):
    families = text_string_to_metric_families(server.scrape())
    labels = (sample.labels for family in families for sample in family.samples)
    return {each["session"] for each in labels if "session" in each}


def test_promtool_finds_nothing_wrong(server, client, name):
    learn(client, name, 5)
    assert run("promtool", "check", "metrics", input=server.scrape()).stderr == ""


def test_the_manual_lists_exactly_the_metrics_that_exist(server):
    page = (DEPLOY.parent / "docs" / "monitoring.md").read_text()
    served = re.findall(r"(?m)^# TYPE (ilstd_\w+)", server.scrape())
    assert set(re.findall(r"`(ilstd_\w+)`", page)) == set(served)


def test_series_are_capped_favour_trouble_and_go_with_their_session(start_server):
    server = start_server("--max-metric-sessions", "2")
    with ilstd.connect(server.address) as client:
        sizes = {"small": 2, "middling": 10, "large": 30}
        steps = sum(learn(client, name, size).stats().steps for name, size in sizes.items())
        assert with_series(server) == {"large", "middling"}
        assert server.samples("ilstd_transitions_total")[0].value == steps

        wild = learn(client, "wild", 5, method=ilstd.TD(step=ilstd.Schedule(1e4, 1e6)))
        assert wild.stats().state == "diverged"
        assert with_series(server) == {"large", "wild"}
        counts = {each.labels["state"]: each.value for each in server.samples("ilstd_sessions")}
        assert (sum(counts.values()), counts["diverged"]) == (4, 1)

        for name in ("wild", "large", "small"):
            client.delete_session(name)
        assert with_series(server) == {"middling"}


def test_a_policy_s_interval_and_warnings_are_those_of_its_stats(server, client, name):
    sure, unsure = learn(client, name, 20), learn(client, f"{name}-new", 2)

    def of(session, metric):
        samples = server.samples(f"ilstd_session_{metric}")
        return [each for each in samples if each.labels["session"] == session.name]

    assert of(sure, "policy_value_low")[0].value == sure.policy_value().low
    assert of(sure, "warning") == of(unsure, "policy_value_high") == []
    assert [each.labels["code"] for each in of(unsure, "warning")] == ["little_data"]
    assert server.metric("warned_sessions") >= 1


def test_a_serving_server_is_healthy(server):
    assert get(server.metrics_address, "/healthz")[0] == 200
    assert server.metric("serving") == 1
    assert get(server.metrics_address, "/elsewhere")[0] == 404


def test_a_server_that_is_compiling_gives_metrics_but_is_not_healthy(tmp_path):
    server = LocalServer(tmp_path, environment={"NUMBA_CACHE_DIR": str(tmp_path / "empty")})
    server.metrics_address = f"127.0.0.1:{reserve_port(server)}"
    try:
        server.launch()
        eventually(lambda: "loading the kernels" in server.log, lambda: server.log)
        assert get(server.metrics_address, "/healthz")[0] == 503
        assert [sample.value for sample in server.samples("ilstd_serving")] == [0]
    finally:
        server.kill()
