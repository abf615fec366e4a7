"""Looking at a running server from outside."""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

import ilstd
from ilstd_lab.local_server import LocalServer
from tests.support.forking import Forked, can_fork
from tests.support.ports import reserve_port
from tests.support.streams import learnt_bits

SOAK = bool(os.environ.get("ILSTD_SOAK"))


class WatchedServer(LocalServer):
    """A server that fails its test if it logs a traceback in any of its lives."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        # Or another test could be given one of its ports while it restarts.
        self.address, self.metrics_address = (f"127.0.0.1:{reserve_port(self)}" for _ in range(2))

    def launch(self):
        self._check_log()
        return super().launch()

    def __exit__(self, *details):
        super().__exit__(*details)
        self._check_log()

    def restart(self):
        """`kill -9`, and start again."""
        self.kill()
        self.start()

    def metric(self, name):
        """The sum of a metric's samples."""
        return sum(sample.value for sample in self.samples(f"ilstd_{name}"))

    def memory(self, figure="VmRSS"):
        return resident(self.process.pid, figure)

    def checkpoints(self, session):
        """A session's checkpoint files, oldest first."""
        return sorted((self.data_dir / "sessions" / session.info.uid).glob("*.npz"))

    def _spawn(self, arguments):
        if self.wrapper or not can_fork(self._environment):
            return super()._spawn(arguments)
        return Forked(list(map(str, arguments)), self._environment, os.devnull, self._log)

    def _check_log(self):
        assert not self.process or "Traceback" not in self.log, self.log


def resident(process, figure="VmRSS"):
    """A process's memory in bytes: now, or at its peak with "VmHWM"."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.search(rf"{figure}:\s*(\d+)", status)[1])


def eventually(holds, pause=0.01):
    """Wait for a condition, for far longer than any machine should need."""
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def served_bits(session):
    """`learnt_bits` of a served session."""
    with tempfile.TemporaryDirectory() as folder:
        session.save(path := Path(folder, "session.npz"))
        return learnt_bits(ilstd.Evaluator.load(path))


@contextlib.contextmanager
def unchanged(session):
    """Fail if the block changes what a session has learnt."""
    before = served_bits(session)
    yield
    assert served_bits(session) == before
