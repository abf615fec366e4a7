"""`import ilstd`, the client and `Evaluator` use nothing that Windows or macOS lacks.

Only Linux is at hand, so this takes away what they lack. The server does need Linux.
"""

import re
import subprocess
import sys
import time

import numba

from ilstd_core.kernels.native import nanoseconds

WITHOUT_UNIX = """
import os, signal, socket, sys, time

# These choose by the system themselves, so they must see it as it is.
import asyncio, concurrent.futures.thread, multiprocessing, uuid, grpc, numba, scipy.sparse.linalg
numba.njit(lambda: 0)()

for module in ("fcntl", "grp", "pwd", "pty", "resource", "syslog", "termios", "tty"):
    sys.modules[module] = None
for module, prefixes in {
    os: "fork register_at_fork pread pwrite readv writev sync fdatasync posix_ sched_ sysconf nice "
    "getpriority setpriority getuid geteuid getloadavg uname killpg wait3 wait4 statvfs eventfd "
    "memfd_ pipe2 fchmod O_DIRECTORY O_NONBLOCK",
    signal: "SIGHUP SIGKILL SIGQUIT SIGUSR SIGALRM SIGCHLD SIGPIPE SIGSTOP SIG_BLOCK SIG_UNBLOCK "
    "SIG_SETMASK alarm pause pthread_ setitimer siginterrupt sigpending sigwait",
    socket: "AF_UNIX MSG_DONTWAIT",
    time: "CLOCK_ clock_ pthread_",
}.items():
    for name in [name for name in dir(module) if name.startswith(tuple(prefixes.split()))]:
        delattr(module, name)


def refuse_linux_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/", "/dev/")):
        if sys._getframe(1).f_globals["__name__"] != "threadpoolctl":  # It chooses by the system.
            raise FileNotFoundError(arguments[0])


sys.addaudithook(refuse_linux_files)

import importlib, pickle, pkgutil
import numpy as np

for package in map(importlib.import_module, ("ilstd", "ilstd_core", "ilstd_proto")):
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(found.name)

import ilstd

address, name = sys.argv[1:]
states = np.random.default_rng(0).random((301, 2))
rows = states[:-1], states[:-1, 0], states[1:]
evaluator = ilstd.Evaluator(gamma=0.5)
evaluator.add_batch(*rows)
evaluator.save("embedded.npz")
copies = [ilstd.Evaluator.load("embedded.npz"), pickle.loads(pickle.dumps(evaluator))]
with ilstd.connect(address) as client:
    session = client.create_session(name, gamma=0.5)
    with session.writer() as writer:
        writer.add_batch(*rows)
    session.save("served.npz")
    copies += [session, client.restore_session(f"{name}-copy", "served.npz")]
    assert {copy.value(states[0]) for copy in copies} == {evaluator.value(states[0])}
"""


def test_the_library_works_without_what_only_unix_has(server, name, tmp_path):
    command = [sys.executable, "-c", WITHOUT_UNIX, server.address, name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


def test_the_kernels_clock_is_pythons_own():
    clock = numba.njit(nogil=True, _nrt=False)(lambda: nanoseconds())
    assert time.perf_counter_ns() <= clock() <= time.perf_counter_ns()
    called = re.findall(r"^declare .*@([\w.]+)", clock.inspect_llvm(()), re.MULTILINE)
    assert called and all(name.startswith(("Py", "_Py", "llvm.", "numba_")) for name in called)
