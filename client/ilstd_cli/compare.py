"""`ilstd compare`."""

import math
from typing import Annotated

import numpy as np
import typer

import ilstd
from ilstd_cli import remote, showing
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, ESTIMATORS_DISAGREE
from ilstd_core.inference.support import untrusted
from ilstd_lab import terminal

# As in every command, 1 is a failure and 2 a mistake in the command line.
_STATUS = {"pass": 0, "fail": 3, "undecided": 4}


def command(
    a: Annotated[str, typer.Argument(help="The session of the new policy.")],
    b: Annotated[str, typer.Argument(help="The session of the policy that it must beat.")],
    level: showing.Level = DEFAULT_LEVEL,
    margin: Annotated[
        float, typer.Option(help="Let A be worse by this much. If negative, it must win by that.")
    ] = 0.0,
    costs: Annotated[bool, typer.Option("--costs", help="A lower value is better.")] = False,
    signal: Annotated[
        int | None, typer.Option(help="Judge only this signal, counted from 0, and not all.", min=0)
    ] = None,
    files: Annotated[bool, typer.Option("--files", help="A and B are checkpoint files.")] = False,
    server: remote.Address = remote.DEFAULT_ADDRESS,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    as_json: terminal.JsonFlag = False,
) -> None:
    """Say whether policy A is better than policy B, or the difference may be noise.

    The exit status is 0 if the whole interval of A less B is on A's side, 3 if it is on B's, and 4
    if the data does not decide, or a warning says that it cannot. Choose beforehand when to
    compare: running this until it passes will in the end pass a policy that is no better.
    """
    if not math.isfinite(margin):
        raise InvalidInput(f"--margin must be a finite number, not {margin}")
    if a == b:
        raise InvalidInput(f"cannot compare {a!r} with itself: the two need separate data")
    if files:
        ours, theirs = (ilstd.Evaluator.load(path).policy_value(level) for path in (a, b))
    else:
        with remote.connect(server, tls, tls_ca) as client:
            ours, theirs = (client.session(name).policy_value(level) for name in (a, b))
    if signal is not None:
        if signal >= (count := np.size(ours.value)):
            raise InvalidInput(f"--signal must be under {count}, the number of signals")
        if count > 1:
            ours, theirs = ours[signal], theirs[signal]
    difference = ilstd.compare(ours, theirs, level)
    verdict = _verdict(difference, margin, costs=costs)
    if as_json:
        result = {"a": ours, "b": theirs, "difference": difference}
        terminal.print_json({k: showing.plain(v) for k, v in result.items()} | {"verdict": verdict})
    else:
        named = (a, ours), (b, theirs), ("difference", difference)
        rows = [(name, *showing.cells(estimate)) for name, estimate in named]
        terminal.console.print(terminal.table(["policy", *showing.headers(level)], rows))
        for line in (*showing.advice(a, ours.warnings), *showing.advice(b, theirs.warnings)):
            terminal.console.print(line)
        terminal.console.print(f"{verdict}: {_sentence(verdict, a, b, margin)}")
    raise typer.Exit(_STATUS[verdict])


def _verdict(difference: ilstd.Estimate, margin: float, *, costs: bool) -> str:
    if untrusted(difference) or ESTIMATORS_DISAGREE in (w.code for w in difference.warnings):
        return "undecided"
    least, most = (
        (-difference.high, -difference.low) if costs else (difference.low, difference.high)
    )
    if np.all(least > -margin):
        return "pass"
    return "fail" if np.any(most < -margin) else "undecided"


def _sentence(verdict: str, a: str, b: str, margin: float) -> str:
    goal = f"better than {b}" + (f" by {-margin:g}" if margin else "")
    if margin > 0:
        goal = f"within {margin:g} of {b} or better"
    if verdict == "undecided":
        return f"the data does not show whether {a} is {goal}."
    if verdict == "fail":
        return f"{a} is not {goal}." if margin else f"{a} is worse than {b}."
    return f"{a} is {goal}."
