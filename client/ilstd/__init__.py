"""Streaming policy evaluation with iLSTD(λ).

`connect` reaches a server, and `Evaluator` is the same learner in this process.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ilstd.client import Client, connect
from ilstd.interface.queries import compare
from ilstd.session import Session
from ilstd.writer import Writer
from ilstd_core.data.actions import Continuous
from ilstd_core.data.features import sparse
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.errors import (
    AccessDenied,
    AlreadyExists,
    Damaged,
    Diverged,
    Error,
    InvalidInput,
    LimitExceeded,
    NewerFormat,
    NotFound,
    ServerTooOld,
    StorageFailed,
    Unavailable,
    WriterLost,
    WrongShard,
)
from ilstd_core.estimates import Caveat, Estimate
from ilstd_core.forecasts import Forecast
from ilstd_core.limits import Limits
from ilstd_core.methods import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.settings import Settings
from ilstd_core.stats import Stats
from ilstd_proto.sessions import SessionInfo

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator
    from ilstd.exporting import export
    from ilstd.offline import Improvement, Ranking, Verdict, evaluate, improve, rank

__all__ = [
    "ILSTD",
    "LSTD",
    "TD",
    "AccessDenied",
    "AlreadyExists",
    "Auto",
    "Boltzmann",
    "Caveat",
    "Client",
    "Continuous",
    "Damaged",
    "Diverged",
    "EpsilonGreedy",
    "Error",
    "Estimate",
    "Evaluator",
    "Forecast",
    "Improvement",
    "InvalidInput",
    "LimitExceeded",
    "Limits",
    "NewerFormat",
    "NotFound",
    "Ranking",
    "Schedule",
    "ServerTooOld",
    "Session",
    "SessionInfo",
    "Settings",
    "Stats",
    "StorageFailed",
    "Tiles",
    "Unavailable",
    "Verdict",
    "Writer",
    "WriterLost",
    "WrongShard",
    "compare",
    "connect",
    "evaluate",
    "export",
    "improve",
    "rank",
    "sparse",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that an agent that only streams needs neither numba nor Gymnasium.
    if name == "Evaluator":
        return importlib.import_module("ilstd.evaluator").Evaluator
    if name == "export":
        return importlib.import_module("ilstd.exporting").export
    if name in ("Improvement", "Ranking", "Verdict", "evaluate", "improve", "rank"):
        return getattr(importlib.import_module("ilstd.offline"), name)
    if name in ("aio", "gym", "logs", "simulators"):
        return importlib.import_module(f"ilstd.{name}")
    raise AttributeError(f"module 'ilstd' has no attribute {name!r}")
