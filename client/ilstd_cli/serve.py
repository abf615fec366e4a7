"""`ilstd serve`."""

import inspect
import logging
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.extras import require
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits
from ilstd_server.config import Config

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def _option(
    name: str, kind: type, text: str, default: Any = None, **more: Any
) -> inspect.Parameter:
    """An option with a variable. Its default is that of its namesake in `Config` or `Limits`."""
    field = name.replace("-", "_")
    if default is None:
        default = getattr(Config, field, getattr(Limits, field.removeprefix("max_"), None))
    option = typer.Option(f"--{name}", envvar=f"ILSTD_{field.upper()}", help=text, **more)
    hint = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
    )


_OPTIONS = [
    _option("listen", str, "Where to serve gRPC. Port 0 picks a free one."),
    _option("metrics", str, "Where to serve the page and /metrics."),
    _option("data-dir", Path, "Where sessions are kept."),
    _option("checkpoint-interval", float, "Seconds from a change to its checkpoint."),
    _option("checkpoint-bytes", str, "Size of a journal that brings it forward.", "256MiB"),
    _option("backup-to", str, "A folder, or a URL such as s3://bucket/path.", metavar="URL"),
    _option("backup-interval", float, "Seconds between backups of what has changed."),
    _option("backup-keep", int, "Backups to keep, and copies of each session.", min=1),
    _option("tls-cert", Path, "The PEM certificate chain."),
    _option("tls-key", Path, "Its PEM private key."),
    _option("token-file", Path, "Tokens with full rights, one per line. Or set ILSTD_TOKEN."),
    _option("query-token-file", Path, "Tokens that may only query. Or set ILSTD_QUERY_TOKEN."),
    _option("token-dir", Path, "A folder with the file `tokens` and, if wanted, `query-tokens`."),
    _option("insecure", bool, "Listen beyond loopback without TLS and tokens."),
    _option("shard", str, "Be shard I of N, from 0.", "0/1", metavar="I/N"),
    _option("moving-from", int, "The previous N, while `ilstd reshard` has yet to run.", min=0),
    _option("max-sessions", int, "Sessions.", min=1),
    _option("max-streams", int, "Connected writers of the server.", min=1),
    _option("max-memory", str, "Size of sessions, input and copies. Default: half the machine's."),
    _option("max-session-memory", str, "Size of the state of one session.", "4GiB"),
    _option("max-writers", int, "Writers of a session.", min=1),
    _option("max-lanes", int, "Lanes of a session.", min=1),
    _option("max-batch-rows", int, "Rows in a message.", min=1),
    _option("max-active-features", int, "Non-zero features in a row.", min=1),
    _option("max-updates", int, "Updates per step.", min=1),
    _option("max-signals", int, "Signals of a session.", min=1),
    _option("max-lstd-features", int, "Features that an LSTD session may see.", min=1),
    _option("max-magnitude", float, "Size of a feature value, reward or ratio.", min=1),
    _option("max-metric-sessions", int, "Sessions with their own series.", min=0),
]


def command(**options: Any) -> None:
    """Run a server until SIGTERM or Ctrl-C. Give sizes as in 500MB or 4GiB."""
    given = {name: value for name, value in options.items() if value is not None}
    given["shard"], given["shards"] = _shard(given["shard"], given["moving_from"])
    for name in given.keys() & {"checkpoint_bytes", "max_memory", "max_session_memory"}:
        given[name] = _bytes(_flag(name), given[name])
    for name in ("checkpoint_interval", "backup_interval"):
        checks.number(_flag(name), given[name], 0.01, 1e9)
    if given.get("backup_to"):
        require("fsspec")
    limits = Limits(**{field.name: given.pop(f"max_{field.name}") for field in fields(Limits)})
    tokens, query_tokens = (
        tuple(os.environ.get(name, "").split()) for name in ("ILSTD_TOKEN", "ILSTD_QUERY_TOKEN")
    )
    config = Config(limits=limits, tokens=tokens, query_tokens=query_tokens, **given)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    from ilstd_server.server import serve  # noqa: PLC0415 - it loads numba.

    serve(config)


command.__signature__ = inspect.Signature(_OPTIONS)  # type: ignore[attr-defined]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
