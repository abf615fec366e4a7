"""Starting `ilstd` commands quickly, as forks of a process that has loaded everything.

Importing numba and loading the kernels takes more than a second, and the tests start hundreds of
commands. A fork is still a process of its own, which takes signals and exits as any other does.
Under ILSTD_SOAK, and whenever a test changes the environment, commands start from nothing.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time

COMMAND = [sys.executable, "-m", "ilstd_cli"]
_PR_SET_CHILD_SUBREAPER = 36
# Imports set the last three: Gymnasium's, threadpoolctl's and Polars'.
_READ_LATE = ("ILSTD_", "PYTEST_", "AWS_", "no_proxy", "PYGAME_", "KMP_", "_RJEM_")
_ORIGINAL, _one_at_a_time = dict(os.environ), threading.Lock()
_statuses = []


def changes(environment):
    """The variables that differ from the template's, and that it may have read in its imports."""
    changed = {name for name, _ in environment.items() ^ _ORIGINAL.items()}
    return {name for name in changed if not name.startswith(_READ_LATE)}


def can_fork(environment):
    return sys.platform == "linux" and not (changes(environment) or os.environ.get("ILSTD_SOAK"))


class Forked:
    """The command `ilstd *arguments`, writing to two paths, with the usual parts of a `Popen`.

    `under` is a command, such as strace, that runs the template and so all its forks.
    """

    def __init__(self, arguments, environment, stdout, stderr, cwd=".", *, under=()):
        self.args, self.returncode = [*COMMAND, *arguments], None
        paths = [os.path.abspath(path) for path in (cwd, stdout, stderr)]  # noqa: PTH100
        with _one_at_a_time:
            template, prctl = _template(tuple(under)), ctypes.CDLL(None).prctl
            prctl(_PR_SET_CHILD_SUBREAPER, 1)  # The fork is orphaned at once, and so becomes ours.
            try:
                print(json.dumps([arguments, dict(environment), *paths]), file=template.stdin)
                self.pid = int(template.stdout.readline())
            finally:
                prctl(_PR_SET_CHILD_SUBREAPER, 0)

    def poll(self):
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode

    def wait(self, timeout=240):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.003)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _template(under):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    template = subprocess.Popen([*under, sys.executable, "-P", __file__], env=_ORIGINAL, **pipes)
    atexit.register(template.communicate)
    return template


def _load():
    for name in importlib.import_module("ilstd_cli.main").COMMANDS:
        importlib.import_module(f"ilstd_cli.{name}")
    for name in ("ilstd_server.server", "typer._adapters"):  # typer loads that one on first use.
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    importlib.import_module("ilstd_core.warmup").warm_up()
    gc.freeze()  # Or each fork's collector would touch, and so copy, every page.


def _next_fork():
    """Fork once for each request. Only the forks return, each with its request."""
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (parent := os.fork()):
            if child := os.fork():
                os.write(writing, b"%d\n" % child)
                os._exit(0)
            os.close(reading)
            os.close(writing)
            return json.loads(line)
        os.close(writing)
        os.waitpid(parent, 0)
        os.write(1, os.read(reading, 32))
        os.close(reading)
    os._exit(0)


def _become(arguments, environment, cwd, *outputs):
    os.dup2(empty := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(empty)
    for number, path in enumerate(outputs, 1):
        os.dup2(opened := os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("ilstd_cli", run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        _statuses.append(leaving.code or 0)
        raise


def _skip_teardown():
    """After the threads and the other exit handlers, only freeing is left, which is slow."""
    if _statuses and isinstance(_statuses[0], int):
        sys.stdout.flush()
        os._exit(_statuses[0])


if __name__ == "__main__":
    atexit.register(_skip_teardown)  # It is first, so it runs last.
    _load()
    _become(*_next_fork())
