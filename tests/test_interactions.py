"""Interactions: a selection must not depend on units or coding, and `coef` must still predict."""

import math
from functools import partial

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import ANALYSES, MODELS, respond

import ssdstats as ssd

SELECTORS = {name: analysis for name, analysis in ANALYSES.items() if name != "glm"}
SELECTORS["bayes"] = partial(ssd.bayes_screen, seed=1)
FITS = {name: analysis for name, analysis in MODELS.items() if name != "glm"} | {
    "orphans": partial(ssd.penalized, heredity=False),
    "orphan steps": partial(ssd.stepwise, heredity=False),
    "orphan votes": partial(ssd.sequential_select, heredity=False),
    "dantzig": ssd.dantzig,
}


def crossed(seed, family="binomial", n=300):
    """a matters, and so do a:b and g:c, whose other parents have no effect on average."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n))
    g, flag = rng.choice(list("pqr"), n), rng.integers(2, size=n)
    y = respond(a + 1.5 * a * b + 2.5 * c * ((g == "q") - 1 / 3), family, rng)
    return pl.DataFrame({"a": a + 3, "b": 2 * b - 7, "c": c + 1, "g": g, "flag": flag, "y": y})


def recoded(data):
    return data.with_columns(
        a=15 - pl.col("a"),
        b=1e3 * pl.col("b") + 1e9,
        g=pl.col("g").cast(pl.Enum(list("rpq"))),
        flag=pl.col("flag").replace_strict({0: "on", 1: "off"}),
    )


def by_hand(coef, data):
    """The linear predictor, from the coefficients' names alone."""

    def column(name):
        variable, _, level = name.removesuffix("]").partition("[")
        values = data[variable] == level.removeprefix("T.") if level else data[variable]
        return values.to_numpy().astype(float)

    slopes = {name: value for name, value in coef.items() if name != "Intercept"}
    products = (value * math.prod(map(column, name.split(":"))) for name, value in slopes.items())
    return coef["Intercept"] + sum(products)


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("seed", range(2))
def test_units_and_labels_change_no_selection(name, seed):
    data = crossed(seed)
    one, other = (SELECTORS[name]("y ~ .^2", table) for table in (data, recoded(data)))
    assert one.selected == other.selected
    if hasattr(one, "predict"):
        assert one.predict().to_numpy() == approx(other.predict().to_numpy(), abs=1e-4)


@pytest.mark.parametrize("analysis", FITS.values(), ids=FITS)
@pytest.mark.parametrize(
    "formula", ["y ~ .^2", "y ~ (a + b + c + g)^3", "y ~ g / c + a * b", "y ~ a + a:b + c:g"]
)
def test_coef_reproduces_predict(analysis, formula):
    fit, new = analysis(formula, crossed(0, "gaussian"), family="gaussian"), crossed(1)
    assert any(":" in term for term in fit.selected)
    assert by_hand(fit.coef, new) == approx(fit.predict(new).to_numpy(), abs=1e-8)


@given(st.integers(0, 10**6))
def test_every_point_of_a_path_is_on_the_datas_scale(seed):
    data, options = crossed(seed, "gaussian", 80), {"family": "gaussian", "penalty": "lasso"}
    path = ssd.penalized("y ~ .^2", data, lam=[0.5, 0.1], heredity=False, **options)
    for row, deviance in zip(
        path.coef_path().drop("lam").to_dicts(), path.path["deviance"], strict=True
    ):
        assert np.sum((data["y"].to_numpy() - by_hand(row, data)) ** 2) == approx(deviance)


@pytest.mark.parametrize(
    "name", ["stepwise", "best_subset", "sequential", "orphan steps", "dantzig"]
)
def test_estimates_and_errors_are_those_of_the_selected_formula(name):
    data = crossed(2, "gaussian")
    fit = FITS[name]("y ~ .^2", data, family="gaussian")
    table, other = (
        fit.tidy().drop_nulls("std_error"),
        smf.ols(fit.selected_formula, data.to_pandas()).fit(),
    )
    assert sorted(table["estimate"]) == approx(sorted(other.params))
    assert sorted(table["std_error"]) == approx(sorted(other.bse))
    assert fit.predict().to_numpy() == approx(other.predict())


@pytest.mark.parametrize("name", ["lasso", "scad", "mcp", "sequential", "stepwise"])
def test_an_interaction_brings_its_parents(name):
    fit = FITS[name]("y ~ .^2", crossed(3, "gaussian"), family="gaussian")
    assert fit.selected == ("a", "b", "c", "g", "a:b", "c:g")
    assert fit.tidy().filter("selected")["std_error"].is_not_null().all()


def test_without_heredity_a_parent_has_a_coefficient_but_is_not_selected():
    fit = FITS["orphans"]("y ~ .^2", crossed(3, "gaussian"), family="gaussian")
    assert fit.selected == ("a", "a:b", "c:g")
    assert fit.selected_formula == "y ~ a + b + c + g + a:b + c:g"
    assert fit.tidy().filter(term="b").select("estimate", "selected").row(0) == (
        approx(-fit.coef["a:b"] * crossed(3)["a"].mean()),
        False,
    )


def test_a_slope_in_one_level_refits_as_the_same_model():
    rng = np.random.default_rng(0)
    g, x = rng.choice(list("abc"), 600), rng.normal(size=600)
    data = pl.DataFrame({"g": g, "x": x, "y": 2 * x * (g == "b") + rng.normal(size=600)})
    fit = ssd.penalized("y ~ g * x", data, family="gaussian")
    refit = ssd.glm(fit.selected_formula, data, family="gaussian")
    assert fit.glance()["df"].item() == 6 and fit.coef == approx(refit.coef, abs=1e-6)


@pytest.mark.parametrize("levels", [(90, 120), (0, 1), ("low", "high"), (0.3, 0.1)])
@pytest.mark.parametrize("name", ["su", "pearson", "scad", "stepwise", "sequential", "dantzig"])
def test_a_run_sheet_gives_the_coded_answer(name, levels):
    truth = {"x6": 4, "x6:x7": -4}
    coded = ssd.Scenario(ssd.make_design(12, 7), truth, family="gaussian", terms=".^2").generate(0)
    sheet = coded.with_columns(pl.exclude("y").replace_strict([-1, 1], levels))
    analysis = partial(FITS[name], family="gaussian") if name in FITS else ANALYSES[name]
    assert analysis("y ~ .^2", sheet).selected == analysis("y ~ .^2", coded).selected
    assert name not in FITS or "x6:x7" in analysis("y ~ .^2", sheet).selected


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_swapping_two_levels_keeps_the_draws(family):
    data = crossed(0, family, 60).drop("g")
    one, other = (
        ssd.bayes_screen("y ~ .^2", table, family=family, draws=40, seed=1)
        for table in (data, data.with_columns(flag=1 - pl.col("flag"), a=15 - pl.col("a")))
    )
    assert one.scores == approx(other.scores, abs=1e-6)


@pytest.mark.parametrize("replicates", [None, 5])
def test_infer_does_not_depend_on_units(replicates):
    data = crossed(0, n=900)
    one, other = (
        ssd.infer(ssd.penalized("y ~ .^2", table), replicates=replicates, seed=1)
        for table in (data, recoded(data))
    )
    assert one.selected == other.selected
    assert set(one.tidy().filter(pl.col("p_value") < 0.01)["factor"]) == {"a", "a:b", "c:g"}
    assert one.inferred.adjusted_p == approx(other.inferred.adjusted_p, abs=1e-5)


def test_under_heredity_an_interaction_is_penalized_more():
    runs = ssd.make_design(16, 2).data
    data = runs.with_columns(y=3 * pl.col("x1") - 2 * pl.col("x2") + pl.col("x1") * pl.col("x2"))
    options = {"family": "gaussian", "penalty": "lasso", "lam": 0.5}
    found = [ssd.penalized("y ~ .^2", data, heredity=h, **options).coef for h in (True, False)]
    assert [coef["x1:x2"] for coef in found] == approx([1 - 0.5 * math.sqrt(2), 1 - 0.5])
    assert [coef["x1"] for coef in found] == approx([2.5, 2.5])


def test_scad_ends_in_the_refit_that_it_judged():
    truth = {"x1": 4, "x1:x2": -3}
    data = ssd.Scenario(ssd.make_design(12, 7), truth, family="gaussian", terms=".^2").generate(1)
    fit = ssd.penalized("y ~ .^2", data, family="gaussian")
    assert fit.selected == ("x1", "x2", "x1:x2")
    assert fit.predict().to_numpy() == approx(
        smf.ols("y ~ x1 * x2", data.to_pandas()).fit().predict()
    )
