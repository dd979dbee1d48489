"""Calls that take long show that they are alive, and stop when told to."""

import io
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import noise
from threadpoolctl import threadpool_info

import ssdstats as ssd
from ssdstats import public
from ssdstats.kernels import path, subset
from ssdstats.parallel import Run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("progress", [True, False])
def test_a_clock_runs_through_a_slow_step(progress, monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr(public, "QUIET_SECONDS", 0.01)
    threads = threading.active_count()
    data = noise(0, 60, 3)
    fit = ssd.glm("y ~ .", data, progress=progress)
    monkeypatch.setattr(type(fit), "_figures", lambda self: time.sleep(0.7) or {"n": 1})
    fit.glance()
    assert ("glance: " in terminal.getvalue()) == progress
    assert threading.active_count() <= threads + 1  # tqdm keeps a monitor.


def test_blas_has_one_thread_within_a_call_and_its_own_after():
    def threads():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    ssd.glm("y ~ .", noise(0, 60, 3))
    before = threads()
    assert public.public(threads)() == {1}
    with ThreadPoolExecutor(1) as other:  # threadpoolctl obeys only the first thread, until told.
        assert other.submit(public.public(threads)).result() == {1}
    assert threads() == before


def test_a_worker_gives_up_a_profile_that_has_been_abandoned(monkeypatch):
    def abandoning(self, function, items, label):
        return [function(items[0], Run(abandoned=[True]))]

    fit = ssd.glm("y ~ .", noise(0, 60, 3), firth=True)
    monkeypatch.setattr(Run, "map", abandoning)
    with pytest.raises(KeyboardInterrupt):
        fit.tidy()


class Stop(BaseException):
    pass


def stop(*_):
    raise Stop


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_stops_the_path_solver_midway(monkeypatch):
    ssd.penalized("y ~ .", noise(0, 60, 3))
    data = noise(1, 200_000, 110, beta=[1, 1])
    traces = []

    def interrupted(*arguments):
        traces.append(arguments[-1])
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        return path.descend(*arguments)

    monkeypatch.setattr("ssdstats.numerics.path.descend", interrupted)
    previous = signal.signal(signal.SIGALRM, stop)
    try:
        with pytest.raises(Stop):
            ssd.penalized("y ~ .", data, penalty="lasso")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert traces[0].loss.size > 5 and traces[0].loss[-1] == 0  # It never got that far.


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_signals_are_handled_within_a_batch_of_the_subset_search(monkeypatch, trauma):
    ssd.best_subset("death ~ dw + copd", trauma)
    handled = []

    def long_batch(*arguments):
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        subset.explore(*arguments[:-1], 2e9)
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise Stop

    monkeypatch.setattr("ssdstats.numerics.branch_and_bound.explore", long_batch)
    previous = signal.signal(signal.SIGALRM, lambda *_: handled.append(True))
    try:
        with pytest.raises(Stop):
            ssd.best_subset("death ~ .", trauma, criterion="aic")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert len(handled) > 10  # Signals that wait are merged into one.
