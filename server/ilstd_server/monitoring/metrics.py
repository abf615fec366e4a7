"""What Prometheus scrapes. docs/monitoring.md lists the metrics."""

import itertools
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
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
from ilstd_server.config import Config
from ilstd_server.monitoring.instruments import Histogram, Instruments
from ilstd_server.monitoring.report import Report, SessionReport

# A session that lags this many seconds gets series ahead of others. Less would churn the series.
_BEHIND_SECONDS = 1.0
# A session is active for this long after its last use. It matches the alert's own five minutes.
_ACTIVE_SECONDS = 300.0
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
    "backlog_transitions": "Transitions received and not yet learnt.",
    "lag_seconds": "How long the oldest of those, or a session that is recovering, has waited.",
    "streams": "Open ingest streams.",
    "journal_bytes": "The journal's files.",
    "disk_free_bytes": "Room left on the data directory's file system.",
    "disk_size_bytes": "The size of that file system.",
    "checkpoint_age_seconds": "Age of the oldest change in no checkpoint.",
    "checkpoint_interval_seconds": "The option --checkpoint-interval.",
    "memory_bytes": "Learner state of the sessions in memory.",
    "active_memory_bytes": "Learner state of the sessions used in the last five minutes.",
    "loaded_sessions": "Sessions in memory.",
    "unloads_total": "Times that a session left memory to make room.",
    "memory_waiters": "Sessions and jobs that wait for memory.",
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
    "backlog_transitions": (_TOTALS["backlog_transitions"], lambda s: s.backlog),
    "lag_seconds": ("How long the oldest of those has waited.", lambda s: s.lag),
    "seen_features": ("Features seen.", lambda s: s.seen_features),
    "entries": ("Cells of A held in memory.", lambda s: s.entries),
    "memory_bytes": ("Learner state.", lambda s: s.memory),
    "residual": ("The scaled norm of mu over that of b.", lambda s: s.residual),
    "td_error": ("RMS of recent TD errors.", lambda s: pooled_error(s.td_error)),
    "surprise": (
        "RMS of the last hundred TD errors, in units of their usual size.",
        lambda s: pooled_error(s.surprise),
    ),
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
    "policy_value": ("The policy's value.", lambda s: pooled_value(s.policy_value)),
    "policy_value_low": (
        "The lower end of its 95% interval.",
        lambda s: pooled_value(s.policy_value_low),
    ),
    "policy_value_high": ("The upper end.", lambda s: pooled_value(s.policy_value_high)),
}


class Metrics(Collector):
    """The server's metrics. `report` is called at each scrape, on the scrape's thread."""

    def __init__(
        self, config: Config, instruments: Instruments, report: Callable[[], Report]
    ) -> None:
        self._config, self._instruments, self._report = config, instruments, report

    def without_sessions(self) -> "Metrics":
        """The same, with nothing that names a session or gives one's value."""
        return Metrics(
            replace(self._config, max_metric_sessions=0), self._instruments, self._report
        )

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        report, instruments = self._report(), self._instruments  # The report adds to the timings.
        for name, text in _DURATIONS.items():
            yield _histogram(f"ilstd_{name}_duration_seconds", text, getattr(instruments, name))
        causes = [reason.lower() for reason, _ in REASONS.values()]
        refusals = {(cause,): instruments.refusals[cause] for cause in causes}
        yield _family("refusals_total", "Calls refused.", refusals, "cause")
        for name, value in self._totals(report).items():
            yield _family(name, _TOTALS[name], {(): value})
        uses = {(use,): size for use, size in report.memory_uses.items()}
        yield _family("memory_budget_bytes", "What counts against --max-memory.", uses, "use")
        counts = Counter(each.stats.state for each in report.sessions.values())
        yield _family("sessions", "Sessions.", {(s,): counts[s] for s in STATES}, "state")
        begun = [each.stats for each in report.sessions.values() if each.stats.steps]
        codes = Counter(warning.code for stats in begun for warning in stats.warnings)
        warned = {(code,): codes[code] for code in MESSAGES if code != UNSEEN_STATE}
        yield _family("warned_sessions", "Sessions that have data and a warning.", warned, "code")
        yield from self._by_session(report.sessions)

    def _totals(self, report: Report) -> dict[str, float]:
        instruments, config, sessions = self._instruments, self._config, report.sessions.values()
        disk = shutil.disk_usage(config.data_dir)
        return {
            "transitions_total": instruments.transitions,
            "journal_failures_total": instruments.journal_failures,
            "checkpoint_failures_total": instruments.checkpoint_failures,
            "queue_depth": instruments.queued,
            "backlog_transitions": sum(each.stats.backlog for each in sessions),
            "lag_seconds": max((each.stats.lag for each in sessions), default=0),
            "streams": instruments.streams,
            "journal_bytes": report.journal_bytes,
            "disk_free_bytes": disk.free,
            "disk_size_bytes": disk.total,
            "checkpoint_age_seconds": max((each.checkpoint_age for each in sessions), default=0),
            "checkpoint_interval_seconds": config.checkpoint_interval,
            "memory_bytes": sum(each.stats.memory for each in sessions if each.loaded),
            "active_memory_bytes": sum(
                each.stats.memory for each in sessions if each.idle_seconds < _ACTIVE_SECONDS
            ),
            "loaded_sessions": sum(each.loaded for each in sessions),
            "unloads_total": report.unloads,
            "memory_waiters": report.memory_waiters,
            "memory_limit_bytes": config.max_memory,
            "largest_session_memory_bytes": max((s.stats.memory for s in sessions), default=0),
            "session_memory_limit_bytes": config.limits.session_memory,
            "shards": report.shards,
            "moving": report.moving,
            "misplaced_sessions": report.misplaced_sessions,
        }

    def _by_session(self, sessions: dict[str, SessionReport]) -> Iterator[Metric]:
        def rank(name: str) -> tuple[bool, int, str]:
            """Those in trouble, then those that have learnt the most, which seldom changes."""
            stats = sessions[name].stats
            troubled = stats.state in (DIVERGED, UNOPENED) or stats.lag > _BEHIND_SECONDS
            return not troubled, -stats.steps, name

        names = sorted(sessions, key=rank)[: self._config.max_metric_sessions]
        states = {(name, sessions[name].stats.state): 1 for name in names}
        yield _family(
            "session_state", "1 for the state that a session is in.", states, "session", "state"
        )
        names = [name for name in names if sessions[name].stats.state not in (UNOPENED, RECOVERING)]
        ages = {(name,): sessions[name].checkpoint_age for name in names}
        text = _TOTALS["checkpoint_age_seconds"]
        yield _family("session_checkpoint_age_seconds", text, ages, "session")
        warnings = {(n, each.code): 1 for n in names for each in sessions[n].stats.warnings}
        yield _family("session_warning", "1 for each warning.", warnings, "session", "code")
        for metric, (text, read) in _BY_SESSION.items():
            samples = {(name,): read(sessions[name].stats) for name in names}
            yield _family(f"session_{metric}", text, samples, "session")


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
