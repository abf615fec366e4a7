"""The demo: the whole product, once, on a real server."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar, Problem, mountain_car
from ilstd_core.errors import Error
from ilstd_core.features import Floats
from ilstd_lab import plotting
from ilstd_lab.load import Load
from ilstd_lab.local_server import LocalServer

_PROBLEMS: dict[str, Problem] = {"boyan": BoyanChain(25), "mountain-car": MountainCar()}
SCORED_AFTER = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_LOAD_SECONDS = 3.0


@dataclass
class Outcome:
    """What the demo measured. Its mappings are by session, but for the step percentiles."""

    curves: dict[str, list[float]]
    start_values: dict[str, float]
    surface: Floats
    load: Load
    step_seconds: dict[str, float]


def run(say: Callable[[str], None]) -> Outcome:
    """Start a server, stream into it, query it and restart it, calling `say` before each stage."""
    say("Starting a server. The first start compiles the kernels, in about half a minute.")
    with tempfile.TemporaryDirectory() as directory, LocalServer(Path(directory)) as server:
        return _exercise(server, say)


def _exercise(server: LocalServer, say: Callable[[str], None]) -> Outcome:
    with ilstd.connect(server.address) as client:
        say(f"Streaming a Boyan chain and the hard mountain car to {server.address}.")
        sessions = {
            name: client.create_session(name, features=problem.features, gamma=problem.gamma)
            for name, problem in _PROBLEMS.items()
        }
        curves = {name: _learning_curve(sessions[name], _PROBLEMS[name]) for name in sessions}

        say(f"Streaming as fast as possible from four agents for {_LOAD_SECONDS:g} seconds.")
        car, load = MountainCar(), Load(agents=4, seconds=_LOAD_SECONDS)
        sessions["load"] = client.create_session("load", features=car.features, gamma=car.gamma)
        load.run(sessions["load"], car, lambda _share: None)
        step_seconds = _step_percentiles(server)

        before = {name: session.weights() for name, session in sessions.items()}
        began = time.perf_counter()
        server.stop()
        server.start()
        if not all(np.array_equal(s.weights(), before[name]) for name, s in sessions.items()):
            raise Error("the weights changed over a restart")
        say(f"Restarted the server in {time.perf_counter() - began:.1f} s. No value has changed.")
        starts = {n: sessions[n].value(p.episodes(1).phi.part(0, 1)) for n, p in _PROBLEMS.items()}
        return Outcome(curves, starts, _surface(sessions["load"], car), load, step_seconds)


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
    """Save a picture of the learning curves and the mountain car's value function."""
    figure = plotting.new_figure(11, 4.2)
    left, right = figure.subplots(1, 2)
    labels = {"boyan": "Boyan chain, 25 features", "mountain-car": "Hard mountain car"}
    for name, curve in outcome.curves.items():
        left.loglog(SCORED_AFTER, curve, marker="o", label=labels[name])
    left.set(
        title="Learning, with default settings",
        xlabel="Episodes",
        ylabel="RMSE against true values",
    )
    left.grid(which="both", alpha=0.25)
    left.legend()
    (x0, y0), (x1, y1) = mountain_car.LOW, mountain_car.HIGH
    image = right.imshow(outcome.surface, origin="lower", aspect="auto", extent=(x0, x1, y0, y1))
    title = f"Mountain car after {outcome.load.finished_episodes:,} episodes (white: never visited)"
    right.set(title=title, xlabel="Position", ylabel="Velocity")
    figure.colorbar(image, label="Value")
    figure.savefig(path)
