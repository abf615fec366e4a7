"""The chart's HAProxy by itself: where it listens, and its probes when it is full."""

import contextlib
import socket

import pytest

from tests.deploy.chart import OPEN, render
from tests.deploy.loopback import eventually, get, loopback_hosts, name_server, running
from tests.support.ports import reserve_port

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@contextlib.contextmanager
def proxy(directory, **values):
    """Run it with no shard behind it, and give its ports for clients and for probes."""
    text = render(OPEN | {"proxy": values})["ConfigMap/ilstd-proxy"]["data"]["haproxy.cfg"]
    config, log, resolver = directory / "cfg", directory / "log", name_server(set())
    clients, probes = reserve_port(resolver), reserve_port(resolver)
    with resolver as names:
        text = text.replace("parse-resolv-conf", f"nameserver test {names}")
        config.write_text(text.replace(":50051", f":{clients}").replace(":8404", f":{probes}"))
        with running("haproxy", "-db", "-f", config, log=log):
            eventually(lambda: listens("127.0.0.1", probes), log.read_text)
            get(f"127.0.0.1:{probes}", "/healthz")  # It answers once it has bound its other port.
            yield clients, probes


def listens(host, port):
    with contextlib.suppress(ConnectionError), socket.create_connection((host.strip("[]"), port)):
        return True
    return False


@pytest.mark.parametrize("ipv6", [True, False])
def test_it_listens_on_both_versions_of_ip_unless_told_not_to(tmp_path, ipv6):
    hosts = loopback_hosts()
    with proxy(tmp_path, ipv6=ipv6 and len(hosts) > 1) as ports:
        for port in ports:
            assert [host for host in hosts if listens(host, port)] == (hosts if ipv6 else hosts[:1])


def test_a_full_proxy_passes_its_probes(tmp_path):
    with proxy(tmp_path, maxConnections=5, ipv6=False) as ports, contextlib.ExitStack() as held:
        clients = []
        for number in range(7):
            clients.append(
                held.enter_context(socket.create_connection(("127.0.0.1", ports[0]), 60))
            )
            clients[-1].sendall(PREFACE)
            if number < 5:
                assert clients[-1].recv(9)
        assert get(f"127.0.0.1:{ports[1]}", "/healthz")[0] == 200
        clients[5].settimeout(0.1)
        with pytest.raises(TimeoutError):
            clients[5].recv(9)
        clients[5].settimeout(60)
        clients[0].close()
        assert clients[5].recv(9)
