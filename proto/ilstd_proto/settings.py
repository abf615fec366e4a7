"""Settings to and from the wire.

A message has the fields of its dataclass, and a oneof stands for a field of several types.
"""

from dataclasses import fields
from typing import Any

from ilstd_core.data.actions import Continuous
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.methods import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.settings import Settings
from ilstd_proto.observations import decode_auto, encode_auto
from ilstd_proto.v1 import session_pb2

# The member of its oneof that holds each type.
_MEMBERS: dict[type, str] = {
    ILSTD: "ilstd",
    TD: "td",
    LSTD: "lstd",
    Schedule: "schedule",
    EpsilonGreedy: "epsilon_greedy",
    Boltzmann: "boltzmann",
    Tiles: "tiles",
    Continuous: "continuous",
}
# The member of each oneof that holds a string or a number.
_SCALAR_MEMBERS = {"selection": "selection_rule", "step": "step_rule", "actions": "discrete"}
_TYPES = {member: kind for kind, member in _MEMBERS.items()}


def encode_settings(settings: Settings) -> session_pb2.Settings:
    """The message for `settings`."""
    return session_pb2.Settings(**_encoded(settings))


def decode_settings(message: session_pb2.Settings) -> Settings:
    """The checked settings in `message`."""
    return Settings.of(_decoded(Settings, message))


def _encoded(value: Any) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name in (field.name for field in fields(value)):
        part = getattr(value, name)
        if isinstance(part, Auto):
            parts["auto"] = encode_auto(part)
        elif type(part) in _MEMBERS:
            parts[_MEMBERS[type(part)]] = _encoded(part)
        elif name == "groups":
            parts[name] = [{"columns": group} for group in part]
        elif part is not None:
            parts[_SCALAR_MEMBERS.get(name, name)] = part
    return parts


def _decoded(kind: type, message: Any) -> dict[str, Any]:
    parts: dict[str, Any] = {"step": None} if kind is TD else {}
    known = message.DESCRIPTOR.fields_by_name
    for name in (field.name for field in fields(kind)):
        if name not in known:
            if (member := message.WhichOneof(name)) in _TYPES:
                parts[name] = _TYPES[member](**_decoded(_TYPES[member], getattr(message, member)))
            elif member == "auto":
                parts[name] = decode_auto(message.auto)
            elif member:
                parts[name] = getattr(message, member)
        elif name == "groups":
            parts[name] = [group.columns for group in message.groups] or None
        elif not known[name].has_presence or message.HasField(name):
            parts[name] = getattr(message, name)
    return parts
