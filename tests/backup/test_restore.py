"""Real servers back up to a real MinIO or a folder, lose their disks, and are restored."""

import os
import shutil
import signal
import sys
import time
import uuid

import grpc
import numpy as np
import pytest

import ilstd
from tests.deploy import chart
from tests.support.minio import SECRET, Minio, s3_environment
from tests.support.programs import ilstd_command
from tests.support.servers import eventually, served_bits
from tests.support.streams import learnt_bits, random_stream
from tests.support.wire import RawStream

OFTEN = "--backup-interval=0.2"
SETTINGS = {"features": 30, "gamma": 0.9, "lam": 0.7}
pytestmark = pytest.mark.filterwarnings("ignore:a phi is not")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as running, pytest.MonkeyPatch.context() as patch:
        for variable in [each for each in os.environ if each.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(variable)
        for variable, value in running.environment.items():
            patch.setenv(variable, value)
        running.files().mkdir("backups")
        yield running


@pytest.fixture
def url(minio):
    return f"s3://backups/{uuid.uuid4().hex}"


def backed_up(server):
    """Wait for a good backup that was begun after now."""
    now = time.time()
    eventually(lambda: time.time() - server.metric("backup_age_seconds") > now, pause=0.1)


def lose_disk(server):
    server.kill()
    shutil.rmtree(server.data_dir)


def test_a_server_that_lost_its_disk_comes_back_from_minio_with_the_same_bits(
    start_server, minio, url
):
    server, stream = start_server(f"--backup-to={url}", OFTEN), random_stream(1, 600, 30)
    kinds = {
        "default": SETTINGS,
        "td": {**SETTINGS, "method": ilstd.TD(ilstd.Schedule(0.01, 100))},
        "lstd": {**SETTINGS, "method": ilstd.LSTD()},
        "deleted": SETTINGS,
    }
    with ilstd.connect(server.address) as client:
        sessions = {name: client.create_session(name, **kind) for name, kind in kinds.items()}
        writers = {name: session.writer() for name, session in sessions.items()}
        for writer in writers.values():
            stream.feed(writer, 0, 300)
            writer.flush()
        backed_up(server)
        writers.pop("deleted").close()
        client.delete_session("deleted")
        before = {name: served_bits(sessions[name]) for name in writers}
        backed_up(server)

        lose_disk(server)
        first_series = set(minio.files().find(url))  # Two of one second are named in any order.
        assert "Restored" in ilstd_command("restore", url, "--data-dir", server.data_dir).stdout
        server.start()
        assert {each.name for each in client.sessions()} == set(writers)
        assert {name: served_bits(sessions[name]) for name in writers} == before

        # Writers that had nothing newer than the backup go on, traces and all.
        for name, writer in writers.items():
            stream.feed(writer, 300)
            writer.close()
            stream.feed(unbroken := ilstd.Evaluator(**kinds[name]))
            assert served_bits(sessions[name]) == learnt_bits(unbroken)
        backed_up(server)

        # The second loss: the newest copy of one session is also damaged.
        lose_disk(server)
        second_series = set(minio.files().find(url)) - first_series
        copies = [file for file in second_series if sessions["td"].info.uid in file]
        minio.files().pipe_file(max(copies), b"x" * minio.files().size(max(copies)))
        done = ilstd_command("restore", url, "--data-dir", server.data_dir)
        assert "session td is as of the earlier backup" in done.stderr
        server.start()
        assert sessions["default"].stats().steps == 600 and sessions["td"].stats().steps >= 300
    assert SECRET not in server.log


@pytest.mark.long
def test_an_auto_session_goes_on_after_a_restore_as_if_nothing_had_happened(start_server, url):
    random, server = np.random.default_rng(2), start_server(f"--backup-to={url}", OFTEN)
    levels, modes = random.normal(size=601).cumsum(), random.choice(["idle", "run"], 601)
    settings = {"encoder": ilstd.Auto(history=True, size=16), "gamma": 0.9}

    def feed(target, start, stop):
        rows = slice(start, stop), slice(start + 1, stop + 1)
        phi, next_phi = ({"level": levels[each], "mode": modes[each]} for each in rows)
        target.add_batch(phi, next_phi["level"], next_phi)

    with ilstd.connect(server.address) as client:
        session = client.create_session("auto", **settings)
        with session.writer() as writer:
            feed(writer, 0, 100)  # So early that the encoder is yet to be refitted on these rows.
            writer.flush()
            backed_up(server)
            lose_disk(server)
            ilstd_command("restore", url, "--data-dir", server.data_dir)
            server.start()
            feed(writer, 100, 600)
        feed(unbroken := ilstd.Evaluator(**settings), 0, 600)
        assert served_bits(session) == learnt_bits(unbroken)


def test_writers_that_outlive_a_restore_are_told_exactly_what_was_lost(start_server, tmp_path):
    store, earlier, stream = tmp_path / "store", tmp_path / "earlier", random_stream(3, 90, 30)
    server = start_server(f"--backup-to={store}", OFTEN, "--max-writers=3")

    def fed(writer, start, stop):
        stream.feed(writer, start, stop)
        writer.flush()
        return writer

    with ilstd.connect(server.address) as client, grpc.insecure_channel(server.address) as channel:
        session = client.create_session("old", **SETTINGS)
        with RawStream(channel) as evicted:
            ticket = evicted.ask(open={"name": "old", "writer_id": "evicted"}).ticket
        eventually(lambda: not server.metric("streams"))
        older, _, last = fed(session.writer(), 0, 20), session.writer(), session.writer()
        last.close()
        backed_up(server)
        shutil.copytree(store, earlier)
        outcomes = {
            fed(older, 20, 50): (30, 20),
            fed(session.writer(), 0, 7): (7, 0),
            fed(client.create_session("young", **SETTINGS).writer(), 0, 9): (9, 0),
        }
        lose_disk(server)
        ilstd_command("restore", earlier, "--data-dir", server.data_dir)
        server.start()
        for writer, (lost, durable) in outcomes.items():
            with pytest.raises(ilstd.WriterLost, match=f"lost {lost} trans.*backup") as caught:
                fed(writer, 50, 60)
            assert caught.value.durable == durable
        assert session.stats().steps == 20

        # One that was evicted before the backup has lost nothing, and must not be told to resend.
        with RawStream(channel) as evicted, pytest.raises(ilstd.WriterLost, match="evicted"):
            evicted.open("old", "evicted", resume=True, ticket=ticket)


@pytest.mark.long
def test_a_store_that_hangs_or_is_away_stalls_nothing_and_shows_in_the_age(
    start_server, minio, url
):
    server = start_server(f"--backup-to={url}", OFTEN)
    with ilstd.connect(server.address) as client:
        writer = client.create_session("busy", features=2, gamma=0.9).writer()

        def learn_until(holds):
            eventually(lambda: writer.step([1, 0], 1.0, [1, 0]) is not None and holds(), 0.05)

        backed_up(server)
        minio.process.send_signal(signal.SIGSTOP)
        try:
            learn_until(lambda: server.metric("backup_age_seconds") > 2)
            assert server.stop() == 0
            assert "the last backup did not finish" in server.log
        finally:
            minio.kill()
        server.start()
        assert server.metric("backup_age_seconds") > 7  # A restart does not hide it.
        learn_until(lambda: server.metric("backup_failures_total"))
        eventually(lambda: "the backup failed" in server.log)  # It is counted first.
        minio.start()
        backed_up(server)
        writer.close()


def restored_bits(store, server, tmp_path):
    """Of each session in the newest backup, which is taken now."""
    backed_up(server)
    ilstd_command("restore", store, "--data-dir", folder := tmp_path / uuid.uuid4().hex)
    files = folder.glob("sessions/*/*.npz")
    return {file.parent.name: learnt_bits(ilstd.Evaluator.load(file)) for file in files}


@pytest.mark.long
def test_sessions_that_have_left_memory_are_copied_without_coming_back(start_server, tmp_path):
    store = tmp_path / "store"
    store.touch()  # So that no folder can be made there yet.
    server = start_server(f"--backup-to={store}", OFTEN, "--max-memory=3MiB")
    rows, expected = np.random.default_rng(4).normal(size=(41, 3)), {}
    with ilstd.connect(server.address) as client:
        while server.metric("unloads_total") < 3:
            session = client.create_session(
                f"s{len(expected)}", encoder=ilstd.Auto(size=32), gamma=0.9
            )
            with session.writer() as writer:
                writer.add_batch(rows[:-1], float(len(expected)), rows[1:])
            expected[session.info.uid] = served_bits(session)
    eventually(lambda: server.metric("backup_failures_total"))
    resident = server.metric("memory_bytes")
    store.unlink()
    assert restored_bits(store, server, tmp_path) == expected
    assert server.metric("memory_bytes") <= resident


def test_a_session_is_copied_from_memory_if_its_disk_fails_it(start_server, tmp_path):
    server = start_server(f"--backup-to={(store := tmp_path / 'store')}", OFTEN)
    with ilstd.connect(server.address) as client:
        rotten, unwritable = (client.create_session(name, **SETTINGS) for name in "ab")
        backed_up(server)
        server.checkpoints(rotten)[-1].write_bytes(b"rot")
        shutil.rmtree(folder := server.checkpoints(unwritable)[-1].parent)
        folder.touch()
        with unwritable.writer() as writer:
            random_stream(5, 50, 30).feed(writer)
        for copy in store.rglob(f"{rotten.info.uid}*"):
            copy.unlink()
        expected = {each.info.uid: served_bits(each) for each in (rotten, unwritable)}
    assert restored_bits(store, server, tmp_path) == expected


def test_wrong_keys_are_not_taken_for_an_empty_store(minio, url, tmp_path):
    environment = os.environ | s3_environment(minio.port, "wrong-secret")
    command = "restore", url, "--data-dir", tmp_path / "data", "--if-needed"
    assert "PermissionError" in ilstd_command(*command, status=1, env=environment).stderr
    assert "no backups" in ilstd_command(*command).stdout


@pytest.mark.parametrize("bucket", ["mistyped", f"me:{SECRET}/+@backups"])
def test_a_store_that_does_not_exist_is_neither_empty_nor_made(
    start_server, minio, bucket, tmp_path
):
    command = "restore", f"s3://{bucket}/x", "--data-dir", tmp_path / "data", "--if-needed"
    said = ilstd_command(*command, status=1).stderr
    server = start_server(f"--backup-to=s3://{bucket}/x", OFTEN)
    with ilstd.connect(server.address) as client:
        client.create_session("a", **SETTINGS)
    eventually(lambda: server.metric("backup_failures_total") > 5, pause=0.1)
    assert server.metric("backup_age_seconds") > 1 and minio.files().ls("") == ["backups"]
    assert SECRET not in said + server.log


def test_a_directory_that_has_lost_all_but_its_small_files_is_restored(start_server, tmp_path):
    server = start_server(f"--backup-to={(store := tmp_path / 'store')}")
    with ilstd.connect(server.address) as client:
        client.create_session("a", **SETTINGS)
    assert server.stop() == 0
    shutil.rmtree(server.data_dir / "sessions")
    (server.data_dir / "journal.db").unlink()
    shutil.copytree(server.data_dir, spare := tmp_path / "spare")
    assert "Restored" in ilstd_command("restore", store, "--data-dir", spare, "--if-needed").stdout
    server.start()
    backed_up_before = sorted(store.rglob("*"))
    eventually(lambda: "another data directory" in server.log)
    assert server.stop() == 0 and sorted(store.rglob("*")) == backed_up_before


def test_a_journal_that_has_lost_its_checkpoints_gets_them_back(start_server, tmp_path):
    server = start_server(f"--backup-to={(store := tmp_path / 'store')}", OFTEN)
    stream, earlier = random_stream(7, 60, 30), tmp_path / "earlier"

    def teach(name, start, *, checkpoint=True):
        stream.feed(writers[name], start, start + 10)
        writers[name].flush()
        if checkpoint:
            sessions[name].checkpoint()

    with ilstd.connect(server.address) as client:
        sessions = {name: client.create_session(name, **SETTINGS) for name in ("near", "far")}
        writers = {name: session.writer() for name, session in sessions.items()}
        for name in sessions:
            sessions[name].checkpoint()
            teach(name, 0)
        backed_up(server)
        assert server.stop() == 0
        shutil.copytree(store, earlier)
        server.options = ()
        server.start()
        teach("near", 10, checkpoint=False)  # The journal still leads on from its backup.
        for start in (10, 20, 30):
            teach("far", start)
        newcomer = sessions["far"].writer()
        stream.feed(newcomer, 0, 5)
        newcomer.flush()
        young = client.create_session("young", **SETTINGS)
        before = served_bits(sessions["near"])
        server.kill()
        shutil.rmtree(server.data_dir / "sessions")

        command = "restore", earlier, "--data-dir", server.data_dir, "--if-needed"
        done = ilstd_command(*command)
        assert "only 2 sessions" in done.stdout and "far is set back" in done.stderr
        assert "nothing is restored" in ilstd_command(*command).stdout
        server.start()
        assert served_bits(sessions["near"]) == before and young.stats().state == "learning"
        assert sessions["far"].stats().steps == 10
        teach("near", 20)
        for writer, durable in ((writers["far"], 10), (newcomer, 0)):
            with pytest.raises(ilstd.WriterLost, match="backup") as caught, writer:
                stream.feed(writer, 40, 50)
            assert caught.value.durable == durable
        with sessions["far"].writer() as writer:
            stream.feed(writer, 10, 20)
        server.restart()
        assert sessions["far"].stats().steps == 20


def test_keys_in_the_endpoints_url_are_not_shown(minio, url):
    mistyped = {"AWS_ENDPOINT_URL_S3": f"http://me:{SECRET}@127.0.0.1;{minio.port}"}
    said = ilstd_command("restore", url, "--list", status=1, env=os.environ | mistyped).stderr
    assert "127.0.0.1" in said and SECRET not in said


def test_other_users_can_read_nothing_that_a_server_stores(start_server, tmp_path):
    server = start_server(f"--backup-to={(store := tmp_path / 'store')}")
    with ilstd.connect(server.address) as client:
        client.create_session("a", **SETTINGS)
    assert server.stop() == 0
    paths = [*store.rglob("*"), *server.data_dir.rglob("*")]
    assert len(paths) > 10 and not any(path.stat().st_mode & 0o007 for path in paths)


def test_a_session_that_arrives_during_a_move_is_backed_up_at_once(start_server, tmp_path):
    donor, store = start_server(), tmp_path / "store"
    with ilstd.connect(donor.address) as client:
        client.create_session("a", **SETTINGS)
    assert donor.stop() == 0
    donor.options = "--shard=0/2", "--moving-from=1"
    donor.start()
    receiver = start_server("--shard=1/2", "--moving-from=1", f"--backup-to={store}")
    ilstd_command("reshard", donor.address, receiver.address)
    eventually(lambda: list(store.rglob("*.json")))


def test_a_shard_of_the_chart_backs_up_as_it_stops_and_heals_an_empty_volume(start_server, url):
    pod = chart.render(chart.OPEN | {"shards": 2, "backup": {"url": url}})["StatefulSet/ilstd"]
    (restore,), (serve,) = map(
        pod["spec"]["template"]["spec"].get, ("initContainers", "containers")
    )
    assert restore["volumeMounts"] == serve["volumeMounts"]
    restore, serve = ([w.replace("$(POD_INDEX)", "1") for w in c["args"]] for c in (restore, serve))
    server = start_server(*serve[1:])
    with ilstd.connect(server.address) as client:
        session = client.create_session("a", **SETTINGS)
        with session.writer() as writer:
            random_stream(2, 50, 30).feed(writer)
        before = served_bits(session)
    assert server.stop() == 0
    restore.append(f"--data-dir={server.data_dir}")
    assert "has data" in ilstd_command(*restore).stdout
    assert ilstd_command(*restore, "--list").stdout.startswith("shard 1: ")
    lose_disk(server)
    ilstd_command(*restore)
    (file,) = server.data_dir.glob("sessions/*/*.npz")
    assert learnt_bits(ilstd.Evaluator.load(file)) == before


def test_backups_that_would_be_lost_with_the_data_are_refused(tmp_path):
    where = "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", f"--data-dir={tmp_path}"
    done = ilstd_command("serve", *where, f"--backup-to={tmp_path}/backups", status=1)
    assert "inside --data-dir" in done.stderr
    assert "memory" in ilstd_command("serve", *where, "--backup-to=memory://x", status=1).stderr


@pytest.mark.long
def test_nothing_is_trimmed_or_backed_up_on_a_checkpoint_that_would_not_open(
    start_server, tmp_path
):
    """The server's Python has a fault put in: it refuses any checkpoint past step 100."""
    (tmp_path / "faulty.py").write_text(
        "from ilstd_core.kernels import records, state\n"
        "records.FIELDS[state.COUNTERS]['steps'] = records.Within(0, 100, 'i8')\n"
        "import sys, ilstd_cli.__main__ as command\n"
        "del sys.argv[1:4]\n"
        "command.run()\n"
    )
    options = f"--backup-to={tmp_path / 'store'}", OFTEN, "--backup-keep=1"
    server, stream = start_server(*options), random_stream(6, 200, 30)
    server.kill()
    server.wrapper = sys.executable, tmp_path / "faulty.py"
    server.start()
    with ilstd.connect(server.address) as client:
        session = client.create_session("a", **SETTINGS)
        with session.writer() as writer:
            stream.feed(writer, 0, 100)
            writer.flush()
            backed_up(server)
            stream.feed(writer, 100)
        for _ in range(2):
            with pytest.raises(ilstd.StorageFailed, match="would not open"):
                session.checkpoint()
        eventually(lambda: server.metric("backup_failures_total"), pause=0.1)
        eventually(lambda: server.metric("backup_age_seconds") > 1, pause=0.1)
        assert server.metric("checkpoint_failures_total")
        server.restart()
        assert session.stats().steps == 200
    (copy,) = (tmp_path / "store").rglob("*.npz")
    assert ilstd.Evaluator.load(copy).stats().steps == 100
