"""A server finds its files damaged. It loses nothing, or it says so and touches nothing."""

import contextlib
import json
import random
import shutil
import sqlite3
import zipfile

import numpy as np
import pytest

import ilstd
from ilstd_core.errors import NewerFormat
from ilstd_core.stored import checkpoint
from tests.support.programs import ilstd_command
from tests.support.servers import SOAK, WatchedServer, eventually, served_bits
from tests.support.streams import learnt_bits, random_stream

SETTINGS = {"features": 60, "gamma": 0.9, "lam": 0.7}
STREAM = random_stream(0, 400, 60)
FREE_PORTS = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"


def taught(client, name, checkpoints=(100, 200)):
    """A session with checkpoints at those steps, and a journal that goes on beyond them."""
    session = client.create_session(name, **SETTINGS)
    with session.writer() as writer:
        for start in range(0, len(STREAM), 50):
            if start in checkpoints:
                session.checkpoint()
            STREAM.feed(writer, start, start + 50)
            writer.flush()
    return session


@pytest.fixture(scope="module")
def expected():
    twin = ilstd.Evaluator(**SETTINGS)
    STREAM.feed(twin)
    return learnt_bits(twin)


def flip(path, at, bit=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1 << bit
    path.write_bytes(data)


def flip_weights(path):
    with zipfile.ZipFile(path) as archive:
        flip(path, archive.getinfo("theta.npy").header_offset + 300)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def date_ahead(path):
    """Make a checkpoint claim the next format."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = {**json.loads(arrays["header"].tobytes()), "format": checkpoint.FORMAT + 1}
    np.savez(path, **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def sql(server, statement, *values):
    with contextlib.closing(sqlite3.connect(server.data_dir / "journal.db")) as db, db:
        return db.execute(statement, values).fetchall()


def stored(server, session):
    """All that the server holds of a session."""
    uid = session.info.uid
    files = {path: path.read_bytes() for path in server.data_dir.glob(f"sessions/{uid}/*")}
    return files, sql(server, "SELECT * FROM records WHERE uid = ? ORDER BY revision", uid)


def test_one_damaged_checkpoint_loses_nothing(start_server, expected, tmp_path):
    server, chance = start_server(), random.Random(0)

    def flip_anywhere(path):
        flip(path, chance.randrange(path.stat().st_size), chance.randrange(8))

    with ilstd.connect(server.address) as client:
        sound = taught(client, "sound")
        sound.save(tmp_path / "saved.npz")
        harms = [
            truncate,
            flip_weights,
            lambda path: path.write_bytes(b""),
            lambda path: path.unlink(),
            lambda path: shutil.copy(server.checkpoints(sound)[0], path),
            *[flip_anywhere] * (100 if SOAK else 3),
        ]
        victims = []
        for number, harm in enumerate(harms):
            victims += [
                (taught(client, f"newer-{number}"), -1, harm),
                (taught(client, f"older-{number}"), 0, harm),
                (taught(client, f"only-{number}", checkpoints=[100]), 0, harm),
                (client.restore_session(f"restored-{number}", tmp_path / "saved.npz"), -1, harm),
            ]
        server.kill()
        for session, which, harm in victims:
            harm(server.checkpoints(session)[which])
        flip(server.data_dir / "journalled", -10)
        server.start()
        eventually(lambda: "recovered" in server.log)
        assert "session newer-0: " in server.log and "nothing is lost" in server.log
        assert served_bits(sound) == expected
        for session, _, _ in victims:
            assert served_bits(session) == expected, session.name
            session.checkpoint()

        server.kill()  # The new checkpoints have made good the spare, so it all holds again.
        for session, which, _ in victims:
            if which == -1:
                truncate(server.checkpoints(session)[-1])
        server.start()
        assert all(served_bits(session) == expected for session, _, _ in victims)


def test_a_session_that_cannot_be_rebuilt_is_reported_and_left_alone(start_server, expected):
    server = start_server()
    reports = {
        "flipped": (ilstd.Damaged, "journal record 8 is damaged"),
        "gap": (ilstd.Damaged, "journal record 8 is missing"),
        "cut-short": (ilstd.Damaged, "journal records 9 to 11 are missing"),
        "unlisted": (ilstd.Damaged, "its journal entry is damaged"),
        "both-files": (ilstd.Damaged, r"6\.npz is damaged.*4\.npz is damaged"),
        "newer": (NewerFormat, "format 4, from a newer release.*upgrade"),
    }
    with ilstd.connect(server.address) as client:
        sessions = {name: taught(client, name) for name in reports}
        sound, uid = taught(client, "sound"), {k: s.info.uid for k, s in sessions.items()}
        server.kill()
        record = "WHERE uid = ? AND revision = 8"
        ((payload,),) = sql(server, f"SELECT payload FROM records {record}", uid["flipped"])
        flipped = payload[:500] + bytes([payload[500] ^ 1]) + payload[501:]
        sql(server, f"UPDATE records SET payload = ? {record}", flipped, uid["flipped"])
        sql(server, f"DELETE FROM records {record}", uid["gap"])
        sql(server, "DELETE FROM records WHERE uid = ? AND revision > 8", uid["cut-short"])
        sql(server, "UPDATE sessions SET live = 0 WHERE uid = ?", uid["unlisted"])
        for path in server.checkpoints(sessions["both-files"]):
            flip_weights(path)
        date_ahead(server.checkpoints(sessions["newer"])[-1])
        before = [stored(server, session) for session in sessions.values()]

        server.start()
        eventually(lambda: "recovered" in server.log)
        assert served_bits(sound) == expected
        for name, (kind, report) in reports.items():
            session = sessions[name]
            assert f"session {name!r} could not be opened" in server.log
            for call in (session.weights, session.writer, session.reset, session.checkpoint):
                with pytest.raises(kind, match=report):
                    call()
            with pytest.raises(kind):
                client.create_session(name, exist_ok=True, **SETTINGS)
            assert client.session(name).stats().state == "unopened"
        assert len(client.sessions()) == len(reports) + 1
        assert server.stop() == 0
        assert [stored(server, session) for session in sessions.values()] == before

        server.start()  # The way out: take the last checkpoint, and give up what came after it.
        kept = shutil.copy(server.checkpoints(sessions["flipped"])[-1], server.data_dir.parent)
        client.delete_session("flipped")
        assert client.restore_session("flipped", kept).stats().steps == 200


def test_commits_that_sqlite_drops_without_a_word_are_missed(start_server, expected):
    server = start_server()
    with ilstd.connect(server.address) as client:
        earlier, later = taught(client, "earlier"), client.create_session("later", **SETTINGS)
        log = server.data_dir / "journal.db-wal"
        size = log.stat().st_size
        with later.writer() as writer:
            STREAM.feed(writer)
        server.kill()
        flip(log, size + 100)
        server.start()
        assert served_bits(earlier) == expected
        with pytest.raises(ilstd.Damaged, match="journal records 2 to 4 are missing"):
            later.weights()


@pytest.mark.parametrize(
    ("harm", "report"),
    [
        (lambda server: sql(server, "PRAGMA user_version = 4"), "format 4, from a newer release"),
        (lambda server: flip(server.data_dir / "journal.db", 3), "journal.db is damaged"),
        (lambda server: truncate(server.data_dir / "journal.db"), "journal.db is damaged"),
        (lambda server: (server.data_dir / "journal.db").unlink(), "journal.db is missing"),
    ],
    ids=["newer", "flipped", "truncated", "missing"],
)
def test_a_journal_that_cannot_be_opened_stops_the_start(stopped_server, harm, report):
    def files():
        paths = stopped_server.data_dir.rglob("*")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    harm(stopped_server)
    before = files()
    done = ilstd_command("serve", *FREE_PORTS, "--data-dir", stopped_server.data_dir, status=1)
    assert report in done.stderr and done.stderr.count("\n") == 1
    assert files() == before


@pytest.fixture(scope="module")
def drained_directory(tmp_path_factory):
    with WatchedServer(tmp_path_factory.mktemp("drained")) as server:
        with ilstd.connect(server.address) as client:
            taught(client, "kept")
        assert server.stop() == 0
    return server.data_dir


@pytest.fixture
def stopped_server(drained_directory, tmp_path):
    """A server that is yet to start, on a copy of another's directory."""
    server = WatchedServer(tmp_path)
    shutil.copytree(drained_directory, server.data_dir)
    return server


def test_a_copy_of_a_stopped_servers_directory_is_a_backup(stopped_server, expected):
    with stopped_server, ilstd.connect(stopped_server.address) as client:
        assert served_bits(client.session("kept")) == expected


def test_a_second_server_cannot_take_the_directory_or_the_ports(server, client, name, tmp_path):
    session = client.create_session(name, **SETTINGS)
    for options, report in [
        (("--data-dir", server.data_dir), "is locked: another ilstd server"),
        (("--listen", server.address), f"cannot listen on {server.address}"),
        (("--metrics", server.metrics_address), "cannot serve metrics on"),
    ]:
        done = ilstd_command("serve", *FREE_PORTS, "--data-dir", tmp_path, *options, status=1)
        assert report in done.stderr and done.stderr.count("\n") == 1
    assert session.stats().steps == 0
