"""Sparse columns, many levels and large active sets, each against plain dense arithmetic."""

import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from support import FAMILIES, matrix_table, mean_of, penalty_slope, respond, worst_violation

import ssdstats as ssd
from ssdstats.frame.build import model_frame
from ssdstats.kernels.columns import SPARSE
from ssdstats.kernels.hessian import gram
from ssdstats.kernels.linalg import cholesky, drop_from_factor, solve_lower, solve_upper
from ssdstats.kernels.ranking import Surrogate
from ssdstats.numerics import path, sandwich
from ssdstats.numerics.empty_rows import merge_empty_rows
from ssdstats.numerics.newton import maximize, maximize_within
from ssdstats.numerics.regression import dense, inverse_of, lower_factor

SM_FAMILIES = {
    "binomial": sm.families.Binomial(),
    "gaussian": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
}


def columns_of(kind, rng, n, p):
    if kind == "shared":
        return 0.8 * rng.standard_normal((n, p)) + 0.6 * rng.standard_normal((n, 1))
    if kind == "genotypes":
        return rng.binomial(2, rng.uniform(0.1, 0.5, p), (n, p))
    if kind == "far from zero":
        return 120 + rng.integers(0, 2, (n, p))
    if kind == "heavy tails":
        return 1e6 + rng.standard_t(1.5, (n, p))
    if kind == "mixed":
        kinds = ("shared", "genotypes", "far from zero", "rare amounts")
        parts = [columns_of(own, rng, n, p // len(kinds)) for own in kinds]
        return rng.permutation(np.hstack(parts), axis=1)
    if kind == "rare amounts":
        return (rng.random((n, p)) < 0.02) * rng.gamma(2, 500, (n, p))
    return (rng.random((n, p)) < 0.01).astype(int)


def problem_of(kind, n, p, family, seed=0):
    rng = np.random.default_rng(seed)
    x = columns_of(kind, rng, n, p)
    x = x[:, x.std(axis=0) > 0]
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    eta = np.clip(z[:, :8] @ np.resize([0.5, -0.4], 8), -3, 3)
    return x, z, matrix_table(x, respond(eta, family, rng))


def violations(fit, x, z, residuals_of, slope_of):
    """At each lam, from the public coefficients."""
    coefficients = fit.coef_path()
    slopes = coefficients.drop("lam", "Intercept", strict=False).to_numpy()
    eta = slopes @ x.T
    if "Intercept" in coefficients:
        eta += coefficients["Intercept"].to_numpy()[:, None]
    score = np.array([residuals_of(own) for own in eta]) @ z / len(z)
    beta = slopes * x.std(axis=0)
    slope = slope_of(coefficients["lam"].to_numpy()[:, None], np.abs(beta))
    return np.where(beta, np.abs(score - slope * np.sign(beta)), np.abs(score) - slope).max(axis=1)


@pytest.fixture
def matrices(monkeypatch):
    """Whether each working set had a Hessian matrix."""
    seen = []
    descend = path.descend

    def watched(problem, working, *others):
        seen.append(working.model.curvature.matrix.size > 0)
        return descend(problem, working, *others)

    monkeypatch.setattr(path, "descend", watched)
    return seen


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("kind", "n", "p"),
    [
        ("shared", 500, 260),
        ("shared", 150, 1200),
        ("genotypes", 300, 900),
        ("far from zero", 2500, 40),
        ("mixed", 26_000, 80),
        ("heavy tails", 150, 900),
        ("mixed", 400, 600),
        ("indicators", 2500, 700),
        ("rare amounts", 700, 300),
    ],
)
def test_a_path_is_optimal_and_reports_how_nearly(kind, n, p, family, penalty):
    x, z, data = problem_of(kind, n, p, family)
    y = data["y"].to_numpy()
    fit = ssd.penalized("y ~ .", data, family=family, penalty=penalty)
    found = violations(
        fit,
        x,
        z,
        lambda eta: y - mean_of(eta, family),
        lambda lam, size: penalty_slope(penalty, lam, size),
    )
    reported = fit.solutions.trace.violation * fit.frame.regression.y_scale
    assert found.max() <= 1e-5
    assert (found <= reported + 2e-7).all()


@pytest.mark.parametrize("noise", [3, 1e-1, 1e-4])
@pytest.mark.parametrize("kind", ["shared", "genotypes", "rare amounts"])
def test_rounded_cross_products_leave_a_sum_of_squares_its_digits(kind, noise):
    x, z, _ = problem_of(kind, 600, 250, "gaussian")
    rng = np.random.default_rng(1)
    y = z[:, :20] @ rng.normal(size=20) + noise * rng.standard_normal(len(z))
    fit = ssd.penalized("y ~ .", matrix_table(x, y), family="gaussian", penalty="lasso")
    coefficients = fit.coef_path().drop("lam").to_numpy()
    residuals = y - coefficients[:, :1] - coefficients[:, 1:] @ x.T
    assert fit.path["deviance"].to_numpy() == approx(np.sum(residuals**2, axis=1), rel=2e-6)
    assert violations(fit, x, z, lambda eta: y - eta, lambda lam, size: lam).max() <= 1e-5


@pytest.mark.parametrize("spread", [1, 2, 4.5, 20])
@pytest.mark.parametrize(("n", "p"), [(60, 1500), (260, 250)])
def test_rounding_leaves_a_path_optimal_in_the_units_of_the_response(n, p, spread):
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, p)).cumsum(axis=1)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    y = z[:, 7] - z[:, 40] + z[:, 200] + 0.1 * rng.standard_normal(n)
    y *= spread / y.std()
    fit = ssd.penalized("y ~ .", matrix_table(x, y), family="gaussian", penalty="lasso")
    found = violations(fit, x, z, lambda eta: y - eta, lambda lam, size: lam)
    reported = fit.solutions.trace.violation * fit.frame.regression.y_scale
    assert fit.solutions.converged.all() and (found <= reported + 2e-7).all()


@pytest.mark.parametrize("penalty", ["mcp", "hard"])
def test_a_path_past_separation_spends_no_more_steps(penalty):
    x, z, data = problem_of("shared", 500, 260, "binomial")
    y = data["y"].to_numpy()
    fit = ssd.penalized("y ~ .", data, penalty=penalty, lam=np.geomspace(0.3, 3e-4, 60))
    found = violations(
        fit,
        x,
        z,
        lambda eta: y - mean_of(eta, "binomial"),
        lambda lam, size: penalty_slope(penalty, lam, size),
    )
    assert found.max() <= 1e-5
    trace = fit.solutions.trace
    separated = np.flatnonzero(trace.loss < 1e-3 * trace.loss[0])
    assert separated.size > 20 and not trace.steps[separated[1:]].any()


@pytest.mark.parametrize(("family", "most"), [("binomial", 1.2), ("poisson", 1.4)])
def test_most_lams_on_a_smooth_stretch_take_one_step(family, most):
    *_, data = problem_of("shared", 8000, 8, family)
    fit = ssd.penalized("y ~ .", data, family=family, penalty="lasso", tune="bic")
    whole = np.flatnonzero(fit.solutions.entered.all(axis=1))[4:34]
    assert whole.size == 30 and fit.solutions.trace.steps[whole].mean() < most


def test_a_working_set_grows_before_a_lam_has_to_be_solved_twice():
    *_, data = problem_of("shared", 300, 2000, "gaussian")
    solutions = ssd.penalized("y ~ .", data, family="gaussian", penalty="lasso").solutions
    assert solutions.entered.any(axis=0).sum() > 250  # So the set has grown many times.
    assert np.count_nonzero(solutions.trace.steps > 1) <= 2


def test_a_working_set_sheds_the_terms_that_have_left(monkeypatch):
    sizes = []
    descend = path.descend

    def watched(problem, working, *others):
        sizes.append(working.groups.columns.size)
        return descend(problem, working, *others)

    monkeypatch.setattr(path, "descend", watched)
    x, z, data = problem_of("shared", 150, 3000, "gaussian")
    y = data["y"].to_numpy()
    fit = ssd.penalized("y ~ .", data, family="gaussian")
    found = violations(
        fit, x, z, lambda eta: y - eta, lambda lam, size: penalty_slope("scad", lam, size)
    )
    ever = np.count_nonzero(fit.solutions.entered.any(axis=0))
    assert found.max() <= 1e-5 and max(sizes) < 3 * len(y) and ever > len(y)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_merging_empty_rows_changes_no_fit(family):
    x, _, data = problem_of("rare amounts", 6000, 9, family)
    weights = np.random.default_rng(1).integers(1, 4, len(x))
    frame = model_frame("y ~ .", data.with_columns(w=weights), family=family, weights="w")
    regression = frame.regression
    columns = np.array([0, 2, 3, 7])
    assert merge_empty_rows(regression.problem, columns).problem.y.size < 500
    found = maximize(regression.problem, columns)
    y, design = data["y"].to_numpy(), sm.add_constant(x)[:, columns]
    expected = sm.GLM(y, design, SM_FAMILIES[family], freq_weights=weights).fit(tol=1e-12)
    assert 2 * found.loss == approx(expected.deviance, abs=1e-7)
    assert found.residual == approx(y - expected.mu, abs=1e-5)

    larger = np.array([0, 1, 2, 3, 7, 8])
    lender = maximize(regression.problem, larger)
    lent = Surrogate(larger, lender.hessian, lender.hessian @ lender.beta, lender.hessian_variance)
    found = maximize_within(regression.problem, columns, lent, 1e-10)
    assert 2 * found.loss == approx(expected.deviance, abs=1e-7)
    roots = dense(regression.problem, columns) * np.sqrt(weights * found.hessian_variance)
    assert found.hessian == approx(roots @ roots.T)


def martingale_residuals(time, event, eta):
    at_risk = time[None, :] >= time[event > 0, None]
    risk = np.exp(eta - eta.max())
    return event - risk * (at_risk / (at_risk @ risk)[:, None]).sum(axis=0)


@pytest.mark.parametrize("family", ["binomial", "cox"])
@pytest.mark.parametrize(("kind", "n", "p"), [("indicators", 1500, 360), ("shared", 60, 900)])
def test_the_elastic_net_is_optimal_without_a_matrix(kind, n, p, family, matrices):
    x, z, data = problem_of(kind, n, p, "binomial")
    y = data["y"].to_numpy()
    time = np.random.default_rng(1).exponential(np.exp(-z[:, 0]))
    formula = "y ~ ." if family == "binomial" else "Surv(time, y) ~ ."
    data = data if family == "binomial" else data.with_columns(time=time)
    lams = np.geomspace(3, 0.01, 25)
    fit = ssd.penalized(formula, data, penalty="enet", l1_ratio=0.05, lam=lams, tune="bic")

    def residuals_of(eta):
        return martingale_residuals(time, y, eta) if family == "cox" else y - mean_of(eta, family)

    assert not all(matrices)
    found = violations(fit, x, z, residuals_of, lambda lam, size: lam * (0.05 + 0.95 * size))
    assert found.max() <= 1e-5


def test_the_lasso_holds_hazards_however_far_apart_they_go():
    x, z, data = problem_of("indicators", 150, 1500, "binomial")
    event = data["y"].to_numpy()
    time = np.random.default_rng(1).exponential(np.exp(-z[:, 0]))
    lams = np.geomspace(0.2, 5e-4, 60)
    fit = ssd.penalized(
        "Surv(time, y) ~ .", data.with_columns(time=time), penalty="lasso", lam=lams
    )
    last = x @ fit.coef_path().drop("lam").to_numpy()[-1]
    assert np.ptp(last[event > 0]) > np.log(1e30)
    found = violations(
        fit, x, z, lambda eta: martingale_residuals(time, event, eta), lambda lam, size: lam
    )
    assert found.max() <= 1e-5


def test_a_lasso_path_ends_where_its_hazards_outrun_floating_point():
    x, z, _ = problem_of("shared", 120, 100, "binomial")
    time = np.exp(-z[:, :5].sum(axis=1))  # Without noise, the events can be put in perfect order.
    data = matrix_table(x, np.ones(len(x), int)).with_columns(time=time)
    fit = ssd.penalized("Surv(time, y) ~ .", data, penalty="lasso")
    found = violations(
        fit, x, z, lambda eta: martingale_residuals(time, np.ones(120), eta), lambda lam, size: lam
    )
    last = x @ fit.coef_path().drop("lam").to_numpy()[-1]
    assert found.max() <= 1e-5 and found.size < 100 and np.ptp(last) > 200


def coded_table(seed, n, levels, family, spread=0.4):
    """The reference level is the commonest by far."""
    rng = np.random.default_rng(seed)
    codes = np.where(rng.random(n) < 0.3, 0, rng.integers(levels, size=n))
    x = rng.standard_normal(n)
    rare = (rng.random(n) < 0.05) * rng.normal(3, 1, n)
    eta = 0.5 * x + 0.2 * rare + rng.normal(0, spread, levels)[codes]
    labels = [f"c{code:04}" for code in codes]
    return pl.DataFrame({"x": x, "code": labels, "rare": rare, "y": respond(eta, family, rng)})


@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_columns_fit_as_in_statsmodels(family):
    data = coded_table(0, 5000, 30, family)
    fit = ssd.glm("y ~ .", data, family=family, dispersion=None if family == "gaussian" else 1)
    assert (fit.frame.regression.problem.slot >= SPARSE).sum() == 30
    design = np.column_stack([data["x"], data["code"].to_dummies().to_numpy()[:, 1:], data["rare"]])
    expected = sm.GLM(data["y"].to_numpy(), sm.add_constant(design), SM_FAMILIES[family]).fit(
        tol=1e-12
    )
    assert fit.tidy()["estimate"].to_numpy() == approx(expected.params, abs=1e-8)
    assert fit.tidy()["std_error"].to_numpy() == approx(expected.bse, rel=1e-6)
    assert fit.predict(data[:7]).to_numpy() == approx(expected.fittedvalues[:7], abs=1e-8)


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("levels", [12, 320])
def test_a_factor_of_many_levels_is_one_optimal_group(levels, family, penalty):
    data = coded_table(1, 2500, levels, family)
    fit = ssd.penalized("y ~ x + code + rare", data, family=family, penalty=penalty)
    assert fit.solutions.df[-1] == data["code"].n_unique() + 2
    assert worst_violation(fit, data, family, penalty) <= 1e-5


def test_thousands_of_levels_cost_by_their_rows():
    data = coded_table(2, 30_000, 3000, "gaussian", spread=4)
    ssd.penalized("y ~ x + code", data[:300], family="gaussian")  # Compiling takes memory too.
    tracemalloc.start()
    fit = ssd.penalized("y ~ x + code", data, family="gaussian")
    summary = str(fit.summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 3000 / 2  # half a byte a cell
    assert "no standard errors" in summary and fit.path["effective_df"][-1] is None
    within = data.select(pl.col("x", "y") - pl.col("x", "y").mean().over("code"))
    assert fit.coef["x"] == approx(within["x"].dot(within["y"]) / within["x"].dot(within["x"]))


def test_separation_is_found_in_a_model_too_large_to_invert(monkeypatch):
    monkeypatch.setattr(sandwich, "MOST_INVERTED", 100)
    data = coded_table(3, 1500, 200, "binomial", spread=3)
    with pytest.raises(ssd.SsdError, match=r"Separation by code.*penalty='lasso'"):
        ssd.penalized("y ~ x + code", data, lam=1e-4)
    assert ssd.penalized("y ~ x + code", data, lam=1e-3, penalty="lasso").selected == ("x", "code")


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("known", [0, 1, 7, 20])
def test_cross_products_of_mixed_storage_extend_a_known_block(known, single):
    data = coded_table(4, 700, 20, "gaussian").with_columns(
        small=pl.int_range(700) % 5, w=1 + pl.int_range(700) % 3
    )
    problem = model_frame("y ~ .", data, family="gaussian", weights="w").regression.problem
    rng = np.random.default_rng(known)
    columns = rng.permutation(problem.slot.size)
    variance = rng.random(700)
    values = dense(problem, columns)
    expected = values * problem.weights * variance @ values.T
    out = np.full((30, 30), np.nan, np.float32 if single else float)
    out[:known, :known] = expected[:known, :known]
    gram(problem, columns, variance, out, known)
    error = 5e-6 * expected.max() if single else 1e-9
    assert out[: columns.size, : columns.size] == approx(expected, abs=error)


def test_a_large_factor_and_inverse_step_over_dependent_columns():
    x = np.random.default_rng(5).standard_normal((200, 130))
    x[:, 60] = x[:, 3] - x[:, 55]
    x[:, 100] = 0
    kept = np.delete(np.arange(130), [60, 100])
    matrix = x.T @ x
    block = np.ix_(kept, kept)
    assert lower_factor(matrix)[block] == approx(np.linalg.cholesky(matrix[block]), abs=1e-9)
    expected = np.zeros_like(matrix)
    expected[block] = np.linalg.inv(matrix[block])
    assert inverse_of(matrix) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("size", [1, 3, 4, 6, 41])
def test_a_factor_solves_its_system(size):
    rng = np.random.default_rng(size)
    x, given = rng.standard_normal((100, size)), rng.standard_normal(size)
    factor, solved = x.T @ x, given.copy()
    cholesky(factor, size, 0)
    solve_lower(factor, solved)
    solve_upper(factor, solved)
    assert solved == approx(np.linalg.solve(x.T @ x, given), abs=1e-13)


@pytest.mark.parametrize("place", [0, 30, 69])
def test_a_factor_can_lose_a_column(place):
    x = np.random.default_rng(place).standard_normal((100, 70))
    factor = x.T @ x
    cholesky(factor, 70, 0)
    drop_from_factor(factor, 70, place, np.empty((2, 70)))
    found = np.tril(factor[:69, :69], -1) + np.diag(1 / factor.diagonal()[:69])
    rest = np.delete(x, place, axis=1)
    assert found == approx(np.linalg.cholesky(rest.T @ rest), abs=1e-10)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize("seed", range(4))
def test_ruling_out_refits_keeps_the_best_one(seed, family):
    *_, data = problem_of("shared", 400, 120, family, seed)
    fit = ssd.penalized("y ~ .", data, family=family, penalty="lasso")
    refits = fit.solutions._refits
    assert np.isnan(refits.contenders).sum() > np.isnan(refits.values).sum()
    assert fit.index == np.nanargmin(refits.values)


@pytest.mark.parametrize("noise", [1, 1e-4])
def test_nested_floors_are_the_least_squares_fits_of_all_the_terms_so_far(noise):
    x, z, _ = problem_of("shared", 150, 90, "gaussian")
    rng = np.random.default_rng(1)
    x[:, 20] = x[:, 0] + x[:, 2] + rng.normal(0, 0.5, 150)  # It enters first, and then leaves.
    level = rng.integers(4, size=150)
    y = x[:, 0] + x[:, 2] + z[:, 3:9].sum(axis=1) / 9 + level / 4 + rng.normal(0, noise, 150)
    data = matrix_table(x, y).with_columns(g=level)
    path = ssd.penalized(
        "y ~ . - g + factor(g)", data, family="gaussian", penalty="lasso"
    ).solutions
    places = path._refits.places
    so_far = np.logical_or.accumulate(path.terms[places])
    assert (so_far > path.terms[places]).any() and so_far[-1, -1]
    columns = np.column_stack([x, level[:, None] == np.arange(1, 4)])
    fits = [sm.OLS(y, np.c_[np.ones(150), columns[:, [*own, own[-1], own[-1]]]]) for own in so_far]
    losses = np.array([own.fit().ssr for own in fits]) / (2 * y.var())
    floors = replace(path._refits, value=lambda loss, _: loss)._nested_floors(places)
    assert (floors < losses).all() and floors == approx(losses, abs=1e-6)


def test_a_result_keeps_no_refits_hessian():
    *_, data = problem_of("shared", 400, 120, "binomial")
    refits = ssd.penalized("y ~ .", data, penalty="lasso").solutions._refits
    refitted = len(refits._losses)
    assert refitted and not refits._surrogates
    assert np.isfinite(refits.values).any()
    assert len(refits._losses) > refitted and not refits._surrogates


@pytest.mark.parametrize("kind", ["shared", "genotypes", "rare amounts"])
def test_refits_that_borrow_a_hessian_are_as_in_statsmodels(kind):
    x, z, _ = problem_of(kind, 2500, 90, "binomial")
    rng = np.random.default_rng(3)
    y = respond(np.clip(z[:, :20] @ np.resize([0.5, -0.4], 20), -3, 3), "binomial", rng)
    path = ssd.penalized("y ~ .", matrix_table(x, y), penalty="lasso").solutions
    judged = np.flatnonzero(~np.isnan(path._refits.values))[-8:]
    assert path.terms[judged].sum(axis=1).min() > 12
    for i in judged:
        expected = sm.GLM(y, sm.add_constant(z[:, path.terms[i]]), SM_FAMILIES["binomial"]).fit()
        assert 2 * path._refits._loss(i, 1e-8) == approx(expected.deviance, abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("gap", [1e-1, 1e-2, 1e-3])
def test_a_path_down_to_no_penalty_tells_near_twins_apart(gap, family):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((2000, 30))
    difference = rng.standard_normal(2000)
    x[:, 1] = x[:, 0] + gap * difference
    y = respond(0.5 * difference + 0.4 * x[:, 2], family, rng)
    lams = np.append(np.geomspace(0.3, 1e-8, 40), 0)
    fit = ssd.penalized("y ~ .", matrix_table(x, y), family=family, penalty="lasso", lam=lams)
    expected = sm.GLM(y, sm.add_constant(x), SM_FAMILIES[family]).fit(tol=1e-12)
    assert fit.path["converged"].all()
    assert fit.path["deviance"][-1] == approx(expected.deviance, rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_large_set_of_nearly_equal_columns(family):
    rng = np.random.default_rng(0)
    peaks = np.exp(-(((np.linspace(0, 1, 400) - np.linspace(0, 1, 12)[:, None]) / 0.25) ** 2))
    amounts = rng.normal(size=(600, 12))
    x = amounts @ peaks + 10 * rng.normal(size=(600, 1)) + 1e-2 * rng.normal(size=(600, 400))
    data = matrix_table(x, respond(amounts[:, 3] - amounts[:, 5], family, rng))
    fit = ssd.penalized("y ~ .", data, family=family, penalty="lasso")
    assert worst_violation(fit, data, family, "lasso") <= 1e-5


def sharing_a_level(seed):
    """Both factors are "none" in the same few rows, so the last column is dependent."""
    rng = np.random.default_rng(seed)
    none = np.arange(100) < 3
    a, b = rng.integers(1, 15, (2, 100)) * ~none
    x = rng.standard_normal(100)
    y = x + 3 * none + rng.normal(0, 0.3, 15)[a] + rng.standard_normal(100)
    columns = np.column_stack([x, *(codes[:, None] == np.unique(codes)[1:] for codes in (a, b))])
    return columns, pl.DataFrame({"y": y, "x": x, "a": a, "b": b})


@pytest.mark.parametrize("penalty", ["scad", "mcp", "hard"])
def test_a_response_in_large_units_drives_no_coefficient_along_a_dependence(penalty):
    formula = "y ~ x + factor(a) + factor(b)"
    for seed in range(12):
        columns, data = sharing_a_level(seed)
        least = sm.OLS(data["y"].to_numpy(), sm.add_constant(columns[:, :-1])).fit().ssr
        plain, large = (
            ssd.penalized(formula, own, family="gaussian", penalty=penalty)
            for own in (data, data.with_columns(y=1e5 * pl.col("y")))
        )
        assert large.selected == plain.selected
        assert large.path["deviance"].min() == approx(1e10 * least, rel=1e-8)
