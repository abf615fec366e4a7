import contextlib
import os

# Kernels check no bounds in production. Here they do, in this process and in every server started.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import uuid
import warnings

import grpc
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import ilstd
from tests.support import forking
from tests.support.servers import SOAK, WatchedServer

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# Or it would also draw the constants of whichever modules earlier tests happened to import.
providers._get_local_constants = lambda: providers._local_constants

# Folders and files whose tests are all slow. They start first, in this order, so that no worker is
# left with a long one at the end.
SLOW = (
    "lab/",
    "deploy/",
    "durability/",
    "backup/",
    "test_docs.py",
    "server/test_fuzz.py",
    "core/test_default_method.py",
    "client/test_gym.py",
)


def pytest_itemcollected(item):
    if _rank(item) < len(SLOW):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if not SOAK:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
    items.sort(key=_rank)


def pytest_collection_finish():
    if changed := forking.changes(os.environ):
        warnings.warn(f"an import set {changed}, so no command starts as a fork", stacklevel=1)


def _rank(item):
    listed = (rank for rank, path in enumerate(SLOW) if item.nodeid.startswith(f"tests/{path}"))
    return next(listed, len(SLOW))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server that tests share. Each keeps to sessions of its own."""
    with WatchedServer(tmp_path_factory.mktemp("server")) as shared:
        yield shared
        assert shared.stop() == 0


@pytest.fixture
def client(server):
    with ilstd.connect(server.address, retry_for=5) as connected:
        yield connected


@pytest.fixture
def channel(server):
    """For speaking to the shared server without our client."""
    with grpc.insecure_channel(server.address) as connected:
        yield connected


@pytest.fixture
def name():
    """A session name that no other test has."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start_server(tmp_path):
    """Starts servers with the options given, and kills them after the test."""
    with contextlib.ExitStack() as running:
        yield lambda *options, **more: running.enter_context(
            WatchedServer(tmp_path / uuid.uuid4().hex[:8], *options, **more)
        )
