"""Which backup to restore. Where that would be a guess, the user is asked."""

from ilstd_core.errors import InvalidInput, NotFound
from ilstd_server.backup.series import Backup, Series, series_names, shards_in
from ilstd_server.backup.store import Store


def read_shard(store: Store, shard: int | None) -> list[Series]:
    """Every series of a shard, which need not be named if the store holds only one."""
    if shard is None:
        if len(shards := shards_in(store)) > 1:
            raise InvalidInput(
                f"{store.name} holds the shards {', '.join(map(str, shards))}: "
                "restore each to a directory of its own, with --shard"
            )
        shard = next(iter(shards), 0)
    return [Series(store, shard, name) for name in series_names(store, shard)]


def choose(every: list[Series], wanted: str | None) -> Backup:
    """The backup or series that is `wanted`, or else the newest of the one current series."""
    if wanted:
        for backup in (backup for series in every for backup in series.backups):
            if wanted in (backup.series, backup.id):
                return backup
        raise NotFound(f"there is no sound backup {wanted!r}: --list shows those that there are")
    newest = [series.backups[0] for series in every if series.backups]
    current = [
        backup
        for backup in newest
        if not any(other.replaces.get(backup.series, 0) >= backup.number for other in newest)
    ]
    if len(current) > 1:
        raise InvalidInput(
            "several data directories have backups here, as when a server was started empty after "
            f"a loss. Choose one with --backup: {' or '.join(map(str, current))}"
        )
    if not current:
        faults = [fault for series in every for fault in series.damaged.values()]
        raise NotFound("; ".join(["there is no sound backup", *faults]))
    return current[0]
