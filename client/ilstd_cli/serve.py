"""`ilstd serve`."""

import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.extras import require
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits
from ilstd_server.config import Config, half_of_memory

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def _option(name: str, text: str, **more: Any) -> Any:
    variable = f"ILSTD_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=text, **more)


def _limit(name: str, text: str) -> Any:
    return _option(f"max-{name}", text, min=1)


def _size(name: str, text: str) -> Any:
    return _option(name, text, metavar="SIZE")


def command(
    listen: Annotated[
        str, _option("listen", "Where to serve gRPC. Port 0 picks a free one.")
    ] = Config.listen,
    metrics: Annotated[str, _option("metrics", "Where to serve /metrics.")] = Config.metrics,
    data_dir: Annotated[Path, _option("data-dir", "Where sessions are kept.")] = Config.data_dir,
    checkpoint_interval: Annotated[
        float, _option("checkpoint-interval", "Seconds from a change to its checkpoint.")
    ] = Config.checkpoint_interval,
    checkpoint_bytes: Annotated[
        str, _size("checkpoint-bytes", "Journal of one session that brings it forward.")
    ] = "256MiB",
    backup_to: Annotated[
        str | None,
        _option("backup-to", "A folder, or a URL such as s3://bucket/path.", metavar="URL"),
    ] = None,
    backup_interval: Annotated[
        float, _option("backup-interval", "Seconds between backups of what has changed.")
    ] = Config.backup_interval,
    backup_keep: Annotated[
        int, _option("backup-keep", "Backups to keep, and copies of each session.", min=1)
    ] = Config.backup_keep,
    tls_cert: Annotated[Path | None, _option("tls-cert", "The PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Its PEM private key.")] = None,
    token_file: Annotated[
        Path | None,
        _option("token-file", "Tokens with full rights, one per line. Or set ILSTD_TOKEN."),
    ] = None,
    query_token_file: Annotated[
        Path | None,
        _option("query-token-file", "Tokens that may only query. Or set ILSTD_QUERY_TOKEN."),
    ] = None,
    token_dir: Annotated[
        Path | None,
        _option("token-dir", "A folder with the file `tokens` and, if wanted, `query-tokens`."),
    ] = None,
    insecure: Annotated[
        bool, _option("insecure", "Listen beyond loopback without TLS and tokens.")
    ] = False,
    shard: Annotated[str, _option("shard", "Be shard I of N, from 0.", metavar="I/N")] = "0/1",
    moving_from: Annotated[
        int, _option("moving-from", "The previous N, while `ilstd reshard` has yet to run.", min=0)
    ] = 0,
    max_sessions: Annotated[int, _limit("sessions", "Sessions.")] = Config.max_sessions,
    max_streams: Annotated[
        int, _limit("streams", "Connected writers of the server.")
    ] = Config.max_streams,
    max_memory: Annotated[
        str | None,
        _size(
            "max-memory", "Sessions, input and copies in all. Default: half the machine's memory."
        ),
    ] = None,
    max_session_memory: Annotated[
        str, _size("max-session-memory", "State of one session.")
    ] = "4GiB",
    max_writers: Annotated[int, _limit("writers", "Writers of a session.")] = Limits.writers,
    max_lanes: Annotated[int, _limit("lanes", "Lanes of a session.")] = Limits.lanes,
    max_batch_rows: Annotated[int, _limit("batch-rows", "Rows in a message.")] = Limits.batch_rows,
    max_active_features: Annotated[
        int, _limit("active-features", "Non-zero features in a row.")
    ] = Limits.active_features,
    max_updates: Annotated[int, _limit("updates", "Updates per step.")] = Limits.updates,
    max_signals: Annotated[int, _limit("signals", "Signals of a session.")] = Limits.signals,
    max_lstd_features: Annotated[
        int, _limit("lstd-features", "Features that an LSTD session may see.")
    ] = Limits.lstd_features,
    max_magnitude: Annotated[
        float, _limit("magnitude", "Size of a feature value, reward or ratio.")
    ] = Limits.magnitude,
    max_metric_sessions: Annotated[
        int, _option("max-metric-sessions", "Sessions with their own series.", min=0)
    ] = Config.max_metric_sessions,
) -> None:
    """Run a server until SIGTERM or Ctrl-C."""
    index, count = _shard(shard, moving_from)
    if backup_to:
        require("fsspec")
    config = Config(
        listen=listen,
        metrics=metrics,
        data_dir=data_dir,
        checkpoint_interval=checks.number("--checkpoint-interval", checkpoint_interval, 0.01, 1e9),
        checkpoint_bytes=_bytes("--checkpoint-bytes", checkpoint_bytes),
        backup_to=backup_to,
        backup_interval=checks.number("--backup-interval", backup_interval, 0.01, 1e9),
        backup_keep=backup_keep,
        limits=Limits(
            writers=max_writers,
            lanes=max_lanes,
            batch_rows=max_batch_rows,
            active_features=max_active_features,
            updates=max_updates,
            signals=max_signals,
            lstd_features=max_lstd_features,
            magnitude=max_magnitude,
            session_memory=_bytes("--max-session-memory", max_session_memory),
        ),
        max_sessions=max_sessions,
        max_streams=max_streams,
        max_memory=_bytes("--max-memory", max_memory) if max_memory else half_of_memory(),
        max_metric_sessions=max_metric_sessions,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tokens=tuple(os.environ.get("ILSTD_TOKEN", "").split()),
        query_tokens=tuple(os.environ.get("ILSTD_QUERY_TOKEN", "").split()),
        token_file=token_file,
        query_token_file=query_token_file,
        token_dir=token_dir,
        insecure=insecure,
        shard=index,
        shards=count,
        moving_from=moving_from,
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    from ilstd_server.server import serve  # noqa: PLC0415 - it loads numba.

    serve(config)


def _bytes(option: str, text: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]i?)?b?", text.lower())
    if not found or (size := int(float(found[1]) * _UNITS[found[2] or ""])) < 1:
        raise InvalidInput(f"{option} must be a size such as 500MB or 4GiB, not {text!r}")
    return size


def _shard(text: str, moving_from: int) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,4})/([1-9]\d{0,3})", text)
    if not found or int(found[1]) >= max(int(found[2]), moving_from):
        raise InvalidInput(f"--shard must be I/N with I from 0 to N − 1, such as 0/3, not {text!r}")
    return int(found[1]), int(found[2])
