"""Validation on new rows and by centre, against R and against plain arithmetic."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score
from support import mixed_table, r_results, real_table, text

import ssdstats as ssd

R = r_results("papers")
PIMA = "type ~ glu + bmi + ped + ns(age, 3)"


def figures(validation):
    table = validation.tidy().select("metric", "corrected", "conf_low", "conf_high")
    return {name: own for name, *own in table.rows()}


@pytest.fixture(scope="module")
def pima():
    return ssd.glm(PIMA, real_table("MASS", "Pima.tr")), real_table("MASS", "Pima.te")


def test_a_logistic_model_against_rms_and_proc(pima):
    found = figures(ssd.validate(*pima))
    assert list(found) == list(R["pima"])
    for name, expected in R["pima"].items():
        assert found[name] == approx(expected, abs=1e-6), name


def test_the_calibration_curve_and_its_band_against_rms(pima):
    ax = ssd.validate(*pima).plot("calibration")
    x, y = ax.lines[0].get_data()
    outline = ax.collections[0].get_paths()[0].vertices
    for end, expected in zip((0, -1), R["curve"], strict=True):
        band = outline[outline[:, 0] == x[end], 1]
        assert (y[end], band.min(), band.max()) == approx(expected, abs=1e-5)


def test_the_band_stays_narrow_where_no_one_has_the_event():
    x = np.random.default_rng(0).normal(size=(2, 1000))
    old, new = (
        pl.DataFrame({"x": own, "y": np.random.default_rng(1).random(1000) < expit(4 * own - 4)})
        for own in x
    )
    outline = ssd.validate(ssd.glm("y ~ x", old), new).plot("calibration").collections[0]
    predicted, band = outline.get_paths()[0].vertices.T
    assert band[predicted < 0.01].max() < 0.05


def test_the_decision_curve(pima):
    fit, new = pima
    risk, y = fit.predict(new).to_numpy(), (new["type"] == "Yes").to_numpy()
    for threshold, model, everyone in ssd.validate(fit, new).net_benefit.rows():
        odds = threshold / (1 - threshold)
        assert model == approx(np.mean((risk >= threshold) * (y - ~y * odds)))
        assert everyone == approx(y.mean() - (1 - y.mean()) * odds)


def test_coxs_model_against_rms_and_survival():
    formula = "Surv(rtime, recur) ~ age + meno + log(nodes + 1) + hormon"
    fit = ssd.glm(formula, real_table("survival", "rotterdam"))
    new = real_table("survival", "gbsg").rename({"rfstime": "rtime", "status": "recur"})
    found = figures(ssd.validate(fit, new, time=1000))
    assert found["concordance"] == approx(R["gbsg"]["concordance"], abs=1e-6)
    assert found["slope"] == approx(R["gbsg"]["slope"], abs=1e-6)
    assert (found["oe"][0], found["brier"][0]) == approx((R["gbsg"]["oe"], R["gbsg"]["brier"]))
    with pytest.raises(ssd.SsdError, match="beyond the follow-up"):
        ssd.validate(fit, new, time=5000)


def test_a_linear_model_against_statsmodels():
    fit = ssd.glm("y ~ a + site", mixed_table(0, family="gaussian"), family="gaussian")
    new = mixed_table(1, family="gaussian").with_columns(y=2 + 0.7 * pl.col("y"))
    found, predicted, y = (
        figures(ssd.validate(fit, new)),
        fit.predict(new).to_numpy(),
        new["y"].to_numpy(),
    )
    line = sm.OLS(y, sm.add_constant(predicted)).fit()
    shift = sm.OLS(y - predicted, np.ones(y.size)).fit()
    assert found["slope"] == approx([line.params[1], *line.conf_int()[1]])
    assert found["intercept"] == approx([shift.params[0], *shift.conf_int()[0]])
    assert found["r2"][0] == approx(r2_score(y, predicted))


def test_a_saved_model_and_other_spellings_give_the_same(pima, tmp_path):
    fit, new = pima
    fit.save(tmp_path / "model.json")
    messy = new.reverse().with_columns(
        type=pl.col("type") == "Yes", bmi=pl.col("bmi").cast(pl.String)
    )
    again = ssd.validate(ssd.load_model(tmp_path / "model.json"), messy.to_pandas())
    shared = pl.exclude("apparent", "optimism")
    assert_frame_equal(again.tidy().select(shared), ssd.validate(fit, new).tidy().select(shared))


def test_the_event_stays_that_of_the_fit():
    old, new = (mixed_table(seed) for seed in (0, 1))
    words = pl.when(pl.col("y") == 1).then(pl.lit("relapse")).otherwise(pl.lit("well"))
    fit = ssd.glm("y ~ a", old.with_columns(y=words.cast(pl.Enum(["well", "relapse"]))))
    expected = roc_auc_score(new["y"], fit.predict(new))
    assert figures(ssd.validate(fit, new.with_columns(y=words)))["auc"][0] == approx(expected)


def test_frequencies_equal_repeated_rows():
    old, new = (mixed_table(seed).with_columns(w=pl.int_range(pl.len()) % 3 + 1) for seed in (0, 1))
    fit = ssd.glm("y ~ a + site", old, weights="w")
    repeated = new[np.repeat(np.arange(new.height), new["w"])].drop("w")
    assert_frame_equal(ssd.validate(fit, new).tidy(), ssd.validate(fit, repeated).tidy())


def test_rows_that_lack_a_value_are_counted(pima):
    fit, new = pima
    gappy = new.with_columns(pl.when(pl.int_range(pl.len()) >= 30).then(pl.col("bmi")))
    with pytest.warns(ssd.SsdWarning, match="30 of 332 new rows"):
        found = ssd.validate(fit, gappy)
    assert_frame_equal(found.tidy(), ssd.validate(fit, new[30:]).tidy())


def sample_of(kind, rng, n):
    """With the options of its fit."""
    x = rng.normal(size=n)
    group = np.arange(n) // 10
    if kind == "clusters":
        x = rng.normal(size=n)[group]
        y = rng.random(n) < expit(x + rng.normal(0, 1.5, n)[group])
        return pl.DataFrame({"x": x, "y": y, "g": group}), "y ~ x", {"cluster": "g"}
    if kind == "trials":
        ok = rng.binomial(8, expit(x + rng.normal(size=n)))
        return pl.DataFrame({"x": x, "ok": ok}), "cbind(ok, 8 - ok) ~ x", {}
    if kind == "counts":
        years = rng.uniform(1, 3, n)
        table = pl.DataFrame({"x": x, "t": years, "y": rng.poisson(years * np.exp(x / 3))})
        return table, "y ~ x + offset(log(t))", {"family": "poisson"}
    event, censoring = rng.exponential(np.exp(-x)), rng.exponential(2, n)
    table = pl.DataFrame({"x": x, "t": np.minimum(event, censoring), "e": event < censoring})
    return table.with_columns(s=group % 2), "Surv(t, e) ~ x + strata(s)", {}


@pytest.mark.parametrize("kind", ["clusters", "trials", "counts", "times"])
def test_intervals_are_as_wide_as_the_figures_vary(kind):
    rng = np.random.default_rng(0)
    data, formula, options = sample_of(kind, rng, 3000)
    fit = ssd.glm(formula, data, **options)
    time = {"time": 0.5} if kind == "times" else {}
    tables = (ssd.validate(fit, sample_of(kind, rng, 600)[0], **time).tidy() for _ in range(120))
    errors = (pl.col("conf_high") - pl.col("conf_low")).mean() / 3.92 / pl.col("corrected").std()
    assert pl.concat(tables).group_by("metric").agg(errors)["conf_high"].is_between(0.8, 1.25).all()


def test_each_centre_is_scored_by_a_fit_to_the_others():
    data = mixed_table(0, 900)
    found = ssd.validate(ssd.glm("y ~ a + flag", data), folds="site")
    for (site,), own in data.group_by("site"):
        outside = ssd.validate(ssd.glm("y ~ a + flag", data.filter(pl.col("site") != site)), own)
        expected = outside.tidy().select("corrected", "conf_low", "conf_high").to_numpy()
        assert found.folds.filter(fold=site)[:, -3:].to_numpy() == approx(expected)
        assert site in text(found)
    n, events, areas = found.folds.filter(metric="auc")["n", "events", "estimate"].to_numpy().T
    assert found.glance()["auc"].item() == approx(
        np.average(areas, weights=events * (1 - events / n))
    )


def test_the_column_of_the_folds_is_no_predictor():
    data = mixed_table(0, 600)
    with pytest.warns(ssd.SsdWarning, match="site gives the folds"):
        found = ssd.validate(ssd.stepwise("y ~ .", data), folds="site")
    expected = ssd.validate(ssd.stepwise("y ~ . - site", data), folds="site")
    assert_frame_equal(found.folds, expected.folds)


def test_a_centre_without_events_has_no_auc():
    data = mixed_table(0, 600).with_columns(y=pl.col("y") * (pl.col("site") != "west"))
    found = ssd.validate(ssd.glm("y ~ a", data), folds="site")
    assert found.folds.filter(fold="west", metric="auc")["estimate"].item() is None
    assert "west" in text(found) and found.plot("folds").has_data()


@pytest.mark.parametrize(
    "formula, options, cause",
    [
        ("y ~ a", {"new": mixed_table(1), "replicates": 5}, "no effect on new rows"),
        ("y ~ a", {"new": mixed_table(1).drop("y")}, "'y', which is not a column"),
        ("y ~ a", {"new": mixed_table(1).drop("a")}, "'a', which is not a column"),
        ("I(b > median(b)) ~ a", {"new": mixed_table(1)}, "worked out anew"),
        ("y ~ a", {"folds": "centre"}, "'centre', which is not a column"),
        ("y ~ a", {"time": 3}, "time="),
        ("Surv(abs(b), y) ~ a + strata(site)", {"folds": "site"}, "has not seen"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.validate(ssd.glm(formula, mixed_table(0)), **options)
