"""Formulas as R users write them, against R's own fits: see tests/r/formulas.txt."""

import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import B, r_results, text

import ssdstats as ssd
from ssdstats.frame.functions import FUNCTIONS

CASES = {case["formula"]: case for case in r_results("formulas")["fits"]}
REFUSED = {
    "y ~ x - 1": "remove '- 1'",
    "y ~ 0 + g": "remove '- 1'",
    "y ~ x + x^2": r"write I\(x\^2\)",
    "y ~ x + (1 | score)": r"factor\(g\)",
    "y ~ poly(x, z, degree = 2)": r"write poly\(\) for each",
    "y ~ poly(x, 2)[, 1]": "Name the columns",
    "y ~ cbind(x, z)": "join terms with",
    "y ~ rank(x)": "as a column of the table",
    'y ~ I(substr(code, 1, 1) == "0")': "as a column of the table",
    "y ~ C(factor(g), contr.sum)": "relevel",
    "y ~ data$x": "name alone",
    "y ~ ifelse(smoker, factor(g), 0)": r"as\.character",
}
FITTED = [formula for formula in CASES if formula not in REFUSED]
CURVE = pl.DataFrame(
    {"x": range(1, 13), "y": [1.1, 1.31, 1.78, 2.1, 2.14, 2.5, 2.75, 2.73, 3.05, 3.26, 3.22, 3.51]}
)


@cache
def table():
    grades = pl.Enum(["none", "low", "medium", "high"])
    data = pl.DataFrame(r_results("formulas")["data"], strict=False)
    return data.with_columns(pl.col("grade").cast(grades), pl.col("date").str.to_date())


def fitted(formula, data=None, **options):
    data = table() if data is None else data
    return ssd.glm(formula, data, family=CASES[formula]["family"], missing="drop", **options)


shared_fit = cache(fitted)


@cache
def other_forms():
    narrow = table().cast({pl.Float64: pl.Float32, pl.Int64: pl.Int16})
    return narrow, narrow.to_pandas(), table().to_arrow()


def same(ours, theirs, tolerance=1e-7):
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    is_close = np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
    return ours.shape == theirs.shape and is_close


@pytest.mark.parametrize("formula", FITTED)
def test_it_gives_rs_fit(formula):
    fit, case = shared_fit(formula), CASES[formula]
    assert fit.glance().select("n", "deviance").row(0) == approx((case["n"], case["deviance"]))
    assert same(fit.predict()[:12], case["fitted"])
    assert fit.tidy().height == sum(value is not None for value in case["coef"].values())
    assert same(fitted_again(fit, case).predict(), fit.predict())


def fitted_again(fit, case):
    return ssd.glm(str(fit.selected_formula), table(), family=case["family"], missing="drop")


@pytest.mark.parametrize("formula", FITTED)
def test_new_rows_are_read_as_the_fit_read_its_own(formula, tmp_path):
    fit = pickle.loads(pickle.dumps(fitted(formula)))
    fit.save(tmp_path / "model.json")
    expected = fit.predict()
    for model in (fit, ssd.load_model(tmp_path / "model.json")):
        assert same(model.predict(table()), expected, 1e-10)
    alone = [model.predict(table().row(k, named=True)).item() for k in range(0, 90, 30)]
    assert same(alone, expected[::30], 1e-10)


@pytest.mark.parametrize("formula", FITTED)
def test_a_weighted_row_is_a_repeated_row(formula):
    weights = np.random.default_rng(0).choice([0, 1, 1, 2, 7], 90)
    weighted = fitted(formula, table().with_columns(w=weights), weights="w")
    repeated = fitted(formula, table()[np.repeat(np.arange(90), weights)])
    assert weighted.coef == approx(repeated.coef, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("formula", FITTED)
def test_numeric_width_and_library_change_nothing(formula):
    fit = shared_fit(formula)
    expected = fit.predict()
    data = other_forms()[list(FITTED).index(formula) % len(other_forms())]  # in turn
    other = fitted(formula, data)
    assert list(other.coef) == list(fit.coef)
    assert same(other.predict(), expected, 1e-4)
    assert same(fit.predict(data), expected, 1e-4)


@pytest.mark.parametrize(
    "formula",
    [f for f in FITTED if any(f"~ {name}(" in f for name in ("ns", "bs", "poly", "rcs", "cut"))],
)
def test_bases_and_intervals_are_rs_columns(formula):
    ours, theirs = shared_fit(formula).coef, CASES[formula]["coef"]
    assert sorted(ours.values()) == approx(sorted(theirs.values()), rel=1e-6, abs=1e-9)
    for name, r_name in zip(ours, theirs, strict=True):
        if "[T." in name and formula.startswith("y ~ cut(") and "*" not in formula:
            assert r_name.replace(" ", "").endswith(name.partition("[T.")[2][:-1])


@pytest.mark.parametrize("formula", REFUSED)
def test_a_refusal_says_what_to_write(formula):
    with pytest.raises(ssd.SsdError, match=REFUSED[formula]):
        fitted(formula)


def test_every_function_is_checked_against_r():
    rare = {"tan", "acos", "atan", "pnorm", "as.double", "strata"}  # test_cox.py has the last.
    assert {name for name in FUNCTIONS if not any(f"{name}(" in f for f in FITTED)} <= rare


def linear(formula, data, **options):
    return list(ssd.glm(formula, data, family="gaussian", **options).coef.values())


def test_a_boolean_is_a_factor_in_an_interaction():
    y = [3.1, 4.9, 7.1, 8.9, 4.1, 6.9, 10.1, 12.9]
    data = {"smoker": [False] * 4 + [True] * 4, "dose": [1, 2, 3, 4] * 2, "y": y}
    assert ssd.glm("y ~ smoker:dose", data, family="gaussian").coef == approx(
        {"Intercept": 1.1, "smoker[false]:dose": 1.96, "smoker[true]:dose": 2.96}
    )
    nested = ssd.glm("y ~ smoker / dose", data, family="gaussian")
    assert list(nested.coef)[:2] == ["Intercept", "smoker"]


def test_scale_counts_weights():
    data = {
        "x": [*range(1, 9), 20],
        "w": [30, 20, 10, 5, 3, 2, 1, 1, 1],
        "y": [1, 2.5, 2.9, 2, 1.2, 1.9, 3.3, 4.1, 9],
    }
    assert linear("y ~ scale(x)", data, weights="w")[1] == approx(0.949597, abs=1e-6)


def test_natural_splines():
    fit = ssd.glm("y ~ ns(x, 3)", CURVE, family="gaussian")
    assert list(fit.coef.values()) == approx([1.073594, 1.494816, 3.237515, 1.724840], abs=1e-6)
    assert "4.66667, 8.33333 (boundary 1, 12)" in text(fit)
    fit = ssd.glm("y ~ ns(x, knots = c(4, 8))", CURVE, family="gaussian")
    assert same(fit.predict({"x": [-5, 6, 20]}), [-0.960423, 2.480831, 4.710980], 1e-6)


@pytest.mark.parametrize(
    "term, expected",
    [
        ("cut(z, c(0, 2, 5))", [0.510826, -1.609438]),
        ("ifelse(z %in% c(1, 5), 1, 0)", [-0.693147, 0.693147]),
    ],
)
def test_groupings(term, expected):
    assert list(ssd.glm(f"y ~ {term}", B).coef.values()) == approx(expected, abs=1e-6)


def test_true_or_missing_is_true():
    data = B.with_columns(m=pl.when(pl.col("z") > 1).then(pl.col("x")))
    assert ssd.glm("y ~ I(m > 0 | z == 1)", data).glance()["n"].item() == 20


def test_in_binds_tighter_than_a_product():
    assert len(linear("y ~ x * z %in% g", table())) == 8


def test_t_and_f_are_columns_if_there_are_such():
    data = B.with_columns(T=pl.col("z"), F=pl.col("x"))
    assert linear("y ~ I(T * 2) + F", data) == approx(linear("y ~ I(z * 2) + x", data))


@pytest.mark.parametrize("degree", [3, 4])
def test_powers_of_a_year_are_not_aliased(degree):
    year = np.arange(2000, 2021)
    data = {"year": year, "y": ((year - 2010) / 6) ** 3 + year % 2}
    powers = " + ".join(f"I(year^{k})" for k in range(2, degree + 1))
    raw = ssd.glm(f"y ~ year + {powers} + I(2 * year^3 - year / 7)", data, family="gaussian")
    orthogonal = ssd.glm(f"y ~ poly(year, {degree})", data, family="gaussian")
    assert len(raw.selected) == degree
    assert same(raw.predict(data), orthogonal.predict(), 1e-6)
    assert raw.tidy()["p_value"][-1] == approx(orthogonal.tidy()["p_value"][-1], rel=1e-4)
    if degree == 3:
        assert raw.glance()["deviance"].item() == approx(5.178163, abs=1e-6)


def test_a_rounded_sum_is_still_aliased():
    a, b = np.random.default_rng(0).normal(50, 1, (2, 20)).astype(np.float32)
    assert ssd.glm("y ~ a + b + c", B.with_columns(a=a, b=b, c=a + b)).selected == ("a", "b")


@pytest.mark.parametrize(
    "right, cause",
    [
        ("log(z)^2", r"write I\(log\(z\)\^2\)"),
        ("z / 10", r"I\("),
        ("z * 1", r"I\(z \* 1\)"),
        ("z %in% c(1, 2)", r"Write I\(z %in% c\(1, 2\)\)"),
        ("I(z == c(1, 2))", "use %in%"),
        ("I(1 < z < 3)", "Join comparisons with &"),
        ("I(z = 1)", r"write I\(x\)"),
        ("ifelse(z = 1, 1, 0)", r"write ifelse\(test, yes, no\)"),
        ("s(z)", r"ns\(x, 3\)"),
        ("log(poly(z, 2))", "outermost"),
        ("mean(z)", "only a summary"),
        ("cut(z, c(1, 1, 5))", "distinct"),
        ("cut(z, 1:1e9)", "at most|from 1 to"),
        ("relevel(factor(x), ref = 1)", "quote the label"),
        ("log(.)", "stands for terms"),
        ("I(" * 200 + "z" + ")" * 200, "too deeply"),
        ("I(__import__('os'))", "do not support"),
        ("z # a note", "Cannot read"),
    ],
)
def test_slips_are_named(right, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm(f"y ~ {right}", B)
