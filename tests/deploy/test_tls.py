"""TLS and tokens, from the client through HAProxy to the shards."""

import json
import re
import shutil

import pytest

import ilstd
from tests.deploy import chart
from tests.deploy.cluster import SETTINGS, Agent, Cluster, session_on
from tests.deploy.loopback import eventually, get, running

SHARDS = "*.ilstd-shards.lab.svc.cluster.local"


def certificate(directory, name):
    """A directory like the chart's secret, with a self-signed certificate."""
    directory.mkdir(exist_ok=True)
    chart.run(
        "openssl",
        *("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"),
        *("-subj", "/CN=ilstd", "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{name}"),
        *("-keyout", directory / "tls.key", "-out", directory / "tls.crt"),
    )
    shutil.copy(directory / "tls.crt", directory / "ca.crt")
    return directory


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:a phi is not")
def test_a_guarded_cluster_serves_and_grows_and_refuses_strangers(tmp_path):
    secret = certificate(tmp_path / "secret", SHARDS)
    with Cluster(tmp_path, chart.GUARDED, secret, ("newer", "older")) as cluster:
        cluster.upgrade(shards=1)
        with cluster.connect(token="older") as client:
            agent = Agent(client, session_on("guarded", of2=1), 0)
            agent.advance()
            cluster.upgrade(shards=2, movingFrom=1)
            assert "1 sessions moved" in cluster.run_job().stdout
            agent.advance()
            agent.finish()
        assert get(cluster.shards[0].metrics_address, "/healthz")[0] == 200
        with cluster.connect(token="wrong") as stranger, pytest.raises(ilstd.AccessDenied):
            stranger.sessions()
        plain = ilstd.connect(cluster.address, token="newer", retry_for=0)
        with plain, pytest.raises(ilstd.Unavailable):
            plain.sessions()


@pytest.mark.long
def test_the_proxy_refuses_a_shard_whose_certificate_has_another_name(tmp_path):
    secret = certificate(tmp_path / "secret", "another.test")
    with Cluster(tmp_path, chart.GUARDED, secret, ("token",)) as cluster:
        cluster.upgrade(shards=1)

        eventually(lambda: "SSL certificate" in (tmp_path / "haproxy.log").read_text())
        with cluster.connect(retry_for=0) as client, pytest.raises(ilstd.Unavailable):
            client.create_session("unreached", **SETTINGS)
        metrics = get(cluster.probe_address, "/metrics")[1]
        assert 'haproxy_backend_active_servers{proxy="shard-0"} 0' in metrics
        assert cluster.held() == [set()]


@pytest.mark.long
def test_a_new_certificate_and_authority_are_taken_up_with_nobody_there(tmp_path):
    secret, old, new = (tmp_path / name for name in ("secret", "old", "new"))

    def mount(version):
        (tmp_path / "link").symlink_to(version)
        (tmp_path / "link").replace(secret)

    def started():
        text = get(cluster.probe_address, "/metrics")[1]
        return re.search(r"(?m)^haproxy_process_start_time_seconds (\S+)", text)[1]

    mount(certificate(old, SHARDS))
    with Cluster(tmp_path, chart.GUARDED, secret, ("token",)) as cluster:
        cluster.upgrade(shards=1)
        with cluster.connect() as client:
            agent, first = Agent(client, "renewed", 0), started()
            agent.advance()
            shutil.copytree(old, tmp_path / "bad")
            (tmp_path / "bad" / "ca.crt").write_text("no certificate")
            mount(tmp_path / "bad")
            eventually(lambda: "ca.crt" in (tmp_path / "haproxy.log").read_text())
            agent.advance()
            assert started() == first

            mount(certificate(new, SHARDS))
            eventually(lambda: started() != first)
            with ilstd.connect(cluster.address, tls=new / "ca.crt", token="token") as fresh:
                assert [each.name for each in fresh.sessions()] == ["renewed"]
            agent.advance()
            agent.finish()
        assert float(started()) >= cluster.shards[0].metric("certificate_issued_time_seconds")


@pytest.mark.long
def test_prometheus_gets_the_sessions_series_as_the_chart_sets_it_up(tmp_path):
    secret = certificate(tmp_path / "secret", SHARDS)
    with Cluster(tmp_path, chart.GUARDED, secret, ("token",)) as cluster:
        cluster.upgrade(shards=1, monitoring={"podMonitor": True}, only="shard")
        with cluster.connect(cluster.shards[0].address) as client:
            client.create_session("watched", **SETTINGS)
        (given,) = cluster.manifests["PodMonitor/ilstd"]["spec"]["podMetricsEndpoints"]
        tls, credentials = given["tlsConfig"], given["authorization"]["credentials"]
        job = {
            "job_name": "ilstd",
            "scrape_interval": "200ms",
            "scheme": given["scheme"],
            "tls_config": {
                "ca_file": str(secret / tls["ca"]["secret"]["key"]),
                "server_name": tls["serverName"],
            },
            "authorization": {"credentials_file": str(tmp_path / credentials["key"])},
            "static_configs": [{"targets": [cluster.shards[0].metrics_address]}],
        }
        (config := tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        options = f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'tsdb'}"
        log = tmp_path / "prometheus.log"
        with running("prometheus", *options, "--web.listen-address=127.0.0.1:0", log=log):
            address = eventually(
                lambda: re.search(r'"Listening on" address=(\S+)', log.read_text())
            )[1]
            eventually(
                lambda: "watched" in get(address, "/api/v1/query?query=ilstd_session_state")[1]
            )


def test_the_chart_sends_no_token_without_tls():
    values = chart.OPEN | {"tokens": {"secretName": "tokens"}, "monitoring": {"podMonitor": True}}
    assert "authorization" not in json.dumps(chart.render(values))
