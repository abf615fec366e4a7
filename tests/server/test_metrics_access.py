"""Who learns the names and values of sessions from the metrics port."""

import pytest

import ilstd
from tests.deploy.loopback import get
from tests.support.certificates import make_certificate


def test_sessions_need_a_token_and_the_whole_servers_figures_do_not(start_server, tmp_path):
    certificate, key = make_certificate(tmp_path)
    tokens = {"ILSTD_TOKEN": "full", "ILSTD_QUERY_TOKEN": "asks"}
    server = start_server(f"--tls-cert={certificate}", f"--tls-key={key}", environment=tokens)
    with ilstd.connect(server.address, tls=certificate, token="full") as client:
        client.create_session("pricing", features=1, gamma=0.9)
    for tls in (None, certificate):
        assert get(server.metrics_address, "/healthz", tls)[0] == 200
        status, text = get(server.metrics_address, "/metrics", tls)
        assert status == 200 and "pricing" not in text
        assert 'ilstd_sessions{state="learning"} 1' in text
    for token in tokens.values():
        assert "pricing" in get(server.metrics_address, "/metrics", certificate, token)[1]
    assert get(server.metrics_address, "/metrics", certificate, "wrong")[0] == 401


@pytest.mark.parametrize(
    ("host", "shown"),
    [("localhost:1", True), ("127.0.0.1", True), ("[::1]:1", True), ("rebound.test:1", False)],
)
def test_a_site_that_points_its_name_at_loopback_sees_no_session(server, client, name, host, shown):
    client.create_session(name, features=1, gamma=0.9)
    assert ("session=" in get(server.metrics_address, "/metrics", Host=host)[1]) == shown
