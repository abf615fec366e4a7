"""What Prometheus scrapes. docs/monitoring.md lists the metrics."""

import itertools
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ilstd_core.stats import DIVERGED, STATES, UNOPENED, Stats, pooled_error, pooled_value
from ilstd_proto.status import REASONS
from ilstd_server.monitoring.instruments import Histogram
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.session import Session, Unopened

_DURATIONS = {
    "step": "Single learner steps, sampled and timed inside the kernel.",
    "refinement": "Solves and rescalings between steps.",
    "acknowledgement": "From a batch's arrival until it is durable and learnt.",
    "query": "Value and coverage queries, inside the server.",
    "journal": "Commits of the journal, each for a group of changes.",
    "checkpoint": "Copying and writing a checkpoint, and trimming the journal.",
}
_TOTALS = {
    "transitions_total": "Transitions learnt since the server started.",
    "journal_failures_total": "Changes that could not be journalled.",
    "checkpoint_failures_total": "Checkpoints that could not be written.",
    "queue_depth": "Ingest requests received and not yet answered.",
    "streams": "Open ingest streams.",
    "journal_bytes": "The journal's files.",
    "disk_free_bytes": "Room left on the data directory's file system.",
    "disk_size_bytes": "The size of that file system.",
    "checkpoint_age_seconds": "Age of the oldest change in no checkpoint.",
    "checkpoint_interval_seconds": "The option --checkpoint-interval.",
    "memory_bytes": "Learner state of all sessions.",
    "memory_limit_bytes": "The option --max-memory.",
    "largest_session_memory_bytes": "Learner state of the largest session.",
    "session_memory_limit_bytes": "The option --max-session-memory.",
    "shards": "The N of the option --shard I/N.",
    "moving": "1 while this shard waits for `ilstd reshard` to finish.",
    "misplaced_sessions": "Sessions held here that belong to another shard.",
}
_BY_SESSION: dict[str, tuple[str, Callable[[Stats], float | None]]] = {
    "transitions_total": ("Transitions learnt since creation or reset.", lambda s: s.steps),
    "episodes_total": ("Episodes ended.", lambda s: s.episodes),
    "recoveries_total": ("Times that the guard solved again from zero.", lambda s: s.recoveries),
    "discontinuities_total": (
        "Transitions that did not follow their lane's last.",
        lambda s: s.discontinuities,
    ),
    "clipped_total": ("Transitions outside the encoder's range.", lambda s: s.clipped),
    "seen_features": ("Features seen.", lambda s: s.seen_features),
    "entries": ("Cells of A held in memory.", lambda s: s.entries),
    "memory_bytes": ("Learner state.", lambda s: s.memory),
    "residual": ("The scaled norm of mu over that of b.", lambda s: s.residual),
    "td_error": ("RMS of recent TD errors.", lambda s: pooled_error(s.td_error)),
    "prediction_error": (
        "RMSE of recent predictions against realised returns.",
        lambda s: pooled_error(s.prediction_error),
    ),
    "constant_error": (
        "RMSE of the best constant against the same returns.",
        lambda s: pooled_error(s.constant_error),
    ),
    "start_value": (
        "Mean predicted value of recent episode starts.",
        lambda s: pooled_value(s.start_value),
    ),
}


def collectors(registry: Registry) -> CollectorRegistry:
    """The server's metrics and its process's. Any thread may collect them."""
    found = CollectorRegistry(auto_describe=False)
    found.register(_Collector(registry))
    ProcessCollector(registry=found)
    return found


class _Collector(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared

    def collect(self) -> Iterator[Metric]:
        instruments = self._shared.instruments
        for name, text in _DURATIONS.items():
            yield _histogram(f"ilstd_{name}_duration_seconds", text, getattr(instruments, name))
        causes = [reason.lower() for reason, _ in REASONS.values()]
        refusals = {(cause,): instruments.refusals[cause] for cause in causes}
        yield _family("refusals_total", "Calls refused.", refusals, "cause")
        entries = list(self._registry.entries.values())
        stats = {entry.name: _stats(entry) for entry in entries}
        now = time.monotonic()
        ages = {
            entry.name: max(0.0, now - (entry.unsaved_since or now))
            for entry in entries
            if isinstance(entry, Session) and stats[entry.name].state != UNOPENED
        }
        for name, value in self._totals(stats, ages).items():
            yield _family(name, _TOTALS[name], {(): value})
        counts = Counter(each.state for each in stats.values())
        yield _family("sessions", "Sessions.", {(s,): counts[s] for s in STATES}, "state")
        yield from self._by_session(stats, ages)

    def _totals(self, stats: dict[str, Stats], ages: dict[str, float]) -> dict[str, float]:
        instruments, config = self._shared.instruments, self._shared.config
        placement, disk = self._registry.placement, shutil.disk_usage(config.data_dir)
        sizes = [each.memory for each in stats.values()]
        return {
            "transitions_total": instruments.transitions,
            "journal_failures_total": instruments.journal_failures,
            "checkpoint_failures_total": instruments.checkpoint_failures,
            "queue_depth": instruments.queued,
            "streams": instruments.streams,
            "journal_bytes": self._shared.journal.size(),
            "disk_free_bytes": disk.free,
            "disk_size_bytes": disk.total,
            "checkpoint_age_seconds": max(ages.values(), default=0),
            "checkpoint_interval_seconds": config.checkpoint_interval,
            "memory_bytes": sum(sizes),
            "memory_limit_bytes": config.max_memory,
            "largest_session_memory_bytes": max(sizes, default=0),
            "session_memory_limit_bytes": config.limits.session_memory,
            "shards": placement.count,
            "moving": bool(placement.moving_from),
            "misplaced_sessions": sum(not placement.owns(name) for name in stats),
        }

    def _by_session(self, stats: dict[str, Stats], ages: dict[str, float]) -> Iterator[Metric]:
        # Those in trouble, then those that have learnt the most: an order that seldom changes.
        ranked = sorted(
            stats, key=lambda n: (stats[n].state not in (DIVERGED, UNOPENED), -stats[n].steps, n)
        )
        names = ranked[: self._shared.config.max_metric_sessions]
        states = {(name, stats[name].state): 1 for name in names}
        yield _family(
            "session_state", "1 for the state that a session is in.", states, "session", "state"
        )
        names = [name for name in names if stats[name].state != UNOPENED]
        waits = {(name,): ages[name] for name in names}
        yield _family(
            "session_checkpoint_age_seconds",
            "Age of the oldest change in no checkpoint.",
            waits,
            "session",
        )
        for metric, (text, read) in _BY_SESSION.items():
            yield _family(
                f"session_{metric}", text, {(n,): read(stats[n]) for n in names}, "session"
            )


def _stats(entry: Session | Unopened) -> Stats:
    if isinstance(entry, Unopened) or entry.fault:
        return Stats(state=UNOPENED)
    return entry.published.stats


def _family(name: str, text: str, samples: dict[Any, Any], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"ilstd_{name}", text, labels=labels)
    for values, sample in samples.items():
        if sample is not None:
            family.add_metric(values, sample)
    return family


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    bounds = [*map(repr, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, itertools.accumulate(list(histogram.counts)), strict=True))
    return HistogramMetricFamily(name, text, buckets, histogram.total)
