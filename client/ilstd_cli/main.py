"""The list of commands, and the one place where a user's mistake becomes one line."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from ilstd_core.errors import Error
from ilstd_lab.escaping import escape_output

# Each is a module here whose `command` is a function, or a Typer with commands of its own.
COMMANDS = (
    "serve",
    "demo",
    "simulate",
    "sessions",
    "query",
    "compare",
    "replay",
    "reshard",
    "restore",
    "reproduce",
    "bench",
)


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Streaming policy evaluation with iLSTD(λ)."""
    if version or not context.invoked_subcommand:
        typer.echo(importlib.metadata.version("ilstd") if version else context.get_help())
        raise typer.Exit


def _application(first_word: str) -> typer.Typer:
    """The command line. It loads only the command that is asked for, so as to start quickly."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_root)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        module = importlib.import_module(f"ilstd_cli.{name}")
        command = module.command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT", None))(command)
    return app


def main() -> None:
    """Run the command line."""
    escape_output()
    app = _application("".join(sys.argv[1:2]))
    try:
        sys.exit(app(prog_name="ilstd", standalone_mode=False))
    except KeyboardInterrupt:
        sys.exit(130)
    except typer.Abort as abort:
        # typer takes any EOFError for the end of a prompt's input, but no command prompts.
        if isinstance(abort.__cause__, EOFError):
            raise abort.__cause__ from None
        sys.exit(130)
    except (Error, OSError) as error:
        _fail(str(error), 1)
    except Exception as error:
        # typer has no public name for its usage errors, but only they can format themselves.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} (see --help)", 2)


def _fail(message: str, status: int) -> None:
    print(f"ilstd: {' '.join(message.split())}", file=sys.stderr)
    sys.exit(status)
