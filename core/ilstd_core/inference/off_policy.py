"""What a session with actions keeps beside A and b. `off_policy_value` makes its estimate of it."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import policy_width
from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Rows
from ilstd_core.encoders.base import Coder, Layout, Piece
from ilstd_core.encoders.pairs import PairCoder
from ilstd_core.inference.influence import influence_of
from ilstd_core.inference.policy_value import default_over
from ilstd_core.kernels import acting, arrays
from ilstd_core.kernels.index import slots_of
from ilstd_core.kernels.state import Array, Params, State, Transitions
from ilstd_core.kernels.tallies import BATCHES, STARTS, VISITS
from ilstd_core.settings import Settings

# The data grows by this share between solves for y. A stale y only makes the correction and the
# standard error a little less exact, and each solve costs about as much as a refinement.
_GROWTH, _MIN_INTERVAL = 0.25, 8
# In a stream, each batch in turn takes the states of this share of the steps so far. Less parts
# neighbouring states, and more leaves the batches uneven.
_STREAM_BLOCK = 1 / 32


class OffPolicy:
    """The learner calls `prepare` before it learns some rows, and `solve` when that is due."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._half_life = settings, settings.half_life or math.inf
        hashed = acting.MODEL_FEATURES * isinstance(settings.actions, int)
        width = policy_width(settings.actions)
        self._sizes = {"signals": settings.signals, "actions": width, "hashed": hashed}
        self.acting = arrays.allocate(acting.Acting, self._sizes)
        self.acting.due_at[0] = 1

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return arrays.total_bytes(self.acting)

    @property
    def due_at(self) -> int:
        """The step after which to `solve`."""
        return int(self.acting.due_at[0])

    def plan(self, due_at: int) -> None:
        """Set that step. With forgetting, it is also the step at which a state's weight is 1."""
        for sums in (self.acting.state_sums, self.acting.state_weights):
            sums *= 2 ** ((self.due_at - due_at) / self._half_life)
        self.acting.due_at[0] = due_at

    def sizes(self, **lengths: int) -> dict[str, int]:
        """The lengths of the axes of `acting`, but for those that are given."""
        now = self.acting
        own = {"lanes": now.lanes.size, "solved": now.influence.size, "met": now.features.size}
        return self._sizes | own | lengths

    def add_lanes(self, total: int) -> None:
        """Note that the learner now has `total` lanes."""
        self.acting = arrays.resize(self.acting, {"lanes": total})

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the lanes that are not `kept`."""
        self.acting = arrays.only_lanes(self.acting, kept)

    def prepare(
        self, params: Params, state: State, coder: Coder, piece: Piece, transitions: Transitions
    ) -> Batch:
        """Take note of a piece. Returns its batch, with each row's c in place of its ratio."""
        states, rows, counters = piece.states, len(piece.batch), state.counters[0]
        assert states is not None
        assert isinstance(coder, PairCoder)
        sides = arrays.vectors_of(states.phi), arrays.vectors_of(states.next_phi)
        acts = acting.Acts(*sides, *map(np.ascontiguousarray, (states.actions, states.policies)))
        cuts, begins = np.empty(rows), np.empty(rows, np.bool_)
        if coder.is_tabular:  # A table misses nothing, so traces would only add noise and fill A.
            params = params._replace(lam=0.0)
        given = params, self.acting, state.seen.table, transitions, acts
        counters["discontinuities"] += acting.prepare(*given, cuts, begins)

        steps = np.arange(1.0, rows + 1) + counters["steps"]
        if (first := np.flatnonzero(begins)).size:
            pairs = coder.paired(states.phi.pick(first), states.policies[first])
            episodes = np.arange(first.size) + state.tallies.progress["begun"]
            self._add_states(STARTS, pairs, steps[first], episodes)
        if not self.acting.summary["is_episodic"][0]:
            pairs = coder.paired(states.phi, states.policies)
            self._add_states(VISITS, pairs, steps, np.log(steps) / _STREAM_BLOCK)
        return replace(piece.batch, ratios=cuts * (not coder.is_tabular))

    def mean_features(self, state: State) -> tuple[Array, Array, float]:
        """q: the policy's mean features, in the states whose mean value is its own.

        Returns each batch's part of q by slot, the batches' weights, and the 1-norm of what has no
        slot, as an action that was never taken in such a state may not.
        """
        over = STARTS if default_over(state) == "starts" else VISITS
        weights, slots = (
            self.acting.state_weights[over],
            slots_of(state.seen.table, self.acting.features),
        )
        means = self.acting.state_sums[:, over] / max(weights.sum(), 1e-300)
        parts = np.zeros((BATCHES, state.counters["seen"][0]))
        parts[:, slots[slots >= 0]] = means[slots >= 0].T
        return parts, weights, float(np.abs(means[slots < 0].sum(axis=1)).sum())

    def solve(self, state: State, layout: Layout | None, *, dense: bool) -> None:
        """Solve for y, and plan the next solve."""
        if self._settings.method.keeps_matrix:
            parts, _, unplaced = self.mean_features(state)
            q = parts.sum(axis=0)
            y, spread, untried = influence_of(
                state, self._settings, q, unplaced, layout, dense=dense
            )
            self.acting = self.acting._replace(influence=y, spread=spread, untried=untried)
        self.acting.summary["is_episodic"] = default_over(state) == "starts"
        steps = int(state.counters["steps"][0])
        interval = min(steps * _GROWTH, self._half_life)
        self.plan(steps + max(int(interval), min(steps, _MIN_INTERVAL)))

    def merge(self, other: "OffPolicy", its_steps: int, steps: int) -> None:
        """Add a session of `its_steps` steps, to a merged one of `steps`."""
        places, fade = (
            self._places(other.acting.features),
            2 ** ((other.due_at - its_steps) / self._half_life),
        )
        ours, theirs = self.acting, other.acting
        turn = np.count_nonzero(ours.state_weights[STARTS])  # So short ones fill different batches.
        ours.state_sums[places] += fade * np.roll(theirs.state_sums, turn, axis=-1)
        ours.state_weights[:] += fade * np.roll(theirs.state_weights, turn, axis=-1)
        ours.due_at[:], ours.discount[:] = steps, max(ours.discount, theirs.discount)
        ours.rewards[:] = np.sort([*ours.rewards, *theirs.rewards], axis=0)[[0, -1]]
        ours.sampled.view("f8")[:] += theirs.sampled.view("f8")
        ranged = [each.tried.copy() for each in (ours, theirs) if each.tried["taken"].any()]
        total = ours.summary["steps"][0] + its_steps
        for name in ("summary", "model", "visits", "by_action", "tried"):
            means, added = (getattr(each, name).view("f8") for each in (ours, theirs))
            means += its_steps / max(total, 1) * (added - means)
        ours.summary["steps"] = total
        if ranged:
            ours.tried["low"] = np.min([each["low"] for each in ranged], axis=0)
            ours.tried["high"] = np.max([each["high"] for each in ranged], axis=0)

    def _add_states(self, over: int, pairs: Rows, steps: Array, blocks: Array) -> None:
        """`np.add.at` adds in order, so the sums do not depend on how the rows came."""
        weights, batches = (
            2 ** ((steps - self.due_at) / self._half_life),
            blocks.astype(int) % BATCHES,
        )
        np.add.at(self.acting.state_weights[over], batches, weights)
        cells = (2 * self._places(pairs.indices) + over) * BATCHES + batches.repeat(pairs.lengths())
        terms = pairs.values * weights.repeat(pairs.lengths())
        np.add.at(self.acting.state_sums.reshape(-1), cells, terms)

    def _places(self, features: Array) -> Array:
        """Each feature's row of the sums, which is made if need be."""
        known, places = self.acting.features, self.acting.features.searchsorted(features)
        new = features[known.take(places, mode="clip") != features] if known.size else features
        if not new.size:
            return places
        at = known.searchsorted(new := np.unique(new))
        sums = np.insert(self.acting.state_sums, at, 0, axis=0)
        self.acting = self.acting._replace(features=np.insert(known, at, new), state_sums=sums)
        return self.acting.features.searchsorted(features)
