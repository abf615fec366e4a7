"""The steps of time within episodes: their usual length, the gaps, and the discount."""

import math
from collections.abc import Iterator

from ilstd.logs.episodes import Evidence
from ilstd.logs.options import SECONDS, Options
from ilstd.logs.reading.times import Clock
from ilstd.logs.wording import duration, excerpt, some
from ilstd_core.errors import InvalidInput

# A gap is this many usual steps. Fewer would cut logs of events, whose steps vary by chance.
GAP_STEPS = 10


class Timeline:
    """By --time or else by a column of times that is only watched, to advise --time."""

    def __init__(self, log: Evidence, clock: Clock, options: Options) -> None:
        self.clock, self._log, self._options = clock, log, options
        first = "SELECT abs(elapsed) AS step FROM plan WHERE elapsed != 0 ORDER BY turn LIMIT 1000"
        steps = sorted(step for (step,) in log.run(first)) or [math.nan]
        # Seconds since 1970 are floats, so a step of 0.1 s is only near that.
        self.usual_step = float(f"{steps[(len(steps) - 1) // 2]:.5g}")
        """The median of the first thousand, so that later rows cannot change it."""
        self.max_gap = GAP_STEPS * self.usual_step if self.usual_step > 0 else math.inf
        self._horizon = options.seconds("horizon", clock.unit) or 0.0
        if self._horizon:
            # A sensor that reports on change is often silent for long, and its reading still holds.
            rare = max(10, log.count("plan") // 100)
            longest = f"SELECT abs(elapsed) AS step FROM plan ORDER BY step DESC LIMIT {rare}"
            (common,) = log.one(f"SELECT coalesce(min(step), 0) FROM ({longest})")
            self.max_gap = max(self.max_gap, min(self._horizon, 2 * common))
        self.max_gap = options.seconds("max_gap", clock.unit) or self.max_gap
        (self._longest,) = log.one("SELECT coalesce(max(abs(elapsed)), 0) FROM plan")
        ways = {"forwards": "elapsed > 0", "backwards": "elapsed < 0", "repeats": "elapsed = 0"}
        self._steps = log.tally("plan", **ways, gaps=f"abs(elapsed) > '{self.max_gap}'")
        if options.time and clock.dateless and self._longest > SECONDS["d"] / 2:
            raise InvalidInput(
                f"--time: {excerpt(clock.name)} holds times of day that pass midnight: name the "
                "date's column too, as in --time date,time"
            )

    def gamma(self) -> float:
        """The discount for which --horizon is 1/(1 − γ) usual steps."""
        if math.isnan(step := self.usual_step):
            raise InvalidInput("--horizon needs times that differ within an episode")
        if self._horizon < step:
            raise InvalidInput(f"--horizon must be at least the log's usual step, {duration(step)}")
        return round(1 - step / self._horizon, 12)

    def notes(self, cuts: int) -> Iterator[str]:
        """What was done with --time or, without it, what the column shows."""
        name, step, n = excerpt(self.clock.name), duration(self.usual_step), self._steps
        if not self._options.time:
            yield from filter(None, [self._advice(name, step)])
            return
        if self._log.reordered:
            yield f"put the rows in order of {name}."
        if n.gaps and cuts:
            yield (
                f"cut the trace at {some(cuts, 'gap')} longer than {duration(self.max_gap)}. The "
                f"usual step is {step}, and --max-gap sets the limit."
            )
        if n.repeats:
            yield (
                f"{name} repeats the time before it at {some(n.repeats, 'row')}. If the log holds "
                "several machines or sensors, pass --episode or --long."
            )
        if self._horizon:
            yield f"--horizon made γ = {self.gamma():.6g}, since the usual step is {step}."
        if self._horizon and self.clock.unit_assumed:
            unit = next(word for word, seconds in SECONDS.items() if seconds == self.clock.unit)
            yield f"took {name} to count in {unit}. --time-format gives its unit, such as ms or h."

    def _advice(self, name: str, step: str) -> str:
        n, dateless = self._steps, self.clock.dateless  # Times of day start again at midnight.
        if self._log.shuffled_by_time and not dateless:
            return (
                f"the column {name} starts again at {some(min(n.backwards, n.forwards), 'row')}, "
                "and the rows were learnt as they stand. For several runs, pass --episode."
            )
        if n.backwards > dateless * n.forwards:
            return (
                f"the column {name} runs backwards at {some(n.backwards, 'row')}, and the rows "
                f"were learnt as they stand. Pass --time {name} to put them in order, or --episode "
                "if they are of several runs."
            )
        if n.gaps <= dateless * n.backwards:
            return ""
        return (
            f"the column {name} jumps at {some(n.gaps, 'row')}, by up to {duration(self._longest)} "
            f"where the usual step is {step}. Pass --time {name} to cut the trace at each gap."
        )
