"""What Prometheus scrapes. docs/monitoring.md lists the metrics."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from ilstd_server.monitoring.instruments import Histogram, Instruments

# A session that lags this many seconds gets series ahead of others. Less would churn the series.
_BEHIND_SECONDS = 1.0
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
# Each metric's field of `Stats`, and its help.
_BY_SESSION = {
    "transitions_total": ("steps", "Transitions learnt since creation or reset."),
    "episodes_total": ("episodes", "Episodes ended."),
    "recoveries_total": ("recoveries", "Times that the guard solved again from zero."),
    "discontinuities_total": ("discontinuities", "Transitions that did not follow the last."),
    "clipped_total": ("clipped", "Transitions outside the encoder's range."),
    "backlog_transitions": ("backlog", _TOTALS["backlog_transitions"]),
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


class Report(NamedTuple):
    """What the engine says of itself at a scrape."""

    totals: dict[str, float]
    memory_uses: dict[str, int]
    stats: dict[str, Stats]
    checkpoint_ages: dict[str, float]
    """Seconds since each session's oldest change that is in no checkpoint."""


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    """The server's metrics. `report` is called at each scrape, on the scrape's thread."""

    instruments: Instruments
    report: Callable[[], Report]
    most_sessions: int
    """How many have series of their own."""

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        report, instruments = self.report(), self.instruments  # The report adds to the timings.
        for name, text in _DURATIONS.items():
            yield _histogram(f"ilstd_{name}_duration_seconds", text, getattr(instruments, name))
        causes = [reason.lower() for reason, _ in REASONS.values()]
        refusals = {(cause,): instruments.refusals[cause] for cause in causes}
        yield _family("refusals_total", "Calls refused.", refusals, "cause")
        for name, value in report.totals.items():
            yield _family(name, _TOTALS[name], {(): value})
        uses = {(use,): size for use, size in report.memory_uses.items()}
        yield _family("memory_budget_bytes", "What counts against --max-memory.", uses, "use")
        counts = Counter(stats.state for stats in report.stats.values())
        yield _family("sessions", "Sessions.", {(s,): counts[s] for s in STATES}, "state")
        begun = [stats for stats in report.stats.values() if stats.steps]
        codes = Counter(warning.code for stats in begun for warning in stats.warnings)
        warned = {(code,): codes[code] for code in MESSAGES if code != UNSEEN_STATE}
        yield _family("warned_sessions", "Sessions that have data and a warning.", warned, "code")
        yield from self._by_session(report.stats, report.checkpoint_ages)

    def _by_session(self, stats: dict[str, Stats], ages: dict[str, float]) -> Iterator[Metric]:
        def rank(name: str) -> tuple[bool, int, str]:
            """Those in trouble, then those that have learnt the most, which seldom changes."""
            own = stats[name]
            troubled = own.state in (DIVERGED, UNOPENED) or own.lag > _BEHIND_SECONDS
            return not troubled, -own.steps, name

        names = sorted(stats, key=rank)[: self.most_sessions]
        states = {(name, stats[name].state): 1 for name in names}
        yield _family("session_state", "1 for the state that it is in.", states, "session", "state")
        names = [name for name in names if stats[name].state not in (UNOPENED, RECOVERING)]
        text, unsaved = _TOTALS["checkpoint_age_seconds"], {(n,): ages[n] for n in names}
        yield _family("session_checkpoint_age_seconds", text, unsaved, "session")
        warnings = {(n, each.code): 1 for n in names for each in stats[n].warnings}
        yield _family("session_warning", "1 for each warning.", warnings, "session", "code")
        for metric, (field, text) in _BY_SESSION.items():
            pool = pooled_error if field.endswith(("error", "surprise")) else pooled_value
            samples = {(name,): pool(getattr(stats[name], field)) for name in names}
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
