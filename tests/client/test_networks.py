"""Proxies, renewed tokens, and failures that name their cause. Every peer here is on loopback."""

import contextlib
import socket
import socketserver
import threading

import pytest

import ilstd
from ilstd.network import causes
from tests.support.certificates import make_certificate
from tests.support.proxy import Proxy
from tests.support.servers import WatchedServer, eventually

DAMAGED = b"-----BEGIN CERTIFICATE-----\nxx\n-----END CERTIFICATE-----\n"
FOR_EVER = {"retry_for": 10_000}  # A test that retried would time out.


@pytest.fixture(autouse=True)
def no_inherited_variables(monkeypatch):
    names = "grpc_proxy", "https_proxy", "http_proxy", "no_proxy", "no_grpc_proxy", "SSL_CERT_FILE"
    for variable in (*names, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    certificate, key = make_certificate(folder / "tls")
    (folder / "tokens").write_text("new")
    options = f"--tls-cert={certificate}", f"--tls-key={key}", f"--token-file={folder}/tokens"
    with WatchedServer(folder, *options) as server:
        server.certificate = certificate
        yield server


@contextlib.contextmanager
def serving(kind, handle):
    handler = type("Handler", (socketserver.BaseRequestHandler,), {"handle": handle})
    with kind(("127.0.0.1", 0), handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{mock.server_address[1]}"
        finally:
            mock.shutdown()


@pytest.fixture
def web_proxy(server):
    """An HTTP proxy that tunnels every request to the shared server, and lists what was asked."""
    asked = []

    def tunnel(self):
        asked.append(self.request.recv(4096).split()[1].decode())
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        carrier._carry(self.request, 2**62, 2**62)

    with (
        serving(socketserver.ThreadingTCPServer, tunnel) as address,
        Proxy(server.address) as carrier,
    ):
        yield f"http://{address}", asked


def teach(client, name):
    with client.create_session(name, features=1, gamma=0.9, exist_ok=True).writer() as writer:
        writer.step([1.0], 1.0, [1.0])


@pytest.mark.parametrize("variable", ["grpc_proxy", "https_proxy", "http_proxy"])
def test_a_proxy_variable_serves_other_hosts_and_never_loopback(
    server, name, web_proxy, monkeypatch, variable
):
    (url, asked), port = web_proxy, server.address.split(":")[1]
    monkeypatch.setenv(variable, url)
    for host in ("127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1"):
        with ilstd.connect(f"{host}:{port}") as client:
            teach(client, name)
    assert asked == []
    with ilstd.connect("ilstd.test:1") as client:
        teach(client, name)
    assert set(asked) == {"ilstd.test:1"}


def test_a_proxy_can_be_asked_for_even_on_loopback(server, name, web_proxy):
    with ilstd.connect(server.address, proxy=web_proxy[0]) as client:
        teach(client, name)
    assert set(web_proxy[1]) == {server.address}


def test_a_name_that_does_not_resolve_is_named(monkeypatch):
    def no_such_name(self):
        query, channel = self.request
        channel.sendto(query[:2] + b"\x81\x83" + query[4:], self.client_address)

    pattern, cause = next(item for item in causes._CAUSES.items() if "DNS" in item[0])
    monkeypatch.setitem(causes._CAUSES, pattern, cause._replace(patience=cause.patience / 20))
    with serving(socketserver.UDPServer, no_such_name) as resolver:
        client = ilstd.connect(f"dns://{resolver}/ilstd.test:1", **FOR_EVER)
        with client, pytest.raises(ilstd.Unavailable, match="does not resolve"):
            client.sessions()


def test_a_port_where_nothing_listens_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = ilstd.connect(f"127.0.0.1:{unused.getsockname()[1]}", retry_for=0.1)
        with client, pytest.raises(ilstd.Unavailable, match="nothing is listening"):
            client.sessions()


@pytest.mark.parametrize(
    "given",
    [
        *({"address": f"127.0.0.1{end}"} for end in (":99999", ":", ":1/", ":1\n")),
        {"address": "http://127.0.0.1:1"},
        {"tls": 1},
        {"proxy": "127.0.0.1:1"},
    ],
    ids=repr,
)
def test_a_mistyped_argument_is_refused_before_any_connection(given):
    with pytest.raises(ilstd.InvalidInput, match=next(iter(given))):
        ilstd.connect(**given)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(b"HTTP/1.1 407 No\r\n\r\n", "forbids"), (b"HTTP/1.1 502 No\r\n\r\n", "could not reach")],
)
def test_a_proxy_that_fails_is_named(server, answer, cause):
    def refuse(self):
        self.request.recv(4096)
        self.request.sendall(answer)

    with serving(socketserver.ThreadingTCPServer, refuse) as proxy:
        client = ilstd.connect(server.address, proxy=f"http://{proxy}", retry_for=0)
        with client, pytest.raises(ilstd.Unavailable, match=f"through the proxy.*{cause}"):
            client.sessions()


def test_a_peer_that_never_answers_is_named():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        client = ilstd.connect(f"127.0.0.1:{mute.getsockname()[1]}", timeout=0.05)
        with client, pytest.raises(ilstd.Unavailable, match="firewall"):
            client.sessions()


def test_what_no_retry_can_mend_fails_at_once_by_name(server, guarded):
    by_name, trusted = guarded.address.replace("127.0.0.1", "localhost"), guarded.certificate
    for address, given, error, cause in [
        (guarded.address, {}, ilstd.Unavailable, "the server uses TLS"),
        (server.address, {"tls": True}, ilstd.Unavailable, "the server does not"),
        (guarded.address, {"tls": True}, ilstd.Unavailable, "not trusted"),
        (by_name, {"tls": trusted}, ilstd.Unavailable, "another name"),
        (guarded.address, {"tls": trusted}, ilstd.AccessDenied, "token"),
        (guarded.address, {"tls": trusted, "token": lambda: "old"}, ilstd.AccessDenied, "token"),
        (guarded.address, {"tls": DAMAGED}, ilstd.Unavailable, "damaged"),
        (server.metrics_address, {}, ilstd.Unavailable, "metrics port"),
    ]:
        client = ilstd.connect(address, **given, **FOR_EVER)
        with client, pytest.raises(error, match=cause):
            client.sessions()


def test_ssl_cert_file_is_trusted(guarded, name, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(guarded.certificate))
    with ilstd.connect(guarded.address, tls=True, token="new") as client:
        teach(client, name)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    with pytest.raises(ilstd.InvalidInput, match="SSL_CERT_FILE"):
        ilstd.connect(guarded.address, tls=True)


def test_a_token_and_a_certificate_are_read_again_when_they_fail(guarded, name, tmp_path):
    token, (certificate, _) = tmp_path / "token", make_certificate(tmp_path / "old")
    token.write_text("old")
    with ilstd.connect(guarded.address, tls=certificate, token=token) as client:
        token.write_text("new\n")
        certificate.write_bytes(guarded.certificate.read_bytes())
        teach(client, name)


def test_a_writer_waits_for_its_next_token(guarded, name):
    tokens, asked = ["new"], []

    def token():
        asked.append(tokens[-1])
        return tokens[-1]

    with Proxy(guarded.address) as proxy:
        with ilstd.connect(proxy.address, tls=guarded.certificate, token=token) as client:
            writer = client.create_session(name, features=1, gamma=0.9).writer()
            tokens.append("revoked")
            client._connection.token.renew()
            proxy.cut()
            writer.add([1.0], 1.0, [1.0])
            eventually(lambda: asked.count("revoked") > 2)
            tokens.append("new")
        assert writer.durable == 1
