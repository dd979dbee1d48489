"""Terms that others determine are never reported beside them."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import logit
from support import ANALYSES, MODELS, PENALTIES, text

import ssdstats as ssd

GRADES, RISKS = np.array(["I", "II", "III", "IV"]), np.array([0.05, 0.15, 0.3, 0.6])


def graded(seed=0, n=2000):
    rng = np.random.default_rng(seed)
    grade = rng.integers(4, size=n)
    return pl.DataFrame(
        {"severe": grade >= 2, "grade": GRADES[grade], "y": rng.random(n) < RISKS[grade]}
    )


def log_odds_ratios(data):
    risks = data.group_by("grade").agg(pl.col("y").mean()).sort("grade")["y"].to_numpy()
    return logit(risks[1:]) - logit(risks[0])


@pytest.mark.parametrize("name", [*MODELS, "bayes"])
def test_a_grouping_of_levels_goes_by_name(name):
    data = graded()
    result = ANALYSES[name]("y ~ severe + grade", data)
    assert result.selected == ("grade",)
    assert "determined by a selected term: severe (by grade)" in text(result)
    if name in MODELS:
        found = [result.coef[f"grade[T.{grade}]"] for grade in GRADES[1:]]
        assert found == approx(log_odds_ratios(data), abs=0.05)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_dropping_the_alias_keeps_the_penalized_fit(penalty):
    data = graded()
    fit = ssd.penalized("y ~ severe + grade", data, penalty=penalty, lam=0.01)
    chance, y = fit.predict().to_numpy(), data["y"].to_numpy()
    assert "severe" not in fit.coef
    assert -2 * np.log(np.where(y, chance, 1 - chance)).sum() == approx(fit.path["deviance"].item())


def test_a_kept_term_is_not_the_one_to_go():
    fit = ssd.glm("y ~ grade + severe", graded(), keep="severe")
    assert fit.selected == ("grade", "severe") and "grade[T.IV]" not in fit.coef


def test_a_main_effect_outlasts_its_interaction():
    data = graded().with_columns(site=pl.Series(["a", "b"] * 1000))
    data = data.filter((pl.col("grade") != "I") | (pl.col("site") == "a"))
    fit = ssd.glm("y ~ grade * site", data)
    assert "site[T.b]" in fit.coef and "grade[T.IV]:site[T.b]" not in fit.coef


def test_infer_gives_the_factors_own_contrasts_and_no_figure_for_the_grouping():
    data = graded()
    inference = ssd.infer(ssd.penalized("y ~ severe + grade", data), replicates=15, seed=1)
    severe, *grades = inference.tidy()["estimate"]
    assert inference.selected == ("grade",) and "severe (by grade)" in text(inference)
    assert severe is None and grades == approx(log_odds_ratios(data), abs=0.15)


def test_infer_gives_no_figure_for_a_contrast_that_the_data_cannot_identify():
    """Both factors have a level that marks the same rows."""
    rng = np.random.default_rng(0)
    a = rng.choice(["no", "offline", "yes"], 900)
    b = np.where(a == "offline", a, rng.choice(["no", "yes"], 900))
    data = pl.DataFrame(
        {"a": a, "b": b, "y": (a == "yes") + 2.0 * (b != "no") + rng.normal(size=900)}
    )
    table = ssd.infer(ssd.glm("y ~ .", data, family="gaussian"), replicates=5, seed=1).tidy()
    assert dict(table.select("term", "estimate").rows()) == {
        "a[T.offline]": None,
        "a[T.yes]": approx(1, abs=0.3),
        "b[T.offline]": None,
        "b[T.yes]": approx(2, abs=0.3),
    }


def test_infer_gives_no_figure_for_the_parts_of_a_total():
    rng = np.random.default_rng(0)
    a, b, c, error = rng.normal(size=(4, 300))
    data = pl.DataFrame({"a": a, "b": b, "total": a + b, "c": c, "y": a + b + c + error})
    inference = ssd.infer(ssd.glm("y ~ .", data, family="gaussian"), replicates=5, seed=1)
    assert inference.selected == ("c",)
    assert inference.tidy()["estimate"].is_null().to_list() == [True, True, True, False]


@pytest.mark.parametrize("others", [0, 150])
def test_infer_on_all_the_rows_gives_the_factors_own_contrasts(others):
    """Among many columns, the grouping may be what predicts the response."""
    risk = pl.when("severe").then(0.6).otherwise(0.2)
    data = graded(n=700).with_columns(y=pl.lit(np.random.default_rng(2).random(700)) < risk)
    idle = np.random.default_rng(1).normal(size=(700, others))
    wider = data.with_columns(pl.Series(f"x{j}", idle[:, j]) for j in range(others))
    fit = ssd.penalized("y ~ .", wider)
    table = ssd.infer(fit).tidy()
    assert fit.selected == ("severe",)
    assert table.filter(factor="severe")["estimate"].item() is None
    assert table.filter(factor="grade")["estimate"].to_list() == approx(
        log_odds_ratios(data), abs=0.25
    )
