"""Many clients, rude clients and greedy clients, with memory flat and queries answered."""

import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import ilstd
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.support.servers import SOAK, eventually, resident
from tests.support.wire import RawStream, plain

MIB = 2**20
STATE = ilstd.sparse([0])
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


@contextlib.contextmanager
def bystander(server):
    """A client that queries its own session throughout, and may not retry."""
    done = threading.Event()

    def ask():
        while not done.wait(0.01):
            assert session.value(STATE) == value

    with ilstd.connect(server.address, retry_for=0) as client, ThreadPoolExecutor() as pool:
        session = client.create_session("bystander", features=2, gamma=0.9)
        with session.writer() as writer:
            writer.add(STATE, 7.0, None, terminated=True)
        value, asking = session.value(STATE), pool.submit(ask)
        try:
            yield client
        finally:
            done.set()
        asking.result()


@pytest.mark.long
def test_200_open_streams_and_hundreds_of_small_sessions(start_server):
    server, count = start_server(), 1000 if SOAK else 250
    with bystander(server), ilstd.connect(server.address) as client, ThreadPoolExecutor(8) as pool:
        before = server.memory()

        def create(number):
            session = client.create_session(f"small-{number}", features=10**9, gamma=0.9, lam=0.5)
            with session.writer() as writer:
                writer.add(STATE, float(number), None, terminated=True)
            return session

        def use(writer):
            return writer.step(ilstd.sparse([1]), 1.0, None, terminated=True)

        sessions = list(pool.map(create, range(count)))
        values = list(pool.map(lambda session: session.value(STATE), sessions))
        assert (np.diff(values) > 0).all()
        writers = [session.writer() for session in sessions[:200]]
        list(pool.map(use, writers))
        assert server.metric("streams") == 200
        assert server.memory() - before < 0.4 * count * MIB
        assert len(client.sessions()) == count + 1

        settled = server.memory()
        for _ in range(100 if SOAK else 4):
            list(pool.map(use, writers))
        assert server.memory() - settled < 32 * MIB
        steps = writers[0].durable + 1
        list(pool.map(ilstd.Writer.close, writers))

    server.restart()
    eventually(lambda: "recovered" in server.log)  # A listing does not wait for a slow recovery.
    with ilstd.connect(server.address) as client:
        counts = {session.name: session.info.stats.steps for session in client.sessions()}
    expected = [steps] * 200 + [1] * (count - 200)
    assert [counts[f"small-{number}"] for number in range(count)] == expected


def come_and_go(address, number):
    """Connect, begin something, and vanish at one of several points."""
    way = number % 8
    if way == 0:
        host, port = address.split(":")
        socket.create_connection((host, int(port))).close()
        return
    with grpc.insecure_channel(address, OWN_CONNECTION) as channel:
        stub = EvaluatorServiceStub(channel)
        stub.GetSession(pb.GetSessionRequest(name="visited"))
        if way == 1:
            stub.GetValue.future(pb.GetValueRequest(name="visited", phi={"indices": [0]})).cancel()
        elif way == 2:
            stub.ExportSession(pb.ExportSessionRequest(name="visited")).cancel()
        elif way == 3:
            first = pb.ImportSessionRequest(name="never", chunk=bytes(1000))
            upload = stub.ImportSession.future(iter([first] * 1000))
            stub.GetSession(pb.GetSessionRequest(name="visited"))
            upload.cancel()
        else:
            with RawStream(channel) as stream:
                if way > 4:
                    stream.send(open={"name": "visited", "writer_id": f"w{number}"})
                if way > 5:
                    stream.receive()
                    stream.send(batch=plain(1))
                if way > 6:
                    stream.receive()
                    stream.send(batch=plain(2))


@pytest.mark.long
def test_connects_and_cancels_leave_nothing_behind(start_server):
    server, visits = start_server("--max-writers", "32"), 10_000 if SOAK else 480

    def visit(numbers):
        list(pool.map(lambda number: come_and_go(server.address, number), numbers))
        eventually(lambda: not (server.metric("streams") or server.metric("queue_depth")))

    def descriptors():
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))  # noqa: PTH208

    with bystander(server) as client, ThreadPoolExecutor(4) as pool:
        session = client.create_session("visited", features=2, gamma=0.9, lam=0.5)
        visit(range(240))
        memory, files = server.memory(), descriptors()
        visit(range(240, 240 + visits))
        print(f"{visits} visits: {memory / MIB:.1f} MiB, then {server.memory() / MIB:.1f} MiB")
        assert server.memory() - memory < 16 * MIB
        eventually(lambda: descriptors() <= files + 4)
        assert session.stats().lanes <= 32
        assert [each.name for each in client.sessions()] == ["bystander", "visited"]


@pytest.mark.long
def test_a_writer_waits_for_a_stalled_server_and_drops_nothing(start_server):
    server, batches = start_server(), 400
    states = ilstd.sparse(np.random.default_rng(0).integers(0, 20, (1000, 100)))  # 0.8 MB a batch.
    with ilstd.connect(server.address) as client, ThreadPoolExecutor() as pool:
        method = ilstd.TD(ilstd.Schedule(1e-6, 1000))
        session = client.create_session("flooded", features=20, gamma=0.9, method=method)
        writer, added = session.writer(), []

        def flood():
            with writer:
                for _ in range(batches):
                    added.append(writer.add_batch(states, 1.0, states))

        def has_stopped():
            before = len(added)
            time.sleep(0.5)
            return 0 < before == len(added)

        ours, theirs = resident(os.getpid()), server.memory()
        server.process.send_signal(signal.SIGSTOP)
        try:
            flooding = pool.submit(flood)
            eventually(has_stopped)
            assert len(added) < batches / 5
            assert resident(os.getpid()) - ours < 100 * MIB
        finally:
            server.process.send_signal(signal.SIGCONT)
        flooding.result()
        assert session.stats().steps == batches * 1000
        assert server.memory("VmHWM") - theirs < 150 * MIB


@pytest.mark.long
def test_floods_of_a_busy_session_are_held_back_and_hold_up_nobody(start_server):
    server = start_server()
    width, rows = 300, 60_000

    def packed(sequence, rows, active):
        indices = np.arange(rows * active, dtype="<u4") % width
        phi, next_phi = {"rows": rows, "indices": indices.tobytes()}, {"rows": rows}
        columns = {"phi": phi, "next_phi": next_phi, "rewards": np.ones(rows).tobytes()}
        return pb.IngestRequest(batch={"sequence": sequence, "packed": columns}).SerializeToString()

    with bystander(server) as client, grpc.insecure_channel(server.address) as channel:
        slowest = ilstd.ILSTD(updates=10_000, selection="uniform", step="steepest")
        busy = client.create_session("busy", features=width, gamma=0.9, method=slowest)
        before, big = server.memory(), packed(1, 2000, 250)
        with RawStream(channel) as hog, RawStream(channel) as deaf:
            hog.open("busy", "hog")
            deaf.open("busy", "deaf")
            for sequence in (1, 2, 3):  # Minutes of work.
                hog.send(packed(sequence, rows, 8))
            eventually(lambda: server.metric("queue_depth") == 3)
            for _ in range(200):
                deaf.send(big)
            eventually(lambda: server.metric("queue_depth") >= 7)
            for number in range(40):
                queued = server.metric("queue_depth")
                with RawStream(channel) as quitter:
                    quitter.send(open={"name": "busy", "writer_id": f"w{number}"})
                    for _ in range(3):
                        quitter.send(big)
                    eventually(lambda queued=queued: server.metric("queue_depth") >= queued + 3)
                eventually(lambda: server.metric("streams") == 2)
            assert server.metric("queue_depth") <= 10
            assert server.memory() - before < 150 * MIB

            assert busy.value(STATE) == 0
            other = client.create_session("other", features=2, gamma=0.9)
            with other.writer() as writer:
                writer.add(STATE, 1.0, None, terminated=True)
            other.checkpoint()
            assert busy.stats().steps == 0
