"""What Prometheus scrapes. docs/monitoring.md lists the metrics."""

import itertools
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ilstd_core.estimates import MESSAGES, UNSEEN_STATE
from ilstd_core.stats import (
    DIVERGED,
    RECOVERING,
    STATES,
    UNOPENED,
    Stats,
    pooled_error,
    pooled_value,
)
from ilstd_proto.status import REASONS
from ilstd_server.backup.schedule import Backups
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session
from ilstd_server.instruments import Histogram
from ilstd_server.rpc.access import Gate

# A session is active for this long after its last use. It matches the alert's own five minutes.
_ACTIVE_SECONDS = 300.0
# A session that lags this many seconds gets series ahead of others. Less would churn the series.
_BEHIND_SECONDS = 1.0
_UNSAVED = "Age of the oldest change in no checkpoint."
_DURATIONS = {
    "step": "Single learner steps, sampled and timed inside the kernel.",
    "refinement": "Solves and rescalings between steps.",
    "acknowledgement": "From a batch's arrival until it is durable and learnt.",
    "query": "Value and coverage queries, inside the server.",
    "journal": "Commits of the journal, each for a group of changes.",
    "checkpoint": "Copying and writing a checkpoint, and trimming the journal.",
}
# Each metric's field of `Stats`, and its help.
_BY_SESSION = {
    "transitions_total": ("steps", "Transitions learnt since creation or reset."),
    "episodes_total": ("episodes", "Episodes ended."),
    "recoveries_total": ("recoveries", "Times that the guard solved again from zero."),
    "discontinuities_total": ("discontinuities", "Transitions that did not follow the last."),
    "clipped_total": ("clipped", "Transitions outside the encoder's range."),
    "backlog_transitions": ("backlog", "Transitions received and not yet learnt."),
    "lag_seconds": ("lag", "How long the oldest of those has waited."),
    "seen_features": ("seen_features", "Features seen."),
    "entries": ("entries", "Cells of A held in memory."),
    "memory_bytes": ("memory", "Learner state."),
    "residual": ("residual", "The scaled norm of mu over that of b."),
    "td_error": ("td_error", "RMS of recent TD errors."),
    "surprise": ("surprise", "RMS of the last hundred TD errors, in units of their usual size."),
    "prediction_error": ("prediction_error", "RMSE of recent predictions of realised returns."),
    "constant_error": ("constant_error", "RMSE of the best constant against the same returns."),
    "start_value": ("start_value", "Mean predicted value of recent episode starts."),
    "policy_value": ("policy_value", "The policy's value."),
    "policy_value_low": ("policy_value_low", "The lower end of its 95% interval."),
    "policy_value_high": ("policy_value_high", "The upper end."),
}


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    """The server's metrics, which are gathered at each scrape, on the scrape's thread."""

    registry: Registry
    gate: Gate
    backups: Backups | None
    healthy: Callable[[], bool]
    most_sessions: int
    """How many have series of their own."""

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        instruments, memory = self.registry.shared.instruments, self.registry.shared.memory
        stats = {each: each.info().stats for each in self.registry.sessions.copy().values()}
        for name, text in _DURATIONS.items():  # The stats have added to these.
            yield _histogram(f"ilstd_{name}_duration_seconds", text, getattr(instruments, name))
        for name, value, text in (*self._of_sessions(stats), *self._of_server()):
            yield _family(name, text, {(): value})
        causes = [reason.lower() for reason, _ in REASONS.values()]
        refusals = {(cause,): instruments.refusals[cause] for cause in causes}
        yield _family("refusals_total", "Calls refused.", refusals, "cause")
        uses = {
            ("sessions",): memory.held,
            ("growth",): memory.promised,
            ("input",): memory.buffered,
        }
        uses["jobs",] = memory.lent + sum(loan.size for loan in memory.overdrafts.copy())
        yield _family("memory_budget_bytes", "What counts against --max-memory.", uses, "use")
        counts = Counter(each.state for each in stats.values())
        yield _family("sessions", "Sessions.", {(s,): counts[s] for s in STATES}, "state")
        codes = Counter(
            said.code for each in stats.values() if each.steps for said in each.warnings
        )
        warned = {(code,): codes[code] for code in MESSAGES if code != UNSEEN_STATE}
        yield _family("warned_sessions", "Sessions that have data and a warning.", warned, "code")
        yield from self._by_session(stats)

    def _of_server(self) -> Iterator[tuple[str, float, str]]:
        shared, placement, backups = self.registry.shared, self.registry.placement, self.backups
        config, counts, memory = shared.config, shared.instruments, shared.memory
        disk, size = shutil.disk_usage(config.data_dir), shared.journal.database.size()
        failing = any(each.failing for each in self.gate.renewable)
        issued = self.gate.certificate.value.issued if self.gate.certificate else 0
        age, interval, failed = (
            (backups.age, backups.interval, backups.failures) if backups else [0] * 3
        )
        yield "serving", self.healthy(), "1 while /healthz answers 200."
        yield "transitions_total", counts.transitions, "Transitions learnt since the start."
        yield "streams", counts.streams, "Connected writers."
        yield "journal_bytes", size, "The journal's files."
        yield "journal_failures_total", counts.journal_failures, "Commits that failed."
        yield "disk_free_bytes", disk.free, "Room left on the data directory's file system."
        yield "disk_size_bytes", disk.total, "The size of that file system."
        yield "checkpoint_interval_seconds", config.checkpoint_interval, "--checkpoint-interval."
        yield "checkpoint_failures_total", counts.checkpoint_failures, "Checkpoints that failed."
        yield "backup_age_seconds", age, "Time since the last good backup was begun, or 0."
        yield "backup_interval_seconds", interval, "--backup-interval, or 0 without --backup-to."
        yield "backup_failures_total", failed, "Backups that failed, in whole or in part."
        yield "memory_limit_bytes", config.max_memory, "--max-memory."
        yield "session_memory_limit_bytes", config.limits.session_memory, "--max-session-memory."
        yield "unloads_total", memory.unloads, "Times that a session left memory to make room."
        yield "memory_waiters", memory.waiting, "Sessions and jobs that wait for memory."
        yield "renewal_failing", failing, "1 while a new token or certificate file is refused."
        yield "certificate_issued_time_seconds", issued, "When the one in use became valid, or 0."
        yield "shards", placement.count, "The N of --shard I/N."
        yield "moving", bool(placement.moving_from), "1 until `ilstd reshard` has finished."

    def _of_sessions(self, stats: dict[Session, Stats]) -> Iterator[tuple[str, float, str]]:
        every, owns, now = stats.values(), self.registry.placement.owns, time.monotonic()
        loaded = [own.memory for each, own in stats.items() if each.published]
        active = [stats[s].memory for s in stats if s.busy or now - s.last_used < _ACTIVE_SECONDS]
        lag, largest = max([0, *(s.lag for s in every)]), max([0, *(s.memory for s in every)])
        queued = sum(len(each.waiting) + len(each.in_flight) for each in stats)
        yield "queue_depth", queued, "Ingest requests received and not yet answered."
        yield "backlog_transitions", sum(s.backlog for s in every), "Transitions not yet learnt."
        yield "lag_seconds", lag, "How long the oldest of those, or a recovery, has waited."
        yield "checkpoint_age_seconds", max([0, *map(_unsaved_for, stats)]), _UNSAVED
        yield "memory_bytes", sum(loaded), "Learner state of the sessions in memory."
        yield "active_memory_bytes", sum(active), "Learner state used in the last five minutes."
        yield "largest_session_memory_bytes", largest, "Learner state of the largest session."
        yield "loaded_sessions", len(loaded), "Sessions in memory."
        yield "misplaced_sessions", sum(not owns(s.name) for s in stats), "Those of other shards."

    def _by_session(self, stats: dict[Session, Stats]) -> Iterator[Metric]:
        def rank(session: Session) -> tuple[bool, int, str]:
            """Those in trouble, then those that have learnt the most, which seldom changes."""
            own = stats[session]
            troubled = own.state in (DIVERGED, UNOPENED) or own.lag > _BEHIND_SECONDS
            return not troubled, -own.steps, session.name

        chosen = sorted(stats, key=rank)[: self.most_sessions]
        states = {(each.name, stats[each].state): 1 for each in chosen}
        yield _family("session_state", "1 for the state that it is in.", states, "session", "state")
        chosen = [each for each in chosen if stats[each].state not in (UNOPENED, RECOVERING)]
        ages = {(each.name,): _unsaved_for(each) for each in chosen}
        yield _family("session_checkpoint_age_seconds", _UNSAVED, ages, "session")
        warnings = {(each.name, said.code): 1 for each in chosen for said in stats[each].warnings}
        yield _family("session_warning", "1 for each warning.", warnings, "session", "code")
        for metric, (field, text) in _BY_SESSION.items():
            pool = pooled_error if field.endswith(("error", "surprise")) else pooled_value
            samples = {(each.name,): pool(getattr(stats[each], field)) for each in chosen}
            yield _family(f"session_{metric}", text, samples, "session")


def _unsaved_for(session: Session) -> float:
    return max(0.0, time.monotonic() - since) if (since := session.unsaved_since) else 0.0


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
