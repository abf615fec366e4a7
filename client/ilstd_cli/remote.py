"""The options with which a command reaches a server."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import ilstd

DEFAULT_ADDRESS = "127.0.0.1:50051"
# Long enough for a TLS handshake with a busy server, and short enough for a person at a terminal.
_CONNECT_SECONDS = 3.0

Address = Annotated[
    str, typer.Option("--server", envvar="ILSTD_SERVER", help="The server, as host:port.")
]
Tls = Annotated[
    bool, typer.Option("--tls", envvar="ILSTD_TLS", help="Use TLS, with the system's authorities.")
]
TlsCa = Annotated[
    Path | None,
    typer.Option("--tls-ca", envvar="ILSTD_TLS_CA", help="Use TLS, trusting this PEM certificate."),
]


def arguments(address: str, tls: bool, tls_ca: Path | None) -> dict[str, Any]:
    """For `ilstd.connect`, with the token in `ILSTD_TOKEN`: a flag would show it to other users."""
    # The variable may list several, as it does for a server whose tokens are being rotated.
    token = next(iter(os.environ.get("ILSTD_TOKEN", "").split()), None)
    return {"address": address, "token": token, "tls": tls_ca or tls}


def connect(address: str, tls: bool, tls_ca: Path | None) -> "ilstd.Client":
    """Connect, and fail soon if the server is not there."""
    client = ilstd.connect(**arguments(address, tls, tls_ca))
    client.wait_until_ready(_CONNECT_SECONDS)
    return client


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those options, and a client in place of its first parameter."""

    def run(
        server: Address = DEFAULT_ADDRESS, tls: Tls = False, tls_ca: TlsCa = None, **own: Any
    ) -> None:
        with connect(server, tls, tls_ca) as client:
            command(client, **own)

    own, shared = (list(inspect.signature(each).parameters.values()) for each in (command, run))
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(own[1:] + shared[:-1])  # type: ignore[attr-defined]
    return run
