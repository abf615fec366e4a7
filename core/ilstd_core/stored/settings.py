"""Settings as JSON. Checkpoints, the journal and `ilstd sessions --json` all hold this form.

So the names of these classes and of their fields are part of the format. A field that old data
lacks takes its constructor's default.
"""

import base64
from dataclasses import fields
from typing import Any

from ilstd_core.data.actions import Continuous
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.methods import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.settings import Settings

_STORED = Settings, Continuous, ILSTD, TD, LSTD, Schedule, EpsilonGreedy, Boltzmann, Tiles, Auto


def to_plain(value: Any) -> Any:
    """Turn settings, or a part of them, into what JSON can hold."""
    if isinstance(value, bytes):
        return {"type": "bytes", "base64": base64.b64encode(value).decode()}
    if type(value) not in _STORED:
        return value
    parts = {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    return {"type": type(value).__name__, **parts}


def from_plain(value: Any) -> Any:
    """Reverse `to_plain`, with every check of the constructors."""
    if not isinstance(value, dict):
        return value
    if value["type"] == "bytes":
        return base64.b64decode(value["base64"], validate=True)
    kind = {kind.__name__: kind for kind in _STORED}[value["type"]]
    return kind(**{name: from_plain(part) for name, part in value.items() if name != "type"})
