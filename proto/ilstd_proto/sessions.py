"""A session's description, to and from the wire."""

from dataclasses import dataclass, fields

from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import BySignal, Stats, by_signal, each_signal
from ilstd_proto.estimates import decode_warnings, encode_warnings
from ilstd_proto.settings import decode_settings, encode_settings
from ilstd_proto.v1 import session_pb2

_BY_SIGNAL = {field.name for field in fields(Stats) if field.type == BySignal}


@dataclass(frozen=True)
class SessionInfo:
    """What a server said of a session at one moment."""

    name: str
    uid: str
    settings: Settings | None
    """None if the server could not open the session."""
    stats: Stats
    limits: Limits
    problem: str
    """Why the session is unopened or has diverged, and what to do; else empty."""
    revision: int
    """Rises with every change."""


def encode_session(info: SessionInfo) -> session_pb2.Session:
    """The message for `info`."""
    stats = {k: each_signal(v) if k in _BY_SIGNAL else v for k, v in vars(info.stats).items()}
    stats["warnings"] = encode_warnings(info.stats.warnings)
    return session_pb2.Session(
        name=info.name,
        uid=info.uid,
        settings=encode_settings(info.settings) if info.settings else None,
        stats=stats,
        limits=vars(info.limits),
        problem=info.problem,
        revision=info.revision,
    )


def decode_session(message: session_pb2.Session) -> SessionInfo:
    """The description in `message`."""
    stats = {field.name: getattr(message.stats, field.name) for field in fields(Stats)}
    stats |= {name: by_signal(stats[name]) for name in _BY_SIGNAL}
    stats["warnings"] = decode_warnings(message.stats.warnings)
    return SessionInfo(
        name=message.name,
        uid=message.uid,
        settings=decode_settings(message.settings) if message.HasField("settings") else None,
        stats=Stats(**stats),
        limits=Limits(**{f.name: getattr(message.limits, f.name) for f in fields(Limits)}),
        problem=message.problem,
        revision=message.revision,
    )
