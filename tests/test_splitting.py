"""Inference by repeated sample splitting."""

import dataclasses

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats
from support import noise

import ssdstats as ssd
from ssdstats.parallel import Run
from ssdstats.workflows.selectors import OwnFunction


def spied(data, terms, replicates, **options):
    """infer after a selector that always takes `terms`, and the testing rows of each split."""
    testing = []

    def select(formula, rows):
        testing.append(data.join(rows, on="x1", how="anti").to_pandas())
        return terms

    fit = dataclasses.replace(ssd.glm("y ~ .", data, **options), selector=OwnFunction(select))
    return ssd.infer(fit, replicates=replicates, seed=1, n_jobs=1), testing


def test_a_yes_no_response_by_hand():
    inference, testing = spied(noise(0, 400, 3, [0.8, -0.5]), ["x1", "x2"], 3)
    p, ends = [], []
    for rows in testing:
        full, reduced = (smf.logit(f, rows).fit(disp=0) for f in ("y ~ x1+x2+x3", "y ~ x1+x3"))
        one_sided = stats.chi2.sf(2 * (full.llf - reduced.llf), 1) / 2
        p.append(2 * one_sided)  # Two terms are tested.
        ends.append([full.params["x2"], *full.conf_int(0.025).loc["x2"]])
    row = inference.tidy().select("p_value", "estimate", "conf_low", "conf_high").row(1)
    assert row == approx((2 * np.median(p), *np.median(ends, axis=0)), rel=1e-5)
    ratios = inference.tidy(exponentiate=True).select("estimate", "conf_low", "conf_high")
    assert ratios.row(1) == approx(np.exp(row[1:]))


@pytest.mark.parametrize("spread", ["even", "growing", "shrinking"])
def test_a_linear_model_takes_the_larger_of_two_errors(spread):
    data, size = noise(0, 200, 2, [], "gaussian"), pl.col("x1").abs()
    error = pl.col("y") * {"even": 1, "growing": size, "shrinking": 1 / (0.5 + size)}[spread]
    inference, (rows,) = spied(
        data.with_columns(y=0.4 * pl.col("x1") + error), ["x1"], 1, family="gaussian"
    )
    fits = [
        smf.ols("y ~ x1 + x2", rows).fit(cov_type=kind, use_t=True) for kind in ("nonrobust", "HC3")
    ]
    cautious = max(fits, key=lambda fit: fit.bse["x1"])
    assert spread == "even" or (cautious is fits[1]) == (spread == "growing")
    assert inference.tidy().select("p_value", "conf_low", "conf_high").row(0) == approx(
        (cautious.pvalues["x1"], *cautious.conf_int(0.025).loc["x1"]), rel=1e-6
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
    confirmed = set(
        ssd.infer(ssd.sequential_select("death ~ .", trauma), replicates=15, seed=1).selected
    )
    assert len(confirmed) >= 8 and confirmed <= active


def test_infer_cannot_credit_one_of_two_copies():
    data = noise(0, 200, 3, [2]).with_columns(copy="x1")
    assert ssd.infer(ssd.penalized("y ~ .", data), replicates=5, seed=1).selected == ()


def test_infer_says_when_the_sample_is_too_small():
    with pytest.raises(ssd.SsdError, match="too small"):
        ssd.infer(
            ssd.su_screen("y ~ .", ssd.Scenario("cyclic_12x22", active=2, size=3).generate(0))
        )


def test_intervals_for_picked_terms_are_widened():
    inference, (rows,) = spied(noise(0, 400, 150, [1], "gaussian"), ["x1"], 1, family="gaussian")
    narrow = dataclasses.replace(inference.selector, found=("x1",))(inference.frame, Run(1, 1))
    widths = [own.tidy()["conf_high"][0] - own.tidy()["conf_low"][0] for own in (inference, narrow)]
    df = len(rows) - 1 - len(rows) // 10
    assert widths[1] / widths[0] == approx(stats.t.isf(0.0125 / 150, df) / stats.t.isf(0.0125, df))
    assert narrow.tidy()["conf_low"].count() == 1


def test_a_glm_too_large_for_the_selecting_rows():
    data = noise(0, 100, 50, [2], "gaussian")
    assert ssd.infer(ssd.glm("y ~ .", data, family="gaussian"), replicates=9, seed=1).selected == (
        "x1",
    )
