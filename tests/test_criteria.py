"""The default criterion, its cap on size, and the searches that use it."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import least_deviance, matrix_table, mixed_table, noise

import ssdstats as ssd

SELECTORS = [ssd.penalized, ssd.stepwise]


def adaptive_bic(x, y, family, rows, candidates):
    """As docs/methods.md gives it, for terms of one column."""
    k, deviance = x.shape[1], least_deviance(x, y, family)
    gamma = max(0, 1 - math.log(rows) / (2 * math.log(candidates)))
    information = y.mean() * (1 - y.mean())
    if family == "gaussian":
        deviance = rows * (math.log(2 * math.pi * deviance / rows) + 1) + math.log(rows)
        information = 1
    small_sample = 8 * k * (k + 2) / ((rows - k) * information)
    return (
        deviance + (k + 1) * math.log(rows) + gamma * (2 * k * math.log(candidates) + small_sample)
    )


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_the_default_criterion_against_enumeration(family, seed):
    data = noise(seed, 24, 8, [2, -1.5, 1], family)
    x, y = data.drop("y").to_numpy(), data["y"].to_numpy()
    values = [
        adaptive_bic(x[:, list(terms)], y, family, 24, 8)
        for size in range(9)
        for terms in itertools.combinations(range(8), size)
    ]
    fit = ssd.best_subset("y ~ .", data, family=family, top=12)
    assert fit.models["criterion"].to_list() == approx(sorted(values)[:12], abs=1e-5)
    assert fit.glance()["criterion"].item() == "auto"


@pytest.mark.parametrize("seed", range(4))
def test_bounds_hold_when_terms_differ_in_width(seed):
    data = mixed_table(seed, 22, "gaussian").with_columns(g=pl.Series(list("pqrs") * 6)[:22])
    everything = ssd.best_subset("y ~ .", data, family="gaussian", top=64, max_size=6).models
    best = ssd.best_subset("y ~ .", data, family="gaussian", top=2, max_size=6).models
    assert everything.height == 64 and best["terms"].equals(everything["terms"][:2])


def test_the_lasso_is_tuned_on_its_refits():
    data = noise(1, 100, 98, [1.5] * 3)
    fit, y = ssd.penalized("y ~ .", data, penalty="lasso"), data["y"].to_numpy()
    assert fit.selected == ("x1", "x2", "x3")
    assert fit.path["auto"].min() == approx(
        adaptive_bic(data.select(fit.selected).to_numpy(), y, "binomial", 100, 98), abs=1e-5
    )


@pytest.mark.parametrize("analysis, option", [(ssd.penalized, "tune"), (ssd.stepwise, "criterion")])
def test_with_ample_rows_the_default_is_bic(trauma, analysis, option):
    default, bic = analysis("death ~ .", trauma), analysis("death ~ .", trauma, **{option: "bic"})
    assert default.glance()[option].item() == "bic" and default.coef == approx(bic.coef)


@pytest.mark.parametrize("analysis", SELECTORS)
@pytest.mark.parametrize(
    "n, p, family", [(100, 98, "gaussian"), (100, 101, "gaussian"), (200, 100, "binomial")]
)
def test_no_cliff_where_the_columns_pass_the_rows(analysis, n, p, family):
    fits = [analysis("y ~ .", noise(s, n, p, [1.5] * 3, family), family=family) for s in range(10)]
    assert all({"x1", "x2", "x3"} <= set(fit.selected) for fit in fits)
    assert np.mean([len(fit.selected) for fit in fits]) < 4


@pytest.mark.parametrize("analysis", [*SELECTORS, ssd.best_subset])
def test_three_strong_effects_in_fourteen_runs(analysis):
    design, found = ssd.make_design(14, 24), []
    scenario = ssd.Scenario(design, {"x2": 5, "x11": -5, "x20": 5}, family="gaussian")
    for seed in range(10):
        found.append(set(analysis("y ~ .", scenario.generate(seed), family="gaussian").selected))
    assert all({"x2", "x11", "x20"} <= terms for terms in found)
    assert np.mean(list(map(len, found))) < 4


def test_stepwise_looks_past_a_step_that_does_not_pay():
    rng = np.random.default_rng(0)
    shared, difference = rng.normal(size=(2, 400))
    x = np.column_stack([shared + 0.02 * difference, shared - 0.02 * difference])
    data = matrix_table(x, difference + rng.normal(size=400))
    fit = ssd.stepwise("y ~ .", data, family="gaussian")
    start, first, second = fit.steps["criterion"]
    assert fit.selected == ("x1", "x2") and first > start > second
    assert ssd.stepwise("y ~ .", data, family="gaussian", criterion="bic").selected == ()


def test_the_default_cap_counts_columns():
    x = np.random.default_rng(0).normal(size=(18, 8))
    data = matrix_table(x, (x + x**2) @ 10.0 ** np.arange(8) / 1e4)
    formula = "y ~ " + " + ".join(f"poly(x{j + 1}, 2)" for j in range(8))
    fit = ssd.best_subset(formula, data, family="gaussian")
    assert fit.glance()["df"].item() == 1 + 8 and "limited to 9 columns" in str(fit.summary())
    assert len(ssd.best_subset(formula, data, family="gaussian", max_size=6).selected) == 6


def test_large_counts_draw_in_no_idle_terms():
    rng = np.random.default_rng(0)
    tables = [
        matrix_table(x, rng.poisson(np.exp(1.5 * x[:, :3].sum(axis=1))))
        for x in rng.normal(size=(10, 100, 300))
    ]
    fits = [ssd.penalized("y ~ .", data, family="poisson") for data in tables]
    assert sum(fit.selected == ("x1", "x2", "x3") and fit.converged for fit in fits) >= 8
    assert np.median([fit.coef["x1"] for fit in fits]) == approx(1.5, abs=0.15)
    assert any("but dropped" in str(fit.summary()) for fit in fits)


@pytest.mark.parametrize(
    "p, tune, used", [(20, "auto", "gcv"), (100, "auto", "auto"), (100, "gcv", "gcv")]
)
def test_sequential_selection_leaves_gcv_once_the_columns_crowd(p, tune, used):
    data = noise(0, 300, p, [1], "gaussian")
    votes = ssd.sequential_select("y ~ .", data, family="gaussian", tune=tune).rounds
    judged = votes.filter(round=1, method="scad").drop_nulls("p_value")["term"]
    assert tuple(judged) == ssd.penalized("y ~ .", data, family="gaussian", tune=used).selected
