"""What a session with actions keeps beside A and b, and the value of its evaluated policy.

With q the mean features of the first states under that policy, the value is q·θ. The y with
Aᵀy = q gives each transition's influence on it, y·z. That yields the standard error, the effective
share, and a correction y·(b − Aθ), which takes out the bias of θ's ridge.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import policy_width
from ilstd_core.data.batch import Batch
from ilstd_core.encoders.base import Coder, Layout, Piece
from ilstd_core.encoders.pairs import PairCoder
from ilstd_core.inference.influence import Influence, influence_of
from ilstd_core.inference.starts import Starts
from ilstd_core.kernels import acting
from ilstd_core.kernels.arrays import checked_copy, read_only, read_only_rows, resized, total_bytes
from ilstd_core.kernels.state import Array, Params, State, Transitions
from ilstd_core.settings import Settings

# The data grows by this share between solves for y. A stale y only makes the correction and the
# standard error a little less exact, and each solve costs about as much as a refinement.
_GROWTH, _MIN_INTERVAL = 0.25, 8
# In a stream, each fold in turn takes the states of this share of the steps.
_STREAM_BLOCK = 1 / 32
_LARGEST = 1e250


class OffPolicy:
    """The learner calls `prepare` before it learns some rows, and `solve` when that is due."""

    def __init__(self, settings: Settings) -> None:
        self._settings, half_life = settings, settings.half_life or math.inf
        width, discrete = policy_width(settings.actions), isinstance(settings.actions, int)
        self._acting = acting.Acting(
            summary=np.zeros(1, acting.SUMMARY),
            lanes=np.zeros(0, acting.ACTING_LANE),
            model=np.zeros((acting.MODEL_FEATURES * discrete, width + 1)),
            by_action=np.zeros(width),
            sampled=np.zeros(1, acting.SAMPLED),
            tried=np.zeros(width, acting.TRIED),
        )
        self._first, self._visited = Starts(half_life, 0.0), Starts(half_life, _STREAM_BLOCK)
        self.influence = Influence(np.zeros(0), np.zeros(settings.signals), np.zeros(1))
        self.rewards = np.zeros((2, settings.signals))
        """By signal, the least and the greatest of 0 and the rewards."""
        self.discount = np.zeros(1)
        """The greatest discount."""
        self.due_at = 1
        """The step after which to `solve`."""

    @property
    def memory(self) -> int:
        """The bytes of state."""
        own = total_bytes((self._acting, self.influence, self.rewards))
        return own + self._first.memory + self._visited.memory

    @property
    def summary(self) -> Any:
        """The running means of `kernels.acting`."""
        return self._acting.summary[0]

    @property
    def sampled(self) -> Any:
        """The sums of importance sampling."""
        return self._acting.sampled[0]

    @property
    def tried(self) -> Array:
        """What was done, against what the evaluated policy would do."""
        return self._acting.tried

    def starts(self, state: State) -> Starts:
        """The states whose mean value is the policy's: all of them, until an episode ends."""
        return self._first if state.counters["episodes"][0] else self._visited

    def add_lanes(self, total: int) -> None:
        """Note that the learner now has `total` lanes."""
        self._acting = self._acting._replace(lanes=resized(self._acting.lanes, total))

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the lanes that are not `kept`."""
        self._acting = self._acting._replace(lanes=self._acting.lanes[kept])

    def prepare(
        self, params: Params, state: State, coder: Coder, piece: Piece, transitions: Transitions
    ) -> Batch:
        """Take note of a piece. Returns its batch, with each row's c in place of its ratio."""
        states, rows = piece.states, len(piece.batch)
        assert states is not None
        assert isinstance(coder, PairCoder)
        acts = acting.Acts(
            read_only_rows(states.phi),
            read_only_rows(states.next_phi),
            read_only(states.actions),
            read_only(states.policies),
        )
        cuts, begins, counters = np.empty(rows), np.empty(rows, np.bool_), state.counters[0]
        if coder.is_tabular:  # A table misses nothing, so traces would only add noise and fill A.
            params = params._replace(lam=0.0)
        given = self._acting, state.seen.table, self.influence.weights, transitions, acts
        counters["discontinuities"] += acting.prepare(params, *given, cuts, begins)
        cuts *= not coder.is_tabular

        steps = np.arange(1.0, rows + 1) + counters["steps"]
        if (first := np.flatnonzero(begins)).size:
            pairs = coder.paired(states.phi.pick(first), states.policies[first])
            self._first.add(pairs, steps[first])
        if not counters["episodes"]:
            stop = int(np.append(states.flags != 0, True).argmax())
            pairs = coder.paired(states.phi.part(0, stop), states.policies[:stop])
            self._visited.add(pairs, steps[:stop])
        self._widen(states.rewards, states.discounts if states.discounts.size else params.gamma)
        return replace(piece.batch, ratios=cuts)

    def solve(self, state: State, layout: Layout | None, *, dense: bool) -> None:
        """Solve for y, and plan the next solve."""
        settings, counters = self._settings, state.counters[0]
        if settings.method.keeps_matrix:
            self.influence = influence_of(state, settings, self.starts(state), layout, dense=dense)
        steps = int(counters["steps"])
        interval = min(steps * _GROWTH, settings.half_life or math.inf)
        self.due_at = steps + max(int(interval), min(steps, _MIN_INTERVAL))

    def merge(self, other: "OffPolicy", its_steps: int, steps: int) -> None:
        """Add a session of `its_steps` steps, to a merged one of `steps`."""
        self._first.merge(other._first, its_steps, steps)
        self._visited.merge(other._visited, its_steps, steps)
        self._widen(other.rewards, other.discount)
        ours, theirs = self._acting, other._acting
        share = its_steps / max(ours.summary["steps"][0] + its_steps, 1)
        for name in set(acting.SUMMARY.names or ()) - {"steps"}:
            ours.summary[name] += share * (theirs.summary[name] - ours.summary[name])
        ours.summary["steps"] += its_steps
        ours.model[:] += share * (theirs.model - ours.model)
        ours.by_action[:] += share * (theirs.by_action - ours.by_action)
        ours.sampled.view("f8")[:] += theirs.sampled.view("f8")
        ranged = [each.tried.copy() for each in (ours, theirs) if each.tried["taken"].any()]
        ours.tried.view("f8")[:] += share * (theirs.tried.view("f8") - ours.tried.view("f8"))
        if ranged:
            ours.tried["low"] = np.min([each["low"] for each in ranged], axis=0)
            ours.tried["high"] = np.max([each["high"] for each in ranged], axis=0)

    def capture(self) -> dict[str, Array]:
        """A copy for a checkpoint."""
        parts = {name: part.copy() for name, part in self._arrays().items()}
        for prefix, starts in (("first.", self._first), ("visited.", self._visited)):
            parts |= {prefix + name: part for name, part in starts.capture().items()}
        return parts | {"due_at": np.array([self.due_at])}

    def restore(self, stored: Mapping[str, Any], state: State) -> None:
        """Reverse `capture`. Raises ValueError or KeyError if it cannot be right."""
        steps, seen = (int(state.counters[name][0]) for name in ("steps", "seen"))
        self.add_lanes(state.traces.lanes.size)
        self.influence = self.influence._replace(
            weights=np.zeros(min(stored["weights"].size, seen))
        )
        for name, part in self._arrays().items():
            low = 0 if name.rpartition(".")[2] in acting.NOT_NEGATIVE else -_LARGEST
            part[:] = checked_copy(name, stored[name], part.shape, low, _LARGEST)
        for prefix, starts in (("first.", self._first), ("visited.", self._visited)):
            own = {key.removeprefix(prefix): stored[key] for key in stored if prefix in key}
            starts.restore(own, steps)
        due = checked_copy("due_at", stored["due_at"], (1,), steps + 1, 2**62, np.int64)
        self.due_at = int(due[0])

    def _arrays(self) -> dict[str, Array]:
        """Views of what is stored, with each field of a record apart."""
        now = self._acting
        parts = self.influence._asdict() | {"rewards": self.rewards, "discount": self.discount}
        parts |= {"model": now.model[:, :-1], "visits": now.model[:, -1]}
        for prefix in ("summary", "lanes", "sampled", "tried"):
            records = getattr(now, prefix)
            parts |= {f"{prefix}.{name}": records[name] for name in records.dtype.names or ()}
        return parts | {"by_action": now.by_action}

    def _widen(self, rewards: Array, discounts: Array | float) -> None:
        low, high = self.rewards
        self.rewards = np.array([np.minimum(low, rewards.min(0)), np.maximum(high, rewards.max(0))])
        self.discount = np.maximum(self.discount, np.max(discounts))
