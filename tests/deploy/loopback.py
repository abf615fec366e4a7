"""What tests need to keep HAProxy, Prometheus and Helm on loopback."""

import contextlib
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time
import urllib.error
import urllib.request

from tests.support.programs import need


def eventually(condition, explain=str):
    """Wait for `condition` to return something true, and return that."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


def loopback_hosts():
    """This machine's own address in each version of IP that it has."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "[::1]"]


def get(address, path, tls=None, token=None, **headers):
    """The status and body of an HTTP answer. `tls` is the certificate to trust, for HTTPS."""
    secure = urllib.request.HTTPSHandler(context=tls and ssl.create_default_context(cafile=tls))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    url = f"{'https' if tls else 'http'}://{address}{path}"
    try:
        response = direct.open(urllib.request.Request(url, headers=headers), timeout=30)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


@contextlib.contextmanager
def running(program, *arguments, log, **options):
    """Run a program for as long as the block lasts."""
    with log.open("ab") as output:
        command = [need(program), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serving(server):
    """Run a `socketserver` on a thread, and give its address."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


def name_server(names):
    """A DNS server, for which each of `names` is 127.0.0.1 and no other exists."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode())
                at += 1 + size
            known, wants_v4 = ".".join(labels) in names, query[at + 1 : at + 3] == b"\0\1"
            flags, answers = 0x8180 if known else 0x8183, int(known and wants_v4)
            header = query[:2] + struct.pack("!5H", flags, 1, answers, 0, 0)
            record = struct.pack("!3HIH4B", 0xC00C, 1, 1, 1, 4, 127, 0, 0, 1)
            channel.sendto(header + query[12 : at + 5] + record * answers, self.client_address)

    return serving(socketserver.UDPServer(("127.0.0.1", 0), Handler))
