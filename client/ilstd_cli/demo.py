"""`ilstd demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ilstd.extras import MissingExtra
from ilstd_cli import showing
from ilstd_lab import demo, terminal


def command(
    out: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path("ilstd-demo.png"),
    as_json: terminal.JsonFlag = False,
) -> None:
    """Start a server, stream simulators into it, ask for estimates, restart it, and plot."""
    outcome = demo.run(_say)
    picture: Path | None = out
    try:
        demo.draw(outcome, out)
    except MissingExtra as error:
        picture = None
        _say(f"No picture: {error}")
    result: dict[str, Any] = {
        "episodes": demo.SCORED_AFTER[-1],
        "rmse": {name: curve[-1] for name, curve in outcome.errors.items()},
        "start_value": {name: start.value for name, start in outcome.starts.items()},
        "raw": {
            "policy_value": showing.plain(outcome.policy_values[-1]),
            "true_policy_value": outcome.true_policy_value,
            "state_value": showing.plain(outcome.state_value),
        },
        "transitions_per_second": outcome.load.rate,
        "step_seconds": outcome.step_seconds,
        "picture": picture and str(picture),
    }
    if as_json:
        terminal.print_json(result)
        return
    print(f"From {result['episodes']} episodes of raw observations, with nothing to tune:")
    print(f"  the policy is worth {outcome.policy_values[-1]}")
    print(f"  long rollouts give {outcome.true_policy_value:.1f}")
    print(f"  {demo.RAW_STATE} is worth {outcome.state_value}")
    rows = [(name, result["rmse"][name], str(start)) for name, start in outcome.starts.items()]
    headers = ["session", f"RMSE after {result['episodes']} episodes", "value of the start"]
    terminal.console.print(terminal.table(headers, rows))
    print(f"Throughput: {result['transitions_per_second']:,.0f} durable transitions per second")
    steps = ", ".join(
        f"{q} under {1e6 * bound:.2g} µs" for q, bound in outcome.step_seconds.items()
    )
    print(f"Step latency, from /metrics: {steps}")
    if picture:
        print(f"Picture: {picture}")


def _say(text: str) -> None:
    typer.echo(text, err=True)
