import itertools
import math
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import gammaln, xlogy
from support import FAMILIES, blocks_of, least_deviance, matrix_table, mixed_table, respond

import ssdstats as ssd
from ssdstats.numerics import branch_and_bound
from ssdstats.numerics.newton import maximize
from ssdstats.numerics.regression import evaluate, information
from ssdstats.numerics.removals import Removals


def criterion_of(blocks, y, family, criterion, pool, free):
    x = np.column_stack(
        [np.empty((y.size, 0)), *(column for block in blocks for column in block.values())]
    )
    deviance, n = least_deviance(x, y, family), y.size
    if family == "gaussian":
        deviance = n * (math.log(2 * math.pi * deviance / n) + 1)
    elif family == "poisson":
        deviance -= 2 * np.sum(xlogy(y, y) - y - gammaln(y + 1))
    size = x.shape[1] + 1 + (family == "gaussian")
    return (
        deviance
        + size * (2 if criterion == "aic" else math.log(n))
        + 2 * math.log(math.comb(pool, free)) * (criterion == "ebic")
    )


def enumerate_models(data, family, criterion, keep=(), max_size=99):
    terms = [name for name in data.columns if name != "y" and name not in keep]
    blocks, y = (
        dict(zip([*keep, *terms], blocks_of(data, [*keep, *terms]), strict=True)),
        data["y"].to_numpy(),
    )
    return {
        frozenset((*keep, *chosen)): criterion_of(
            [blocks[t] for t in (*keep, *chosen)], y, family, criterion, len(terms), size
        )
        for size in range(min(len(terms), max_size) + 1)
        for chosen in itertools.combinations(terms, size)
    }


def awkward(seed, family):
    rng = np.random.default_rng(seed)
    n, kind = int(rng.integers(25, 120)), seed % 5
    x = rng.normal(size=(n, 7)) + rng.uniform(0, 2) * rng.normal(size=(n, 1))
    x[:, 5] = np.arange(n) % 3 == 0
    y = respond(
        x @ (rng.normal(size=7) * (rng.random(7) < 0.5)) * (4 if kind == 4 else 1), family, rng
    )
    y[:2] = (0, 1) if family != "gaussian" else y[:2]
    if kind == 1:
        x[:, 3], x[:, 4] = x[:, 0] - x[:, 1], -2 * x[:, 2]
    if kind == 2:
        x[:, 4] = (y == y.min()) & (np.arange(n) < 12) | (np.arange(n) == y.argmin())
    data = matrix_table(x, y)
    if kind == 3:
        data = data.with_columns(
            x1=pl.Series(np.array(list("abcd"))[np.argsort(x[:, 0]).argsort() * 4 // n]),
            x7=pl.Series(rng.permutation(np.resize(list("pqr"), n))),
        )
    return data


@pytest.mark.parametrize("batch", range(2))
def test_equal_to_enumeration(batch, monkeypatch):
    if batch % 2:  # Batches so short that nodes pass through the queue and the workers.
        monkeypatch.setattr(branch_and_bound, "_BATCH", 1.0)
    for seed in range(36 * batch, 36 * batch + 36):  # every family, criterion and limit together
        family, criterion = FAMILIES[seed % 3], ["aic", "bic", "ebic"][seed // 3 % 3]
        data, limits = awkward(seed, family), [{}, {}, {"keep": ["x2"]}, {"max_size": 2}][seed % 4]
        options = limits | ({"dispersion": 1} if family == "poisson" else {})
        fit = ssd.best_subset("y ~ .", data, family=family, criterion=criterion, top=6, **options)
        everything = enumerate_models(data, family, criterion, **limits)
        assert fit.models["criterion"].to_list() == approx(
            sorted(everything.values())[:6], abs=1e-5
        ), seed
        for terms, value in fit.models.select("terms", "criterion").rows():
            assert everything[frozenset(terms)] == approx(value, abs=1e-5), seed
        assert fit.glance().select("optimal", "gap").row(0) == (True, 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tree_alone_finds_the_optimum(family, monkeypatch):
    """Without the local search that usually seeds it."""
    monkeypatch.setattr(branch_and_bound._Tree, "walk", lambda *_: None)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(90, 10)) + 2 * rng.normal(size=(90, 1))
    data = matrix_table(x, respond(x[:, :4] @ [1, -1, 0.5, -0.5], family, rng))
    expected = sorted(enumerate_models(data, family, "aic").values())[:10]
    fit = ssd.best_subset("y ~ .", data, family=family, criterion="aic", top=10)
    assert fit.models["criterion"].to_list() == approx(expected, abs=1e-6)
    assert fit.glance()["nodes"].item() < 2047  # the whole tree


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_a_supersaturated_design(family):
    data = ssd.Scenario("cyclic_8x14", {"x2": 3, "x9": -2}, family=family).generate(1)
    fit = ssd.best_subset("y ~ .", data, family=family, criterion="bic", max_size=3)
    assert fit.models["criterion"].to_list() == approx(
        sorted(enumerate_models(data, family, "bic", max_size=3).values())[:5], abs=1e-5
    )


def test_interactions_need_their_parents():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 4))
    data = matrix_table(x, 2 * x[:, 0] * x[:, 1] + rng.normal(size=80))
    assert ssd.best_subset("y ~ .^2", data, family="gaussian", heredity=False).selected == (
        "x1:x2",
    )
    models = ssd.best_subset("y ~ .^2", data, family="gaussian", top=2000).models
    assert models["terms"][0].to_list() == ["x1", "x2", "x1:x2"]
    assert models.height == sum(math.comb(4, k) * 2 ** math.comb(k, 2) for k in range(5))
    assert models["weight"].sum() == approx(1)


def test_a_search_cut_short_reports_a_true_gap(trauma):
    formula = "death ~ " + " + ".join(trauma.columns[1:46])
    with pytest.warns(ssd.SsdWarning, match="cut short"):
        short = ssd.best_subset(formula, trauma, time_limit=1e-3).glance().row(0, named=True)
    best = ssd.best_subset(formula, trauma, top=1).glance().row(0, named=True)
    assert best["optimal"] and not short["optimal"]
    assert short["bic"] - short["gap"] <= best["bic"] <= short["bic"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_ends_the_search():
    script = (
        "import ssdstats as ssd; data = ssd.load_trauma(); ssd.best_subset('death ~ dw + copd', "
        "data); print(flush=True);ssd.best_subset('death ~ .', data, criterion='aic', "
        "time_limit=None)"
    )
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    with subprocess.Popen(
        [sys.executable, "-c", restore + script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize("seed", [0, 3, 5, 8, 10, 13])
def test_stepwise_takes_the_best_step(direction, seed):
    family = FAMILIES[seed % 3]
    data = awkward(seed, family)
    everything = enumerate_models(data, family, "aic")
    model = max(everything, key=len) if direction == "backward" else frozenset()
    allowed = {"forward": [1], "backward": [-1], "both": [1, -1]}[direction]
    while True:
        near = [
            other
            for other in everything
            if len(other ^ model) == 1 and len(other) - len(model) in allowed
        ]
        best = min([model, *near], key=everything.get)
        if best == model:
            break
        model = best
    fit = ssd.stepwise("y ~ .", data, family=family, direction=direction, criterion="aic")
    assert set(fit.selected) == model
    assert fit.steps["criterion"][-1] == approx(everything[model], abs=1e-5)


def test_compare_uses_the_same_rows():
    data = mixed_table(0).with_columns(pl.when(pl.int_range(150) >= 10).then("b"))
    both = ssd.compare(
        small=ssd.glm("y ~ a", data),
        large=ssd.glm("y ~ a + b", data),
        screen=ssd.su_screen("y ~ .", data),
    )
    assert both.models["n"].to_list() == [140] * 3
    assert both.models["aic"][0] == approx(ssd.glm("y ~ a", data[10:]).glance()["aic"].item())
    assert both.selected == ("a",)
    with pytest.raises(ssd.SsdError, match="same rows"):
        ssd.compare(ssd.glm("y ~ a", data), ssd.glm("y ~ a", data, event=0))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(8))
def test_bounds_on_the_loss_without_a_column(family, seed):
    """They hold on skewed and rare columns, and are near enough to rule strong terms out."""
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [rng.normal(size=(400, 3)), rng.exponential(size=(400, 2)), rng.random((400, 2)) < 0.04]
    )
    y = respond(x @ [1, 0.1, 0, -0.5, 0, 1.5, 0], family, rng)
    problem = ssd.glm("y ~ .", matrix_table(x, y), family=family).frame.basis.problem
    columns = np.arange(8)
    beta = maximize(problem, columns, tolerance=1e-4).beta
    at = evaluate(problem, columns, beta)
    hessian = information(problem, columns, at.variance)
    floors = Removals(problem).least_losses(columns, beta, at, hessian)[1:]
    losses = np.array([maximize(problem, np.delete(columns, j)).loss for j in columns[1:]])
    assert (floors <= losses + 1e-9).all()
    assert floors[0] - at.loss > (losses[0] - at.loss) / 8
