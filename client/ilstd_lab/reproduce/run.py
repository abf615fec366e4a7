"""From a choice of experiments to files on disk."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401 - `solve` would otherwise load it while being timed.
from threadpoolctl import threadpool_limits

from ilstd import Error, InvalidInput
from ilstd.extras import require
from ilstd_core.warmup import warm_up
from ilstd_lab import terminal
from ilstd_lab.reproduce import drawing, summary
from ilstd_lab.reproduce.claims import Claim
from ilstd_lab.reproduce.experiments import EXPERIMENTS
from ilstd_lab.reproduce.measuring import Scale
from ilstd_lab.reproduce.search import Search
from ilstd_lab.reproduce.study import Study


def run(names: Sequence[str], scale: Scale, out: Path, *, grid: bool, jobs: int) -> dict[str, Any]:
    """Run the named experiments, or all, and return the summary. It is saved after each."""
    if unknown := [name for name in names if name not in EXPERIMENTS]:
        raise InvalidInput(f"no experiment is called {unknown[0]!r}; try {', '.join(EXPERIMENTS)}")
    require("matplotlib")
    out.mkdir(parents=True, exist_ok=True)
    began, claims, files = time.monotonic(), [], []
    with _workers(jobs) as pool, terminal.progress() as bars:
        bar = bars.add_task("Compiling", total=None)
        warm_up()  # Once here, so that the workers find the kernels in the cache.

        def map_runs(job: Callable[[int], Any], runs: range) -> list[Any]:
            bars.reset(bar, description="Runs")
            return list(bars.track(pool.map(job, runs), len(runs), task_id=bar))

        study = Study(scale, map_runs)
        reports = {name: EXPERIMENTS[name](study) for name in names or EXPERIMENTS}
        if grid:
            search = Search(study)
            study.tune, reports["grid"] = search.best, search.report()
        for name, report in bars.track(reports.items(), description="Experiments"):
            for each in report:
                if isinstance(each, Claim):
                    claims.append({"experiment": name, **asdict(each), "verdict": each.verdict})
                else:
                    files += drawing.save(each, out)
            result = summary.build(study, claims, files, grid, time.monotonic() - began)
            summary.save(result, out)
    return result


@contextmanager
def _workers(jobs: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _prepare)
    try:
        yield pool
    except BrokenProcessPool:
        raise Error("a worker process was killed; if memory is short, lower --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker with no traceback.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threadpool_limits(1)  # Idle threads of BLAS spin, which would count as CPU time.
    warm_up()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
