"""What release 1.0 stored still opens, whole. Never regenerate the files in `format_1`.

`data` is the directory of a server that was killed with writers open. It has checkpoints of every
method and journal records of every kind. `expected.json` is what that server had answered.
"""

import json
import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest

import ilstd
from ilstd_proto.v1 import evaluator_pb2, evaluator_pb2_grpc
from tests.support.servers import WatchedServer

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TILED = {
    "encoder": ilstd.Tiles([0, 0], [1, 1], tilings=2, bins=2, features=64),
    "gamma": 0.8,
    "lam": 0.5,
    "signals": 2,
    "half_life": 50,
}


@pytest.fixture(scope="module")
def old_server(tmp_path_factory):
    server = WatchedServer(tmp_path_factory.mktemp("format-1"))
    shutil.copytree(STORED / "data", server.data_dir)
    with server:
        yield server


def check(found, expected):
    states = (
        EXPECTED["observations"]
        if found.settings.encoder
        else [ilstd.sparse([i]) for i in range(12)]
    )
    assert (found.stats().steps, found.stats().episodes) == (
        expected["steps"],
        expected["episodes"],
    )
    # Replaying the journal on another machine or release need not take the very same steps.
    np.testing.assert_allclose(found.values(states), expected["values"], rtol=0.25, atol=0.25)
    if expected["solved"]:
        found.solve(0.5)
        np.testing.assert_allclose(found.values(states), expected["solved"], atol=1e-8)


@pytest.mark.parametrize("session", EXPECTED["sessions"])
def test_a_data_directory_opens(old_server, session):
    with ilstd.connect(old_server.address) as client:
        check(client.session(session), EXPECTED["sessions"][session])


def test_its_writers_resume_where_they_were(old_server):
    opening = {"name": "default", "writer_id": EXPECTED["writer"], "resume": True}
    with grpc.insecure_channel(old_server.address) as channel:
        ingest = evaluator_pb2_grpc.EvaluatorServiceStub(channel).Ingest
        (response,) = ingest(iter([evaluator_pb2.IngestRequest(open=opening)]))
    assert response.sequence == 3


def test_a_checkpoint_opens_embedded_and_served(client, name):
    path, expected = STORED / "tiled.npz", EXPECTED["sessions"]["tiled"]
    for found in (ilstd.Evaluator.load(path), client.restore_session(name, path)):
        assert found.settings == ilstd.Settings.of(TILED)
        np.testing.assert_allclose(found.values(EXPECTED["observations"]), expected["values"])
        check(found, expected)
