"""validate, infer and stability_select."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import brier_score_loss, roc_auc_score
from support import mixed_table, noise

import ssdstats as ssd


def test_apparent_figures():
    data = mixed_table(0)
    fit = ssd.glm("y ~ .", data)
    expected = [
        roc_auc_score(data["y"], fit.predict()),
        brier_score_loss(data["y"], fit.predict()),
        1,
    ]
    assert ssd.validate(fit, replicates=2).tidy()["apparent"].to_list() == approx(expected)


@pytest.mark.parametrize("p", [25, 70])
def test_noise_is_corrected_to_a_half(p):
    fits = [ssd.stepwise("y ~ .", noise(seed, 300, p), criterion="aic") for seed in range(20)]
    auc = np.mean(
        [ssd.validate(fit, replicates=10, seed=1).tidy().row(0)[1:3] for fit in fits], axis=0
    )
    assert auc[0] > 0.6 and auc[1] == approx(0.5, abs=0.03)


@pytest.mark.parametrize("method", ["cv", "bootstrap", "optimism"])
def test_the_corrected_auc_is_near_that_on_new_data(method):
    new, errors = noise(99, 20_000, 10, [1, -0.7]), []
    for seed in range(8):
        fit = ssd.stepwise("y ~ .", noise(seed, 400, 10, [1, -0.7]))
        corrected = ssd.validate(fit, method=method, replicates=20, seed=1).glance()["auc"].item()
        errors.append(corrected - roc_auc_score(new["y"], fit.predict(new)))
    assert np.mean(errors) == approx(0, abs=0.025)


def test_leave_one_out_repeats_imputation_and_selection():
    data = (
        mixed_table(1, 25, "gaussian")
        .drop("site")
        .with_columns(pl.when(pl.int_range(25) % 4 > 0).then("a"))
    )
    options = {"family": "gaussian", "missing": "impute", "criterion": "aic"}
    fits = [ssd.stepwise("y ~ .", data.filter(pl.int_range(25) != i), **options) for i in range(25)]
    validation = ssd.validate(ssd.stepwise("y ~ .", data, **options), folds=25, replicates=25)
    assert validation.glance()["mse"].item() == approx(
        np.mean([(fit.predict(data[i]).item() - data["y"][i]) ** 2 for i, fit in enumerate(fits)])
    )
    assert validation.frequencies["frequency"].to_list() == approx(
        [np.mean([term in fit.selected for fit in fits]) for term in data.columns[:-1]]
    )


def test_failed_resamples_are_counted():
    data = pl.DataFrame({"x": np.arange(40) % 7, "y": [0.0] * 39 + [1.0]})
    with pytest.warns(ssd.SsdWarning, match="2 of 20 resamples failed"):
        assert (
            ssd.validate(ssd.glm("y ~ x", data, family="gaussian"), replicates=20)
            .glance()["failed"]
            .item()
            == 2
        )


@pytest.mark.parametrize("analysis", [ssd.penalized, ssd.stepwise])
def test_a_split_that_selects_nothing_confirms_nothing(analysis):
    inference = ssd.infer(analysis("y ~ .", noise(0, 300, 10)), replicates=9, seed=1)
    assert inference.tidy()["frequency"].max() < 0.5
    assert inference.tidy()["p_value"].to_list() == [1] * 10 and inference.selected == ()


def test_infer_raises_few_false_alarms():
    fits = [ssd.stepwise("y ~ .", noise(seed, 150, 15), criterion="aic") for seed in range(60)]
    assert np.mean([bool(fit.selected) for fit in fits]) > 0.7
    assert (
        np.mean([bool(ssd.infer(fit, replicates=7, seed=1, n_jobs=1).selected) for fit in fits])
        <= 0.05
    )


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_infer_covers_the_truth(family):
    beta, covered, confirmed = np.array([1, -0.5, 0.2, 0, 0, 0]), [], []
    for seed in range(30):
        inference = ssd.infer(
            ssd.stepwise("y ~ .", noise(seed, 300, 6, beta, family), family=family),
            replicates=7,
            seed=1,
            n_jobs=1,
        )
        low, high = inference.tidy().select("conf_low", "conf_high").to_numpy().T
        covered.append((low <= beta) & (beta <= high))
        confirmed.append("x1" in inference.selected)
    assert np.mean(covered) >= 0.95 and all(confirmed)


def test_infer_on_the_trauma_data(trauma, active):
    confirmed = set(ssd.infer(ssd.sequential_select("death ~ .", trauma), seed=1).selected)
    assert len(confirmed) >= 8 and confirmed <= active


def test_infer_cannot_credit_one_of_two_copies():
    data = noise(0, 200, 3, [2]).with_columns(copy="x1")
    assert ssd.infer(ssd.penalized("y ~ .", data), replicates=5, seed=1).selected == ()


def test_infer_says_when_the_sample_is_too_small():
    with pytest.raises(ssd.SsdError, match="too small"):
        ssd.infer(
            ssd.su_screen("y ~ .", ssd.Scenario("cyclic_12x22", active=2, size=3).generate(0))
        )


def test_stability_halves_are_complementary():
    data, seen = mixed_table(0), []

    def note_rows(formula, half):
        seen.append(half)
        return ["a"] if len(seen) % 2 else ["a", "site"]

    result = ssd.stability_select("y ~ .", data, method=note_rows, replicates=3, n_jobs=1)
    assert sorted(pl.concat(seen[:2])["a"]) == sorted(data["a"])
    assert abs(seen[0]["y"].sum() - seen[1]["y"].sum()) <= 1
    assert result.tidy()["score"].to_list() == [1, 0, 0, 0, 0.5] and result.selected == ("a",)
    assert result.glance()["expected_false"].item() == approx(1.5**2 / (0.5 * 5))


def test_stability_respects_its_bound():
    results = [
        ssd.stability_select("y ~ .", noise(seed, 200, 40, [1.5, 1.5]), replicates=10, seed=1)
        for seed in range(8)
    ]
    assert all({"x1", "x2"} <= set(result.selected) for result in results)
    assert np.mean([len(r.selected) - 2 for r in results]) <= np.mean(
        [r.glance()["expected_false"].item() for r in results]
    )
