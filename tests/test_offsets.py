"""offset(), in every model, selector and workflow."""

import itertools

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit
from support import (
    MODELS,
    RANDOMIZED,
    SCREENS,
    assert_equals_glmnet,
    assert_equals_r_glm,
    figures,
    mixed_table,
    r_counts_table,
    r_results,
    text,
)

import ssdstats as ssd

RATES = pl.DataFrame({"y": [4, 6, 15, 9], "x": [0, 0, 1, 1], "years": [100, 200, 150, 100]})
FORMULA = "y ~ . + offset(log(years))"
SELECTORS = MODELS | RANDOMIZED


def exposed(seed, family="poisson", n=400):
    """Only x1 matters. x2 goes with the exposure, so it passes for a cause if that is ignored."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, n))
    offset = 1.2 * x[1] + 0.5 * rng.normal(size=n)
    link = offset + 0.9 * x[0]
    y = rng.poisson(np.exp(link)) if family == "poisson" else rng.binomial(1, expit(link))
    return pl.DataFrame({f"x{j + 1}": x[j] for j in range(4)} | {"years": np.exp(offset), "y": y})


def test_rates_by_hand():
    fit = ssd.glm("y ~ x + offset(log(years))", RATES, family="poisson")
    assert fit.tidy()["estimate"].to_list() == approx([-3.401197, 1.057790], abs=1e-6)
    assert fit.tidy()["std_error"].to_list() == approx([0.316228, 0.376386], abs=1e-6)
    new = {"x": [0, 1, 1], "years": [30, 250, None]}
    assert fit.predict(new).to_list() == [approx(1), approx(24), None]
    assert fit.selected_formula == "y ~ x + offset(log(years))"
    with pytest.raises(ssd.SsdError, match="years"):
        fit.predict({"x": [1]})


def test_insurance_as_in_r():
    fit = ssd.glm(
        "Claims ~ . + offset(log(Holders))", r_counts_table("MASS", "Insurance"), family="poisson"
    )
    assert_equals_r_glm(fit, r_results("counts")["insurance"])


def test_the_lasso_path_as_in_glmnet():
    data = r_counts_table("MASS", "Insurance", as_scores=True)
    expected = r_results("counts")["insurance_path"]
    assert_equals_glmnet("Claims ~ . + offset(log(Holders))", data, expected, family="poisson")


@pytest.mark.parametrize("name", [*SELECTORS, "dantzig"])
def test_a_linear_model_takes_it_from_the_response(name):
    analysis = SELECTORS.get(name, ssd.dantzig)
    data = mixed_table(1, family="gaussian")
    options = {"family": "gaussian"} | ({"runs": 74} if name == "ssd" else {})
    moved = data.with_columns(y=pl.col("y") + pl.col("c") / 1000)
    with_offset = analysis("y ~ . + offset(c / 1000)", moved, **options)
    assert figures(with_offset) == approx(figures(analysis("y ~ . - c", data, **options)), abs=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("name", SELECTORS)
def test_every_selector_uses_it_in_any_units(name, family):
    if family == "poisson" and name == "ssd":
        with pytest.raises(ssd.SsdError, match="takes family="):
            SELECTORS[name](FORMULA, exposed(0), family=family)
        return
    data = exposed(0, family)
    options = {"family": family} | ({"runs": 150} if name == "ssd" else {})
    fit, in_seconds = (
        SELECTORS[name](FORMULA, data.with_columns(pl.col("years") * unit), **options)
        for unit in (1, 3e7)
    )
    expected = figures(fit)
    if hasattr(fit, "coef"):
        expected["Intercept"] -= np.log(3e7)
        assert fit.predict(data).to_list() == approx(fit.predict().to_list())
        assert abs(fit.coef["x2"]) < 0.3
    else:
        assert fit.selected == ("x1",)
    assert figures(in_seconds) == approx(expected, abs=1e-5)
    assert "x2" in SELECTORS[name]("y ~ . - years", data, **options).selected


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_best_subset_against_enumeration(family):
    data = exposed(2, family, n=60)
    model = getattr(sm.families, family.title())()

    def aic(names):
        x = np.column_stack([np.ones(60), *(data[name] for name in names)])
        return sm.GLM(data["y"].to_numpy(), x, model, np.log(data["years"].to_numpy())).fit().aic

    subsets = (s for k in range(5) for s in itertools.combinations(data.columns[:4], k))
    found = ssd.best_subset(FORMULA, data, family=family, criterion="aic", top=8).models
    assert found["criterion"].to_list() == approx(sorted(map(aic, subsets))[:8], abs=1e-6)


def test_separation_is_found_beside_an_offset():
    """Firth's estimate for a group without counts is half a count over its exposure."""
    fit = ssd.glm(FORMULA, RATES.with_columns(pl.col("y") * pl.col("x")), family="poisson")
    assert fit.glance()["firth"].item()
    assert fit.coef["Intercept"] == approx(np.log(0.5 / 300), abs=1e-6)


def test_judging_a_result_keeps_it():
    fit = ssd.penalized(FORMULA, exposed(3), family="poisson")
    assert ssd.infer(fit, replicates=5, seed=1).selected == ("x1",)
    validation = ssd.validate(fit, replicates=10, seed=1)
    assert validation.corrected["slope"] == approx(1, abs=0.05)
    assert validation.frequencies["frequency"][1] == 0
    without = ssd.glm("y ~ x1", exposed(3), family="poisson")
    assert ssd.compare(rates=fit, counts=without).glance()["best_aic"].item() == "rates"


def test_each_stage_of_a_chain_keeps_its_own():
    data = exposed(4, "binomial")
    screened = ssd.su_screen("y ~ . - years", data, alpha=0.001)
    fit = ssd.stepwise(screened.selected_formula + " + offset(log(years))", data)
    assert screened.selected == ("x1", "x2") and fit.selected == ("x1",)
    shares = ssd.validate(fit, replicates=10, seed=1).frequencies["frequency"]
    assert shares.to_list() == [1, 0, 0, 0]


def test_rows_that_lack_it_are_dropped_and_several_add_up():
    data = exposed(5).with_columns(pl.when(pl.int_range(400) >= 7).then("years"))
    fit = ssd.glm(
        "y ~ offset(log(years) / 4) + x1 + offset(0.75 * log(years))", data, family="poisson"
    )
    assert "393 used, 7 dropped" in text(fit)
    whole = ssd.glm("y ~ x1 + offset(log(years))", data[7:], family="poisson")
    assert_frame_equal(fit.tidy(), whole.tidy())


def test_a_scenario_draws_with_it():
    design = pl.DataFrame({"x": [0, 1] * 2000, "years": [1, 1, 50, 50] * 1000})
    scenario = ssd.Scenario(design, [0.5], family="poisson", terms="x + offset(log(years))")
    fit = ssd.glm(FORMULA, scenario.generate(seed=1), family="poisson")
    assert fit.coef == approx({"Intercept": 0, "x": 0.5}, abs=0.02)


@pytest.mark.parametrize("name", SCREENS)
def test_a_screen_names_what_to_use(name):
    with pytest.raises(ssd.SsdError, match="Use penalized"):
        SCREENS[name](FORMULA, RATES)


@pytest.mark.parametrize(
    "right, cause",
    [
        ("x * offset(years)", "by itself"),
        ("x - offset(years)", "by itself"),
        ("(x + offset(years))^2", "by itself"),
        ("x + offset(years, x)", "1 argument"),
        ("x + offset(2)", "uses no column"),
        ("x + offset(log(x))", "-inf"),
    ],
)
def test_refusals(right, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm(f"y ~ {right}", RATES, family="poisson")
