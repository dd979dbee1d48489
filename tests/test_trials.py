"""Successes out of trials, against R and against one row for each trial."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit
from support import (
    ANALYSES,
    SCREENS,
    assert_equals_glmnet,
    assert_equals_r_glm,
    figures,
    r_counts_table,
    r_results,
    text,
)

import ssdstats as ssd
from ssdstats.frame import stream

DOSES = pl.DataFrame({"dose": [1, 2, 3, 4], "dead": [2, 5, 11, 17], "alive": [18, 15, 9, 3]})
FORMULA = "cbind(ok, bad) ~ ."


def batches(seed, n=120, most=30):
    """Only a and g matter."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    g, trials = rng.choice(list("pqr"), n), rng.integers(1, most, n)
    ok = rng.binomial(trials, expit(0.8 * a + (g == "q")))
    return pl.DataFrame({"a": a, "b": b, "g": g, "ok": ok, "bad": trials - ok})


def as_shares(data):
    trials = pl.col("ok") + pl.col("bad")
    return data.with_columns(p=pl.col("ok") / trials, n=trials).drop("ok", "bad")


def trial_by_trial(data):
    rows = np.repeat(np.arange(data.height), data["ok"] + data["bad"])
    y = np.concatenate([[1] * ok + [0] * bad for ok, bad in data.select("ok", "bad").rows()])
    return data[rows].drop("ok", "bad").with_columns(y=y)


@pytest.mark.parametrize(
    "formula, weights",
    [
        ("cbind(dead, alive) ~ dose", None),
        ("cbind(dead, n - dead) ~ dose", None),
        ("cbind(dead, 20 - dead) ~ dose", None),
        ("dead/n ~ dose", "n"),
        ("p ~ dose", "n"),
    ],
)
def test_a_dose_response(formula, weights):
    data = DOSES.with_columns(n=20, p=(pl.col("dead") / 20).cast(pl.Float32))
    fit = ssd.glm(formula, data, weights=weights)
    assert fit.tidy()["estimate"].to_list() == approx([-3.687728, 1.323460], abs=1e-6)
    assert fit.tidy()["std_error"].to_list() == approx([0.834462, 0.293984], abs=1e-6)
    assert fit.glance().select("n", "events", "trials").row(0) == (4, 35, 80)
    assert "35 of 80 trials" in text(fit)
    assert ssd.glm(fit.selected_formula, data, weights=weights).coef == approx(fit.coef)


def test_a_screen_of_proportions():
    data = {"dose": [1, 2, 3, 4], "p": [0.45, 0.5, 0.55, 0.6], "n": [20] * 4}
    row = ssd.chisq_screen("p ~ dose", data, weights="n").tidy().select("statistic", "df").row(0)
    assert row == (approx(1.002506, abs=1e-6), 3)


def test_esoph_as_in_r():
    data, expected = r_counts_table("datasets", "esoph"), r_results("counts")
    assert_equals_r_glm(ssd.glm("cbind(ncases, ncontrols) ~ .", data), expected["esoph"])
    data = data.with_columns(pl.col("tobgp").to_physical() + 1)
    fit = ssd.glm("cbind(ncases, ncontrols) ~ . + offset(tobgp / 2)", data)
    assert_equals_r_glm(fit, expected["esoph_offset"])


@pytest.mark.parametrize(
    "right, name", [(".", "esoph_path"), (". + offset(tobgp / 2)", "esoph_offset_path")]
)
def test_the_lasso_path_as_in_glmnet(right, name):
    data = r_counts_table("datasets", "esoph", as_scores=True)
    assert_equals_glmnet(f"cbind(ncases, ncontrols) ~ {right}", data, r_results("counts")[name])


@pytest.mark.parametrize("name", ANALYSES)
def test_both_forms_agree_and_find_the_effects(name):
    data = batches(0)
    counts = ANALYSES[name](FORMULA, data)
    shares = ANALYSES[name]("p ~ .", as_shares(data), weights="n")
    assert figures(shares) == approx(figures(counts))
    assert max(["a", "b"], key=lambda term: abs(figures(counts)[term])) == "a" in counts.selected
    assert counts.glance()["n"].item() == 120 and "trials" in text(counts)
    for kind in counts.plot_kinds:
        counts.plot(kind)


@pytest.mark.parametrize("name", SCREENS)
def test_a_screen_counts_every_trial(name):
    data = batches(1).with_columns(pl.when(pl.col("a") < 1).then("b"))
    expected = SCREENS[name]("y ~ .^2", trial_by_trial(data)).tidy()
    assert_frame_equal(SCREENS[name]("cbind(ok, bad) ~ .^2", data, dispersion=1).tidy(), expected)


@pytest.mark.parametrize("separated", [False, True])
def test_estimates_are_those_of_single_trials(separated):
    data = batches(2, n=25)
    if separated:
        data = data.with_columns(pl.col("bad") * (pl.col("g") != "q"))
    grouped, single = ssd.glm(FORMULA, data), ssd.glm("y ~ .", trial_by_trial(data))
    assert grouped.glance()["firth"].item() == separated
    assert_frame_equal(grouped.tidy(), single.tidy(), abs_tol=1e-6)


def test_probabilities_are_those_of_single_trials():
    data = batches(3, n=12, most=60).with_columns(pl.col("ok") + 15, pl.col("bad") + 15)
    grouped, single = (
        ssd.bayes_screen(formula, table, draws=20_000, seed=1).scores
        for formula, table in ((FORMULA, data), ("y ~ .", trial_by_trial(data)))
    )
    assert grouped == approx(single, abs=0.015) and ((single > 0.1) & (single < 0.9)).any()


def test_weights_beside_cbind_are_frequencies():
    data = batches(4, n=30)
    weighted = ssd.glm(FORMULA, data.with_columns(w=1 + pl.int_range(30) // 20), weights="w")
    repeated = ssd.glm(FORMULA, pl.concat([data, data[20:]]))
    assert_frame_equal(weighted.tidy(), repeated.tidy())
    assert_frame_equal(weighted.glance(), repeated.glance())


def test_the_row_is_what_is_resampled():
    """All of a row's trials agree here. Splitting those would leak its outcome."""
    rng = np.random.default_rng(0)
    ok = 50 * rng.integers(2, size=200)
    data = pl.DataFrame(rng.normal(size=(200, 50))).with_columns(ok=ok, bad=50 - ok)
    validation = ssd.validate(ssd.glm(FORMULA, data), replicates=30, seed=1)
    assert validation.apparent["auc"] > 0.75 and validation.corrected["auc"] < 0.6


def test_judging_a_chain():
    data = as_shares(batches(5))
    first = ssd.su_screen("p ~ .", data, weights="n")
    fit = ssd.stepwise(first.selected_formula, data, weights="n")
    assert ssd.infer(fit, replicates=5, seed=1).selected == ("a", "g")
    single = ssd.glm("y ~ a + g", trial_by_trial(batches(5)))
    apparent = (ssd.validate(own, replicates=2, seed=1).apparent for own in (fit, single))
    assert next(apparent) == approx(next(apparent))


@pytest.mark.parametrize("name", ANALYSES)
def test_a_billion_trials_need_no_row_each(name):
    data = batches(6, most=10**7 * 3)
    result = ANALYSES[name](FORMULA, data)
    assert "a" in result.selected and result.glance()["trials"].item() > 10**9
    if hasattr(result, "coef"):
        assert result.coef["a"] == approx(0.8, abs=0.002)


def test_rows_without_trials_or_counts():
    extra = pl.DataFrame({"dose": [5, 6, None], "dead": [0, None, None], "alive": [0, 3, None]})
    data = pl.concat([DOSES, extra])
    fit = ssd.glm("cbind(dead, alive) ~ dose", data)
    assert fit.coef == approx(ssd.glm("cbind(dead, alive) ~ dose", DOSES).coef)
    assert "4 used, 1 dropped" in text(fit) and "1 row(s) without a trial" in text(fit)
    shares = data.select("dose", p=pl.col("dead") / 20, n=pl.Series([20] * 4 + [0, 50, None]))
    assert "4 used, 1 dropped" in text(ssd.glm("p ~ dose", shares, weights="n"))


def test_proportions_as_printed():
    data = batches(7)
    printed = as_shares(data).with_columns(pl.col("p").round(2))
    assert ssd.glm("p ~ .", printed, weights="n").coef == approx(ssd.glm(FORMULA, data).coef)


@pytest.mark.parametrize("formula, weights", [(FORMULA, None), ("p ~ .", "n")])
def test_a_stream_gives_the_same_as_memory(monkeypatch, formula, weights):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    data = batches(8, n=3000, most=4).with_columns(pl.when(pl.col("a") < 2).then("ok"))
    data = as_shares(data) if weights else data
    streamed, eager = (ssd.su_screen(formula, own, weights=weights) for own in (data.lazy(), data))
    assert isinstance(streamed.screened.source, stream.Stream)
    assert str(streamed.summary()) == str(eager.summary())


def test_a_scenario():
    scenario = ssd.Scenario("cyclic_12x22", {"x3": 1.0}, trials=5000)
    data = scenario.generate(seed=1)
    assert (data["y"] + data["failures"] == 5000).all()
    assert ssd.glm("cbind(y, failures) ~ x3", data).coef["x3"] == approx(1, abs=0.03)

    def power(trials):
        scenario = ssd.Scenario("cyclic_12x22", active=1, size=1, trials=trials)
        methods = {"su": "su", "stepwise": "stepwise", "own": ssd.stepwise}
        return ssd.simulate(scenario, methods, 20, seed=1).tidy()["power"]

    assert power(30).to_list() == [1, 1, 1] and power(1).max() < 0.8


@pytest.mark.parametrize(
    "formula, options, cause",
    [
        ("cbind(dead, alive) ~ dose", {"family": "poisson"}, "takes family='binomial'"),
        ("cbind(dead, alive) ~ dose", {"event": 1}, "event= has no effect"),
        ("cbind(dead, alive) ~ dead", {}, "also appears"),
        ("cbind(dead) ~ dose", {}, "2 argument"),
        ("cbind(dead, 10 - dead) ~ dose", {}, "'10 - dead' holds -1"),
        ("cbind(dead / 2, alive) ~ dose", {}, "holds 2.5"),
        ("cbind(0 * dead, alive) ~ dose", {}, "nothing to explain"),
        ("cbind(1e10 * dead, alive) ~ dose", {}, "limit"),
        ("I(dead / 20) ~ dose", {}, "as weights="),
        ("I(dead / 20) ~ dose", {"weights": "dose"}, "0.1 successes"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm(formula, DOSES, **options)
