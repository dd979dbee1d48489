"""Threads, clusters, read-only installs, imports and progress bars."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from support import ANALYSES, figures, mixed_table, python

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


def test_importing_loads_no_heavy_library():
    loaded = python("import sys, ssdstats; print(*sys.modules)").stdout.split()
    assert not {"numpy", "polars", "numba", "scipy", "matplotlib", "pandas"} & set(loaded)


FORKED = """
import multiprocessing, polars as pl, ssdstats as ssd
data = {{"x": ["a", "b"] * 2000, "y": [0, 1, 1, 1] * 1000}}
def task(source):
    return eval(source)
{before}
for source in {tasks}:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.map_async(task, [source]).get(60))
        except ssd.SsdError as error:
            print(error)
"""
FIT = "ssd.glm('y ~ x', data).selected"
AFTER_A_FIT = [
    FIT,
    "ssd.load_trauma().height",
    "ssd.su_screen('y ~ x', pl.LazyFrame(data)).selected",
    "ssd.validate(fit).selected",
]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(
    "before, tasks, answer",
    [
        ("", [FIT], "[('x',)]"),
        ("pl.read_csv(b'a\\n1')", [FIT], "get_context('spawn')"),
        ("fit = ssd.glm('y ~ x', data)", AFTER_A_FIT, "get_context('spawn')"),
    ],
)
def test_a_forked_worker_works_or_names_the_way_out(before, tasks, answer):
    """Each task gets a worker of its own."""
    lines = python(FORKED.format(before=before, tasks=tasks)).stdout.splitlines()
    assert [answer in line for line in lines] == [True] * len(tasks), lines


def test_the_multiprocessing_backend_names_the_way_out():
    fit = ssd.glm("y ~ a", mixed_table(0))
    with (
        joblib.parallel_config(backend="multiprocessing"),
        pytest.raises(ssd.SsdError, match="loky"),
    ):
        ssd.validate(fit, replicates=4, n_jobs=2)


@pytest.mark.parametrize("terminal, progress", [(True, True), (True, False), (False, True)])
def test_a_bar_shows_only_in_a_terminal(monkeypatch, terminal, progress):
    fit, screen = ssd.glm("y ~ a", mixed_table(0)), io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("ssdstats.parallel.QUIET_SECONDS", 0)
    ssd.validate(fit, replicates=2, progress=progress)
    assert ("Validation" in screen.getvalue()) == (terminal and progress)


def test_a_fit_loads_no_library_that_it_does_not_use():
    fit = "import sys, ssdstats as ssd; ssd.penalized('death ~ .', ssd.load_trauma()).summary()"
    loaded = python(f"{fit}; print(*sys.modules)").stdout.split()
    assert not {"matplotlib", "statsmodels", "pandas", "scipy.stats"} & set(loaded)


def test_a_users_function_may_have_annotations_that_only_a_type_checker_can_read():
    def first(formula: Unimported, data: Unimported):  # noqa: F821
        return ["x1"]

    scenario = ssd.Scenario("cyclic_8x14", {"x1": 1})
    assert ssd.simulate(scenario, first, 5, seed=1).tidy()["power"].item() == 1
