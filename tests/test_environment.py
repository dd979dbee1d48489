"""Threads, clusters, read-only installs, imports and progress bars."""

import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest
import tqdm.auto
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from support import ANALYSES, figures, mixed_table

import ssdstats as ssd


def test_calls_from_several_threads():
    data = mixed_table(0)
    calls = list(ANALYSES.values()) * 2
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda analysis: figures(analysis("y ~ .", data)), calls))
    assert together == [figures(analysis("y ~ .", data)) for analysis in calls]


def repeated_work(**options):
    data = mixed_table(0)
    fit, scenario = ssd.penalized("y ~ .", data), ssd.Scenario("cyclic_12x22", active=2, size=3)
    return [
        ssd.validate(fit, replicates=6, seed=1, **options).tidy(),
        ssd.infer(fit, replicates=4, seed=1, **options).tidy(),
        ssd.stability_select("y ~ .", data, replicates=3, seed=1, **options).tidy(),
        ssd.bayes_screen("y ~ .", mixed_table(0, 900), draws=20, seed=1, **options).tidy(),
        ssd.simulate(scenario, ["su", "bayes"], 40, seed=1, **options).tidy(),
    ]


def test_one_worker_two_workers_and_dask_agree():
    serial, threaded = repeated_work(n_jobs=1), repeated_work(n_jobs=2)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        remote = repeated_work()
        assert all(client.run(lambda: "ssdstats.kernels.path" in sys.modules).values())
    for one, two, dask in zip(serial, threaded, remote, strict=True):
        assert_frame_equal(one, two, check_exact=True)
        # Which compiled copy of a shared routine a process uses depends on what it loaded
        # first, and the copies may order a sum differently.
        assert_frame_equal(one, dask, rel_tol=1e-11, abs_tol=1e-13)


def python(script, **options):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, **options
    )


def test_importing_loads_no_heavy_library():
    loaded = python("import sys, ssdstats; print(*sys.modules)").stdout.split()
    assert not {"numpy", "polars", "numba", "scipy", "matplotlib", "formulaic"} & set(loaded)


def test_nowhere_to_write_a_cache(tmp_path):
    shutil.copytree(
        Path(ssd.__file__).parent,
        tmp_path / "ssdstats",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file where each cache folder should be stops root too, which permissions would not.
    blocked = tmp_path / "ssdstats" / "kernels" / "__pycache__"
    blocked.touch()
    environment = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)
    )
    script = (
        "import ssdstats as s; print(s.__file__, s.su_screen('y ~ x', {'x': [0, 1] * 9, 'y': [0, "
        "1] * 9}).selected)"
    )
    run = python(script, cwd=tmp_path, env=environment)
    assert (
        run.stdout == f"{tmp_path / 'ssdstats' / '__init__.py'} ('x',)\n"
        and "compiling" in run.stderr
    )


@pytest.mark.parametrize("terminal, progress", [(True, True), (True, False), (False, True)])
def test_a_bar_shows_only_in_a_terminal(monkeypatch, terminal, progress):
    fit, screen, usual = ssd.glm("y ~ a", mixed_table(0)), io.StringIO(), tqdm.auto.tqdm
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda **options: usual(**options | {"delay": 0}))
    ssd.validate(fit, replicates=2, progress=progress)
    assert ("Validation" in screen.getvalue()) == (terminal and progress)
