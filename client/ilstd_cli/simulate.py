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
from ilstd_lab.crowd import EPISODES, Agent, Transition, raw_cars, transitions_of
from ilstd_lab.crowd import run as run_crowd
from ilstd_lab.load import Load, percentiles

_DEFAULT_EPISODES, _CROWD_SECONDS = 1000, 10.0
# Without --crowd, each agent is a thread.
_MOST_THREADS = 1000


class Simulator(StrEnum):
    """The problems that can be streamed."""

    BOYAN = "boyan"
    MOUNTAIN_CAR = "mountain-car"


def command(
    simulator: Annotated[Simulator, typer.Argument(help="The problem.")],
    agents: Annotated[
        int, typer.Option(min=1, max=10_000, help="Agents, each with its own writer.")
    ] = 4,
    crowd: Annotated[
        bool,
        typer.Option(
            "--crowd",
            help="Give each agent a session, and send one transition at a time for --seconds: "
            "with add at --rate, or else with step.",
        ),
    ] = False,
    auto: Annotated[
        bool, typer.Option("--auto", help="Send a crowd's cars as raw observations, for Auto.")
    ] = False,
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
    if auto and not (crowd and simulator is Simulator.MOUNTAIN_CAR and features is None):
        raise InvalidInput("--auto is for a --crowd of mountain cars, without --features")
    if crowd and episodes:
        raise InvalidInput("a --crowd runs for --seconds, not --episodes")
    if not crowd and agents > _MOST_THREADS:
        raise InvalidInput(f"over {_MOST_THREADS:,} agents need --crowd")
    load = Load(
        agents=agents,
        episodes=episodes or (_DEFAULT_EPISODES if seconds is None else math.inf),
        seconds=_positive("--seconds", seconds),
        rate=_positive("--rate", rate),
        seed=seed,
    )
    name = session or simulator.value
    settings: dict[str, Any] = {"gamma": problem.gamma, "lam": lam}
    if not auto:
        settings["features"] = problem.features
    with remote.connect(server, tls, tls_ca) as client, terminal.progress() as progress:
        task = progress.add_task(simulator.value, total=1)

        def report(share: float) -> None:
            progress.update(task, completed=share)

        names = [f"{name}-{number}" for number in range(agents)] if crowd else [name]
        targets = [client.create_session(each, exist_ok=True, **settings) for each in names]
        if crowd:
            transitions = raw_cars(seed, not easy) if auto else _episodes(problem, seed)
            members = [Agent(each, transitions) for each in names]
            connection, each_rate = remote.arguments(server, tls, tls_ca), rate and rate / agents
            tally = run_crowd(connection, members, seconds or _CROWD_SECONDS, each_rate, report)
        else:
            tally = load.run(targets[0], problem, report)
        result = {
            "session": name,
            "agents": agents,
            "episodes": tally.episodes,
            "transitions": tally.sent,
            "seconds": tally.seconds,
            "transitions_per_second": tally.rate,
            "acknowledgement_ms": percentiles(tally.acknowledgements),
            "query_ms": percentiles(tally.queries),
            "rmse": None if auto else problem.rmse(targets[0]),
        }
    if as_json:
        terminal.print_json(result)
    else:
        _print(result)


def _episodes(problem: Problem, seed: int) -> list[Transition]:
    run = problem.episodes(EPISODES, seed)
    return transitions_of(run.phi, run.reward, run.terminated)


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
