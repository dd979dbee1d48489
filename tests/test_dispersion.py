"""Counts and trials that vary more than their family says."""

import itertools

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from support import MODELS, assert_estimates, matrix_table, noise, r_results, real_table, text

import ssdstats as ssd

R = r_results("studies")
ABSENCE = "Days ~ Eth + Sex + Age + Lrn"


def negative_binomial(seed, effect=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 10))
    return matrix_table(x, rng.poisson(20 * np.exp(effect * x[:, 0]) * rng.exponential(size=200)))


def litters(seed, n=60):
    rng = np.random.default_rng(seed)
    ok = rng.binomial(30, rng.beta(2, 2, n))
    return matrix_table(rng.integers(2, size=(n, 10)), ok).with_columns(bad=30 - ok)


def test_quasi_poisson_and_quasi_binomial():
    counts = ssd.glm(ABSENCE, real_table("MASS", "quine"), family="poisson", interval="wald")
    herds = real_table("lme4", "cbpp")
    trials = ssd.glm("cbind(incidence, size - incidence) ~ factor(period)", herds, interval="wald")
    for fit, expected in ((counts, R["quine"]), (trials, R["cbpp"])):
        assert_estimates(fit, expected, ("estimate", "std_error", "p_value"))
        assert fit.glance()["dispersion"].item() == approx(expected["dispersion"])
        assert fit.to_statsmodels().bse.to_list() == approx(expected["std_error"])
    assert "Dispersion 13.17" in text(counts)


def test_the_default_has_rs_errors_and_no_shorter_intervals():
    fit = ssd.glm(ABSENCE, real_table("MASS", "quine"), family="poisson")
    assert_estimates(fit, R["quine"])
    assert (fit.tidy()["p_value"] >= np.array(R["quine"]["p_value"]) * (1 - 1e-6)).all()


def test_a_given_dispersion_scales_errors_and_tests():
    quine = real_table("MASS", "quine")
    one, four = (ssd.glm(ABSENCE, quine, family="poisson", dispersion=d) for d in (1, 4))
    textbook = np.array(R["quine"]["std_error"]) / R["quine"]["dispersion"] ** 0.5
    assert one.tidy()["std_error"].to_numpy() == approx(textbook)
    assert four.tidy()["std_error"].to_numpy() == approx(2 * textbook)
    assert four.coef == approx(one.coef)
    assert four.term_tests()["statistic"].to_numpy() == approx(one.term_tests()["statistic"] / 4)


def test_it_is_never_below_one_and_is_one_for_yes_or_no():
    steady = {"x": range(30), "y": [5, 6, 5] * 10}
    flags = noise(0, 200, 3, [3])
    for fit in (ssd.glm("y ~ .", data, family="poisson") for data in (steady, flags)):
        assert fit.glance()["dispersion"].item() == 1 and "Dispersion" not in text(fit)


def test_best_subset_is_least_in_the_quasi_criterion():
    data = noise(3, 120, 5, [0.3, 0.2], "poisson").with_columns(pl.col("y") * 3)
    y = data["y"].to_numpy()

    def reference(terms):
        x = np.column_stack([np.ones(120), *(data[term] for term in terms)])
        return sm.GLM(y, x, sm.families.Poisson()).fit()

    names = data.columns[:-1]
    subsets = [own for k in range(6) for own in itertools.combinations(names, k)]
    fit = ssd.best_subset("y ~ .", data, family="poisson", criterion="aic", dispersion=3, top=32)
    expected = sorted(-2 * reference(own).llf + 2 * 3 * (len(own) + 1) for own in subsets)
    assert fit.models["criterion"].to_list() == approx(expected)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "glm"])
def test_selectors_find_the_effect_and_little_else(name):
    select = MODELS[name]
    idle = [select("y ~ .", negative_binomial(seed), family="poisson") for seed in range(10)]
    assert np.mean([len(fit.selected) for fit in idle]) <= 1
    assert "x1" in select("y ~ .", negative_binomial(0, 0.6), family="poisson").selected
    assert len(select("y ~ .", negative_binomial(0), family="poisson", dispersion=1).selected) > 4


def test_glm_and_infer_hold_their_levels():
    fits = [ssd.glm("y ~ .", negative_binomial(seed), family="poisson") for seed in range(100)]
    p = np.concatenate([fit.tidy()["p_value"][1:] for fit in fits])
    assert np.mean(p < 0.05) == approx(0.05, abs=0.02)
    assert not any(ssd.infer(fit, replicates=10, seed=1).selected for fit in fits[:12])


def test_a_screen_of_trials_gets_the_f_test_of_its_rows():
    data = litters(0)
    table = ssd.chisq_screen("cbind(y, bad) ~ x1", data).tidy()
    model = sm.GLM(
        data["y", "bad"].to_numpy(), sm.add_constant(data["x1"].to_numpy()), sm.families.Binomial()
    )
    dispersion = model.fit().pearson_chi2 / 58
    assert table["design_effect"].item() == approx(dispersion)
    assert table["p_value"].item() == approx(
        stats.f.sf(table["statistic"].item() / dispersion, 1, 58)
    )


def test_bayes_screen_is_tempered():
    found = [
        [
            len(ssd.bayes_screen("cbind(y, bad) ~ .", litters(seed), seed=1, **own).selected)
            for seed in range(4)
        ]
        for own in ({}, {"dispersion": 1})
    ]
    assert sum(found[0]) <= 3 and sum(found[1]) >= 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dispersion": 0.5, "family": "poisson"}, "above 1"),
        ({"dispersion": "auto", "family": "poisson"}, "must be a number"),
        ({"dispersion": 2}, "is for counts"),
        ({"dispersion": 1, "family": "gaussian"}, "is for counts"),
        ({"dispersion": 2, "family": "poisson", "cluster": "x2"}, "no effect with cluster="),
    ],
)
def test_bad_dispersion(options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm("y ~ x1", noise(0, 40, 2), **options)


def test_scad_leaves_strong_effects_on_overdispersed_counts_whole():
    data = negative_binomial(1, 1.5)
    fit = ssd.penalized("y ~ .", data, family="poisson")
    refit = ssd.glm(fit.selected_formula, data, family="poisson")
    assert fit.coef["x1"] == approx(refit.coef["x1"], abs=1e-4)


def test_a_few_huge_counts_do_not_pass_for_extra_variation():
    """The counts are Poisson, so the default should select as if it had been told so."""
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(2, (80, 160))
        link = x[:, :3] @ [1, -0.8, 0.6]
        data = matrix_table(x, rng.poisson(np.exp(1 + 10 * link / link.max())))
        default, told = (
            ssd.penalized("y ~ .", data, family="poisson", dispersion=own) for own in (None, 1)
        )
        found.append(default.selected == told.selected)
    assert sum(found) >= 11
