"""Why a connection could not be made, from the text in which gRPC says so."""

import dataclasses
import math
import re
from typing import NamedTuple

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from ilstd.network.routes import Route

# A name may be looked up while its record is being made, so it gets this many seconds to appear.
_NAME_PATIENCE = 2.0
_PROBE_TIMEOUT = 3.0


class Cause(NamedTuple):
    """What went wrong, and what to do about it."""

    advice: str
    patience: float = math.inf
    """For how many seconds another attempt may help, if this server has never answered."""


_BAD_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED|certificate verify failed"
_WRONG_NAME = "Hostname Verification|is not in peer certificate"
_CAUSES = {
    "errors resolving|DNS resolution failed|address lookup failed": Cause(
        "its name does not resolve in DNS", _NAME_PATIENCE
    ),
    "certificate has expired": Cause("its TLS certificate has expired", 0),
    _BAD_CERTIFICATE: Cause(
        "its TLS certificate is not trusted: name its authority's PEM file in `tls` or "
        "SSL_CERT_FILE",
        0,
    ),
    _WRONG_NAME: Cause("its TLS certificate was issued for another name or address", 0),
    "WRONG_VERSION_NUMBER|wrong version number": Cause(
        "this client uses TLS and the server does not: leave out `tls`", 0
    ),
    "connect an http1.x server|Expected SETTINGS frame": Cause(
        "what listens there does not speak gRPC: check that it is not the metrics port", 0
    ),
    "HTTP proxy returned response code 40[37]": Cause("the proxy forbids the connection", 0),
    "HTTP proxy returned response code": Cause("the proxy could not reach it"),
    "Failed to create security handshaker": Cause("the PEM certificate to trust is damaged", 0),
    "Connection refused": Cause("nothing is listening there"),
}
NEEDS_TLS = Cause("the server uses TLS and this client does not: pass `tls`", 0)


def cause_of(details: str) -> Cause | None:
    """The cause that gRPC's message names, if it is a known one."""
    return next((cause for text, cause in _CAUSES.items() if re.search(text, details)), None)


def speaks_tls(route: Route) -> bool:
    """Try a TLS handshake, since a TLS server hangs up on plain text without saying why."""
    with dataclasses.replace(route, trust=True).open_channel() as channel:
        try:
            HealthStub(channel).Check(HealthCheckRequest(), timeout=_PROBE_TIMEOUT)
        except grpc.RpcError as failure:
            return bool(re.search(f"{_BAD_CERTIFICATE}|{_WRONG_NAME}", failure.details() or ""))
    return True
