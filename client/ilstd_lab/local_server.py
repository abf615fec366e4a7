"""A real server in a process of its own, on loopback, for the demo and the benchmarks."""

import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ilstd_core.errors import Error

_START_WITHIN, _STOP_WITHIN = 300.0, 60.0


def cpu_seconds_of(process: int) -> float:
    """The processor time that a process has used."""
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class LocalServer:
    """It picks free ports at its first start, and keeps them over restarts."""

    def __init__(
        self, directory: Path, *options: str, environment: Mapping[str, str] | None = None
    ) -> None:
        self.data_dir, self._log = directory / "data", directory / "server.log"
        self.address = self.metrics_address = "127.0.0.1:0"
        self.options: Sequence[str] = options
        self.wrapper: Sequence[str] = ()
        """A program that runs the server in its own place, such as `prlimit`."""
        self.process: subprocess.Popen[bytes] | None = None
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ILSTD_")}
        self._environment = {**inherited, **(environment or {})}
        directory.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_details: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        """What it has logged since it was last launched."""
        return self._log.read_text(errors="replace")

    def launch(self) -> "subprocess.Popen[bytes]":
        """Start the process, without waiting for it to serve."""
        where = "--listen", self.address, "--metrics", self.metrics_address
        self._log.write_bytes(b"")
        self.process = self._spawn(
            ["serve", *where, "--data-dir", str(self.data_dir), *self.options]
        )
        return self.process

    def start(self) -> None:
        """Start it, and wait until it serves."""
        process, deadline = self.launch(), time.monotonic() + _START_WITHIN
        while not (found := re.search(r"serving on (\S+), metrics on (\S+);", self.log)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Error(f"the server did not start: {self.log}")
            time.sleep(0.01)
        self.address, self.metrics_address = found.groups()

    def stop(self) -> int | None:
        """Ask it to drain, and return its exit status."""
        return self._end(signal.SIGTERM)

    def kill(self) -> None:
        """End it with no warning."""
        self._end(signal.SIGKILL)

    def scrape(self) -> str:
        """Its metrics, as text."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics_address}/metrics", timeout=30) as response:
            return str(response.read().decode())

    def samples(self, name: str) -> list[Sample]:
        """The samples of one metric."""
        families = text_string_to_metric_families(self.scrape())
        return [sample for family in families for sample in family.samples if sample.name == name]

    def cpu_seconds(self) -> float:
        """The processor time that it has used. Unlike a scrape, this costs it nothing."""
        assert self.process
        return cpu_seconds_of(self.process.pid)

    def peak_memory(self) -> int:
        """The most bytes that it has had resident."""
        assert self.process
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def _spawn(self, arguments: list[str]) -> "subprocess.Popen[bytes]":
        command = [*self.wrapper, sys.executable, "-m", "ilstd_cli", *arguments]
        with self._log.open("ab") as log:
            return subprocess.Popen(command, stderr=log, env=self._environment)

    def _end(self, number: int) -> int | None:
        if not self.process:
            return None
        self.process.send_signal(number)
        return self.process.wait(_STOP_WITHIN)
