import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog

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
