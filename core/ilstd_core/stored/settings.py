"""Settings as JSON. Checkpoints, the journal and `ilstd sessions --json` all hold this form."""

import base64
from typing import Any

from ilstd_core.data.actions import Continuous
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.methods import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.settings import Settings

# Each class's stored name, and its stored fields. These names never change: after a rename in
# Python, write "stored=python". A field that old data lacks takes its constructor's default.
STORED: dict[type, tuple[str, str]] = {
    Settings: (
        "Settings",
        "features gamma lam method trace_cutoff signals half_life encoder seed actions",
    ),
    Continuous: ("Continuous", "dimensions"),
    ILSTD: ("ILSTD", "updates selection step refine ridge"),
    TD: ("TD", "step"),
    LSTD: ("LSTD", "omega"),
    Schedule: ("Schedule", "alpha0 n0 exponent per"),
    EpsilonGreedy: ("EpsilonGreedy", "epsilon"),
    Boltzmann: ("Boltzmann", "tau psi"),
    Tiles: ("Tiles", "low high tilings bins groups features"),
    Auto: ("Auto", "columns categories history size fitted clock"),
}


def attributes(kind: type) -> dict[str, str]:
    """The Python name of each of a class's stored fields."""
    pairs = (field.partition("=") for field in STORED[kind][1].split())
    return {stored: python or stored for stored, _, python in pairs}


def to_plain(value: Any) -> Any:
    """Turn settings, or a part of them, into what JSON can hold."""
    if isinstance(value, bytes):
        return {"type": "bytes", "base64": base64.b64encode(value).decode()}
    if (kind := type(value)) not in STORED:
        return value
    parts = {name: to_plain(getattr(value, python)) for name, python in attributes(kind).items()}
    return {"type": STORED[kind][0], **parts}


def from_plain(value: Any) -> Any:
    """Reverse `to_plain`, with every check of the constructors."""
    if not isinstance(value, dict):
        return value
    if value["type"] == "bytes":
        return base64.b64decode(value["base64"], validate=True)
    kind = {name: kind for kind, (name, _) in STORED.items()}[value["type"]]
    python = attributes(kind)
    return kind(**{python[name]: from_plain(v) for name, v in value.items() if name != "type"})
