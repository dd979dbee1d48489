import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, stats
from support import FAMILIES, least_deviance, matrix_table, mean_of, mixed_table, noise

import ssdstats as ssd
from ssdstats.numerics.profile import distance_to

FORMULA = "y ~ a + b + flag + site"


def reference(formula, data, family, **options):
    if family == "gaussian":
        return smf.ols(formula, data.to_pandas()).fit()
    return smf.glm(
        formula, data.to_pandas(), family=getattr(sm.families, family.title())(), **options
    ).fit(tol=1e-13)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_against_statsmodels(family, seed):
    data = mixed_table(seed, family=family)
    fit, other = ssd.glm(FORMULA, data, family=family), reference(FORMULA, data, family)
    table = fit.tidy()
    expected = {"estimate": other.params, "std_error": other.bse, "p_value": other.pvalues}
    expected |= {"conf_low": other.conf_int()[0], "conf_high": other.conf_int()[1]}
    for column, values in expected.items():
        assert table[column].to_numpy() == approx(
            values[table["term"].to_list()].to_numpy(), abs=1e-6
        )
    assert fit.glance()["log_likelihood"].item() == approx(other.llf, abs=1e-6)
    assert fit.predict().to_numpy() == approx(other.predict(), abs=1e-6)
    assert fit.to_statsmodels().bse.to_numpy() == approx(table["std_error"].to_numpy(), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_whole_factor_tests(family):
    data = mixed_table(1, family=family)
    full, reduced = reference(FORMULA, data, family), reference(FORMULA + " - site", data, family)
    expected = (
        full.compare_f_test(reduced)[1]
        if family == "gaussian"
        else stats.chi2.sf(reduced.deviance - full.deviance, 2)
    )
    assert ssd.glm(FORMULA, data, family=family).term_tests().row(-1)[1::2] == (
        2,
        approx(expected, rel=1e-6),
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_profile_limits_raise_the_deviance_by_the_quantile(family):
    data = mixed_table(2, n=60, family=family)
    fit = ssd.glm("y ~ a + flag", data, family=family, interval="profile", alpha=0.1)
    for limit in fit.tidy().select("conf_low", "conf_high").row(2):
        held = reference("y ~ a", data, family, offset=limit * data["flag"].to_numpy())
        assert held.deviance - fit.glance()["deviance"].item() == approx(
            stats.chi2.ppf(0.9, 1), abs=1e-5
        )


def test_firth_against_logistf(from_r):
    for case in from_r["firth"]:
        table = ssd.glm(case["formula"], from_r["data"], firth=True).tidy()
        for column in ("estimate", "std_error", "conf_low", "conf_high", "p_value"):
            assert table[column].to_list() == approx(case[column], abs=1e-5)


def test_firth_for_counts_adds_a_half_to_each_group():
    data = pl.DataFrame({"g": ["a"] * 4 + ["b"] * 5, "y": [3, 1, 4, 2, 0, 0, 0, 0, 0]})
    with pytest.warns(ssd.SsdWarning, match="Separation by g"):
        fit = ssd.glm("y ~ g", data, family="poisson")
    assert fit.predict(data[3:5]).to_list() == approx([10.5 / 4, 0.5 / 5])


def test_forced_maximum_likelihood_does_not_pass_for_converged(from_r):
    with pytest.warns(ssd.SsdWarning) as caught:
        fit = ssd.glm("binomial ~ x1 + rare", from_r["data"], firth=False)
    assert "did not converge" in str(caught[-1].message)
    assert not fit.glance()["converged"].item()
    assert fit.tidy()["p_value"].is_null().all()


def is_separated(x, y):
    """Whether some direction moves no row the wrong way, and some row the right way."""
    signed = np.column_stack([np.ones(y.size), x]) * (2 * y - 1)[:, None]
    return (
        optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(y.size), bounds=(-1, 1)).fun < -1e-7
    )


def test_separation_agrees_with_linear_programming():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        x = rng.normal(size=(rng.integers(12, 40), 4))
        x[:, 2:] = x[:, 2:] > 0.8
        y = (x[:, 0] * 2 + rng.logistic(size=len(x)) > 0).astype(int)
        fit = ssd.glm("y ~ .", matrix_table(x, y))
        verdicts.append(fit.glance()["separated"].item())
        assert verdicts[-1] == is_separated(x, y)
        if not verdicts[-1]:
            assert fit.glance()["deviance"].item() == approx(
                least_deviance(x, y, "binomial"), abs=1e-7
            )
    assert 40 < sum(verdicts) < 160


def test_an_outlier_is_not_separation():
    data = mixed_table(0).with_columns(
        a=pl.when(pl.col("a") == pl.col("a").max()).then(1e6).otherwise("a")
    )
    assert not ssd.glm("y ~ a + flag", data).glance()["separated"].item()


def test_raw_powers_of_a_year():
    year = np.arange(1980, 2021).repeat(3).astype(float)
    data = pl.DataFrame({"year": year, "y": np.sin(year / 7) + np.arange(year.size) % 3})
    raw, orthogonal = (
        ssd.glm("y ~ " + terms, data, family="gaussian")
        for terms in ("year + I(year^2) + I(year^3)", "poly(year, 3)")
    )
    assert raw.predict().to_numpy() == approx(orthogonal.predict().to_numpy(), abs=1e-6)
    assert raw.tidy()["p_value"][3] == approx(orthogonal.tidy()["p_value"][3], rel=1e-3)


def test_intervals_allow_for_the_bias_of_a_crowded_fit():
    data = noise(0, 300, 25, [1.5, 1.5, 1.5])
    x, y = sm.add_constant(data.drop("y").to_numpy()), data["y"].to_numpy()
    other = sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-13)
    hat = other.get_influence(observed=False).hat_matrix_diag
    bias = other.cov_params() @ x.T @ (hat * (other.mu - 0.5))  # Cordeiro and McCullagh 1991
    bias[np.abs(bias) <= 0.4 * other.bse] = 0
    low, high = other.conf_int().T
    fit, textbook = (ssd.glm("y ~ .", data, interval=kind) for kind in (None, "wald"))
    assert np.count_nonzero(bias) >= 3 and "biased" in str(fit.summary())
    assert (
        approx(
            np.array([other.params, other.bse, low - bias.clip(0), high - bias.clip(max=0)]),
            abs=1e-6,
        )
        == fit.tidy().select("estimate", "std_error", "conf_low", "conf_high").to_numpy().T
    )
    z = np.abs(other.params - bias) / other.bse
    assert fit.tidy()["p_value"].to_numpy() == approx(2 * stats.norm.sf(z), rel=1e-5, abs=0)
    assert textbook.tidy()["conf_low"].to_numpy() == approx(low, abs=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_ratios_and_their_intervals(family):
    data = mixed_table(0, family=family)
    table, other = (
        ssd.glm(FORMULA, data, family=family).tidy(exponentiate=True),
        reference(FORMULA, data, family),
    )
    expected = np.exp(other.conf_int().assign(estimate=other.params)).loc[table["term"].to_list()]
    assert table.select("conf_low", "conf_high", "estimate").to_numpy() == approx(
        expected.to_numpy(), rel=1e-5
    )


def firth_objective(data, family):
    """Minus the penalized log likelihood, from its definition."""
    x, y = np.column_stack([np.ones(data.height), data.drop("y")]), data["y"].to_numpy()

    def objective(beta):
        eta = x @ beta
        mean = mean_of(eta, family)
        variance = mean * (1 - mean) if family == "binomial" else mean
        loss = (np.logaddexp(0, eta) if family == "binomial" else mean).sum() - y @ eta
        return loss - np.linalg.slogdet(x.T * variance @ x)[1] / 2

    return objective


def firth_ratio(table, data, family, restarts):
    """The statistic for holding coefficient j at a value, by scipy."""
    objective = firth_objective(data, family)
    best, errors = table["estimate"].to_numpy(), table["std_error"].to_numpy()

    def statistic(j, value):
        def held(move):
            return objective(np.insert(np.delete(best, j) + move * np.delete(errors, j), j, value))

        scale = np.maximum(3, 1 / np.delete(errors, j))  # An outlier can make an error tiny.
        moves = np.random.default_rng(0).normal(scale=scale, size=(restarts, best.size - 1))
        starts = np.zeros(best.size - 1), *moves
        least = min(optimize.minimize(held, start, jac="3-point").fun for start in starts)
        return 2 * (least - objective(best))

    return statistic


def assert_firth_profiles_fit_their_definition(fit, data, family, tolerance, restarts=0):
    table = fit.tidy()
    statistic = firth_ratio(table, data, family, restarts)
    for j, row in enumerate(table.iter_rows(named=True)):
        ends = [statistic(j, row[end]) for end in ("conf_low", "conf_high")]
        assert ends == approx([stats.chi2.ppf(0.95, 1)] * 2, abs=tolerance)
        assert row["p_value"] == approx(stats.chi2.sf(statistic(j, 0), 1), rel=10 * tolerance)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_firth_profiles_in_a_large_sample_are_those_of_its_definition(family):
    data = noise(3, 30_000, 3, beta=[0.3, 0.03], family=family)
    fit = ssd.glm("y ~ .", data, family=family, firth=True, dispersion=1)
    assert fit.intervals._profile._pseudo_data is not None
    assert_firth_profiles_fit_their_definition(fit, data, family, 1e-4)


def test_firth_profiles_under_separation_are_those_of_its_definition():
    data = noise(0, 200, 6, beta=[1, 1])
    rows = pl.int_range(pl.len())
    data = data.with_columns(
        safe=1.0 * (rows < 12) * (1 - pl.col("y")), fatal=1.0 * (rows > 190) * pl.col("y")
    )
    fit = ssd.glm("y ~ .", data)
    assert fit.glance()["separated"].item()
    assert_firth_profiles_fit_their_definition(fit, data, "binomial", 1e-5)


@pytest.mark.parametrize(("seed", "firth"), [(12, None), (48, None), (87, True)])
def test_the_firth_estimate_is_the_highest_of_several_maxima(seed, firth):
    """The starts that find it are, in turn: a steeper fit, a released row and the null model."""
    data = noise(seed, 24, 3, beta=[3, 3]).with_columns(pl.exclude("y").exp())
    objective = firth_objective(data, "binomial")
    starts = np.random.default_rng(0).normal(scale=2, size=(12, 4))
    best = min((optimize.minimize(objective, start) for start in starts), key=lambda end: end.fun)
    estimate = ssd.glm("y ~ .", data, firth=firth, interval="wald").tidy()["estimate"].to_numpy()
    assert objective(estimate) == approx(best.fun, abs=1e-8)
    assert estimate == approx(best.x, abs=1e-3)


@pytest.mark.parametrize("seed", [57, 114])
def test_firth_profiles_take_the_highest_of_several_maxima(seed):
    """A steeper start finds it for the first seed, and the null model for the second."""
    data = noise(seed, 20, 3, beta=[3, 3])
    fit = ssd.glm("y ~ .", data, firth=True)
    assert_firth_profiles_fit_their_definition(fit, data, "binomial", 1e-4, restarts=8)


def test_firth_tests_take_the_highest_of_several_maxima():
    data = noise(14, 20, 3, beta=[2, 2]).with_columns(pl.exclude("y") ** 3)
    table = ssd.glm("y ~ .", data, firth=True).tidy()
    statistic = firth_ratio(table, data, "binomial", restarts=8)
    expected = stats.chi2.sf([statistic(j, 0) for j in range(table.height)], 1)
    assert table["p_value"].to_numpy() == approx(expected, rel=1e-3)
    assert expected.max() < 1  # A held maximum above the estimate's would give 1.


def test_a_well_determined_firth_fit_seeks_no_other_maxima():
    fit = ssd.glm("y ~ .", noise(0, 200, 6, beta=[1, 1]), firth=True)
    assert not fit.intervals._profile._may_have_rivals


@pytest.mark.parametrize("far", [6, 12, 40])
def test_a_firth_test_that_leaves_a_group_almost_no_information(far):
    """Three groups saturate the model, so its determinant is the product of their variances.

    Without `middle`, one steep line runs through all three, and on to the far one.
    """
    x, y, size = np.array([0, 1, far]), np.array([1, 0, 0]), 50
    data = pl.DataFrame({"x": x, "middle": [0, 1, 0], "y": y})[np.arange(3).repeat(size)]

    def objective(link):
        return (size + 1) * np.logaddexp(0, link).sum() - (size * y + 0.5) @ link

    held = optimize.minimize(lambda line: objective(line[0] + line[1] * x), [0, 0]).fun
    statistic = 2 * (held - objective((2 * y - 1) * np.log(2 * size + 1)))
    p = ssd.glm("y ~ x + middle", data).tidy()["p_value"][2]
    assert p == approx(stats.chi2.sf(statistic, 1), rel=1e-4, abs=0)


def test_a_limit_is_found_beyond_a_minimum_that_was_only_local():
    """The first try, at 2, seems to lie outside. The true profile reaches 2 at a distance of 3."""
    tries = []

    def rise_at(distance):
        tries.append(distance)
        curvature = 4 if len(tries) == 1 else 4 / 9
        return curvature * distance**2 / 2, curvature * distance

    assert distance_to(2.0, 1.0, rise_at) == approx(3)
