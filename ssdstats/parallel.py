"""The one parallel map, with seeds that do not depend on the workers, and progress bars."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
lazy import joblib
lazy from threadpoolctl import OpenBLASController, ThreadpoolController
lazy from tqdm.auto import tqdm

from ssdstats.errors import SsdError, check_choice, check_count
from ssdstats.forking import before_using_polars

Seed = int | np.random.Generator | np.random.SeedSequence | None

QUIET_SECONDS = 2  # before any progress is shown


class _OneBlasThread:
    """Holds BLAS to one thread. More would fight the workers, and crawl on a busy machine."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.usual_threads = [library.num_threads for library in _blas_libraries()]
                _set_blas_threads([1] * len(self.usual_threads))
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                _set_blas_threads(self.usual_threads)


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (Its BLAS must be loaded to be found.)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(counts: Sequence[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()  # Or no other thread could ever set them.


ONE_BLAS_THREAD = _OneBlasThread()


def someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _call[Outcome](task: Callable[[], Outcome]) -> Outcome:
    with ONE_BLAS_THREAD:
        return task()


def _in_parallel[Outcome](
    tasks: Sequence[Callable[[], Outcome]], workers: int, shared_memory: bool
) -> Iterator[Outcome]:
    needs = {"prefer": "threads", "require": "sharedmem" if shared_memory else None}
    backend = joblib.parallel.get_active_backend(**needs)[0]
    if not backend.supports_return_generator:
        raise SsdError(
            f"joblib's {type(backend).__name__} cannot run these analyses. Use the backend 'loky', "
            "'threading' or 'dask'."
        )
    # In one pickle, arrays arrive writable; read-only ones would recompile kernels.
    sealed = (joblib.wrap_non_picklable_objects(task, keep_wrapper=False) for task in tasks)
    pool = joblib.Parallel(workers, return_as="generator", **needs)
    return pool(map(joblib.delayed(_call), sealed))


@dataclass(frozen=True)
class Run:
    """How an analysis is carried out. Only the seed can change its result."""

    seed: Seed = None
    n_jobs: int | None = None
    progress: bool = True
    abandoned: list[bool] = field(default_factory=list)  # not empty once its map has ended

    def __post_init__(self) -> None:
        if not isinstance(self.seed, np.random.Generator | np.random.SeedSequence | None):
            check_count("seed", self.seed, 0, 2**128)
        if self.n_jobs is not None:
            check_count("n_jobs", self.n_jobs, -1024, 1024)
        if self.n_jobs == 0:
            raise SsdError("n_jobs must not be 0; use -1 for every core.")
        check_choice("progress", self.progress, (True, False))
        before_using_polars()  # Every analysis makes a Run first.

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def workers(self) -> int:
        """`n_jobs`, or else what `joblib.parallel_config` says, or else every core."""
        if self.n_jobs is not None and self.n_jobs > 0:
            return int(self.n_jobs)
        return joblib.effective_n_jobs(self.n_jobs or joblib.parallel.get_active_backend()[1] or -1)

    def check_interrupt(self) -> None:
        """Ctrl-C reaches the main thread only, so a long task in a worker asks now and then."""
        if self.abandoned:
            raise KeyboardInterrupt

    @contextmanager
    def bar(self, label: str, total: float | None, **style: Any) -> Iterator[Callable[..., object]]:
        """Yield a function that advances a bar, shown after two seconds if someone is watching."""
        if not (self.progress and someone_is_watching()):
            yield lambda amount: self.check_interrupt()
            return
        with tqdm(total=total, desc=label, delay=QUIET_SECONDS, leave=False, **style) as bar:
            yield bar.update

    def map[Item, Outcome](
        self,
        function: Callable[[Item, Run], Outcome],
        items: Sequence[Item],
        label: str,
        shared_memory: bool = False,
    ) -> list[Outcome]:
        """Call `function(item, run)` for each item; every run has its own seed and one worker."""
        seeds = np.random.SeedSequence(self.rng.integers(2**63, size=2)).spawn(len(items))
        abandoned: list[bool] = []
        runs = (
            Run(seed, 1, False, self.abandoned if self.workers == 1 else abandoned)
            for seed in seeds
        )
        tasks = [partial(function, item, run) for item, run in zip(items, runs, strict=True)]
        outcomes: Iterator[Outcome] = map(_call, tasks)
        finished = []
        with ONE_BLAS_THREAD, self.bar(label, len(items)) as advance:
            if len(items) > 1 and self.workers > 1:
                outcomes = _in_parallel(tasks, self.workers, shared_memory)
            try:
                for outcome in outcomes:
                    finished.append(outcome)
                    advance(1)
            finally:
                abandoned.append(True)
        return finished
