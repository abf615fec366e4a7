"""A log's episodes, as its ids, times, counter, flags and observations together show them.

A caller fills the table `rows`. Each check then mends it and leaves a note, or refuses the log.
"""

from ilstd.logs.episodes import endings, flags, order, resemblance
from ilstd.logs.episodes.evidence import Evidence, Remedies, Rules, create_rows
from ilstd.logs.reading.database import Database

__all__ = ["Evidence", "Remedies", "Rules", "create_rows", "find_episodes"]


def find_episodes(database: Database, rules: Rules) -> Evidence:
    """Check the table `rows` against itself, and make `plan`, which has one stream after another.

    It has each row's `n`, `turn` in learning, `age` in its episode and time `elapsed` in it. A row
    may be `dropped`, follow a `gap`, or be the `last` of an episode, which may have `terminated`.
    """
    log = Evidence(database, rules)
    order.by_ids(log)
    if log.has_times:
        order.by_time(log)
    if log.first_step is not None:
        order.by_step(log)
    if log.has_flags and not log.has_ids and log.first_step is None:
        flags.split_padded_blocks(log)
    if log.has_flags and not rules.arriving:
        flags.align(log)
    if rules.following:
        order.by_next_observation(log)
    elif not log.has_ids and log.first_step is None:
        if log.has_flags:
            resemblance.refuse_interleaving(log)
            resemblance.refuse_shuffling(log)
        if rules.seeks_limit:
            resemblance.cut_at_time_limit(log)
    flags.mark_episodes(log)
    endings.settle(log)
    log.has_final_states = bool(rules.following) and endings.has_final_states(log)
    database.run("DROP TABLE rows")
    return log
