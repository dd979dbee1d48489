import itertools

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy.optimize import linprog, minimize_scalar
from support import matrix_table, noise

import ssdstats as ssd


def test_an_orthogonal_design_is_soft_thresholded():
    data = ssd.Scenario(ssd.make_design(16, 10), {"x1": 4, "x5": -2}, family="gaussian").generate(0)
    fit, pull = ssd.dantzig("y ~ .", data), data.drop("y").to_numpy().T @ data["y"].to_numpy() / 16
    expected = np.sign(pull) * np.maximum(np.abs(pull) - fit.path["delta"].to_numpy()[:, None], 0)
    assert fit.slopes[:, 1:] == approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_each_step_solves_the_whole_program(seed):
    data = ssd.Scenario("cyclic_14x26", active=3, size=4, family="gaussian").generate(seed)
    x, y = data.drop("y").to_numpy(), data["y"].to_numpy()
    fit, gram, pull = ssd.dantzig("y ~ .", data), x.T @ x / 14, x.T @ y / 14
    for delta, beta in zip(fit.path["delta"][::4], fit.slopes[::4, 1:], strict=True):
        whole = linprog(
            np.ones(52),
            np.block([[gram, -gram], [-gram, gram]]),
            np.append(delta + pull, delta - pull),
        )
        assert np.abs(beta).sum() == approx(whole.fun, abs=1e-6)
        assert np.abs(pull - gram @ beta).max() <= delta + 1e-6
    assert {name: value for name, value in fit.coef.items() if value} == approx(
        ssd.glm(fit.selected_formula, data, family="gaussian").coef
    )


def test_a_main_effect_and_an_interaction_in_twelve_runs():
    scenario = ssd.Scenario(
        ssd.make_design(12, 7), {"x6": 4, "x6:x7": -4}, family="gaussian", terms=".^2"
    )
    assert ssd.dantzig("y ~ .^2", scenario.generate(0)).selected == ("x6", "x6:x7")
    assert {"x6", "x6:x7"} <= set(
        ssd.bayes_screen("y ~ .^2", scenario.generate(0), family="gaussian", seed=1).selected
    )


def test_r_squared_is_that_of_the_selected_formula():
    data = noise(0, 40, 6, [1, -0.5], "gaussian")
    fit = ssd.dantzig("y ~ .", data)
    expected = smf.ols(fit.selected_formula, data.to_pandas()).fit().rsquared
    assert fit.glance()["r_squared"].item() == approx(expected)
    assert f"R2 = {expected:.4f}" in str(fit.summary())


def test_the_criterion_is_the_marginal_likelihood_at_its_best_g():
    data = noise(1, 30, 5, [6, -4], "gaussian")
    fit, y = ssd.dantzig("y ~ .", data), data["y"].to_numpy() - data["y"].mean()
    x = data.select(fit.selected).to_numpy()
    hat = (x - x.mean(axis=0)) @ np.linalg.pinv(x - x.mean(axis=0))

    def cost(log_g):
        covariance = np.eye(30) + np.exp(log_g) * hat
        squares = y @ np.linalg.solve(covariance, y) / (y @ y)
        return np.linalg.slogdet(covariance)[1] + 29 * np.log(squares)

    assert fit.path["criterion"].min() == approx(minimize_scalar(cost, (5, 8)).fun)


@pytest.mark.parametrize("largest", [20, 1e5])
def test_a_huge_effect_does_not_hide_the_others(largest):
    fit = ssd.dantzig("y ~ .", noise(0, 1000, 10, [largest, 1, 1], "gaussian"))
    assert fit.selected == ("x1", "x2", "x3")


def test_a_threshold_drops_what_is_small_beside_the_largest():
    data = noise(0, 1000, 10, [20, 1, 1], "gaussian")
    assert ssd.dantzig("y ~ .", data, threshold=0.1, criterion="ebic").selected == ("x1",)


@pytest.mark.parametrize(
    "heredity, expected",
    [
        ("weak", ("x1", "x1:x2")),
        ("strong", ("x1", "x2", "x3", "x4", "x1:x2", "x3:x4")),
        ("none", ("x1", "x1:x2", "x3:x4")),
    ],
)
def test_heredity(heredity, expected):
    runs = pl.DataFrame(list(itertools.product([-1, 1], repeat=5)), list("12345"), orient="row")
    x1, x2, x3, x4, x5 = runs.to_numpy().T
    data = matrix_table(runs.to_numpy(), 5 * x1 + 4 * x1 * x2 + 2 * x3 * x4 + 0.3 * x1 * x3 * x5)
    assert ssd.dantzig("y ~ .^2", data, heredity=heredity).selected == expected


@pytest.mark.parametrize("seed", range(6))
def test_equally_good_solutions_are_settled_alike_in_every_coding(seed):
    truth = {"x3": 1, "x4": -1, "x1:x4": 1.5}
    coded = ssd.Scenario(ssd.make_design(12, 8), truth, family="gaussian", terms=".^2").generate(
        seed
    )
    sheet = coded.with_columns(pl.exclude("y").replace_strict([-1, 1], ["low", "high"]))
    one, other = (ssd.dantzig("y ~ .^2", table).path["terms"] for table in (coded, sheet))
    assert one.to_list() == other.to_list()
