"""`ilstd reshard`."""

import functools
from typing import Annotated

import typer

from ilstd import resharding
from ilstd.resharding import Move
from ilstd_cli import remote
from ilstd_core.errors import InvalidInput
from ilstd_lab import terminal


def command(
    addresses: Annotated[
        list[str],
        typer.Argument(help="Every shard, old and new, not the proxy.", metavar="ADDRESS..."),
    ],
    to: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Insist that the new count is N.")
    ] = None,
    wait: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long shards may take to reach --to."),
    ] = 0,
    discard: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Delete this session from its old shard, unmoved."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the moves.")] = False,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    as_json: terminal.JsonFlag = False,
) -> None:
    """Move sessions to their shards, after the number of shards has changed.

    First restart every shard with --shard I/NEW --moving-from OLD. If this command is interrupted,
    run it again. To undo a move, finished or not, make the opposite one.
    """
    if wait and not to:
        raise InvalidInput("--wait needs --to: shards that have yet to restart agree too")
    connect = functools.partial(remote.connect, tls=tls, tls_ca=tls_ca)
    unwanted = set(discard or ())
    with resharding.planned(addresses, connect, to, wait) as (shards, planned):
        dropped = [move for move in planned if move.session.name in unwanted]
        moves = [move for move in planned if move.session.name not in unwanted]
        if not dry_run:
            for move in dropped:
                resharding.discard(shards, move)
            with terminal.progress() as progress:
                resharding.carry_out(shards, progress.track(moves, description="moving"))
    _report(moves, dropped, dry_run, as_json)


def _report(moves: list[Move], dropped: list[Move], dry_run: bool, as_json: bool) -> None:
    rows: list[tuple[str, int, int | None]] = [(m.session.name, m.source, None) for m in dropped]
    rows += [(m.session.name, m.source, m.target) for m in moves]
    if as_json:
        terminal.print_json([{"session": name, "from": old, "to": new} for name, old, new in rows])
        return
    for name, old, new in rows:
        print(f"{name}: shard {old} → {'discarded' if new is None else new}")
    print(f"{len(moves):,} sessions {'would move' if dry_run else 'moved'}")
