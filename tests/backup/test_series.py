"""What is copied, kept and chosen. The sessions are stand-ins, and the store is a real folder."""

import io
import json
import shutil
import time
import uuid

import numpy as np
import pytest

import ilstd
from ilstd_core.learning.learner import Learner
from ilstd_core.settings import Settings
from ilstd_core.stored import checkpoint
from ilstd_server.backup.choice import choose, read_shard
from ilstd_server.backup.copier import Copier
from ilstd_server.backup.restore import restore
from ilstd_server.backup.series import verify
from ilstd_server.backup.source import Held
from ilstd_server.backup.store import Store
from ilstd_server.config import Config
from ilstd_server.engine.machine import Machine
from ilstd_server.storage.directory import DataDirectory
from tests.support.programs import ilstd_command


class Server:
    """Sessions that are only a name and a revision, with a real `Copier`."""

    def __init__(self, store, data_dir, shard=0, keep=3):
        data_dir.mkdir(exist_ok=True)
        self.data_dir, self.held, self.faults, self.exported = data_dir, {}, {}, []
        self.copier = Copier(self, store, Config(data_dir=data_dir, shard=shard, backup_keep=keep))
        self.back_up, self.stuck_at = self.copier.back_up, {}
        for path in data_dir.glob("sessions/*/*.npz"):
            session = header(path)
            self.held[session["name"]] = Held(*map(session.get, Held._fields))
        self.journal, self.spoil = data_dir / "place", lambda contents: None

    def change(self, *names):
        for name in names:
            held = self.held.get(name, Held(name, uuid.uuid4().hex, 0))
            self.held[name] = held._replace(revision=held.revision + 1)
        self.back_up()

    def place(self):
        return self.journal.read_text() if self.journal.exists() else ""

    def record(self, place):
        self.journal.write_text(place)

    def sessions(self):
        return list(self.held.values())

    def checkpoint(self, sessions, patience):
        return sessions

    def open(self, held, stored):
        if held.name in self.faults:
            raise self.faults[held.name]
        held = held._replace(revision=self.stuck_at.get(held.name, held.revision))
        if held.revision <= stored:
            return None
        self.exported.append(held.name)
        machine = Machine(held.uid, Learner(Settings(features=2, gamma=0.9)), held.revision)
        self.spoil(contents := machine.capture(held.name))
        checkpoint.write(contents, file := io.BytesIO())
        return verify(file, held.name)


def header(path):
    with path.open("rb") as file:
        return checkpoint.read(file, str(path)).header["session"]


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "a store [*] 100% ü::x"))


@pytest.fixture
def server(store, tmp_path):
    return Server(store, tmp_path / "data")


@pytest.fixture
def restored(store, tmp_path):
    """Restores, and gives each session's revision, or None if it was lost."""

    def run(wanted=None, shard=None):
        run.data_dir, run.said = tmp_path / uuid.uuid4().hex, []
        every = read_shard(store, shard)
        lost = restore(every, choose(every, wanted), run.data_dir, run.said.append)
        found = map(header, run.data_dir.glob("sessions/*/*.npz"))
        return {each["name"]: each["revision"] for each in found} | dict.fromkeys(lost)

    return run


def stored(store, pattern="*.*"):
    return {path: path.read_bytes() for path in sorted(store.folder.rglob(pattern))}


def test_only_what_has_changed_is_copied_and_an_idle_server_writes_nothing(store, server, restored):
    server.change("a", "b")
    server.change("a")
    before = stored(store)
    for _ in range(5):
        server.back_up()
    assert server.exported == ["a", "b", "a"] and stored(store) == before
    assert restored() == {"a": 2, "b": 1}


def test_the_stated_number_is_kept_and_each_can_be_restored(store, server, restored):
    server.change("idle")
    for _ in range(6):
        server.change("busy")
    assert (len(stored(store, "*.json")), len(stored(store, "*.npz"))) == (3, 3 + 1)
    backups = read_shard(store, 0)[0].backups
    assert [restored(each.id) for each in backups] == [{"idle": 1, "busy": n} for n in (6, 5, 4)]


def test_a_deleted_session_stays_deleted_and_ages_out(store, server, restored):
    server.change("kept", "deleted")
    uid = server.held.pop("deleted").uid
    server.back_up()
    assert restored() == {"kept": 1}
    assert restored(read_shard(store, 0)[0].backups[1].id) == {"kept": 1, "deleted": 1}
    server.change("kept")
    server.change("kept")
    assert not stored(store, f"{uid}*")
    server.held.clear()
    server.back_up()
    assert restored() == {}


def test_a_reused_name_never_gets_the_old_sessions_data(store, server, restored):
    server.change("name")
    del server.held["name"]
    server.change("name")
    assert restored() == {"name": 1}
    assert (restored.data_dir / "sessions" / server.held["name"].uid).exists()
    max(stored(store, f"{server.held['name'].uid}*")).unlink()
    assert restored() == {"name": None}


def test_a_session_that_is_deleted_during_a_backup_is_left_out(server, restored):
    server.faults["gone"] = ilstd.NotFound("deleted")
    server.change("gone", "kept")
    assert restored() == {"kept": 1}


HARMS = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", ["*.json", "*.npz"])
def test_a_damaged_backup_is_passed_over_for_the_one_before(store, server, restored, pattern, harm):
    server.change("a")
    server.change("a")
    newest = max(stored(store, pattern))
    newest.write_bytes(HARMS[harm](newest.read_bytes()))
    assert restored() == {"a": 1}
    assert "passed over" in restored.said[0] and newest.name in restored.said[0]


def test_one_damaged_copy_sets_back_only_its_session_even_an_idle_one(store, server, restored):
    server.change("idle")
    server.change("idle")
    for _ in range(5):
        server.change("busy")
    max(stored(store, f"{server.held['idle'].uid}*")).write_bytes(b"")
    assert restored() == {"idle": 1, "busy": 5}


@pytest.mark.parametrize("pattern", ["*.json", "*.npz", "*.*"])
def test_an_idle_server_replaces_what_the_store_has_lost(store, server, restored, pattern):
    server.change("a")
    for path in stored(store, pattern):
        path.write_bytes(b"{")
    server.back_up()
    assert restored() == {"a": 1} and restored.said == []
    shutil.rmtree(store.folder)
    server.back_up()
    assert restored() == {"a": 1}


def test_a_session_that_cannot_be_opened_keeps_its_backups(server, restored):
    server.change("sick")
    server.faults["sick"] = ilstd.Damaged("unopened")
    for _ in range(5):
        server.change("sick", "well")
    assert restored() == {"sick": 1, "well": 5}


def test_a_session_that_does_not_fit_fails_the_backup_but_keeps_no_other_out(server, restored):
    server.faults["large"] = OSError("no space left")
    with pytest.raises(ilstd.StorageFailed, match="large: no space"):
        server.change("large", "small")
    assert restored() == {"large": None, "small": 1}


def test_sessions_that_always_fail_do_not_keep_the_rest_out(server, restored):
    server.faults = dict.fromkeys("abc", OSError("too large"))
    for names in ("abcd", ""):
        with pytest.raises(ilstd.StorageFailed):
            server.change(*names)
    assert restored()["d"] == 1


def test_a_busy_session_holds_back_the_age_and_no_other_session(server, restored):
    server.change("busy", "quick")
    first = server.copier.progress.complete_at
    server.stuck_at["busy"] = 1
    server.change("busy", "quick")
    between = time.time()
    server.change("busy", "quick")
    assert restored() == {"busy": 1, "quick": 3} and server.copier.progress.complete_at == first
    server.stuck_at["busy"] = 2  # Always behind, but it has reached where it was a while ago.
    assert not server.back_up()
    assert first < server.copier.progress.complete_at < between


def test_what_unfinished_backups_leave_does_not_pile_up(store, server, restored, monkeypatch):
    server.change("a")
    put = store.put

    def full(name, source):
        if name.endswith(".json"):
            raise ilstd.StorageFailed("full")
        put(name, source)

    monkeypatch.setattr(store, "put", full)
    for _ in range(5):
        with pytest.raises(ilstd.StorageFailed):
            server.change("a")
    assert restored() == {"a": 1} and len(stored(store, "*.npz")) == 2


def test_shards_share_a_url(store, tmp_path, restored):
    for shard in range(2):
        server = Server(store, tmp_path / str(shard), shard, keep=1)
        server.change(f"on-{shard}")
        server.change(f"on-{shard}")
    assert [restored(shard=shard) for shard in range(2)] == [{"on-0": 2}, {"on-1": 2}]
    with pytest.raises(ilstd.InvalidInput, match=r"shards 0, 1.*--shard"):
        restored()


def test_a_new_empty_server_never_touches_old_backups(store, server, restored, tmp_path, caplog):
    server.change("a")
    before, series = stored(store), read_shard(store, 0)[0].name
    fresh = Server(store, tmp_path / "fresh", keep=1)
    fresh.back_up()
    assert series in caplog.text and stored(store) == before and restored() == {"a": 1}

    for _ in range(4):  # Its agents have made their sessions again.
        fresh.change("a")
    assert before.items() <= stored(store).items()
    with pytest.raises(ilstd.InvalidInput, match=f"--backup.*{series}"):
        restored()
    assert restored(series) == {"a": 1}
    Server(store, restored.data_dir).change("a")
    shutil.rmtree(store.folder / "shard-0" / fresh.copier.progress.series)
    assert restored() == {"a": 2}


@pytest.mark.parametrize("lost", ["all of it", "its last changes"])
def test_a_directory_that_has_lost_its_journal_leaves_its_series(store, server, lost):
    server.change("first")
    earlier = server.place()
    server.change("a")
    server.record("" if lost == "all of it" else earlier)
    before, emptied = stored(store), Server(store, server.data_dir, keep=1)
    for _ in range(3):
        emptied.change("a")
    assert before.items() <= stored(store).items()


def test_the_journal_alone_carries_a_series_on(store, server):
    server.change("a")
    (server.data_dir / "backup.json").unlink()
    restarted = Server(store, server.data_dir)
    restarted.held = server.held
    restarted.change("b")
    assert restarted.exported == ["b"] and len(read_shard(store, 0)) == 1


def test_what_is_left_of_a_directory_picks_its_own_series(store, server, tmp_path):
    server.change("mine")
    Server(store, tmp_path / "other").change("theirs")
    server.journal.unlink()
    command = "restore", "--if-needed", "--data-dir", server.data_dir
    assert "lacks the series" in ilstd_command(*command, tmp_path / "typo", status=1).stderr
    ilstd_command(*command, store.folder)
    assert list(Server(store, server.data_dir).held) == ["mine"]


def test_a_copy_that_rots_in_the_store_is_replaced(store, server, restored):
    server.change(*map(str, range(20)))
    for path, data in stored(store, "*.npz").items():
        path.write_bytes(data[::-1])
    for _ in range(4):
        server.copier.scrub()
        server.back_up()
    assert len(server.exported) == 40 and restored() == dict.fromkeys(server.held, 1)


def test_a_directory_of_release_1_1_goes_on_with_its_series(store, server):
    server.change("a")
    old = {name: getattr(server.copier.progress, name) for name in ("series", "number")}
    (server.data_dir / "backup.json").write_text(json.dumps(old))
    server.journal.unlink()
    upgraded = Server(store, server.data_dir)
    upgraded.held = server.held
    upgraded.change("b")
    assert upgraded.exported == ["b"] and len(read_shard(store, 0)) == 1


@pytest.mark.parametrize("by_release_1_1", [False, True])
def test_a_restored_server_never_stands_in_for_another(
    store, server, restored, tmp_path, by_release_1_1
):
    server.change("mine")
    (other := Server(store, tmp_path / "other")).change("theirs")
    restored(server.copier.progress.series)
    successor = Server(store, restored.data_dir)
    if by_release_1_1:
        successor.copier.progress.replaces[other.copier.progress.series] = 1
    successor.change("mine")
    with pytest.raises(ilstd.InvalidInput, match=other.copier.progress.series):
        restored()


def test_a_rehearsal_does_not_take_over_from_a_server_that_is_idle(store, server, restored):
    server.change("a")
    restored()
    Server(store, restored.data_dir).change("a")
    for _ in range(3):
        server.back_up()
    assert server.copier.progress.number == 2
    with pytest.raises(ilstd.InvalidInput, match="several data directories"):
        restored()


def test_a_copy_that_would_not_open_is_not_restored(server, restored):
    server.change("a")
    server.spoil = lambda contents: contents.arrays.update(a_offsets=np.ones(1, np.int64))
    server.change("a", "b")
    assert restored() == {"a": 1, "b": None}


def test_no_more_than_the_last_part_of_a_path_is_made(tmp_path):
    store = Store(str(tmp_path / "mount" / "backups"))
    server = Server(store, tmp_path / "data")
    for act in (lambda: server.change("a"), lambda: read_shard(store, 0)):
        with pytest.raises(ilstd.StorageFailed, match="no store"):
            act()
    (tmp_path / "mount").mkdir()
    assert server.back_up()
    (tmp_path / "link").symlink_to(tmp_path / "mount" / "absent")
    with pytest.raises(ilstd.StorageFailed, match="no store"):
        read_shard(Store(str(tmp_path / "link")), 0)


@pytest.mark.parametrize("inside", ["", "ilstd"])
def test_the_empty_folder_under_a_mount_is_not_the_store(tmp_path, inside):
    (mount := tmp_path / "mount").mkdir()
    server = Server(store := Store(str(mount / inside)), tmp_path / "data")
    server.change("a")
    shutil.rmtree(store.folder / "shard-0")
    assert server.back_up()  # A store that was only emptied is filled again.
    mount.rename(tmp_path / "unmounted")
    mount.mkdir()
    for each in (server, Server(store, server.data_dir)):
        with pytest.raises(ilstd.StorageFailed, match="has gone"):
            each.change("a")
    assert not list(mount.iterdir())
    (store.folder / "shard-0").mkdir(parents=True)
    assert server.back_up()


def test_a_restored_server_takes_over_unless_the_first_goes_on(store, server, restored):
    server.change("a", "b")
    before = stored(store)
    restored()
    second = Server(store, restored.data_dir, keep=1)
    second.faults["b"] = OSError("no space left")
    with pytest.raises(ilstd.StorageFailed):
        second.change("a")
    assert before.items() <= stored(store).items()
    assert restored() == {"a": 2, "b": 1}
    server.change("a")
    with pytest.raises(ilstd.InvalidInput, match="several data directories"):
        restored()


def test_a_snapshot_of_the_directory_does_not_prune_newer_backups(
    store, server, tmp_path, restored
):
    server.change("a")
    shutil.copytree(server.data_dir, tmp_path / "snapshot")
    server.change("a", "newer")
    before = stored(store)
    rolled_back = Server(store, tmp_path / "snapshot", keep=1)
    for _ in range(3):
        rolled_back.change("other")
    assert before.items() <= stored(store).items()
    assert restored() == {"other": 3}


def test_a_restart_goes_on_with_its_series(store, server):
    server.change("a")
    again = Server(store, server.data_dir)
    again.held = server.held
    again.change("b")
    assert again.exported == ["b"] and len(read_shard(store, 0)) == 1


def test_a_restore_overwrites_nothing(store, server, tmp_path):
    server.change("a")
    every = read_shard(store, 0)
    (server.data_dir / "journal.db").write_text("sessions")
    with pytest.raises(ilstd.InvalidInput, match="not empty"):
        restore(every, choose(every, None), server.data_dir, print)


def test_a_store_that_fails_is_not_taken_for_damage(store, server, restored, monkeypatch):
    server.change("a")
    server.change("a")
    every = read_shard(store, 0)

    def away(name):
        raise ilstd.StorageFailed("away")

    with monkeypatch.context() as patch, pytest.raises(ilstd.StorageFailed):
        patch.setattr(store, "reading", away)
        restored.data_dir = server.data_dir.with_name("new")
        restore(every, choose(every, None), restored.data_dir, print)
    shutil.copytree(restored.data_dir, left := server.data_dir.with_name("left"))
    shutil.copytree(left, unopened := server.data_dir.with_name("unopened"))
    with pytest.raises(ilstd.Damaged, match="did not finish"):
        DataDirectory(unopened)
    assert restore(every, choose(every, None), left, print) == []
    assert [header(path)["revision"] for path in left.glob("sessions/*/*.npz")] == [2]


def test_credentials_in_a_url_are_in_no_message():
    assert Store("ftp://me:p@ss@127.0.0.1/x?token=secret").name == "ftp://127.0.0.1/x"
    with pytest.raises(ilstd.InvalidInput, match="cannot use nonsense://host") as caught:
        Store("nonsense://me:secret@host/x")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "start", ["s3:", "s3:/", "s3:///", "s3//", " s3://", "S3://", "s3::/", "a::s3://"]
)
def test_a_mistyped_url_is_no_folder_and_shows_no_keys(start):
    with pytest.raises(ilstd.InvalidInput, match="bucket/x") as caught:
        Store(f"{start}me:secret@bucket/x")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("keys", ["me:top/secret@place", "me:top#secret@place", "me:topsecret"])
def test_credentials_that_a_driver_repeats_are_hidden(keys):
    store = Store(f"memory://{keys}/x")
    with pytest.raises(ilstd.NotFound) as caught, store.reading("absent"):
        pass
    assert "secret" not in str(caught.value) and "top" not in str(caught.value)
