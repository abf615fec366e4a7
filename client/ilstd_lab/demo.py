"""The demo: the whole product, once, on a real server."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar, Problem, mountain_car
from ilstd_core.data.features import Floats
from ilstd_core.errors import Error
from ilstd_lab import plotting
from ilstd_lab.load import Load, Tally
from ilstd_lab.local_server import LocalServer

_PROBLEMS: dict[str, Problem] = {"boyan": BoyanChain(25), "mountain-car": MountainCar()}
SCORED_AFTER = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_LOAD_SECONDS = 3.0
_ROLLOUTS = 10_000  # For the true value of the car's policy, to within about 0.1.
RAW_STATE = {"position": -0.5, "velocity": 0.05}


@dataclass
class RawOutcome:
    """What a session made of the mountain car's raw observations."""

    policy_values: list[ilstd.Estimate]
    """After each number of episodes in `SCORED_AFTER`."""
    true_policy_value: float
    state_value: ilstd.Estimate
    """Of `RAW_STATE`."""


@dataclass
class Outcome:
    """What the demo measured. Its mappings are by session, but for the step percentiles."""

    raw: RawOutcome
    curves: dict[str, list[float]]
    starts: dict[str, ilstd.Estimate]
    surface: Floats
    load: Tally
    step_seconds: dict[str, float]


def run(say: Callable[[str], None]) -> Outcome:
    """Start a server, stream into it, query it and restart it, calling `say` before each stage."""
    say("Starting a server. The first start compiles the kernels, in about half a minute.")
    with tempfile.TemporaryDirectory() as directory, LocalServer(Path(directory)) as server:
        return _exercise(server, say)


def _exercise(server: LocalServer, say: Callable[[str], None]) -> Outcome:
    with ilstd.connect(server.address) as client:
        say(f"Streaming a mountain car's raw positions and velocities to {server.address}.")
        raw = _from_raw_observations(client.create_session("raw-car", gamma=1.0))

        say("Streaming a Boyan chain and the same car as sparse features.")
        sessions = {
            name: client.create_session(name, features=problem.features, gamma=problem.gamma)
            for name, problem in _PROBLEMS.items()
        }
        curves = {name: _learning_curve(sessions[name], _PROBLEMS[name]) for name in sessions}

        say(f"Streaming as fast as possible from four agents for {_LOAD_SECONDS:g} seconds.")
        car = MountainCar()
        sessions["load"] = client.create_session("load", features=car.features, gamma=car.gamma)
        load = Load(agents=4, seconds=_LOAD_SECONDS).run(sessions["load"], car, lambda _share: None)
        step_seconds = _step_percentiles(server)

        before = {name: session.weights() for name, session in sessions.items()}
        began = time.perf_counter()
        server.stop()
        server.start()
        if not all(np.array_equal(s.weights(), before[name]) for name, s in sessions.items()):
            raise Error("the weights changed over a restart")
        say(f"Restarted the server in {time.perf_counter() - began:.1f} s. No value has changed.")
        starts = {
            name: sessions[name].estimate(problem.episodes(1).phi.part(0, 1))
            for name, problem in _PROBLEMS.items()
        }
        return Outcome(raw, curves, starts, _surface(sessions["load"], car), load, step_seconds)


def _from_raw_observations(session: ilstd.Session) -> RawOutcome:
    car, found, sent = MountainCar(), [], 0
    states, last = car.states(SCORED_AFTER[-1])
    observations = [dict(zip(RAW_STATE, state, strict=True)) for state in states.tolist()]
    following = observations[1:] + observations[:1]  # A terminal next state is never read.
    with session.writer() as writer:
        for end in np.flatnonzero(last)[np.array(SCORED_AFTER) - 1] + 1:
            rows = slice(sent, sent := end)
            writer.add_batch(observations[rows], -1.0, following[rows], terminated=last[rows])
            writer.flush()
            found.append(session.policy_value())
    truth = -len(car.states(_ROLLOUTS, seed=1)[0]) / _ROLLOUTS
    return RawOutcome(found, truth, session.estimate(RAW_STATE))


def _learning_curve(session: ilstd.Session, problem: Problem) -> list[float]:
    episodes, errors, sent = problem.episodes(SCORED_AFTER[-1]), [], 0
    with session.writer() as writer:
        for end in episodes.episode_ends()[np.array(SCORED_AFTER) - 1]:
            episodes.part(sent, end).feed(writer)
            writer.flush()
            errors.append(problem.rmse(session))
            sent = end
    return errors


def _step_percentiles(server: LocalServer) -> dict[str, float]:
    buckets = server.samples("ilstd_step_duration_seconds_bucket")[:-1]
    reached = np.array([bucket.value for bucket in buckets]) / buckets[-1].value
    return {f"p{q}": float(buckets[reached.searchsorted(q / 100)].labels["le"]) for q in (50, 99)}


def _surface(session: ilstd.Session, car: MountainCar) -> Floats:
    positions, velocities = np.linspace(mountain_car.LOW, mountain_car.HIGH, 160).T
    grid = np.stack(np.meshgrid(positions, velocities), axis=-1)
    phis = car.phi(grid.reshape(-1, 2))
    return np.where(session.coverage(phis), session.values(phis), np.nan).reshape(grid.shape[:2])


def draw(outcome: Outcome, path: Path) -> None:
    """Save a picture of the error bars, the learning curves and the car's value function."""
    figure = plotting.new_figure(15, 4.2)
    left, middle, right = figure.subplots(1, 3)
    _draw_band(left, outcome.raw)
    labels = {"boyan": "Boyan chain, 25 features", "mountain-car": "Hard mountain car"}
    for name, curve in outcome.curves.items():
        middle.loglog(SCORED_AFTER, curve, marker="o", label=labels[name])
    middle.set(
        title="Learning, with default settings",
        xlabel="Episodes",
        ylabel="RMSE against true values",
    )
    middle.grid(which="both", alpha=0.25)
    middle.legend()
    (x0, y0), (x1, y1) = mountain_car.LOW, mountain_car.HIGH
    image = right.imshow(outcome.surface, origin="lower", aspect="auto", extent=(x0, x1, y0, y1))
    title = f"The car after {outcome.load.episodes:,} episodes (white: never visited)"
    right.set(title=title, xlabel="Position", ylabel="Velocity")
    figure.colorbar(image, label="Value")
    figure.savefig(path)


def _draw_band(axes: Any, raw: RawOutcome) -> None:
    value, low, high = np.array([(e.value, e.low, e.high) for e in raw.policy_values]).T
    axes.semilogx(SCORED_AFTER, value, marker="o", label="Estimate")
    label = "95% interval, once there is enough data"
    axes.fill_between(SCORED_AFTER, low, high, np.isfinite(low), alpha=0.25, label=label)
    axes.axhline(raw.true_policy_value, color="black", linestyle="--", label="Long rollouts")
    axes.set(title="From raw observations", xlabel="Episodes", ylabel="The car's policy value")
    axes.grid(which="both", alpha=0.25)
    axes.legend()
