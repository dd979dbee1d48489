import numpy as np
import polars as pl
import pytest
import support
from pytest import approx
from scipy import integrate, stats
from scipy.special import expit
from sklearn.linear_model import ElasticNet
from support import (
    FAMILIES,
    PENALTIES,
    matrix_table,
    mixed_table,
    noise,
    penalty_slope,
    respond,
    worst_violation,
)

import ssdstats as ssd
from ssdstats.numerics.penalties import PENALTIES as PENALTY_TABLE
from ssdstats.numerics.penalties import Penalty


def correlated(seed, n, p, family="binomial"):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return matrix_table(x, respond(x[:, :3] @ [1.5, -1.5, 1], family, rng))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("shape", ["mixed", "kept", "wide", "many", "lqa"])
def test_every_point_is_optimal(family, penalty, shape):
    sizes = {"wide": (40, 300), "many": (400, 150)}
    data = correlated(1, *sizes[shape], family) if shape in sizes else mixed_table(1, family=family)
    options = {"kept": {"keep": ["b", "site"]}, "lqa": {"algorithm": "lqa"}}.get(shape, {})
    fit = ssd.penalized("y ~ .", data, family=family, penalty=penalty, **options)
    assert worst_violation(fit, data, family, penalty, options.get("keep", ())) <= 1e-5
    assert fit.path["kkt"].max() <= 1e-5 and fit.path["converged"].all()
    assert fit.path["df"][0] == (4 if shape == "kept" else 1)
    assert shape == "lqa" or fit.path["df"][:12].max() > fit.path["df"][0]


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_trauma_path_is_optimal(trauma, penalty):
    data = trauma.rename({"death": "y"})
    assert (
        worst_violation(ssd.penalized("y ~ .", data, penalty=penalty), data, "binomial", penalty)
        <= 1e-5
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("algorithm", ["newton", "lqa"])
def test_the_lasso_agrees_with_glmnet(from_r, family, algorithm):
    case, formula = from_r["lasso"][family], f"{family} ~ x1 + x2 + x3 + x4 + x5 + x6"
    fit = ssd.penalized(
        formula,
        from_r["data"],
        family=family,
        penalty="lasso",
        lam=case["lam"],
        algorithm=algorithm,
    )
    assert fit.coef_path().drop("lam").to_numpy() == approx(np.array(case["coef"]), abs=2e-4)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_lqa_agrees_where_the_problem_is_convex(penalty):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5))  # Nearly orthogonal, so curvature outweighs the penalty's bend.
    data = matrix_table(x, x @ [1, 0.5, 0.2, 0, 0] + rng.normal(size=300))
    one, other = (
        ssd.penalized(
            "y ~ .",
            data,
            family="gaussian",
            penalty=penalty,
            lam=[0.6, 0.3, 0.1, 0.03],
            algorithm=name,
        )
        for name in ("newton", "lqa")
    )
    assert one.coef_path().to_numpy() == approx(other.coef_path().to_numpy(), abs=1e-5)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("lam", [0.02, 0.06, 0.3])
def test_a_grid_search_finds_nothing_lower(penalty, lam):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(60, 2))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    x, y = np.vstack([x, -x]), respond(x @ [1.2, 0.5], "binomial", rng)
    y = np.append(y, 1 - y)  # By symmetry the intercept is 0.
    sizes = np.linspace(0, 4, 4001)
    cost = integrate.cumulative_trapezoid(
        [penalty_slope(penalty, lam, t) for t in sizes], sizes, initial=0
    )

    def objective(beta):
        eta = beta @ x.T
        return np.mean(np.logaddexp(0, eta) - y * eta, axis=-1) + np.interp(
            np.abs(beta), sizes, cost
        ).sum(axis=-1)

    grid = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 101)] * 2), axis=-1)
    coef = ssd.penalized("y ~ .", matrix_table(x, y), penalty=penalty, lam=lam).coef
    assert objective(np.array([coef["x1"], coef["x2"]])) <= objective(grid).min() + 1e-7


@pytest.mark.parametrize("family", FAMILIES)
def test_no_penalty_is_the_ordinary_fit(family):
    data = mixed_table(0, family=family)
    assert ssd.penalized("y ~ .", data, family=family, lam=0).coef == approx(
        ssd.glm("y ~ .", data, family=family).coef, abs=1e-7
    )


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_sandwich_and_gcv_follow_the_paper(penalty):
    data, lam = correlated(2, 300, 6), 0.02
    fit = ssd.penalized("y ~ .", data, penalty=penalty, lam=lam)
    table, x, y = fit.tidy(standardized=True), data.drop("y").to_numpy(), data["y"].to_numpy()
    inside = table["selected"].to_numpy()
    z = np.column_stack([np.ones(300), (x - x.mean(axis=0)) / x.std(axis=0)])[:, inside]
    beta = table["estimate"].to_numpy()[inside]
    mean = expit(z @ beta)
    hessian = (z.T * mean * (1 - mean)) @ z
    bread = np.linalg.inv(
        hessian
        + 300 * np.diag([0, *(penalty_slope(penalty, lam, abs(b)) / abs(b) for b in beta[1:])])
    )
    meat = 300 * np.cov(z.T * (y - mean), bias=True)
    assert table["std_error"].drop_nulls().to_numpy() == approx(
        np.sqrt(np.diag(bread @ meat @ bread))
    )
    point = fit.path.row(0, named=True)
    assert point["gcv"] == approx(
        point["deviance"] / (300 * (1 - np.trace(bread @ hessian) / 300) ** 2)
    )
    assert table["p_value"].is_null().all()


@pytest.mark.parametrize("tune", ["aic", "bic", "ebic", "gcv", "cv"])
@pytest.mark.parametrize("penalty", ["lasso", "mcp"])
def test_tuning_takes_the_least(tune, penalty):
    fit = ssd.penalized("y ~ .", correlated(4, 200, 20), penalty=penalty, tune=tune, seed=1)
    assert fit.path.filter(lam=fit.lam)[tune].item() == approx(fit.path[tune].min(), rel=1e-6)
    assert fit.coef_path().filter(lam=fit.lam).drop("lam").row(0, named=True) == approx(fit.coef)


def test_leave_one_out_by_hand():
    data, lams = correlated(5, 15, 3, "gaussian"), [1.0, 0.3, 0.1]
    options = {"family": "gaussian", "penalty": "lasso"}
    errors = [
        [
            (
                data["y"][i]
                - ssd.penalized("y ~ .", data.filter(pl.int_range(15) != i), lam=lam, **options)
                .predict(data[i])
                .item()
            )
            ** 2
            for lam in lams
        ]
        for i in range(15)
    ]
    fit = ssd.penalized("y ~ .", data, lam=lams, tune="cv", folds=15, **options)
    assert fit.path["cv"].to_numpy() == approx(np.mean(errors, axis=0), rel=1e-5)
    assert fit.path["cv_se"].to_numpy() == approx(stats.sem(errors, axis=0), rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_spectra(family, penalty):
    """Smooth curves, whose neighbouring points correlate above 0.9999."""
    rng = np.random.default_rng(0)
    peaks = np.exp(-(((np.linspace(0, 1, 100) - np.linspace(0, 1, 12)[:, None]) / 0.25) ** 2))
    amounts = rng.normal(size=(200, 12))
    x = amounts @ peaks + 10 * rng.normal(size=(200, 1)) + 1e-3 * rng.normal(size=(200, 100))
    data = matrix_table(x, respond(2 * amounts[:, 3] - amounts[:, 5], family, rng))
    fit = ssd.penalized("y ~ .", data, family=family, penalty=penalty)
    assert worst_violation(fit, data, family, penalty) <= 1e-5


def test_wide_data_find_the_signal():
    fit = ssd.penalized("y ~ .", correlated(0, 200, 2000))
    assert fit.selected == ("x1", "x2", "x3") and fit.glance()["tune"].item() == "auto"


def test_a_rare_separating_column_does_not_end_the_path():
    data = mixed_table(0, n=500)
    data = data.with_columns(rare=(pl.col("y") == 1) & (pl.int_range(500) < 12))
    fit = ssd.penalized("y ~ .", data)
    assert fit.path.height == 100 and fit.path["df"][-1] == 8
    assert fit.path["diverging"].to_list() == (fit.coef_path()["rare"] != 0).to_list()
    assert not ssd.penalized("y ~ .", data, penalty="lasso").path["diverging"].any()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("n, p, unit", [(1000, 10, 1), (1000, 10, 1e-5), (100, 300, 1)])
def test_a_huge_effect_does_not_hide_the_others(penalty, n, p, unit):
    huge, moderate = (
        ssd.penalized(
            "y ~ .",
            noise(0, n, p, [first, 1, 1], "gaussian").with_columns(pl.col("y") * unit),
            family="gaussian",
            penalty=penalty,
        )
        for first in (1e5, 5)
    )
    assert huge.selected[:3] == ("x1", "x2", "x3")
    assert len(set(huge.selected) ^ set(moderate.selected)) <= 1  # The grids differ.
    assert huge.coef["x2"] == approx(moderate.coef["x2"], rel=0.15) and huge.path["converged"].all()


def test_a_huge_rate_does_not_hide_the_others():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(400) < 4, rng.normal(size=(400, 5))])
    x[:4, 1:] = 0
    data = matrix_table(x, rng.poisson(np.exp(1 + 14 * x[:, 0] + 0.5 * x[:, 1])))
    assert ssd.penalized("y ~ .", data, family="poisson").selected == ("x1", "x2")


@pytest.fixture
def toy_penalties(monkeypatch):
    monkeypatch.setitem(PENALTY_TABLE, "net", Penalty("Toy net", slope=0.6, ridge=0.4))
    monkeypatch.setitem(PENALTY_TABLE, "mnet", Penalty("Toy Mnet", bend=0, flat=2, ridge=0.3))


def test_a_new_penalty_is_one_entry(toy_penalties):
    data = noise(3, 80, 12, [2, -1, 1], "gaussian")
    fit = ssd.penalized("y ~ .", data, family="gaussian", penalty="net")
    assert {"x1", "x2", "x3"} <= set(fit.selected) and "(Toy net)" in str(fit.summary())
    assert fit.plot().get_title("left") == "Toy net path"
    assert all(fit.plot(kind).has_data() for kind in fit.plot_kinds)
    voted = ssd.sequential_select("y ~ .", data, family="gaussian", methods=["net", "lasso"])
    assert "Toy net" in str(voted.summary())
    assert "x1" in ssd.stability_select("y ~ .", data, family="gaussian", method="net").selected

    standard = data.select((pl.all() - pl.all().mean()) / pl.all().std(ddof=0))
    ours = ssd.penalized("y ~ .", standard, family="gaussian", penalty="net", lam=0.08)
    peer = ElasticNet(alpha=0.08, l1_ratio=0.6, tol=1e-12).fit(standard.drop("y"), standard["y"])
    assert list(ours.coef.values())[1:] == pytest.approx(peer.coef_, abs=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_new_concave_penalty_meets_its_optimality_conditions(toy_penalties, monkeypatch, family):
    def slope(name, lam, size):
        return np.maximum(lam - size / 2, 0) + 0.3 * lam * size

    monkeypatch.setattr(support, "penalty_slope", slope)
    data = mixed_table(2, family=family)
    fit = ssd.penalized("y ~ .", data, family=family, penalty="mnet")
    assert worst_violation(fit, data, family, "mnet") < 1e-5
