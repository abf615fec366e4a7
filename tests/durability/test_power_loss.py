"""Nothing that was acknowledged is lost when the power goes.

A real server runs under strace. Its file operations are replayed into a model of a disk up to some
point, what was not synced is dropped, and another real server starts on what is left.
"""

import contextlib
import os
import random
import shutil
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path

import grpc
import pytest

import ilstd
from tests.durability.power.disk import Disk, Node, everything, write_tree
from tests.durability.power.history import Change, History, state_of
from tests.durability.power.trace import read_events, strace
from tests.support.forking import Forked
from tests.support.servers import SOAK, WatchedServer
from tests.support.wire import RawFrames, RawStream, plain, transition

FORMAT_1 = Path(__file__).parent / "format_1" / "data"
DATA = Path("new", "data")
SETTINGS = {"features": 12, "gamma": 0.9, "lam": 0.5}
# Enough rounds in the soak for SQLite to fill its log, and to start it again from the top.
ROUNDS, POINTS, KILLS = (25, 500, 60) if SOAK else (1, 14, 4)
END = float("inf")


@dataclass
class Run:
    """A recorded life of a server. `before` is what the disk had been through by its start."""

    initial: Path
    before: list
    events: list
    history: History

    def disk_at(self, count):
        disk = Disk(self.initial)
        for event in chain(self.before, self.events[:count]):
            disk.apply(event)
        return disk

    def time_at(self, count):
        """The last moment at which only `count` events had happened."""
        return self.events[count].position if count < len(self.events) else END

    def points(self, wanted, chance):
        """The end, and others taken in turn from each kind of operation on each kind of file."""
        kinds = defaultdict(list)
        for count, event in enumerate(self.events):
            kinds[event.kind, event.path.suffix, len(event.path.parts)].append(count)
        groups = [chance.sample(group, len(group)) for group in kinds.values()]
        chance.shuffle(groups)
        mixed = (count for turn in zip_longest(*groups) for count in turn if count is not None)
        return [len(self.events), *islice(mixed, wanted)]


class Server(WatchedServer):
    """Always a fork, since even the soak starts too many to load the kernels for each."""

    under = ()

    def _spawn(self, arguments):
        return Forked(arguments, self._environment, os.devnull, self._log, under=self.under)


class Lab:
    def __init__(self, folder):
        self.folder, self._trace = folder, folder / "trace"
        self._trace.touch()
        self.strace = strace(self._trace)

    @contextlib.contextmanager
    def serving(self, root, *options, traced=True):
        """A server on `root / DATA`, and a client of it."""
        server = Server(self.folder, *options)
        server.data_dir, server.under = root / DATA, self.strace if traced else ()
        with server, ilstd.connect(server.address) as client:
            yield server, client

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def record(self, initial, work, before=()):
        """Run `work(root, history)` on what `initial` became through the events `before`."""
        run = Run(initial, list(before), [], History(lambda: self._trace.stat().st_size))
        write_tree(run.disk_at(0).root.survivor(everything), root := self.new_folder())
        start = run.history.now()
        work(root, run.history)
        run.events = read_events(self._trace, root, start)
        modelled = run.disk_at(len(run.events)).root.survivor(everything)
        assert without_shm(modelled) == without_shm(Node.of(root).survivor(everything))
        return run

    def lose_power(self, run, count, survives, then=None):
        """Check every session of a server that starts on what is left."""
        write_tree(run.disk_at(count).root.survivor(survives), root := self.new_folder())
        if then:
            then(root)
        where = f"{root}, before {[each[1:3] for each in run.events[count : count + 1]]}"
        with self.serving(root, traced=False) as (server, client):
            assert {each.name for each in client.sessions()} <= set(run.history.changes), where
            for name in run.history.changes:
                allowed = run.history.allowed(name, run.time_at(count))
                assert state_of(client, name) in allowed, f"{name} is wrong in {where}"
            client.create_session("afterwards", **SETTINGS)
        for trouble in ("WARNING sessions/", "ERROR", "Traceback", "made up for it"):
            assert trouble not in server.log, f"{where}: {server.log}"
        shutil.rmtree(root)

    def lose_power_throughout(self, run, points, seed, then=None):
        chance = random.Random(seed)
        losses = [
            nothing,
            lambda kind: kind == "names",
            lambda kind: kind != "names",
            lambda kind: chance.random() < (0.98 if kind == "data" else 0.5),
        ]
        for turn, count in enumerate(run.points(points, chance)):
            for survives in losses if SOAK else [losses[turn % len(losses)]]:
                self.lose_power(run, count, survives, then)


def nothing(kind):
    return False


def without_shm(tree):
    """SQLite maps this file into memory, and rebuilds it at a start."""
    if isinstance(tree, bytes):
        return tree
    return {name: without_shm(each) for name, each in tree.items() if not name.endswith("-shm")}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("power").resolve())


def send_batches(address, client, history, name, count):
    chance = random.Random(name)
    with grpc.insecure_channel(address) as channel, RawStream(channel) as stream:
        last = stream.open(name)
        for sequence in range(last + 1, last + 1 + count):
            rows = [transition(chance.randrange(12), rewards=[sequence]) for _ in range(20)]
            history.record(client, name, partial(stream.ask, batch=plain(sequence, *rows)))


def live(address, history, name, scratch):
    """Every kind of change, to one session and its copy."""
    with ilstd.connect(address) as client:
        record = partial(history.record, client)
        create = partial(client.create_session, name, **SETTINGS)
        batches = partial(send_batches, address, client, history)
        record(name, create)
        for _ in range(ROUNDS):
            session, copy = client.session(name), f"{name}-copy"
            for change in (session.checkpoint, session.solve, session.checkpoint, session.reset):
                batches(name, 2)
                record(name, change)
            batches(name, 1)
            session.save(scratch / name)
            record(copy, partial(client.restore_session, copy, scratch / name))
            batches(copy, 1)
            record(name, session.checkpoint)
            record(name, partial(client.delete_session, name))
            record(name, create)
            record(copy, partial(client.delete_session, copy))
        batches(name, 2)


def crowd(address, client, history):
    """Small batches of many sessions in one frame, which the journal stores in another way."""
    names = [f"crowd-{number}" for number in range(6)]
    with grpc.insecure_channel(address) as channel, RawFrames(channel) as frames:
        for name in names:
            history.record(client, name, partial(client.create_session, name, **SETTINGS))
        frames.open_each(names)
        for sequence in range(1, 3 * ROUNDS + 1):
            begun = history.now()
            frames.send_frame((handle, {"batch": plain(sequence)}) for handle in range(len(names)))
            answered = [frames.answer(handle) and history.now() for handle in range(len(names))]
            for name, time in zip(names, answered, strict=True):
                history.changes[name].append(Change(begun, time, state_of(client, name)))


@pytest.fixture(scope="module")
def busy(lab):
    """From a first start to a clean stop, with clients whose changes share commits."""

    def work(root, history):
        with lab.serving(root, "--checkpoint-interval=0.5") as (server, client):
            with ThreadPoolExecutor() as pool:
                each = partial(live, server.address, history, scratch=lab.new_folder())
                list(pool.map(each, "ab"))
            crowd(server.address, client, history)
            assert server.stop() == 0

    return lab.record(lab.new_folder(), work)


def test_power_is_lost_in_ingest_checkpoints_imports_and_deletes(lab, busy):
    lab.lose_power_throughout(busy, POINTS, seed=1)


def test_a_disk_that_ignores_syncs_is_caught(lab, busy):
    def syncs_the_log(event):
        return "sync" in event.kind and event.path.suffix == ".db-wal"

    count = max(at for at, event in enumerate(busy.events) if event.path.suffix == ".db-wal") // 2
    kept = [each for each in busy.events[:count] if not syncs_the_log(each)]
    careless = Run(busy.initial, kept, busy.events[count:], busy.history)
    with pytest.raises((AssertionError, ilstd.Damaged)):
        lab.lose_power(careless, 0, nothing)


def test_power_is_lost_soon_after_a_kill(lab, busy):
    """The second server reads what the first never synced, and must not vouch for it as it is."""
    chance = random.Random(2)
    syncs = defaultdict(list)
    for count, event in enumerate(busy.events):
        if event.kind == "sync begins":
            syncs[event.path.suffix or len(event.path.parts)].append(count)
    # The commit that is surely a client's change, since no other fell between request and answer.
    commits = []
    for changes in busy.history.changes.values():
        for before, change in pairwise(changes):
            span = range(change.begun, change.acknowledged + 1)
            during = [count for count in syncs[".db-wal"] if busy.events[count].position in span]
            commits += during if len(during) == 1 and change.state != before.state else []
    removed = [
        count
        for count, event in enumerate(busy.events, 1)
        if event.kind == "remove" and event.path.parent == DATA / "sessions"
    ]
    groups = [commits, syncs.pop(len(DATA.parts) + 2), removed, *syncs.values()]
    for turn in range(KILLS):
        count = chance.choice(groups[turn % len(groups)])

        def work(root, history, count=count):
            with lab.serving(root) as (_, client):
                for name in busy.history.changes:
                    state = state_of(client, name)
                    allowed = busy.history.allowed(name, busy.time_at(count))
                    assert state in allowed
                    history.changes[name] = [Change(0, 0, state)]
                    history.changes[name] += [Change(0, END, each) for each in allowed]
                    history.changes[name].append(Change(0, history.now(), state))
                for each in client.sessions():
                    client.session(each.name).checkpoint()

        second = lab.record(busy.initial, work, busy.events[:count])
        seen = max(changes[-1].acknowledged for changes in second.history.changes.values())
        lab.lose_power(second, sum(each.position <= seen for each in second.events), nothing)
        lab.lose_power_throughout(second, 3 if SOAK else 0, seed=turn)


@pytest.mark.long
def test_power_is_lost_in_the_migration_from_format_1(lab):
    shutil.copytree(FORMAT_1, (initial := lab.new_folder()) / DATA)

    def work(root, history):
        with lab.serving(root) as (server, client):
            names = [each.name for each in client.sessions()]
            for name in names:
                history.changes[name] = [Change(0, 0, state_of(client, name))]
            assert len(names) == len(list((FORMAT_1 / "sessions").iterdir()))
            for name in names:
                history.record(client, name, client.session(name).checkpoint)
            send_batches(server.address, client, history, "default", 2)
            assert server.stop() == 0

    lab.lose_power_throughout(lab.record(initial, work), POINTS // 2, seed=3)


@pytest.mark.long
def test_power_is_lost_in_a_restore(lab):
    """What is left is the whole backup, or is taken by `--if-needed` for a restore to do again."""
    store, states = lab.new_folder(), {}
    with lab.serving(lab.new_folder(), f"--backup-to={store}", traced=False) as (server, client):
        for name in "ab":
            client.create_session(name, **SETTINGS)
            send_batches(server.address, client, History(int), name, 1)
            states[name] = [Change(0, 0, state_of(client, name))]
        assert server.stop() == 0

    def restore(root, under=()):
        arguments = ["restore", str(store), f"--data-dir={root / DATA}", "--if-needed"]
        assert Forked(arguments, {}, os.devnull, os.devnull, under=under).wait() == 0

    run = lab.record(lab.new_folder(), lambda root, _: restore(root, lab.strace))
    run.history.changes |= states
    lab.lose_power(run, len(run.events), nothing)
    lab.lose_power_throughout(run, POINTS // 3, seed=4, then=restore)
