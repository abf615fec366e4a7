"""Which backup to restore. Where that would be a guess, the user is asked."""

from collections.abc import Collection

from ilstd_core.errors import InvalidInput, NotFound
from ilstd_server.backup.series import Backup, Series, series_names, shards_in
from ilstd_server.backup.store import Store


def read_shard(store: Store, shard: int | None) -> list[Series]:
    """Every series of a shard, which need not be named if the store holds only one."""
    store.check()
    if shard is None:
        if len(shards := shards_in(store)) > 1:
            raise InvalidInput(
                f"{store.name} holds the shards {', '.join(map(str, shards))}: "
                "restore each to a directory of its own, with --shard"
            )
        shard = next(iter(shards), 0)
    return [Series(store, shard, name) for name in series_names(store, shard)]


def ancestors(backup: Backup, every: list[Series]) -> dict[str, int]:
    """The series that a backup descends from, each with the number that it had reached.

    A restore by release 1.1.0 claimed every series in the store, other servers' too. So where the
    claims are not one line of descent, only those that share a session with the claimant hold.
    """
    claimed = [series for series in every if series.name in backup.replaces and series.backups]
    inherited = {name for series in claimed for name in series.backups[0].replaces}
    parents = [series for series in claimed if series.name not in inherited]
    uids = next(series.uids for series in every if series.name == backup.series)
    strangers = {each.name for each in parents if len(parents) > 1 and not each.uids & uids}
    return {name: number for name, number in backup.replaces.items() if name not in strangers}


def choose(every: list[Series], wanted: str | None, own: Collection[str] = ()) -> Backup:
    """The backup or series that is `wanted`, or else the newest of the one current series.

    If what is left of the data directory still names its `own` series, no other's is a candidate.
    """
    if wanted:
        for backup in (backup for series in every for backup in series.backups):
            if wanted in (backup.series, backup.id):
                return backup
        raise NotFound(f"there is no sound backup {wanted!r}: --list shows those that there are")
    newest = [series.backups[0] for series in every if series.backups]
    claims = [ancestors(backup, every) for backup in newest]
    current = [
        backup
        for backup in newest
        if not any(each.get(backup.series, 0) >= backup.number for each in claims)
    ]
    if any(series.name in own and (series.backups or series.damaged) for series in every):
        current = [
            backup
            for backup in current
            if any(name in own for name in (backup.series, *ancestors(backup, every)))
        ]
    if len(current) > 1:
        raise InvalidInput(
            "several data directories have backups here, as when servers share the URL or one was "
            f"started empty. Choose one with --backup: {' or '.join(map(str, current))}"
        )
    if not current:
        faults = [fault for series in every for fault in series.damaged.values()]
        raise NotFound("; ".join(["there is no sound backup", *faults]))
    return current[0]
