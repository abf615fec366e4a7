"""Moving sessions to their shards after the number of shards has changed.

A server does not let a session that it no longer owns change, so a copy of it is final. The
original is deleted only once its owner has that copy durably. Any step can therefore be repeated.
Every move raises a session's revision, so where a rollback leaves two copies the higher one counts.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ilstd.client import Client, list_shard
from ilstd.network import transfer
from ilstd.network.connection import Connection
from ilstd_core.errors import Error, InvalidInput, Unavailable
from ilstd_core.sharding import name_on, shard_of
from ilstd_core.stats import RECOVERING
from ilstd_proto.sessions import decode_session
from ilstd_proto.v1 import evaluator_pb2 as pb

# Between looks at shards that are restarting: a prompt start against the load of listing them.
_POLL_SECONDS = 1.0

Shards = dict[int, Connection]


class Move(NamedTuple):
    """A session's message, the shard that holds it, and the shard that owns it."""

    session: Any
    source: int
    target: int
    rival: Any = None
    """The message of a copy that the target holds already."""


class _NotInPlace(InvalidInput):
    """The shards given are not the whole of one layout, as while they are being restarted."""


@contextlib.contextmanager
def planned(
    addresses: Sequence[str], connect: Callable[[str], Client], count: int | None, wait: float
) -> Iterator[tuple[Shards, list[Move]]]:
    """Connect to the shards, wait for all to have the same count, and list the moves to make."""
    deadline = time.monotonic() + wait
    with contextlib.ExitStack() as opened:
        while True:
            try:
                clients = [opened.enter_context(connect(address)) for address in addresses]
                plan = _plan([client._connection for client in clients], count)
                break
            except (Unavailable, _NotInPlace):
                if time.monotonic() >= deadline:
                    raise
                opened.close()
                time.sleep(_POLL_SECONDS)
        yield plan


def discard(shards: Shards, move: Move) -> None:
    """Delete a session from its old shard without moving it."""
    _remove(move.session, shards[move.source])


def carry_out(shards: Shards, moves: Iterable[Move]) -> None:
    """Make the moves and, if all succeed, tell the shards that the move is over."""
    failures, tried = [], 0
    for move in moves:
        tried += 1
        try:
            _move(move.session, move.rival, shards[move.source], shards[move.target])
        except Unavailable:
            raise
        except Error as error:
            failures.append(f"{move.session.name} stays on shard {move.source}: {error}")
    if failures:
        raise Error(
            f"{len(failures)} of {tried} sessions did not move. "
            f"{'; '.join(failures[:3])}. Put that right, or give one up with --discard NAME"
        )
    for _, connection in sorted(shards.items()):  # Retired shards last: they know the old count.
        connection.call(pb.FinishMoveRequest(), name_on(0, 1))


def _plan(connections: list[Connection], count: int | None) -> tuple[Shards, list[Move]]:
    listings = [_listing(connection) for connection in connections]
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
    held = {(place.index, each.uid): each for place, sessions in listings for each in sessions}
    moves = [
        Move(session, place.index, target, held.get((target, session.uid)))
        for place, sessions in listings
        for session in sessions
        if (target := shard_of(session.name, count)) != place.index
    ]
    return {place.index: c for place, c in zip(places, connections, strict=True)}, moves


def _listing(connection: Connection) -> tuple[pb.Shard, list[Any]]:
    """A shard's place and sessions, once it has recovered them and so knows their revisions."""
    while True:
        place, sessions = list_shard(connection, name_on(0, 1))
        if all(decode_session(each).stats.state != RECOVERING for each in sessions):
            return place, sessions
        time.sleep(_POLL_SECONDS)


def _move(session: Any, rival: Any, source: Connection, target: Connection) -> None:
    if rival and not (rival.revision and session.revision):
        raise Error("its new shard has a copy too, and one of the two could not be opened")
    if rival and rival.revision < session.revision:
        _remove(rival, target)
    if not rival or rival.revision < session.revision:
        _copy(session, source, target)
    _remove(session, source)


def _copy(session: Any, source: Connection, target: Connection) -> None:
    name, uid = session.name, session.uid
    # The same in every run, so that the target knows a copy that it has taken already.
    request_id = f"in-{uid}-{session.revision}"
    with tempfile.TemporaryFile() as file:
        transfer.download(source, pb.ExportSessionRequest(name=name, uid=uid, moving=True), file)
        first = pb.ImportSessionRequest(name=name, request_id=request_id, mode="MODE_MOVE")
        arrived = transfer.upload(target, first, [file])
    if arrived.uid != uid or arrived.revision < session.revision:
        raise Error("its new shard has another session of that name")


def _remove(session: Any, source: Connection) -> None:
    request_id = f"out-{session.uid}-{session.revision}"
    removal = pb.DeleteSessionRequest(
        name=session.name, uid=session.uid, request_id=request_id, moving=True
    )
    source.call(removal, session.name, slow=True)
