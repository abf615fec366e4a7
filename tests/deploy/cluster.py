"""The chart's pods as processes on loopback: its servers, its HAProxy and its Job.

All run on what the chart renders. Only ports, the name server and the secrets' directory differ.
"""

import base64
import contextlib
import itertools
import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ilstd
from ilstd.client import list_shard
from ilstd_core.sharding import shard_of
from tests.deploy import chart
from tests.deploy.loopback import name_server, running
from tests.support.programs import ilstd_command
from tests.support.servers import WatchedServer
from tests.support.streams import random_stream

SETTINGS = {"features": 30, "gamma": 0.9, "lam": 0.6}
_HOST = r"ilstd-(\d+)\.ilstd-shards\.lab\.svc\.cluster\.local"


def session_on(prefix, **shards):
    """A name that is on the shards given: `of3=1` means shard 1 when there are 3."""
    return next(
        name
        for name in (f"{prefix}-{number}" for number in itertools.count())
        if all(shard_of(name, int(count[2:])) == index for count, index in shards.items())
    )


class Cluster(contextlib.ExitStack):
    def __init__(self, directory, values=chart.OPEN, tls=None, tokens=()):
        super().__init__()
        self.directory, self.values, self.tls, self.tokens = directory, values, tls, tokens
        self.shards = []
        self._environment = {"ILSTD_TOKEN": "\n".join(tokens)}
        self.token_dir = directory / "tokens"
        self.token_dir.mkdir()
        (self.token_dir / "tokens").write_text("\n".join(tokens))
        # HAProxy inherits these sockets, so that it keeps its addresses over restarts.
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._probes = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.probe_address = "{}:{}".format(*self._probes.getsockname())
        self._proxy = self.enter_context(contextlib.ExitStack())
        self._names = set()
        self._name_server = self.enter_context(name_server(self._names))

    def upgrade(self, only=None, **values):
        """Do what Kubernetes would on `helm upgrade --install`, but for running the Job.

        With `only`, the rollout stops once it has replaced the "proxy", or each "shard".
        """
        self.manifests = chart.render(self.values | values)
        if secret := self.manifests.get("Secret/ilstd-scrape"):
            (self.directory / "token").write_bytes(base64.b64decode(secret["data"]["token"]))
        pods = self.manifests["StatefulSet/ilstd"]
        count = pods["spec"]["replicas"]
        while len(self.shards) > count:
            assert self.shards.pop().stop() == 0
        for index in range(len(self.shards), count):
            place = self.directory / f"shard-{index}"
            self.shards.append(WatchedServer(place))
            self.callback(self.shards[-1].kill)
            self._names.add(f"ilstd-{index}.ilstd-shards.lab.svc.cluster.local")

        def restart(index, shard):
            if only == "proxy" and shard.process:
                return
            assert shard.stop() in (None, 0)
            _, *options = map(self._local, chart.container(pods)["args"])
            shard.options = [option.replace("$(POD_INDEX)", str(index)) for option in options]
            shard.start()

        with ThreadPoolExecutor() as pool:
            list(pool.map(restart, itertools.count(), self.shards))
        if only != "shard":
            self.restart_proxy()

    def restart_proxy(self):
        self._proxy.close()
        text = self._local(self.manifests["ConfigMap/ilstd-proxy"]["data"]["haproxy.cfg"])
        head, *backends = re.split(r"(?m)^(?=backend )", text)
        for old, new in {
            "parse-resolv-conf": f"nameserver test {self._name_server}",
            "bind [::]:8404 v4v6": f"bind fd@{self._probes.fileno()}",
            "bind [::]:50051 v4v6": f"bind fd@{self._listener.fileno()}",
        }.items():
            assert head.count(old) == 1
            head = head.replace(old, new)
        for backend in backends:
            assert "init-addr none" in backend  # Or it would ask this machine's resolver.
            shard = self.shards[int(re.search(_HOST, backend)[1])]
            backend = backend.replace(":50051", f":{_port(shard.address)}")
            head += backend.replace("port 9464", f"port {_port(shard.metrics_address)}")
        config, log = self.directory / "haproxy.cfg", self.directory / "haproxy.log"
        config.write_text(head)
        inherited = [self._listener.fileno(), self._probes.fileno()]
        checked = chart.run("haproxy", "-c", "-f", config, pass_fds=inherited)
        assert "WARNING" not in checked.stderr, checked.stderr
        script = self.manifests["ConfigMap/ilstd-proxy"]["data"]["proxy.sh"]
        (self.directory / "proxy.sh").write_text(script)
        command = map(
            self._local, chart.container(self.manifests["Deployment/ilstd-proxy"])["command"]
        )
        started = running(*command, log=log, pass_fds=inherited, process_group=0)
        self._proxy.callback(os.killpg, self._proxy.enter_context(started).pid, signal.SIGKILL)

    def job(self):
        """The arguments of the chart's Job."""
        given = chart.container(self.manifests["Job/ilstd-reshard-1"])["args"]
        return [
            re.sub(f"{_HOST}:50051", lambda m: self.shards[int(m[1])].address, self._local(each))
            for each in given
        ]

    def run_job(self, *more, status=0):
        return ilstd_command(*self.job(), *more, status=status, env=os.environ | self._environment)

    def connect(self, address=None, **options):
        options = {"token": next(iter(self.tokens), None), "retry_for": 200} | options
        return ilstd.connect(
            address or self.address, tls=self.tls and self.tls / "ca.crt", **options
        )

    def held(self):
        """The names that each shard holds, asked of it directly."""
        found = []
        for shard in self.shards:
            with self.connect(shard.address) as client:
                found.append({each.name for each in list_shard(client._connection, "any")[1]})
        return found

    def _local(self, text):
        text = text.replace("/etc/ilstd/tokens", str(self.token_dir))
        text = re.sub("/etc/ilstd/(proxy|scrape)", str(self.directory), text)
        return text.replace("/etc/ilstd/tls", str(self.tls))


class Agent:
    """A writer that goes on by itself, and can say what its session should have learnt."""

    _ROWS = 7

    def __init__(self, client, name, seed):
        self.session = client.create_session(name, **SETTINGS)
        self.writer, self._sent = self.session.writer(), []
        self._stream = random_stream(seed, 50 * self._ROWS, SETTINGS["features"])
        self._stream.options["truncated"][-12:] = True  # So that it can go round again.
        self._stop, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            for start in itertools.cycle(range(0, len(self._stream), self._ROWS)):
                self._stream.feed(self.writer, start, start + self._ROWS)
                self._sent.append(start)
                if self._stop.wait(0.03):
                    break
            self.writer.close()
        except Exception as error:
            self._failure = error

    def advance(self):
        """Wait until more has been acknowledged."""
        before = self.writer.durable
        while self.writer.durable == before:
            assert not self._failure, self._failure
            time.sleep(0.01)

    def finish(self):
        """Stop, and check the session bit for bit against a learner that nothing disturbed."""
        self._stop.set()
        self._thread.join()
        assert not self._failure, self._failure
        expected = ilstd.Evaluator(**SETTINGS)
        for start in self._sent:
            self._stream.feed(expected, start, start + self._ROWS)
        assert self.session.stats().steps == len(self._sent) * self._ROWS
        np.testing.assert_array_equal(self.session.weights(), expected.weights())


def _port(address):
    return address.rpartition(":")[2]
