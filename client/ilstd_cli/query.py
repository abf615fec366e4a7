"""`ilstd query`."""

import csv
import math
from typing import Annotated, Any

import typer

import ilstd
from ilstd_cli import remote, showing
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, checked_level, in_order
from ilstd_lab import terminal

CONTEXT = {"ignore_unknown_options": True}  # Or a state such as -0.1,0 would be taken for one.


@remote.connected
def command(
    client: ilstd.Client,
    session: Annotated[str, typer.Argument(help="The session.")],
    states: Annotated[
        list[str], typer.Argument(help="Each like 3,17 or 3:0.5,17:0.5.", metavar="STATE...")
    ],
    dense: Annotated[bool, typer.Option("--dense", help="Each state is a whole vector.")] = False,
    policy: Annotated[
        str | None,
        typer.Option(help="If the session has actions: one action, or probabilities like 0.2,0.8."),
    ] = None,
    level: showing.Level = DEFAULT_LEVEL,
    as_json: terminal.JsonFlag = False,
) -> None:
    """Ask what states are worth, and how far sampling noise may have moved each value.

    A state lists its active features, as INDEX or INDEX:VALUE, with commas between. If the session
    has an encoder, a state is an observation, such as 0.3,-1.2. With the encoder Auto it may be
    named and hold labels, as in level=0.3,mode=idle, and an empty cell is a missing one.
    """
    for word in (session, *states):
        if word.startswith("--"):
            raise typer.BadParameter(f"there is no option {word}")
    target = client.session(session)
    width, whole = target.settings.width, dense or target.settings.encoder is not None
    schema = None if width else target._current_schema()
    phis = [_cells(s, schema) if schema else _parse(s, whole, width) for s in states]
    coverage = target.coverage(phis).tolist()
    estimates = [_estimate(target, phi, checked_level(level), _choice(policy)) for phi in phis]
    rows = list(zip(states, estimates, coverage, strict=True))
    if as_json:
        terminal.print_json([{"state": s, **showing.plain(e), "coverage": n} for s, e, n in rows])
        return
    shown = [(state, seen, *showing.cells(estimate)) for state, estimate, seen in rows]
    terminal.console.print(terminal.table(["state", "coverage", *showing.headers(level)], shown))
    for line in showing.advice("", in_order(w for each in estimates for w in each.warnings)):
        terminal.console.print(line)


def _estimate(session: ilstd.Session, phi: object, level: float, policy: Any) -> ilstd.Estimate:
    """One state's estimate, so that its warnings are its own. TD gives a value and no interval."""
    if session.settings.method.keeps_matrix:
        return session.estimate(phi, level, policy=policy)
    value = session.value(phi, policy=policy)
    return ilstd.Estimate.of(value, value * 0 + math.inf, 1.0, level, session.info.stats.warnings)


def _choice(policy: str | None) -> list[float] | None:
    try:
        return None if policy is None else [float(entry) for entry in policy.split(",")]
    except ValueError:
        raise InvalidInput(f"--policy must be numbers, not {policy!r}") from None


def _cells(state: str, schema: Schema) -> list[object] | dict[str, object]:
    """An observation for `Auto`. A cell stays text in a column of labels."""

    def cell(text: str, column: int) -> object:
        try:
            return text if text and column in schema.label_columns else float(text or "nan")
        except ValueError:
            return text

    entries = next(csv.reader([state]), [])
    if not all("=" in entry for entry in entries):
        return [cell(entry, column) for column, entry in enumerate(entries)]
    places = {name: column for column, name in enumerate(schema.names)}
    pairs = (entry.split("=", 1) for entry in entries)
    return {name: cell(text, places.get(name, -1)) for name, text in pairs}


def _parse(state: str, whole: bool, width: int) -> object:
    """A whole vector, or the active features of one."""
    entries = state.split(",")
    if whole and len(entries) != width:
        raise InvalidInput(f"the state {state!r} must have {width} numbers")
    if not whole and len(entries) == width > 1 and ":" not in state:
        raise InvalidInput(f"the state {state!r} looks whole: give --dense, or else INDEX:VALUE")
    try:
        if whole:
            return [float(entry) for entry in entries]
        pairs = [entry.partition(":") for entry in entries]
        indices = [int(index) for index, _, _ in pairs]
        values = [float(value if colon else 1) for _, colon, value in pairs]
    except ValueError:
        form = "numbers" if whole else "INDEX or INDEX:VALUE (or give --dense)"
        raise InvalidInput(f"the state {state!r} must list {form}, with commas between") from None
    return ilstd.sparse(indices, values)
