"""Each claim of docs/coming-from-r.md, against R's own figures: see tests/r/claims.R."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import noise, r_results, text

import ssdstats as ssd

R = r_results("claims")
DATA = pl.DataFrame(R["data"], strict=False)
FIVE = "y ~ x1 + x2 + x3 + x4 + x5"


def logistic(**options):
    return ssd.glm("y ~ x1 + x2 + g", DATA, **options)


def linear():
    return ssd.glm("z ~ x1 + x2 + g", DATA, family="gaussian")


def criteria(fit):
    return [*fit.coef.values(), *fit.glance().select("aic", "bic").row(0)]


def rs_criteria(figures):
    return approx([*figures["coef"], figures["aic"], figures["bic"]], abs=1e-6)


def lasso_path(lams, **options):
    fit = ssd.penalized(FIVE, DATA, penalty="lasso", lam=lams, **options)
    return fit.coef_path().drop("lam").to_numpy()


def test_glm_and_lm():
    assert criteria(logistic()) == rs_criteria(R["logistic"])
    assert criteria(linear()) == rs_criteria(R["linear"])


@pytest.mark.parametrize(("response", "family"), [("y", "binomial"), ("z", "gaussian")])
def test_weighted_criteria_are_those_of_repeated_rows(response, family):
    ours = criteria(ssd.glm(f"{response} ~ x1", DATA, family=family, weights="w"))
    assert ours == rs_criteria(R["repeated"][response])
    weighted = R["weighted"][response]
    assert ours[:2] == approx(weighted["coef"])
    assert (ours[2] == approx(weighted["aic"])) == (family == "binomial")
    assert ours[3] != approx(weighted["bic"], abs=1)


def test_confint():
    ends = logistic(interval="profile").tidy().select("conf_low", "conf_high").to_numpy()
    assert ends == approx(np.array(R["logistic"]["confint"]), abs=1e-4)  # R interpolates.


def test_drop1():
    tests, expected = logistic().term_tests(), R["logistic"]["drop1"]
    assert tests["statistic"].to_list() == approx(expected["LRT"])
    assert tests["p_value"].to_list() == approx(expected["Pr(>Chi)"], rel=1e-6, abs=0)
    tests, expected = linear().term_tests(), R["linear"]["drop1"]
    assert (tests["statistic"] / tests["df"]).to_list() == approx(expected["F value"])
    assert tests["p_value"].to_list() == approx(expected["Pr(>F)"], rel=1e-6, abs=0)


def test_predict():
    fit = logistic()
    assert fit.predict(DATA[:5]).to_list() == approx(R["logistic"]["response"])
    assert fit.predict(DATA[:5], type="link").to_list() == approx(R["logistic"]["default"])


def test_step():
    fit = ssd.stepwise(FIVE + " + g", DATA, direction="backward", criterion="aic")
    assert list(fit.selected) == R["step"]


def test_logistf():
    ours = logistic(firth=True).tidy().select("estimate", "conf_low", "conf_high").to_numpy().T
    assert ours == approx(np.array(list(R["firth"].values())), abs=1e-4)


def test_glmnet_has_the_same_lambda():
    assert lasso_path(R["lasso"]["lam"]) == approx(np.array(R["lasso"]["coef"]), abs=1e-4)


def test_under_keep_glmnets_lambda_is_rescaled():
    lams = np.array(R["kept"]["lam"]) * 5 / 3
    assert lasso_path(lams, keep=["x4", "x5"]) == approx(np.array(R["kept"]["coef"]), abs=1e-4)


def test_cv_takes_the_least_deviance_on_glmnets_scale():
    assert R["cv"]["least"] == R["cv"]["lam"][np.argmin(R["cv"]["deviance"])]
    fit = ssd.penalized(FIVE, DATA, penalty="lasso", tune="cv", lam=R["cv"]["lam"], seed=1)
    assert fit.lam == fit.path["lam"][fit.path["cv"].arg_min()]
    assert fit.path["cv"].to_list() == approx(R["cv"]["deviance"], abs=0.04)  # The folds differ.


def test_bestglm():
    fit = ssd.best_subset(FIVE, DATA, criterion="bic")
    assert list(fit.selected) == R["bestglm"]["terms"]
    assert (fit.models["criterion"] - math.log(200)).to_list() == approx(R["bestglm"]["bic"])
    assert "<= 15" in R["too_many"]
    assert ssd.best_subset("y ~ .", noise(1, 200, 16), criterion="bic").glance()["optimal"].item()


def test_fselector():
    table = ssd.su_screen("y ~ g + rare + factor(score)", DATA).tidy()
    assert table["su"].to_list() == approx(R["su"])
    assert (table["information_gain"] * math.log(2)).to_list() == approx(R["gain"])


def test_chisq_test():
    screen = ssd.chisq_screen("y ~ g + factor(score) + rare + score", DATA, exact=False).tidy()
    expected = np.array([list(own.values()) for own in R["pearson"].values()])
    assert screen.select("statistic", "p_value").to_numpy()[:3] == approx(expected)
    assert screen["df"].to_list() == [2, 12, 2, 4]  # As a number, the score is cut into five.


def test_fisher_test():
    screen = ssd.chisq_screen("y ~ flag + rare + g", DATA, test="fisher")
    exact, *sampled = screen.tidy()["p_value"]
    assert exact == approx(R["fisher"]["flag"])
    assert sampled == approx([R["fisher"]["rare"], R["fisher"]["g"]], abs=0.015)  # three SEs
    assert "estimated from random tables: rare, g." in text(screen)


def test_broom():
    fit, expected = logistic(), R["logistic"]
    tidy = fit.tidy(exponentiate=True)
    for name in ("estimate", "std.error", "statistic", "p.value"):
        assert tidy[name.replace(".", "_")].to_list() == approx(expected["tidy"][name], rel=1e-5)
    names = {"log_likelihood": "logLik", "null_deviance": "null.deviance", "n": "nobs"}
    for ours, theirs in (names | {"aic": "AIC", "bic": "BIC", "deviance": "deviance"}).items():
        assert fit.glance()[ours].to_list() == approx(expected["glance"][theirs])
    rows = fit.augment()[:5]
    assert rows["link"].to_list() == approx(expected["augment"][".fitted"])
    assert rows["fitted"].to_list() == approx(expected["response"])
    assert rows["residual"].to_list() == approx(expected["residual"])
    assert rows["residual"].to_list() != approx(expected["augment"][".resid"], abs=0.1)
