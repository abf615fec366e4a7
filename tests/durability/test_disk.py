"""A disk that fills up, and one that must not."""

import contextlib
import resource
import shutil
import subprocess
import time

import numpy as np
import pytest

import ilstd
from tests.support.servers import SOAK, WatchedServer, eventually, served_bits
from tests.support.streams import learnt_bits

SETTINGS = {"features": 200, "gamma": 0.9}
ROWS = 2000
STATES = np.random.default_rng(0).integers(0, 200, (ROWS + 1, 8))
PHI, NEXT_PHI = ilstd.sparse(STATES[:-1]), ilstd.sparse(STATES[1:])
BATCH_BYTES = ROWS * (2 * 8 * 4 + 9)


def feed(target):
    """One whole episode, so that it does not matter which writer brings the next."""
    target.add_batch(PHI, 1.0, NEXT_PHI, truncated=np.arange(ROWS) == ROWS - 1)


def twin_after(steps):
    twin = ilstd.Evaluator(**SETTINGS)
    for _ in range(0, steps, ROWS):
        feed(twin)
    return twin


def write_until_refused(session):
    writer = session.writer()
    with pytest.raises(ilstd.StorageFailed, match="cannot write") as caught, writer:
        for _ in range(2000):
            feed(writer)
    with pytest.raises(ilstd.StorageFailed):
        feed(writer)
    return caught.value.durable


def disk_use(server):
    total = 0
    for path in server.data_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


@pytest.fixture
def small_disk(tmp_path):
    """A server on a file system of 16 MiB, where this user may mount one."""
    server = WatchedServer(tmp_path)
    server.data_dir.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", server.data_dir]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    try:
        with server:
            yield server
    finally:
        subprocess.run(["umount", server.data_dir], check=True)


def fill(path):
    """Take up what room is left."""
    with pytest.raises(OSError, match="No space"), path.open("ab", buffering=0) as file:
        for _ in range(2**13):
            file.write(bytes(4096))


def test_writes_are_refused_and_queries_go_on_until_files_may_grow_again(start_server):
    server = start_server()

    def limit_files_to(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with ilstd.connect(server.address) as client:
        session = client.create_session("full", **SETTINGS)
        with session.writer() as writer:
            feed(writer)
        limit_files_to(5 * 2**20)
        steps = ROWS + write_until_refused(session)
        limit_files_to(2**13)
        for change in (
            session.reset,
            session.solve,
            session.checkpoint,
            session.writer,
            lambda: client.create_session("more", **SETTINGS),
            lambda: client.delete_session("full"),
        ):
            with pytest.raises(ilstd.StorageFailed):
                change()
        twin = twin_after(steps)
        assert np.array_equal(session.values(PHI), twin.values(PHI))
        assert served_bits(session) == learnt_bits(twin)
        assert server.metric("journal_failures_total") and server.metric(
            "checkpoint_failures_total"
        )
        assert list(server.data_dir.rglob("*.partial")) == []

        limit_files_to(resource.RLIM_INFINITY)
        with session.writer() as writer:
            for target in (writer, twin):
                feed(target)
        server.restart()
        assert served_bits(session) == learnt_bits(twin)
        assert [each.name for each in client.sessions()] == ["full"]


def test_a_server_restarts_on_a_full_disk_and_goes_on_once_there_is_room(small_disk):
    server, other_files = small_disk, small_disk.data_dir / "other"
    other_files.write_bytes(bytes(8 * 2**20))
    with ilstd.connect(server.address) as client:
        session = client.create_session("full", **SETTINGS)
        client.create_session("unwanted", **SETTINGS)
        twin = twin_after(write_until_refused(session))
        fill(other_files)
        server.restart()
        assert np.array_equal(session.values(PHI), twin.values(PHI))
        assert served_bits(session) == learnt_bits(twin)
        client.delete_session("unwanted")
        assert [each.name for each in client.sessions()] == ["full"]

        other_files.unlink()
        with session.writer() as writer:
            for target in (writer, twin):
                feed(target)
        session.checkpoint()
        server.restart()
        assert served_bits(session) == learnt_bits(twin)


def test_deleting_a_session_makes_room_on_a_full_disk(small_disk):
    with ilstd.connect(small_disk.address) as client:
        greedy, modest = (client.create_session(name, **SETTINGS) for name in ("greedy", "modest"))
        write_until_refused(greedy)
        client.delete_session("greedy")
        with modest.writer() as writer:
            for _ in range(10):
                feed(writer)
        modest.checkpoint()
        assert modest.stats().steps == 10 * ROWS


@pytest.mark.long
def test_disk_use_is_bounded_and_an_idle_session_writes_nothing(start_server):
    server = start_server("--checkpoint-bytes", "1MB", "--checkpoint-interval", "0.05")
    rounds, peak = 300 if SOAK else 30, 0
    with ilstd.connect(server.address) as client:
        idle, busy = (client.create_session(name, **SETTINGS) for name in ("idle", "busy"))
        with idle.writer() as resting, busy.writer() as writer:
            feed(resting)
            resting.flush()
            idle.checkpoint()
            written = {path: path.stat().st_mtime_ns for path in server.checkpoints(idle)}
            for _ in range(rounds):
                last = server.checkpoints(busy)[-1:]
                for _ in range(10):
                    feed(writer)
                writer.flush()
                eventually(lambda last=last: server.checkpoints(busy)[-1:] != last)
                idle.values(PHI)
                peak = max(peak, disk_use(server))
            idle.checkpoint()
            assert {path: path.stat().st_mtime_ns for path in server.checkpoints(idle)} == written
        assert peak < 32e6 < rounds * 10 * BATCH_BYTES
        busy.checkpoint()
        assert len(server.checkpoints(busy)) == 2

        idle.checkpoint()
        written = {path: path.stat().st_mtime_ns for path in server.data_dir.rglob("*.npz")}
        server.restart()
        time.sleep(0.6)
        assert server.stop() == 0
        assert {path: path.stat().st_mtime_ns for path in server.data_dir.rglob("*.npz")} == written

        server.start()
        for session in (idle, busy):
            client.delete_session(session.name)
        assert server.stop() == 0
        assert disk_use(server) < 0.5e6
