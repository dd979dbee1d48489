"""Clusters and sampling weights."""

import itertools
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import linalg, stats
from support import (
    ANALYSES,
    MODELS,
    SCREENS,
    B,
    assert_estimates,
    figures,
    matrix_table,
    mixed_table,
    r_results,
    real_table,
    text,
)

import ssdstats as ssd

R = r_results("studies")
WHEEZE = real_table("geepack", "ohio").with_columns(w=1 + pl.col("id") % 3)
WILMS = (
    real_table("survival", "nwtco")
    .filter((pl.col("rel") == 1) | pl.col("in.subcohort"))
    .with_columns(w=pl.when(pl.col("rel") == 1).then(1).otherwise(4028 / 668))
)
ABLE = SCREENS | MODELS | {name: ANALYSES[name] for name in ("cv", "stability")}


def patients(seed, count=40):
    """Five equal rows a patient: 15 noise traits, and one toss of a coin."""
    rng = np.random.default_rng(seed)
    table = matrix_table(rng.normal(size=(count, 15)), rng.integers(2, size=count))
    return table.with_row_index("patient_id")[np.repeat(np.arange(count), 5)]


def sampled(seed):
    rng = np.random.default_rng(seed)
    return mixed_table(seed, 240).with_columns(
        w=rng.uniform(1, 5, 240), g=rng.integers(50, size=240)
    )


def test_clustered_errors_are_those_of_sandwich():
    assert_estimates(ssd.glm("resp ~ age + smoke", WHEEZE, cluster="id"), R["ohio"])
    rates = "incidence ~ factor(period) + offset(log(size))"
    counts = ssd.glm(rates, real_table("lme4", "cbpp"), family="poisson", cluster="herd")
    assert_estimates(counts, R["herds"])
    chicks = real_table("datasets", "ChickWeight")
    linear = ssd.glm("weight ~ Time + factor(Diet)", chicks, family="gaussian", cluster="Chick")
    assert_estimates(linear, R["chicks"])


def test_weighted_errors_are_those_of_svyglm():
    textbook = {"sampling_weights": "w", "interval": "wald"}
    columns = ("estimate", "std_error", "p_value")
    assert_estimates(ssd.glm("rel ~ histol + stage + age", WILMS, **textbook), R["wilms"], columns)
    linear = ssd.glm("age ~ histol + stage", WILMS, family="gaussian", **textbook)
    assert_estimates(linear, R["wilms_linear"], columns)
    both = ssd.glm("resp ~ age + smoke", WHEEZE, cluster="id", sampling_weights="w")
    assert_estimates(both, R["wheeze"])
    assert "Clusters: 537, by id. Sampling weights: w." in text(both)
    small = ssd.glm("y ~ x", B.with_columns(w=pl.col("z") / 2), sampling_weights="w")
    assert_estimates(small, {"estimate": [-2.197225, 2.330756], "std_error": [0.858143, 1.121019]})


def test_few_clusters_get_the_cr2_correction():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(8), [3, 5, 4, 9, 6, 4, 7, 5])
    x = np.column_stack([np.ones(g.size), rng.normal(size=g.size), rng.normal(size=8)[g]])
    y = rng.normal(size=g.size) + rng.normal(size=8)[g]
    bread = np.linalg.inv(x.T @ x)
    residual = y - x @ bread @ x.T @ y
    parts = []
    for own in (g == k for k in range(8)):
        left = np.eye(own.sum()) - x[own] @ bread @ x[own].T
        parts.append(bread @ x[own].T @ np.linalg.solve(linalg.sqrtm(left), residual[own]))
    data = matrix_table(x[:, 1:], y).with_columns(g=g)
    table = ssd.glm("y ~ .", data, family="gaussian", cluster="g").tidy()
    errors = (table["estimate"] / table["statistic"]).to_numpy()
    assert errors == approx(np.linalg.norm(parts, axis=0), rel=0.005)


def test_equal_clusters_in_two_arms_get_the_t_test_of_their_means():
    means = np.array([3.0, 5, 4, 6, 7, 5.5, 8, 6.5])
    g = np.repeat(np.arange(8), 4)
    data = {"y": means[g] + np.tile([1, -1, 2, -2], 8), "arm": g // 4, "g": g}
    p = ssd.glm("y ~ arm", data, family="gaussian", cluster="g").tidy()["p_value"][1]
    assert p == approx(stats.ttest_ind(means[:4], means[4:]).pvalue, rel=0.005)


def test_a_contrast_of_single_clusters_gets_no_test():
    data = sampled(0).with_columns(pl.col("g") % 6)
    fit = ssd.glm("y ~ a + factor(g)", data, cluster="g")
    assert fit.tidy()["p_value"].is_null().to_list()[1:] == [False] + [True] * 5
    assert "too few clusters" in text(fit)


@pytest.mark.parametrize("name", ABLE)
def test_the_scale_of_weights_and_the_names_of_clusters_change_nothing(name):
    data = sampled(1)
    other = data.with_columns(pl.col("w") * 1e9, g=pl.format("ward {}", pl.col("g") + 100))
    first, second = (
        ABLE[name]("y ~ .", own, sampling_weights="w", cluster="g") for own in (data, other)
    )
    assert figures(first) == approx(figures(second), abs=1e-6)
    assert "a" in first.selected and not {"w", "g"} & set(first.sample.formula.labels)
    assert text(pickle.loads(pickle.dumps(first))) == text(first)


@pytest.mark.parametrize("name", [*SCREENS, *MODELS])
@pytest.mark.parametrize("design", [{"cluster": "g"}, {"sampling_weights": "w"}])
def test_frequencies_still_equal_repetition(name, design):
    data, times = sampled(2), np.arange(240) % 3
    formula = "y ~ a + b + flag + site"
    weighted = ABLE[name](formula, data.with_columns(f=times), weights="f", **design).tidy()
    repeated = ABLE[name](formula, data[np.repeat(np.arange(240), times)], **design).tidy()
    for column in {"std_error", "p_value", "selected"}.intersection(weighted.columns):
        assert weighted[column].to_numpy() == approx(
            repeated[column].to_numpy(), rel=1e-4, nan_ok=True
        )


def test_copies_of_a_row_add_nothing_to_a_screen():
    data = patients(0, 200).with_columns(pl.exclude("patient_id") > 0)
    clustered = ssd.chisq_screen("y ~ .", data, cluster="patient_id").tidy()
    single = ssd.chisq_screen("y ~ . - patient_id", data[::5]).tidy()
    assert clustered["design_effect"].to_numpy() == approx(5, rel=0.05)
    assert clustered["p_value"].to_numpy() == approx(single["p_value"], abs=0.01)


def test_a_screen_is_close_to_svychisq():
    screen = ssd.chisq_screen("resp ~ smoke + age", WHEEZE, cluster="id", sampling_weights="w")
    assert screen.tidy()["p_value"].to_list() == approx(R["wheeze_tables"], rel=0.12)
    shares = WHEEZE.pivot("resp", index="smoke", values="w", aggregate_function="sum").drop("smoke")
    table = shares.to_numpy() * WHEEZE.height / WHEEZE["w"].sum()
    assert screen.tidy()["statistic"][0] == approx(stats.chi2_contingency(table, False)[0])


@pytest.mark.parametrize("name", ["lasso", "scad", "stepwise", "best_subset", "sequential"])
def test_selectors_keep_few_idle_traits_of_patients(name):
    def mean_size(**options):
        fits = (MODELS[name]("y ~ . - patient_id", patients(s), **options) for s in range(8))
        return np.mean([len(fit.selected) for fit in fits])

    assert mean_size(cluster="patient_id") <= 1.5 < 3 < mean_size()


def test_best_subset_with_unequal_costs_equals_enumeration():
    data = patients(3)[:, [0, 1, 2, 3, 16]].with_columns(
        row=pl.int_range(200) % 7, z=pl.int_range(200) % 11
    )
    options = {"cluster": "patient_id", "criterion": "aic"}
    every = ssd.best_subset("y ~ .", data, top=32, **options).models
    costs = {frozenset(t): c - d for t, c, d in every["terms", "criterion", "deviance"].rows()}
    own = {t: costs[frozenset([t])] - costs[frozenset()] for t in ("x1", "x2", "x3", "row", "z")}
    assert own["x1"] == approx(10, rel=0.4) and own["row"] == approx(2, rel=0.1)
    for terms in itertools.combinations(own, 3):
        assert costs[frozenset(terms)] - costs[frozenset()] == approx(sum(map(own.get, terms)))
    assert (
        ssd.best_subset("y ~ .", data, top=3, **options).models["terms"].equals(every["terms"][:3])
    )


@pytest.mark.parametrize("method", ["cv", "bootstrap"])
def test_validation_takes_whole_patients(method):
    def mean_auc(data_sets, **options):
        fits = (
            ssd.glm("y ~ . - patient_id", patients(seed), **options) for seed in range(data_sets)
        )
        found = (ssd.validate(fit, method=method, replicates=20, seed=1) for fit in fits)
        return np.mean([own.corrected["auc"] for own in found])

    assert mean_auc(12, cluster="patient_id") == approx(0.5, abs=0.07)
    assert mean_auc(2) > 0.7


def test_validation_weights_its_metrics():
    from sklearn.metrics import roc_auc_score

    fit = ssd.glm("rel ~ histol + stage + age", WILMS, sampling_weights="w")
    apparent = ssd.validate(fit, replicates=10, seed=1).apparent
    assert apparent["auc"] == approx(
        roc_auc_score(WILMS["rel"], fit.predict(), sample_weight=WILMS["w"])
    )
    assert apparent["brier"] == approx(
        np.average((WILMS["rel"] - fit.predict()) ** 2, weights=WILMS["w"])
    )


def test_the_whole_chain_keeps_the_design(tmp_path):
    data, design = sampled(3), {"cluster": "g", "sampling_weights": "w"}
    first = ssd.penalized("y ~ .", data, **design)
    second = ssd.glm(first.selected_formula, data, **design)
    inference = ssd.infer(second, replicates=10, seed=1)
    assert "a" in inference.selected and "Clusters: 50" in text(inference)
    assert ssd.compare(first, second).models.height == 2
    second.save(tmp_path / "model.json")
    assert ssd.load_model(tmp_path / "model.json").tidy().equals(second.tidy())
    with pytest.raises(ssd.SsdError, match="clusters"):
        ssd.compare(first, ssd.glm("y ~ a", data))


def test_a_repeating_identifier_draws_a_warning():
    data = patients(0)
    with pytest.warns(ssd.SsdWarning, match="cluster='patient_id'"):
        fit = ssd.glm("y ~ x1", data)
    with pytest.warns(ssd.SsdWarning, match="cluster='patient_id'"):
        ssd.validate(fit, replicates=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ssd.glm("y ~ x1", data, cluster="patient_id")
        ssd.glm("y ~ x1", data[::5])
        ssd.glm("y ~ x1", data.rename({"patient_id": "fluid"}))


@pytest.mark.parametrize("function", [ssd.bayes_screen, ssd.dantzig, ssd.ssd_select])
def test_other_functions_name_one_that_can(function):
    with pytest.raises(ssd.SsdError, match=r"cannot allow for cluster=.*penalized"):
        function("y ~ a + b", sampled(0), cluster="g")


@pytest.mark.parametrize(
    ("column", "options", "cause"),
    [
        (pl.col("z") / 2, {"weights": "v"}, "pass sampling_weights="),
        (pl.col("z") - 2, {"sampling_weights": "v"}, "from 0 up, but 'v' holds -1"),
        (pl.lit(0), {"sampling_weights": "v"}, "none above 0"),
        (pl.lit("a"), {"sampling_weights": "v"}, "holds 'a'"),
        (pl.when(pl.col("z") > 1).then("z"), {"sampling_weights": "v"}, "missing in 4"),
        (pl.when(pl.col("z") > 1).then("z"), {"cluster": "v"}, "needs a cluster"),
        (pl.lit(1), {"cluster": "v"}, "at least 2 clusters"),
        (pl.col("z"), {"cluster": "vv"}, "nearest is 'v'"),
        (pl.col("z"), {"cluster": ["v"]}, "name of a column"),
        (pl.col("z"), {"cluster": "v", "interval": "profile"}, "true likelihood"),
    ],
)
def test_bad_designs(column, options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm("y ~ x", B.with_columns(v=column), **options)


def test_a_weight_of_zero_leaves_a_row_out():
    data = B.with_columns(w=pl.col("z") - 1)
    fit, without = (
        ssd.glm("y ~ x", own, sampling_weights="w") for own in (data, data.filter(pl.col("w") > 0))
    )
    assert fit.tidy().equals(without.tidy()) and "Ignored 4 row(s)" in text(fit)


def test_a_factors_test_does_not_hang_on_a_sparse_reference():
    crashes = real_table("DAAG", "nassCDS")[::3]
    formulas = ("dead ~ dvcat", "dead ~ relevel(dvcat, '55+')")
    fits = (ssd.glm(own, crashes, event="dead", sampling_weights="weight") for own in formulas)
    first, second = (fit.term_tests()["p_value"].item() for fit in fits)
    assert first == approx(second, rel=0.05) and first < 0.01
