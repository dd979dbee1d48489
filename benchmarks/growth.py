"""Every public call at ten times the rows and ten times the columns, and how it takes Ctrl-C.

A timer signal goes off throughout. The longest wait for its handler is how long Ctrl-C could be
ignored. That needs Linux or macOS.
"""

import os
import signal
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import pyplot

import ssdstats as ssd
from benchmarks.calls import FITS, SCREENS
from benchmarks.common import correlated, duration, report, seconds

SEED = int(os.environ.get("SEED", 1))
ROWS, COLUMNS = 5000, 20
SHAPES = ((ROWS, COLUMNS), (10 * ROWS, COLUMNS), (ROWS, 10 * COLUMNS))
SCRATCH = tempfile.TemporaryDirectory()
TICK = 0.02  # seconds


@contextmanager
def heartbeats():
    beats = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: beats.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    try:
        yield beats
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        beats.append(time.perf_counter())


def saved_and_loaded(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(f"{folder}/model.json")
        return ssd.load_model(f"{folder}/model.json")


def analyses(rows, columns):
    data = correlated(rows, columns, SEED)
    fit = ssd.penalized("y ~ .", data)
    full = ssd.glm("y ~ .", data)
    by_centre = ssd.glm("y ~ . - centre", data.with_columns(centre=pl.int_range(rows) % 8))
    calls = {screen.__name__: partial(screen, "y ~ .", data) for screen in SCREENS}
    calls |= {name: partial(call, "y ~ .", data) for name, call in FITS.items()}
    return calls | {
        "dantzig": partial(ssd.dantzig, "x1 ~ .", data, family="gaussian"),
        "ridge": partial(ssd.penalized, "y ~ .", data, penalty="ridge", seed=1),
        "Firth, tidy": lambda: ssd.glm("y ~ .", data, firth=True).tidy(),
        "lasso, path table": lambda: ssd.penalized("y ~ .", data, penalty="lasso").path,
        "validate": partial(ssd.validate, fit, seed=1),
        "infer": partial(ssd.infer, fit, seed=1),
        "infer, by splitting": partial(ssd.infer, fit, method="split", seed=1),
        "compare": partial(ssd.compare, scad=fit, full=full),
        "draw_plans": partial(ssd.draw_plans, "y", data, runs=40, seed=1),
        "validate, new rows": partial(ssd.validate, fit, data),
        "validate, by centre": partial(ssd.validate, by_centre, folds="centre"),
        "effect": partial(full.effect, "x1"),
        "effect, plot": lambda: pyplot.close(full.plot("effect", term="x1").figure),
        "augment, intervals": partial(full.augment, data, interval=True),
        "summary, to_docx": lambda: full.summary().to_docx(Path(SCRATCH.name, "paper.docx")),
        "predict": partial(fit.predict, data),
        "save, load_model": partial(saved_and_loaded, fit),
    }


def experiments(runs, factors):
    design = ssd.make_design(runs, factors, seed=SEED)
    three_levels = {f"x{j}": range(3) for j in range(factors)}
    both_high = (pl.col("x1") > 0) & (pl.col("x2") > 0)
    scenario = ssd.Scenario(design, active=3, size=2)
    result = ssd.bayes_screen("y ~ .", scenario.generate(SEED), seed=1)
    return {
        "make_design": partial(ssd.make_design, runs, factors, seed=SEED),
        "make_design, three levels": partial(ssd.make_design, runs, three_levels, seed=SEED),
        "make_design, blocks": partial(ssd.make_design, runs, factors, blocks=2, forbid=both_high),
        "make_design, bayes_d": partial(ssd.make_design, runs, factors, criterion="bayes_d"),
        "evaluate_design": partial(ssd.evaluate_design, design.data),
        "run_sheet": design.run_sheet,
        "Scenario, generate": lambda: ssd.Scenario(design, active=3, size=2).generate(SEED),
        "simulate": partial(ssd.simulate, scenario, "su", seed=1),
        "follow_up": partial(ssd.follow_up, result, 4, seed=1),
    }


def measured(tables):
    """Rows of the report, from the calls on the small, the tall and the wide input."""
    for name, small in tables[0].items():
        small()
        with heartbeats() as beats:
            base, tall, wide = (seconds(calls[name], 0.3, warm=False) for calls in tables)
        wait = np.diff(beats).max()
        yield name, duration(base), f"{tall / base:.1f}", f"{wide / base:.1f}", duration(wait)


def data_calls():
    return measured([analyses(*shape) for shape in SHAPES])


def design_calls():
    return measured([experiments(*shape) for shape in ((16, 30), (160, 30), (16, 300))])


def run_size_calls():
    """It is given no rows, so its effects shrink until the answer has about ten times the runs."""
    calls = (
        partial(ssd.runs_needed, factors, active=3, size=size)
        for factors, size in ((8, 2), (8, 0.5), (80, 2))
    )
    return measured([{"runs_needed": call} for call in calls])


def calls_without_a_table():
    """Of these, only `make_trauma` has a size, which is its rows."""
    small, tall = (seconds(partial(ssd.make_trauma, rows, seed=SEED)) for rows in (ROWS, 10 * ROWS))
    yield "make_trauma", duration(small), f"{tall / small:.1f}", "", ""
    calls = {
        "load_trauma": ssd.load_trauma,
        "trauma_codebook": ssd.trauma_codebook,
        "list_designs": ssd.list_designs,
        "load_design": partial(ssd.load_design, "cyclic_22x42"),
        "paper_scenarios": ssd.paper_scenarios,
        "paper_error_rates": ssd.paper_error_rates,
        "selector": partial(ssd.selector, "scad"),
    }
    for name, call in calls.items():
        yield name, duration(seconds(call, 0.3)), "", "", ""


def refusals():
    tall, wide = correlated(200_000, 120, SEED), correlated(100, 25_000, SEED)
    coded = tall.select("y", code=pl.int_range(200_000) % 50_000)
    calls = {
        "too many cells, by .^3": partial(ssd.penalized, "y ~ .^3", tall),
        "too many cells, by levels": partial(ssd.penalized, "y ~ factor(code)", coded),
        "glm": partial(ssd.glm, "y ~ .", wide),
        "best_subset": partial(ssd.best_subset, "y ~ .", wide),
        "stepwise": partial(ssd.stepwise, "y ~ .", wide),
        "bayes_screen": partial(ssd.bayes_screen, "y ~ .", wide),
        "dantzig": partial(ssd.dantzig, "x1 ~ .", wide, family="gaussian"),
        "make_design": partial(ssd.make_design, 300, 2000),
    }
    for name, call in calls.items():
        start = time.perf_counter()
        try:
            call()
        except ssd.SsdError:
            yield f"Refusal: {name}", duration(time.perf_counter() - start), "", "", ""
        else:
            raise AssertionError(f"{name} was not refused.")


if __name__ == "__main__":
    headers = ["Call", "Time", "10 x rows", "10 x columns", "Longest wait for Ctrl-C"]
    report([data_calls, design_calls, run_size_calls, calls_without_a_table, refusals], headers)
