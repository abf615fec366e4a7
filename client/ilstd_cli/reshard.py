"""`ilstd reshard`: moving sessions to their shards after the number of shards has changed.

A server does not let a session that it no longer owns change, so a copy of it is final. The
original is deleted only once its owner has that copy durably. Any step can therefore be repeated.
"""

import contextlib
import tempfile
import time
from typing import Annotated, Any, NamedTuple

import typer

from ilstd import transfer
from ilstd.client import list_shard
from ilstd.connection import Connection
from ilstd_cli import remote
from ilstd_core.errors import Error, InvalidInput, Unavailable
from ilstd_core.sharding import name_on, shard_of
from ilstd_lab import terminal
from ilstd_proto.v1 import evaluator_pb2 as pb

_LOOK_EVERY = 1.0


class _Move(NamedTuple):
    session: Any
    source: int
    target: int


class _NotInPlace(InvalidInput):
    """The shards given are not the whole of one layout, as while they are being restarted."""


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
    run it again.
    """
    if wait and not to:
        raise InvalidInput("--wait needs --to: shards that have yet to restart agree too")
    deadline, unwanted = time.monotonic() + wait, set(discard or ())
    with contextlib.ExitStack() as opened:
        while True:
            try:
                clients = [opened.enter_context(remote.connect(a, tls, tls_ca)) for a in addresses]
                shards, moves = _plan([client._connection for client in clients], to)
                break
            except (Unavailable, _NotInPlace):
                if time.monotonic() >= deadline:
                    raise
                opened.close()
                time.sleep(_LOOK_EVERY)
        dropped = [move for move in moves if move.session.name in unwanted]
        moves = [move for move in moves if move.session.name not in unwanted]
        if not dry_run:
            for move in dropped:
                _remove(move.session, shards[move.source])
            _carry_out(shards, moves)
    _report(moves, dropped, dry_run, as_json)


def _report(moves: list[_Move], dropped: list[_Move], dry_run: bool, as_json: bool) -> None:
    rows: list[tuple[str, int, int | None]] = [(m.session.name, m.source, None) for m in dropped]
    rows += [(m.session.name, m.source, m.target) for m in moves]
    if as_json:
        terminal.print_json([{"session": name, "from": old, "to": new} for name, old, new in rows])
        return
    for name, old, new in rows:
        print(f"{name}: shard {old} → {'discarded' if new is None else new}")
    print(f"{len(moves):,} sessions {'would move' if dry_run else 'moved'}")


def _plan(
    connections: list[Connection], count: int | None
) -> tuple[dict[int, Connection], list[_Move]]:
    listings = [list_shard(connection, name_on(0, 1)) for connection in connections]
    places = [place for place, _ in listings]
    count = count or places[0].count
    needed = max(count, *(place.moving_from for place in places))
    indices, counts = sorted(place.index for place in places), {place.count for place in places}
    if counts != {count} or indices != list(range(max(needed, len(places)))):
        found = ", ".join(
            f"{c.address} is {p.index}/{p.count}" for c, p in zip(connections, places, strict=True)
        )
        raise _NotInPlace(
            f"give each of shards 0 to {needed - 1} once, all running as I/{count}; {found}"
        )
    moves = [
        _Move(session, place.index, target)
        for place, sessions in listings
        for session in sessions
        if (target := shard_of(session.name, count)) != place.index
    ]
    return {place.index: c for place, c in zip(places, connections, strict=True)}, moves


def _carry_out(shards: dict[int, Connection], moves: list[_Move]) -> None:
    failures = []
    with terminal.progress() as progress:
        for move in progress.track(moves, description="moving"):
            try:
                _move(move.session, shards[move.source], shards[move.target])
            except Unavailable:
                raise
            except Error as error:
                failures.append(f"{move.session.name} stays on shard {move.source}: {error}")
    if failures:
        raise Error(
            f"{len(failures)} of {len(moves)} sessions did not move. "
            f"{'; '.join(failures[:3])}. Put that right, or give one up with --discard NAME"
        )
    for _, connection in sorted(shards.items()):  # Retired shards last: they know the old count.
        connection.call("FinishMove", pb.FinishMoveRequest(), name_on(0, 1))


def _move(session: Any, source: Connection, target: Connection) -> None:
    name, uid = session.name, session.uid
    # The same in every run, so that the target knows a copy that it has taken already.
    request_id = f"in-{uid}-{session.revision}"
    with tempfile.TemporaryFile() as file:
        transfer.download(source, pb.ExportSessionRequest(name=name, uid=uid, moving=True), file)
        first = pb.ImportSessionRequest(name=name, request_id=request_id, mode="MODE_MOVE")
        arrived = transfer.upload(target, first, [file])
    if arrived.uid != uid or arrived.revision < session.revision:
        raise Error("its new shard has another session of that name")
    _remove(session, source)


def _remove(session: Any, source: Connection) -> None:
    request_id = f"out-{session.uid}-{session.revision}"
    removal = pb.DeleteSessionRequest(
        name=session.name, uid=session.uid, request_id=request_id, moving=True
    )
    source.call("DeleteSession", removal, session.name, slow=True)
