"""validate and stability_select."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score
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
    held_out = np.array([fit.predict(data[i]).item() for i, fit in enumerate(fits)])
    centred = held_out - (data["y"].sum() - data["y"].to_numpy()) / 24  # The training means.
    assert validation.corrected["r2"] == approx(r2_score(data["y"], held_out))
    assert validation.corrected["slope"] == approx(np.polyfit(centred, data["y"], 1)[0])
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


def test_a_users_own_selector_class():
    @dataclass(frozen=True)
    class Lasso:
        lam: float

        def __call__(self, frame, run):
            return ssd.selector("lasso", lam=self.lam)(frame, run)

    own, ours = (
        ssd.stability_select("y ~ .", mixed_table(0), method=method, replicates=4, seed=1)
        for method in (Lasso(0.1), ssd.selector("lasso", lam=0.1))
    )
    assert own.scores.tolist() == ours.scores.tolist() and "a" in own.selected
