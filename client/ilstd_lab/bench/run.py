"""The groups of benchmarks, and running them."""

import importlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from platform import platform, python_version
from typing import Any

from ilstd_lab import terminal
from ilstd_lab.bench.measuring import Scope

_VERDICTS = {True: "met", False: "MISSED", None: ""}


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


def run(groups: Iterable[Group], scope: Scope, *, show: bool) -> dict[str, Any]:
    """Measure the groups. A figure is saved once it is known, and a group shown as it ends."""
    scope.directory.mkdir(parents=True, exist_ok=True)
    importlib.import_module("ilstd_core.warmup").warm_up()
    machine = {"platform": platform(), "cores": os.cpu_count(), "python": python_version()}
    result: dict[str, Any] = {"machine": machine, "quick": scope.quick, "figures": []}
    for group in dict.fromkeys(each.value for each in groups):
        began, rows = time.monotonic(), []
        with terminal.progress() as progress:
            figures = importlib.import_module(f"ilstd_lab.bench.{group}").measure(scope)
            for f in progress.track(figures, description=group):
                rows.append((f.measure, f.value, f.unit, f.target, _VERDICTS[f.met], f.detail))
                result["figures"].append({"group": group, **asdict(f), "met": f.met})
                result.setdefault("seconds", {})[group] = round(time.monotonic() - began, 1)
                (scope.directory / "bench.json").write_text(json.dumps(result, indent=2))
        if show:
            title = f"{group}, in {time.monotonic() - began:.0f} s"
            terminal.console.print(terminal.table([title, "value", "", "target", "", ""], rows))
    return result
