"""Ridge, the elastic net, and the options that treat some terms or rows apart."""

import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.metrics import log_loss
from support import FAMILIES, mean_of, mixed_table, noise, r_results, real_table, text

import ssdstats as ssd

GLMNET = r_results("elastic_net")
PIMA = real_table("MASS", "Pima.tr")
BOSTON = real_table("MASS", "Boston")
PROBLEMS = {
    "binomial": ("type ~ .", PIMA),
    "gaussian": ("medv ~ .", BOSTON),
    "poisson": ("stations ~ .", real_table("datasets", "quakes")),
    "cox": ("Surv(time, status) ~ trt + karno + diagtime + age", real_table("survival", "veteran")),
}


def assert_same_path(family, expected, **options):
    fit = ssd.penalized(*PROBLEMS[family], family=family, lam=expected["lam"], **options)
    ours = fit.coef_path().drop("lam").to_numpy()
    assert ours == approx(np.array(expected["coef"]), rel=2e-3, abs=2e-4)
    assert fit.coef_path().filter(lam=fit.lam).drop("lam").row(0, named=True) == approx(fit.coef)


@pytest.mark.parametrize("family", PROBLEMS)
def test_paths_are_glmnets(family):
    assert_same_path(family, GLMNET[family]["0"], penalty="ridge", seed=1)
    assert_same_path(family, GLMNET[family]["0.3"], penalty="enet", l1_ratio=0.3, tune="bic")


def test_penalty_factors_and_signs_are_glmnets():
    options = {"penalty": "enet", "l1_ratio": 0.3, "tune": "aic"}
    factors = {"npreg": 0, "glu": 2, "bmi": 0.5, "ped": 1.5}
    assert_same_path("binomial", GLMNET["factors"], penalty_factor=factors, **options)
    assert_same_path("gaussian", GLMNET["signs"], signs={"dis": 1, "rm": 1, "rad": -1}, **options)


@pytest.mark.parametrize("tune, choice", [("cv", "least"), ("cv_1se", "within")])
def test_folds_by_column_are_cv_glmnets(tune, choice):
    expected = GLMNET["folds"]
    data = PIMA.with_columns(pl.format("group {}", pl.col("npreg").clip(0, 5)).alias("npreg"))
    fit = ssd.penalized(
        "type ~ .",
        data,
        penalty="enet",
        l1_ratio=0.5,
        lam=expected["lam"],
        tune=tune,
        folds="npreg",
    )
    assert not any(name.startswith("npreg") for name in fit.coef)
    assert fit.path["cv"].to_list() == approx(expected["cv"], rel=1e-4)
    assert fit.path["cv_se"].to_list() == approx(expected["cv_se"], rel=1e-3)
    assert fit.lam == approx(expected[choice]) and expected["least"] < expected["within"]


def standardized(data):
    return data.select((pl.all() - pl.all().mean()) / pl.all().std(ddof=0))


@pytest.mark.parametrize("l1_ratio", [0, 0.02])
def test_far_more_columns_than_rows(l1_ratio):
    """Ridge is solved in the rows' space, and the elastic net without a Hessian."""
    data = standardized(noise(0, 40, 1500, [1, -1], "gaussian")).with_columns(copy="x1")
    fit = ssd.penalized(
        "y ~ .", data, family="gaussian", penalty="enet", l1_ratio=l1_ratio, lam=0.7
    )
    peer = ElasticNet(0.7, l1_ratio=l1_ratio, tol=1e-12) if l1_ratio else Ridge(0.7 * 40)
    peer.fit(data.drop("y"), data["y"])
    assert list(fit.coef.values())[1:] == approx(peer.coef_, abs=1e-7)
    assert len(fit.selected) > 320 and fit.coef["copy"] == approx(fit.coef["x1"])
    if not l1_ratio:
        squares = np.linalg.svd(data.drop("y").to_numpy(), compute_uv=False) ** 2
        df = 1 + np.sum(squares / (squares + 0.7 * 40))
        assert fit.path["effective_df"].item() == approx(df, abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("l1_ratio", [0, 0.03, 1])
def test_wide_paths_are_optimal_with_factors_and_signs(family, l1_ratio):
    data = standardized(noise(1, 40, 900, [1, -1, 1], family).drop("y"))
    y = noise(1, 40, 900, [1, -1, 1], family)["y"].to_numpy()
    y = y / y.std() if family == "gaussian" else y
    factors, signs = np.ones(900), np.zeros(900)
    factors[:4], signs[1:8] = [0, 0.5, 3, 2], 1
    fit = ssd.penalized(
        "y ~ .",
        data.with_columns(y=y),
        family=family,
        penalty="enet",
        l1_ratio=l1_ratio,
        tune="aic",
        penalty_factor=dict(zip(data.columns, factors, strict=True)),
        signs=dict.fromkeys(data.columns[1:8], 1),
    )
    x = data.to_numpy()
    for lam, intercept, *beta in fit.coef_path().rows():
        beta = np.array(beta)
        score = x.T @ (y - mean_of(intercept + x @ beta, family)) / 40
        score -= lam * factors * (1 - l1_ratio) * beta
        slope = lam * factors * l1_ratio
        at_zero = np.where(signs, score, np.abs(score)) - slope
        assert np.where(beta, np.abs(score - slope * np.sign(beta)), at_zero).max() < 2e-5
        assert (signs * beta >= 0).all()


@pytest.mark.parametrize("keep", [None, "x2"])
def test_signs_without_a_penalty_are_nonnegative_least_squares(keep):
    data = standardized(noise(2, 60, 6, [1, -1, 0.5], "gaussian"))
    signs = dict.fromkeys(data.columns[:-1], 1)
    fit = ssd.penalized("y ~ .", data, family="gaussian", lam=0, signs=signs, keep=keep)
    expected = nnls(data.drop("y").to_numpy(), data["y"].to_numpy())[0]
    assert list(fit.coef.values())[1:] == approx(expected, abs=1e-7)


@pytest.mark.parametrize("select", [ssd.dantzig, ssd.penalized])
def test_a_sign_tells_two_aliases_apart(select):
    runs = ssd.load_design("cyclic_12x22").data.with_columns(mirror=-pl.col("x3"))
    error = np.random.default_rng(0).normal(size=12)
    runs = runs.with_columns(y=-8 * pl.col("x3") + 5 * pl.col("x9") + error)
    assert select("y ~ .", runs, family="gaussian").selected[:2] == ("x3", "x9")
    fit = select("y ~ .", runs, family="gaussian", signs=dict.fromkeys(runs.columns[:-1], 1))
    assert {"x9", "mirror"} <= set(fit.selected) and fit.coef["x3"] == 0
    assert min(list(fit.coef.values())[1:]) == 0


def test_the_mix_follows_the_truth():
    chosen = {}
    for name, beta in (("few", [2, -2]), ("many", [0.25] * 60)):
        fits = [
            ssd.penalized("y ~ .", noise(k, 150, 60, beta), penalty="enet", seed=1)
            for k in range(3)
        ]
        chosen[name] = [fit.l1_ratio for fit in fits]
        new = noise(9, 3000, 60, beta)
        short = ssd.penalized("y ~ .", noise(0, 150, 60, beta))
        if name == "many":
            assert log_loss(new["y"], fits[0].predict(new)) < log_loss(new["y"], short.predict(new))
    assert chosen["few"] == [1, 1, 1] and np.median(chosen["many"]) == 0


def test_the_tuned_mix_is_the_best_of_the_fixed_ones():
    data = noise(4, 120, 20, [0.5] * 6).with_columns(fold=pl.int_range(120) % 4)
    fixed = {
        share: ssd.penalized("y ~ .", data, penalty="enet", l1_ratio=share, folds="fold")
        for share in (1, 0.5, 0.15, 0.04, 0)
    }
    handicapped = [fit.path["cv"].min() * (1 + k / 400) for k, fit in enumerate(fixed.values())]
    best = list(fixed.values())[np.argmin(handicapped)]
    tuned = ssd.penalized("y ~ .", data, penalty="enet", folds="fold")
    assert tuned.coef == approx(best.coef) and tuned.glance()["l1_ratio"].item() == best.l1_ratio


def test_it_saves_and_shows_no_errors(tmp_path):
    data = mixed_table(0)
    fit = ssd.penalized("y ~ .^2", data, penalty="ridge", seed=1)
    fit.save(tmp_path / "ridge.json")
    loaded = ssd.load_model(tmp_path / "ridge.json")
    assert loaded.predict(data).to_list() == approx(fit.predict().to_list(), abs=1e-12)
    assert fit.tidy()["std_error"].is_null().all()
    assert "no errors are shown" in text(fit) and "no errors are shown" in text(loaded)


def test_the_options_survive_a_chain_that_drops_their_terms():
    data = noise(0, 200, 12, [1, -1]).with_columns(site=pl.int_range(200) % 3)
    first = ssd.penalized("y ~ .", data, penalty="enet", folds="site", signs={"x12": 1})
    second = ssd.penalized(first.selected_formula + " + x11", data, penalty_factor={"x2": 2})
    validation = ssd.validate(pickle.loads(pickle.dumps(second)), replicates=4, seed=1)
    assert validation.cautions == () and validation.corrected["auc"] > 0.7


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"l1_ratio": 0.5}, "unless penalty='enet'"),
        ({"penalty": "enet", "l1_ratio": 1.5}, "between 0 and 1"),
        ({"penalty": "enet", "tune": "bic"}, "Only cross-validation tunes l1_ratio"),
        ({"penalty": "ridge", "tune": "ebic"}, "ridge does not"),
        ({"penalty": "ridge", "lam": 1, "folds": 5}, "folds= has no effect"),
        ({"signs": {"site": 1}}, "one column, but site has 2"),
        ({"signs": {"a": 2}}, r"\+1 or -1"),
        ({"signs": {"aa": 1}}, "nearest is 'a'"),
        ({"signs": {"a": 1}, "algorithm": "lqa"}, "signs= has no effect"),
        ({"penalty_factor": [1, 2]}, "must be a dict"),
        ({"penalty_factor": {"a": -1}}, "from 0 up"),
        ({"tune": "cv", "folds": "sites"}, "sites"),
        ({"tune": "cv", "folds": "site", "cluster": "flag"}, "several folds"),
    ],
)
def test_refusals(options, complaint):
    with pytest.raises(ssd.SsdError, match=complaint):
        ssd.penalized("y ~ .", mixed_table(0), **options)


def test_a_kept_term_that_separates_is_refused():
    data = mixed_table(0).with_columns(rare=(pl.col("y") == 1) & (pl.int_range(150) < 20))
    assert np.isfinite(ssd.penalized("y ~ .", data, penalty="ridge", seed=1).coef["rare"])
    with pytest.raises(ssd.SsdError, match="Separation by rare"):
        ssd.penalized("y ~ .", data, penalty="ridge", keep="rare", seed=1)
