"""A few rows without an event are no evidence of risk, whatever Firth's estimate says."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from support import matrix_table, noise

import ssdstats as ssd

ROW = pl.int_range(20_000, eager=True)
TWO_ROWS = pl.DataFrame({"x": ROW.is_in([100, 200]), "y": ROW < 40})


def test_infer_holds_an_odds_ratio_of_one():
    row = (
        ssd.infer(ssd.glm("y ~ x", TWO_ROWS), method="split", seed=1)
        .tidy(exponentiate=True)
        .row(0, named=True)
    )
    assert 0 < row["conf_low"] < 0.71 and row["conf_high"] > 1236 and row["p_value"] == 1


def test_infer_does_not_confirm_a_factor_of_rare_levels():
    levels = np.where(ROW >= 19_940, ROW // 3, 0).astype(str)
    data = TWO_ROWS.with_columns(x=pl.Series(levels) + "a", y=ROW < 30)
    data = pl.concat(
        [data.with_columns(w=1), data[100].with_columns(w=200_000), data[:30].with_columns(w=2)]
    )
    assert ssd.infer(ssd.glm("y ~ x", data, weights="w"), replicates=3, seed=1).selected == ()


def test_no_vote():
    assert ssd.sequential_select("y ~ x", TWO_ROWS).selected == ()


def test_a_fit_too_large_to_profile_is_no_bolder_than_the_profile():
    data = matrix_table(np.random.default_rng(0).normal(size=(20_000, 60)), ROW < 200)
    data = data.with_columns(x=ROW == 5000)
    large, small = (ssd.glm(f, data).tidy().row(-1, named=True) for f in ("y ~ .", "y ~ x"))
    assert large["conf_low"] < small["conf_low"] < 0 and large["p_value"] > small["p_value"]


@pytest.mark.parametrize("outcome", [0, 1])
def test_votes_use_the_plain_information_at_firths_estimate(outcome):
    data = noise(0, 200, 1, [1])
    data = data.with_columns(x2=(pl.col("y") == outcome) & (pl.int_range(200) < 8))
    beta = np.array(list(ssd.glm("y ~ .", data).coef.values()))
    x = sm.add_constant(data.drop("y").to_numpy())
    error = np.sqrt(np.diag(np.linalg.inv(-sm.Logit(data["y"].to_numpy(), x).hessian(beta))))
    votes = ssd.sequential_select("y ~ .", data, methods="logistic").rounds.filter(round=1)
    assert votes["p_value"].to_numpy() == approx(
        2 * stats.norm.sf(np.abs(beta / error))[1:], rel=1e-5
    )
