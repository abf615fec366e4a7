"""The groups of benchmarks, and running them."""

import importlib
import os
import platform
from enum import StrEnum
from pathlib import Path
from typing import Any

from ilstd_lab import terminal
from ilstd_lab.bench.figures import Figure, Scope


class Group(StrEnum):
    """Each is a module of `ilstd_lab.bench` with a function `measure`."""

    ACCURACY = "accuracy"
    OBSERVATIONS = "observations"
    STREAMS = "streams"
    INTERVALS = "intervals"
    RANGES = "ranges"
    ACTIONS = "actions"
    KERNEL = "kernel"
    STEPS = "steps"
    SERVICE = "service"
    CROWDS = "crowds"
    ISOLATION = "isolation"
    ENDURANCE = "endurance"


def machine() -> dict[str, Any]:
    """What the figures were measured on."""
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }


def measure(group: Group, scope: Scope) -> list[Figure]:
    """Run one group, showing its progress."""
    importlib.import_module("ilstd_core.warmup").warm_up()
    figures = []
    with terminal.progress() as progress:
        task = progress.add_task(group.value, total=None)
        for figure in importlib.import_module(f"ilstd_lab.bench.{group.value}").measure(scope):
            figures.append(figure)
            progress.update(task, description=f"{group.value}: {len(figures)} measured")
    return figures


def draw(scope: Scope) -> Path:
    """Plot error against CPU time, and return the picture's path."""
    path = scope.directory / "error-by-cpu-time.png"
    importlib.import_module("ilstd_lab.bench.curves").draw(scope, path)
    return path
