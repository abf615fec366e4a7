"""Random streams of transitions, and a look inside an evaluator."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import ilstd
from ilstd_core.solving.system import System
from ilstd_core.stored import snapshot


@dataclass
class Stream:
    """Interleaved lanes, with repeated indices, empty vectors, episode ends and optional extras."""

    features: int
    phi: list
    reward: np.ndarray
    next_phi: list
    options: dict

    def __len__(self):
        return len(self.phi)

    def feed(self, target, start=0, stop=None, method="add_batch"):
        rows = slice(start, stop)
        options = {name: column[rows] for name, column in self.options.items()}
        return getattr(target, method)(
            self.phi[rows], self.reward[rows], self.next_phi[rows], **options
        )

    def feed_one(self, target, t):
        options = {name: column[t].item() for name, column in self.options.items()}
        target.add(self.phi[t], self.reward[t], self.next_phi[t], **options)

    def dense(self, t):
        """Row `t`, as the oracle takes it."""
        phi, next_phi = (
            np.bincount(v.indices, v.values, self.features) for v in (self.phi[t], self.next_phi[t])
        )
        return phi, self.reward[t], next_phi, *(column[t] for column in self.options.values())


def random_stream(seed, rows, features, *, gamma=0.9, lanes=3, signals=1, active=4, extras=False):
    random = np.random.default_rng(seed)

    def vector():
        size = random.integers(0, active + 1)
        return ilstd.sparse(random.integers(0, features, size), random.uniform(0.2, 1.5, size))

    options = {
        "terminated": random.random(rows) < 0.06,
        "truncated": random.random(rows) < 0.04,
        "lane": random.integers(0, lanes, rows) * 1009,
        "discount": random.choice([0.0, 0.5, gamma, gamma], rows)
        if extras
        else np.full(rows, gamma),
        "ratio": random.choice([0.0, 0.5, 1.0, 1.0, 1.5], rows) if extras else np.ones(rows),
    }
    phi, next_phi, current = [], [], {}
    for t, lane in enumerate(options["lane"]):
        phi.append(current.pop(lane, None) or vector())
        next_phi.append(vector())
        if not (options["terminated"][t] or options["truncated"][t]):
            current[lane] = next_phi[-1]
    reward = random.normal(1, 1, (rows, signals))
    return Stream(features, phi, reward if signals > 1 else reward[:, 0], next_phi, options)


def inside(evaluator):
    """An evaluator's A, b, C, μ and θ as dense arrays by feature."""
    state, size = evaluator._learner.state, evaluator.settings.weight_count
    system, weight = System(state), state.counters["sample_weight"][0]
    features = state.seen.features[: system.size]

    def spread(by_slot):
        dense = np.zeros((*by_slot.shape[:-1], size))
        dense[..., features] = by_slot[..., : system.size]
        return dense

    return SimpleNamespace(
        a=spread(spread(system.sparse().toarray()).T).T / weight,
        b=spread(system.b) / weight,
        c=spread(system.moments["mass"]) / weight,
        mu=spread(state.weights.mu) / weight,
        theta=spread(state.weights.theta),
        order_seen=np.append(features, np.setdiff1d(np.arange(size), features)),
    )


def learnt_bits(evaluator):
    """Everything that an evaluator has learnt, as bytes, whoever its writers were."""
    arrays = snapshot.capture(evaluator._learner).arrays
    columns = np.repeat(np.arange(arrays["features"].size), np.diff(arrays["a_offsets"]))
    order = np.lexsort((arrays["a_rows"], columns))
    arrays["a_rows"], arrays["a_values"] = arrays["a_rows"][order], arrays["a_values"][order]
    for name in ("theta", "mu", "inverse"):
        arrays[name] = arrays[name] + 0.0  # −0.0 and 0.0 are the same number.
    held = ("lane", "trace", "cohorts", "waiting", "stack.traces", "off_policy.lanes")
    held += ("encoder.history", "encoder.running", "encoder.means")
    held += ("first_rows.is_open", "first_rows.was_running")
    return {name: array.tobytes() for name, array in arrays.items() if not name.startswith(held)}
