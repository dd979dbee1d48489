"""Multiple imputation: against R's mice, closed forms, and studies whose truth is known."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import (
    ANALYSES,
    MODELS,
    figures,
    matrix_table,
    mixed_table,
    r_results,
    real_table,
    text,
)

import ssdstats as ssd
from benchmarks import gaps
from benchmarks.studies import CENSORED, GAPS, Cell
from ssdstats.frame.build import model_frame
from ssdstats.numerics import likelihood
from ssdstats.numerics.regression import dense

R = r_results("studies")
REAL = {
    "pima": ("MASS", "Pima.tr2", "type ~ .", None),
    "air": ("datasets", "airquality", "Temp ~ .", "gaussian"),
    "liver": (
        "survival",
        "pbc",
        "Surv(time, status == 2) ~ age + bili + albumin + chol + copper + ascites",
        None,
    ),
}
IMPUTING = (
    MODELS
    | {name: ANALYSES[name] for name in ("cv", "bayes", "stability", "ssd")}
    | {"dantzig": ssd.dantzig}
)


def gappy(seed, n=400, family="binomial"):
    rng = np.random.default_rng(seed)
    kept = {
        name: pl.when(pl.Series(rng.random(n) > 0.25)).then(name) for name in ("a", "flag", "site")
    }
    return mixed_table(seed, n, family).with_columns(**kept)


@pytest.mark.parametrize("name", REAL)
def test_it_agrees_with_mice(name):
    package, item, formula, family = REAL[name]
    data = real_table(package, item)
    tables = [
        ssd.glm(formula, data, family=family, missing="impute", seed=seed).tidy()
        for seed in (None, 1, 2)
    ]
    table = tables[0]
    estimate, error, missing = map(np.array, R[name].values())
    assert np.abs((table["estimate"].to_numpy() - estimate) / error).max() < (
        1 if name == "liver" else 0.3
    )
    assert table["std_error"].to_numpy() == approx(error, rel=0.25 if name == "liver" else 0.1)
    # One seed's figure has a standard deviation of up to 0.15.
    shares = np.mean([own["missing_information"] for own in tables], axis=0)
    assert shares == approx(missing, abs=0.25)


def test_it_pools_as_rubins_rules_do():
    fit = ssd.glm("y ~ a + b", gappy(0), missing="impute")
    regression = fit.frame.regression
    copy, y = regression.observations.copy, regression.observations.y
    a, b = dense(regression.problem, np.array([1, 2]))
    stack = pl.DataFrame({"y": y, "a": a, "b": b})
    fits = [ssd.glm("y ~ .", stack.filter((copy == k) | (copy < 0))).tidy() for k in range(20)]
    estimates, errors = (
        np.array([own[name] for own in fits]) for name in ("estimate", "std_error")
    )
    between = (1 + 1 / 20) * estimates.var(axis=0, ddof=1)
    total = np.mean(errors**2, axis=0) + between
    table = fit.tidy(standardized=True)
    assert table["estimate"].to_numpy() == approx(estimates.mean(axis=0), abs=0.01)
    assert table["std_error"].to_numpy() == approx(np.sqrt(total), rel=0.02)
    assert table["missing_information"].to_numpy() == approx(between / total, abs=0.02)
    assert f"Missing information: a {table['missing_information'][1]:.0%}" in text(fit)


def test_an_idle_exposure_stays_idle():
    rng = np.random.default_rng(0)
    tables = [ssd.glm("y ~ .", gaps.confounded(rng), missing="impute").tidy() for _ in range(200)]
    assert 2 <= sum(own["p_value"][1] < 0.05 for own in tables) <= 16
    assert np.mean([own["estimate"][1:] for own in tables], axis=0) == approx([0, 1], abs=0.04)


def test_gaps_that_go_with_the_outcome_reverse_no_effect():
    rng = np.random.default_rng(1)
    score, level = rng.integers(6, size=20_000), rng.choice(list("abc"), 20_000)
    y = rng.random(20_000) < 1 / (1 + np.exp(3 - 0.2 * score - 0.8 * (level == "c")))
    seen = pl.Series(rng.random(20_000) > np.where(y, 0.7, 0.15))
    data = pl.DataFrame({"y": y, "score": score, "level": level})
    fit = ssd.glm(
        "y ~ .", data.with_columns(pl.when(seen).then(pl.col("score", "level"))), missing="impute"
    )
    for (term, estimate, error), truth in zip(
        fit.tidy()["term", "estimate", "std_error"].rows(), [-3, 0.2, 0, 0.8], strict=True
    ):
        assert estimate == approx(truth, abs=3 * error), term


def test_strong_hazard_ratios_are_not_weakened():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(25):
        study = Cell(300, 3, "three strong", CENSORED, sampling=GAPS).draw(rng)
        ratios.append(
            ssd.glm(study.formula, study.data, missing="impute").coef["x1"] / study.coef["x1"]
        )
    assert np.mean(ratios) == approx(1, abs=0.06)


def test_a_mostly_missing_column_gains_no_weight():
    rng = np.random.default_rng(2)
    fits = [ssd.stepwise("y ~ .", gaps.mostly_missing(rng), missing="impute") for _ in range(100)]
    assert sum("sparse" in fit.selected for fit in fits) <= 5
    assert all("a" in fit.selected for fit in fits)


def test_validation_leaks_no_response():
    rng = np.random.default_rng(3)
    aucs = [gaps.validated_noise(rng, None)["Validated AUC on noise"] for _ in range(15)]
    assert np.mean(aucs) == approx(0.5, abs=0.035)


def test_a_gap_is_predicted_from_the_other_columns_alone():
    rng = np.random.default_rng(4)
    a, noise, error = rng.normal(size=(3, 5000))
    data = pl.DataFrame({"a": a, "b": 5 + 2 * a + noise, "y": a + 3 * (2 * a + noise) + error})
    fit = ssd.glm(
        "y ~ .",
        data.with_columns(pl.when(pl.col("a") < 1).then("b")),
        family="gaussian",
        missing="impute",
    )
    new = {"a": [2.0, None, None], "b": [None, 10.0, None]}
    assert fit.predict(new).to_list() == approx([14, 17, 0], abs=0.3)
    assert fit.predict(new | {"y": [99.0] * 3}).equals(fit.predict(new))


@pytest.mark.parametrize("name", IMPUTING)
def test_every_analysis_takes_it(name):
    data = gappy(5)
    fit = IMPUTING[name]("y ~ .", data, missing="impute")
    assert "a" in fit.selected and fit.glance()["n"].item() == 400 and "Imputed" in text(fit)
    shuffled = data.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.col("a") * 1000 + 7)
    if name in MODELS:
        assert figures(fit) == figures(MODELS[name]("y ~ .", data, missing="impute"))
        assert fit.coef != MODELS[name]("y ~ .", data, missing="impute", seed=1).coef
        assert MODELS[name]("y ~ .", shuffled, missing="impute").coef["a"] * 1000 == approx(
            fit.coef["a"], rel=1e-5
        )
    assert ssd.validate(fit, replicates=2, seed=1).corrected["slope"] > 0.3
    assert "Missing information" in text(ssd.infer(fit, replicates=2, seed=1))


def test_complete_data_give_the_plain_fit():
    plain, imputing = (ssd.glm("y ~ .", mixed_table(0), missing=own) for own in (None, "impute"))
    assert imputing.tidy().drop("missing_information").equals(plain.tidy())


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("y", {"cluster": "g"}),
        ("y", {"sampling_weights": "w"}),
        ("Surv(time, y)", {"cluster": "g", "sampling_weights": "w"}),
        ("cbind(k + 3 * y, 9 - k - 3 * y)", {}),
        ("I(k + 5 * y)", {"family": "poisson"}),
    ],
)
def test_with_one_gap_it_is_nearly_the_complete_fit(left, options):
    rng = np.random.default_rng(6)
    data = mixed_table(6, 500).with_columns(
        g=rng.integers(60, size=500),
        w=rng.uniform(1, 4, 500),
        time=rng.random(500),
        k=6 * rng.integers(2, size=500),
    )
    one_gap = data.with_columns(pl.when(pl.int_range(500) > 0).then("a"))
    formula = f"{left} ~ a + site"
    whole, imputed = (
        ssd.glm(formula, own, missing="impute", **options).tidy() for own in (data, one_gap)
    )
    assert imputed["std_error"].to_numpy() == approx(whole["std_error"].to_numpy(), rel=0.03)
    for end in ("conf_low", "conf_high"):
        assert ((imputed[end] - whole[end]) / whole["std_error"]).abs().max() < 0.2
    assert "a" in ssd.penalized(formula, one_gap, missing="impute", **options).selected


def test_awkward_gaps():
    rng = np.random.default_rng(7)
    row = pl.int_range(60)
    data = mixed_table(7, 60).with_columns(
        once=pl.when(row == 0).then(1.5),
        twice=pl.when(row < 2).then(row),
        one_level=pl.when(row > 9).then(pl.lit("k")),
        twin=pl.when(row % 3 > 0).then(2 * pl.col("b")),
        **{
            f"n{j}": pl.when(pl.Series(rng.random(60) > 0.3)).then(pl.Series(rng.normal(size=60)))
            for j in range(80)
        },
    )
    for select in (ssd.penalized, ssd.stepwise, ssd.sequential_select):
        fit = select("y ~ .", data, missing="impute")
        assert len(fit.selected) < 10 and fit.predict(data).null_count() == 0


def test_idle_columns_do_not_weaken_a_hazard_ratio_with_gaps():
    """The peer is the fit before any value was lost."""
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(300, 30))
        time, end = rng.exponential(size=(2, 300)) / [np.exp(1.5 * x[:, :3].sum(axis=1)), [1] * 300]
        data = matrix_table(x, time < end).with_columns(time=np.minimum(time, end))
        lost = data.with_columns(
            pl.when(pl.Series(rng.random(300) > 0.35)).then(name) for name in ("x1", "x2")
        )
        stack = model_frame("Surv(time, y) ~ .", lost, family="cox", missing="impute").regression
        ours = likelihood.fit(stack, np.arange(4)).beta * stack.problem.scale[:4]
        peer = ssd.glm("Surv(time, y) ~ x1 + x2 + x3", data).tidy()["estimate"]
        ratios += list(ours[1:3] / peer[:2].to_numpy())
    assert np.mean(ratios) == approx(1, abs=0.06)
