"""`ilstd sessions`."""

import math
import time
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Group
from rich.live import Live

import ilstd
from ilstd_cli import remote, showing
from ilstd_core.estimates import DEFAULT_LEVEL, in_order
from ilstd_core.limits import size_text
from ilstd_core.stats import BySignal, pooled_error, pooled_value
from ilstd_core.stored.settings import to_plain
from ilstd_lab import terminal

command = typer.Typer(rich_markup_mode=None)
Name = Annotated[str, typer.Argument(help="The session.")]
Target = Annotated[Path, typer.Argument(help="The file to write.")]
_HEADERS = "session", "state", "steps", "episodes", "seen", "memory", "error", "constant"
_WATCH_EVERY = 1.0


@command.callback(invoke_without_command=True)
def listing(
    context: typer.Context,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it up to date, until Ctrl-C.")
    ] = False,
    server: remote.Address = remote.DEFAULT_ADDRESS,
    tls: remote.Tls = False,
    tls_ca: remote.TlsCa = None,
    as_json: terminal.JsonFlag = False,
) -> None:
    """List a server's sessions, or act on one.

    "error" is the RMSE of recent predictions against realised returns, "constant" is that of the
    best constant, and "value" is the policy's. With several signals each is a mean over them.
    """
    if context.invoked_subcommand:  # The options hold on either side of the subcommand.
        given = {"server": server, "tls": tls, "tls_ca": tls_ca}
        context.default_map = {context.invoked_subcommand: given}
        return
    with remote.connect(server, tls, tls_ca) as client:
        if watch and not as_json and terminal.console.is_terminal:
            with Live(console=terminal.console, auto_refresh=False) as live:
                while True:
                    live.update(_table(client), refresh=True)
                    time.sleep(_WATCH_EVERY)
        while True:
            if as_json:
                terminal.print_json([_plain(session.info) for session in client.sessions()])
            else:
                terminal.console.print(_table(client))
            if not watch:
                return
            time.sleep(_WATCH_EVERY)


@command.command()
@remote.connected
def show(client: ilstd.Client, name: Name, as_json: terminal.JsonFlag = False) -> None:
    """Print a session's figures and settings, and what to do about each warning."""
    info = client.session(name).info
    if as_json:
        terminal.print_json(_plain(info))
        return
    stats, given = info.stats, info.settings
    settings = [(f.name, str(getattr(given, f.name))) for f in fields(given)] if given else []
    figures = {"uid": info.uid, **vars(stats), "memory": size_text(stats.memory)}
    del figures["warnings"]
    value, low, high = (figures.pop(f"policy_value{end}") for end in ("", "_low", "_high"))
    figures |= zip(("policy_value", "95% interval"), _value_cells(value, low, high), strict=True)
    terminal.console.print(
        Group(
            terminal.table(("session", name), [(k, terminal.cell(v)) for k, v in figures.items()]),
            terminal.table(("setting", "value"), settings),
            *filter(None, [info.problem]),
            *showing.advice("", stats.warnings),
        )
    )


@command.command()
@remote.connected
def reset(client: ilstd.Client, name: Name) -> None:
    """Make a session forget all that it has learnt. It keeps its settings and its writers."""
    client.session(name).reset()
    print(f"reset {name}")


@command.command()
@remote.connected
def checkpoint(client: ilstd.Client, name: Name) -> None:
    """Have the server write a session's checkpoint now."""
    client.session(name).checkpoint()
    print(f"checkpointed {name}")


@command.command()
@remote.connected
def save(client: ilstd.Client, name: Name, file: Target) -> None:
    """Copy a session to a checkpoint file on this machine."""
    client.session(name).save(file)
    print(f"saved {name} to {file}")


@command.command()
@remote.connected
def export(client: ilstd.Client, name: Name, file: Target) -> None:
    """Write a session's value function as an ONNX model on this machine."""
    ilstd.export(client.session(name), file)
    print(f"exported {name} to {file}")


@command.command()
@remote.connected
def restore(
    client: ilstd.Client, name: Name, file: Annotated[Path, typer.Argument(help="A checkpoint.")]
) -> None:
    """Create a session from a checkpoint file on this machine."""
    client.restore_session(name, file)
    print(f"restored {name} from {file}")


@command.command()
@remote.connected
def delete(client: ilstd.Client, name: Name) -> None:
    """Remove a session and its data, for good."""
    client.delete_session(name)
    print(f"deleted {name}")


def _plain(info: ilstd.SessionInfo) -> dict[str, Any]:
    described = {"name": info.name, "uid": info.uid, "problem": info.problem}
    return {**described, **asdict(info.stats), "settings": to_plain(info.settings)}


def _table(client: ilstd.Client) -> Group:
    infos = [session.info for session in client.sessions()]
    problems = [f"{info.name}: {info.problem}" for info in infos if info.problem]
    advice = showing.advice("", in_order(each for info in infos for each in info.stats.warnings))
    table = terminal.table((*_HEADERS, *showing.headers(DEFAULT_LEVEL)), map(_row, infos))
    return Group(table if infos else "no sessions", *problems, *advice)


def _row(info: ilstd.SessionInfo) -> tuple[object, ...]:
    stats = info.stats
    counts = stats.steps, stats.episodes, stats.seen_features, size_text(stats.memory)
    errors = pooled_error(stats.prediction_error), pooled_error(stats.constant_error)
    ends = stats.policy_value_low, stats.policy_value_high
    policy = _value_cells(*map(pooled_value, (stats.policy_value, *ends)))
    state = f"{stats.state}, {stats.lag:,.0f} s behind" if stats.lag >= 1 else stats.state
    return info.name, state, *counts, *errors, *policy, showing.codes(stats.warnings)


def _value_cells(value: BySignal, low: BySignal, high: BySignal) -> tuple[str | None, str | None]:
    if value is None:
        return None, None
    ends = (-math.inf, math.inf) if low is None else (low, high)
    return showing.value_and_interval(*np.broadcast_arrays(np.array(value), *map(np.array, ends)))
