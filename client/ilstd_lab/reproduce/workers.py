"""Spreading runs over processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 - `solve` would otherwise load it while being timed.
from rich.progress import Progress

from ilstd import Error
from ilstd_core.data.features import Floats
from ilstd_core.warmup import warm_up
from ilstd_lab.reproduce.domains import Domain
from ilstd_lab.reproduce.drivers import Driver
from ilstd_lab.reproduce.measuring import Run
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.scoring import Scorer
from ilstd_lab.reproduce.trials import Trial

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

Task = TypeVar("Task")
Answer = TypeVar("Answer")


class Workers:
    """Runs tasks in a pool, showing progress. Get one from `started`."""

    def __init__(self, pool: ProcessPoolExecutor, progress: Progress) -> None:
        self._pool, self._progress = pool, progress
        self._scorers: dict[Domain, Scorer] = {}

    def map(self, title: str, job: Callable[[Task], Answer], tasks: Sequence[Task]) -> list[Answer]:
        """The answers, in the order of the tasks."""
        answers = self._pool.map(job, tasks)
        return list(self._progress.track(answers, len(tasks), description=title))

    def measure(
        self, title: str, scored: Iterable[Trial], timed: Iterable[Trial], scale: Scale
    ) -> Results:
        """Run each distinct trial once on each of the scale's trajectories."""
        scored, timed = list(dict.fromkeys(scored)), list(dict.fromkeys(timed))
        domains = list(dict.fromkeys(trial.domain for trial in scored + timed))
        if new := [domain for domain in domains if domain not in self._scorers]:
            build = partial(Scorer.of, loss_episodes=scale.loss_episodes)
            self._scorers.update(zip(new, self.map("True values", build, new), strict=True))
        runs = [
            Run(
                domain,
                number,
                scale,
                self._scorers[domain],
                [trial for trial in scored if trial.domain == domain],
                [trial for trial in timed if trial.domain == domain and number < scale.timed_runs],
            )
            for number in range(scale.runs)
            for domain in domains
        ]
        runs = [run for run in runs if run.scored or run.timed]
        return Results.of(scale, self.map(title, Run.measure, runs))

    def drive(self, driver: Driver, scale: Scale) -> Floats:
        """The length of each episode in each of a driver's runs."""
        seeds = [(scale.seed, number) for number in range(scale.runs)]
        return np.array(self.map(driver.name, driver.episode_lengths, seeds))


@contextmanager
def started(jobs: int, progress: Progress) -> Iterator[Workers]:
    """Start `jobs` processes of one BLAS thread each, which keeps all work on the timed thread."""
    compiling = progress.add_task("Compiling", total=None)
    warm_up()  # Once here, so that the workers find the kernels in the cache.
    progress.remove_task(compiling)
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _prepare)
    try:
        yield Workers(pool, progress)
    except BrokenProcessPool:
        raise Error("a worker process was killed; if memory is short, lower --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker with no traceback.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warm_up()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
