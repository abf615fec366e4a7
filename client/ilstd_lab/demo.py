"""The demo: the whole product, once, on a real server."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar, Problem
from ilstd.simulators.mountain_car import HIGH, LOW
from ilstd_core.data.features import Floats
from ilstd_lab import plotting
from ilstd_lab.load import Load, Tally
from ilstd_lab.local_server import LocalServer

SCORED_AFTER = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
RAW_STATE = {"position": -0.5, "velocity": 0.05}
_CAR = MountainCar()
_PROBLEMS: dict[str, Problem] = {"boyan": BoyanChain(25), "mountain-car": _CAR}
_LOAD = Load(agents=4, seconds=3.0)
_ROLLOUTS = 10_000  # For the true value of the car's policy, to within about 0.1.


@dataclass
class Outcome:
    """What the demo measured. Its lists have an item for each of `SCORED_AFTER`."""

    policy_values: list[ilstd.Estimate]
    """From the car's raw observations, as is the value of `RAW_STATE`."""
    state_value: ilstd.Estimate
    true_policy_value: float
    errors: dict[str, list[float]]
    starts: dict[str, ilstd.Estimate]
    surface: Floats
    load: Tally
    step_seconds: dict[str, float]


def run(say: Callable[[str], None]) -> Outcome:
    """Start a server, stream into it, query it and restart it, calling `say` before each stage."""
    say("Starting a server. The first start compiles the kernels, in about half a minute.")
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalServer(Path(directory)) as server,
        ilstd.connect(server.address) as client,
    ):
        say(f"Streaming a mountain car's raw positions and velocities to {server.address}.")
        values = list(_policy_values(raw := client.create_session("raw-car", gamma=1.0)))

        say("Streaming a Boyan chain and the same car as sparse features.")
        sessions, errors, starts = [], {}, {}
        for name, problem in _PROBLEMS.items():
            sessions.append(client.create_session(name, features=problem.features, gamma=1.0))
            errors[name] = list(_errors(sessions[-1], problem))
            starts[name] = sessions[-1].estimate(problem.episodes(1).phi.part(0, 1))

        say(f"Streaming as fast as possible from four agents for {_LOAD.seconds:g} seconds.")
        sessions.append(busy := client.create_session("load", features=_CAR.features, gamma=1.0))
        load, steps = _LOAD.run(busy, _CAR, lambda _share: None), _step_percentiles(server)

        before, began = [session.weights() for session in sessions], time.perf_counter()
        server.stop()
        server.start()
        if not all(map(np.array_equal, before, (session.weights() for session in sessions))):
            raise ilstd.Error("the weights changed over a restart")
        say(f"Restarted the server in {time.perf_counter() - began:.1f} s. No value has changed.")
        state, truth = raw.estimate(RAW_STATE), -len(_CAR.states(_ROLLOUTS, 1)[0]) / _ROLLOUTS
        return Outcome(values, state, truth, errors, starts, _surface(busy), load, steps)


def _policy_values(session: ilstd.Session) -> Iterator[ilstd.Estimate]:
    states, last = _CAR.states(SCORED_AFTER[-1])
    observations = [dict(zip(RAW_STATE, state, strict=True)) for state in states.tolist()]
    following = observations[1:] + observations[:1]  # A terminal next state is never read.
    with session.writer() as writer:
        for rows in _stages(last):
            writer.add_batch(observations[rows], -1.0, following[rows], terminated=last[rows])
            writer.flush()
            yield session.policy_value()


def _errors(session: ilstd.Session, problem: Problem) -> Iterator[float]:
    episodes = problem.episodes(SCORED_AFTER[-1])
    with session.writer() as writer:
        for rows in _stages(episodes.terminated):
            episodes.part(rows.start, rows.stop).feed(writer)
            writer.flush()
            yield problem.rmse(session)


def _stages(terminated: Any) -> list[slice]:
    ends = np.flatnonzero(terminated)[np.array(SCORED_AFTER) - 1] + 1
    return [slice(*pair) for pair in pairwise([0, *ends])]


def _step_percentiles(server: LocalServer) -> dict[str, float]:
    buckets = server.samples("ilstd_step_duration_seconds_bucket")[:-1]
    reached = np.array([bucket.value for bucket in buckets]) / buckets[-1].value
    return {f"p{q}": float(buckets[reached.searchsorted(q / 100)].labels["le"]) for q in (50, 99)}


def _surface(session: ilstd.Session) -> Floats:
    grid = np.stack(np.meshgrid(*np.linspace(LOW, HIGH, 160).T), axis=-1)
    phis = _CAR.phi(grid.reshape(-1, 2))
    return np.where(session.coverage(phis), session.values(phis), np.nan).reshape(grid.shape[:2])


def draw(outcome: Outcome, path: Path) -> None:
    """Save a picture of the error bars, the learning curves and the car's value function."""
    figure = plotting.new_figure(15, 4.2)
    left, middle, right = figure.subplots(1, 3)

    value, low, high = np.array([(e.value, e.low, e.high) for e in outcome.policy_values]).T
    left.semilogx(SCORED_AFTER, value, marker="o", label="Estimate")
    band = "95% interval, once there is enough data"
    left.fill_between(SCORED_AFTER, low, high, np.isfinite(low), alpha=0.25, label=band)
    left.axhline(outcome.true_policy_value, color="black", linestyle="--", label="Long rollouts")
    plotting.label(left, "From raw observations", "Episodes", "The car's policy value")

    for name, errors in outcome.errors.items():
        middle.loglog(SCORED_AFTER, errors, marker="o", label=name)
    plotting.label(middle, "From sparse features", "Episodes", "RMSE against true values")

    extent = LOW[0], HIGH[0], LOW[1], HIGH[1]
    image = right.imshow(outcome.surface, origin="lower", aspect="auto", extent=extent)
    title = f"The car after {outcome.load.episodes:,} episodes (white: never visited)"
    right.set(title=title, xlabel="Position", ylabel="Velocity")
    figure.colorbar(image, label="Value")
    figure.savefig(path)
