"""How a server is set up."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits

# Where a container finds its own limit, with cgroups v2 and v1.
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def half_of_memory() -> int:
    """The default memory budget. One job at a time may overdraw it, so it needs room beside it."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(file.read_text()))
    return min(sizes) // 2


def split_address(option: str, address: str) -> tuple[str, int]:
    """The host and port of `host:port` or `[v6]:port`."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InvalidInput(f"{option} must be HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of `ilstd serve`, whose `--help` describes them."""

    listen: str = "127.0.0.1:50051"
    metrics: str = "127.0.0.1:9464"
    data_dir: Path = Path("ilstd-data")
    checkpoint_interval: float = 60.0
    checkpoint_bytes: int = 256 * 2**20
    backup_to: str | None = field(default=None, repr=False)
    backup_interval: float = 300.0
    backup_keep: int = 5
    limits: Limits = field(default_factory=Limits)
    max_sessions: int = 10_000
    max_streams: int = 16_384
    max_memory: int = field(default_factory=half_of_memory)
    max_metric_sessions: int = 200
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tokens: tuple[str, ...] = field(default=(), repr=False)
    query_tokens: tuple[str, ...] = field(default=(), repr=False)
    token_file: Path | None = None
    query_token_file: Path | None = None
    token_dir: Path | None = None
    insecure: bool = False
    shard: int = 0
    shards: int = 1
    moving_from: int = 0
