"""`ilstd simulate`."""

import math
from enum import StrEnum
from typing import Annotated, Any

import typer

from ilstd.simulators import BoyanChain, MountainCar, Problem
from ilstd_cli import remote
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_lab import terminal
from ilstd_lab.load import Load, percentiles

_DEFAULT_EPISODES = 1000


class Simulator(StrEnum):
    """The problems that can be streamed."""

    BOYAN = "boyan"
    MOUNTAIN_CAR = "mountain-car"


def command(
    simulator: Annotated[Simulator, typer.Argument(help="The problem.")],
    agents: Annotated[
        int, typer.Option(min=1, max=1000, help="Agents, each with its own stream.")
    ] = 4,
    episodes: Annotated[
        int | None, typer.Option(min=1, help="In all. Default: 1,000 without --seconds.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    rate: Annotated[
        float | None,
        typer.Option(help="Transitions per second in all. Default: as fast as possible."),
    ] = None,
    features: Annotated[
        int | None, typer.Option(help="Default: 25 for boyan, 10,000 for the car.")
    ] = None,
    easy: Annotated[
        bool, typer.Option("--easy/--hard", help="Start the car at −1, or at −0.5.")
    ] = False,
    lam: Annotated[float, typer.Option(help="The trace decay λ.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Of the simulation.")] = 0,
    session: Annotated[
        str | None, typer.Option(help="Created if need be. Default: the problem's name.")
    ] = None,
    server: remote.Address = remote.DEFAULT_ADDRESS,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    as_json: terminal.JsonFlag = False,
) -> None:
    """Stream a simulated problem into a server, and report its speed and error."""
    problem: Problem
    if simulator is Simulator.BOYAN:
        if easy:
            raise InvalidInput("--easy is for the mountain car; size a chain with --features")
        problem = BoyanChain(25 if features is None else features)
    else:
        problem = MountainCar(not easy, MountainCar.features if features is None else features)
    load = Load(
        agents=agents,
        episodes=episodes or (_DEFAULT_EPISODES if seconds is None else math.inf),
        seconds=_positive("--seconds", seconds),
        rate=_positive("--rate", rate),
        seed=seed,
    )
    with remote.connect(server, tls, tls_ca) as client, terminal.progress() as progress:
        settings = {"features": problem.features, "gamma": problem.gamma, "lam": lam}
        target = client.create_session(session or simulator.value, exist_ok=True, **settings)
        task = progress.add_task(simulator.value, total=1)
        load.run(target, problem, lambda share: progress.update(task, completed=share))
        result = {
            "session": target.name,
            "agents": agents,
            "episodes": load.finished_episodes,
            "transitions": load.sent,
            "seconds": load.elapsed,
            "transitions_per_second": load.sent / load.elapsed,
            "acknowledgement_ms": percentiles(load.acknowledgements),
            "query_ms": percentiles(load.queries),
            "rmse": problem.rmse(target),
        }
    if as_json:
        terminal.print_json(result)
    else:
        _print(result)


def _positive(option: str, value: float | None) -> float:
    return math.inf if value is None else checks.number(option, value, 0, 1e12, above=True)


def _print(result: dict[str, Any]) -> None:
    shown = {key: terminal.cell(value) for key, value in result.items()}
    terminal.console.print(
        "{session}: {transitions} transitions and {episodes} episodes in {seconds} s, "
        "{transitions_per_second} per second\nRMSE against the true values: {rmse}".format(**shown)
    )
    rows = [(kind, *result[f"{kind}_ms"].values()) for kind in ("acknowledgement", "query")]
    terminal.console.print(terminal.table(["latency, ms", *result["query_ms"]], rows))
