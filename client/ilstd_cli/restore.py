"""`ilstd restore`."""

import asyncio
import functools
import re
from pathlib import Path
from typing import Annotated

import typer

from ilstd.extras import require
from ilstd_core.errors import Damaged, InvalidInput, NotFound
from ilstd_server.backup.choice import choose, read_shard
from ilstd_server.backup.progress import Progress
from ilstd_server.backup.series import shards_in
from ilstd_server.backup.store import Store
from ilstd_server.config import Config


def command(
    url: Annotated[
        str, typer.Argument(envvar="ILSTD_BACKUP_TO", help="What --backup-to was.", metavar="URL")
    ],
    data_dir: Annotated[
        Path, typer.Option(envvar="ILSTD_DATA_DIR", help="A new or empty directory.")
    ] = Config.data_dir,
    shard: Annotated[
        str | None,
        typer.Option(envvar="ILSTD_SHARD", metavar="I", help="Which shard, if there are several."),
    ] = None,
    backup: Annotated[
        str | None, typer.Option(metavar="ID", help="A backup or series. Default: the newest.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Only list the backups.")] = False,
    if_needed: Annotated[
        bool,
        typer.Option("--if-needed", help="Restore only what the directory has lost, if anything."),
    ] = False,
) -> None:
    """Rebuild a server's data directory from its backups."""
    require("fsspec")
    from ilstd_server.backup.restore import is_vacant, refill, restore  # noqa: PLC0415 - numba.

    store, index = Store(url), None if shard is None else _index(shard)
    if listing:
        store.check()
        return _list(store, shards_in(store) if index is None else [index])
    warn = functools.partial(typer.echo, err=True)
    if if_needed and not is_vacant(data_dir):
        found = asyncio.run(refill(lambda: read_shard(store, index), data_dir, warn))
        for name in (name for name in found if not found[name]):  # The others can be served.
            warn(f"session {name} has lost its files, and has no sound copy")
        done = f"only {count:,} sessions are" if (count := sum(found.values())) else "nothing is"
        return typer.echo(f"{data_dir} has data, so {done} restored.")
    every, own = read_shard(store, index), Progress.load(data_dir)
    present = {series.name for series in every if series.backups or series.damaged}
    if if_needed and not backup and (own.number or own.replaces) and not present & own.lineage:
        raise NotFound(
            f"{store.name} lacks the series {own.series}, to which {data_dir} was backed up: "
            "correct the name or mount the store, or else empty the directory"
        )
    if not present:
        if if_needed:
            return typer.echo(f"{store.name} has no backups, so nothing is restored.")
        raise NotFound(f"{store.name} has no backups" + (f" of shard {index}" if shard else ""))
    chosen = choose(every, backup, own.lineage)
    lost = restore(every, chosen, data_dir, warn)
    if lost:
        raise Damaged(
            f"restored {chosen} to {data_dir}, without these sessions, which have no sound copy: "
            + ", ".join(lost)
        )
    return typer.echo(f"Restored {chosen} to {data_dir}.")


def _index(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,4})(/\d+)?", text)):
        raise InvalidInput(f"--shard must be I or I/N, such as 0 or 0/3, not {text!r}")
    return int(found[1])


def _list(store: Store, shards: list[int]) -> None:
    lines = []
    for shard in shards:
        for series in read_shard(store, shard):
            lines += [f"shard {shard}: {each}" for each in series.backups]
            lines += [f"shard {shard}: {fault}" for fault in series.damaged.values()]
    typer.echo("\n".join(lines) or f"{store.name} has no backups.")
