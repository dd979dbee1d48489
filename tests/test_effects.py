"""Effects, intervals on predictions and the written equation."""

import re

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from support import mixed_table, r_results, real_table

import ssdstats as ssd

R = r_results("papers")
LOW = "low ~ smoke * factor(race) + ns(lwt, 2) + ht"


def figures(effect):
    return {measure: own for measure, *own in effect[:, :4].rows()}


@pytest.fixture(scope="module")
def births():
    return real_table("MASS", "birthwt")


@pytest.mark.parametrize("variable, ends", [("smoke", ()), ("race", (2, 3)), ("lwt", ())])
def test_risks_against_marginaleffects(births, variable, ends):
    found = figures(ssd.glm(LOW, births).effect(variable, *ends))
    assert found == {measure: approx(own, abs=1e-5) for measure, own in R[variable].items()}


def test_measurements_and_rates_against_marginaleffects(births):
    weight = ssd.glm("bwt ~ smoke * lwt + factor(race)", births, family="gaussian").effect("smoke")
    looms = real_table("datasets", "warpbreaks")
    breaks = ssd.glm("breaks ~ wool * tension", looms, family="poisson", interval="wald")
    for found, expected in ((weight, R["weight"]), (breaks.effect("wool"), R["breaks"])):
        assert figures(found) == {
            measure: approx(own, rel=1e-5) for measure, own in expected.items()
        }


def test_each_row_keeps_its_offset():
    ships = real_table("MASS", "ships").filter(pl.col("service") > 0)
    fit = ssd.glm("incidents ~ type + year + offset(log(service))", ships, family="poisson")
    assert fit.effect("year", 60, 75)["estimate"][0] == approx(10.24781)  # by R's predict


def test_intervals_on_predictions_against_r(births):
    fit = ssd.glm(LOW, births)
    for table in (fit.augment(interval=True)[:5], fit.augment(births[:5], interval=True)):
        assert table["fitted", "conf_low", "conf_high"].to_numpy() == approx(
            np.array(R["mean_risk"])
        )


def test_a_hazard_ratio_and_a_risk_difference():
    data = real_table("survival", "rotterdam")
    fit = ssd.glm("Surv(rtime, recur) ~ hormon + strata(meno)", data)
    ratio = fit.tidy(exponentiate=True)["estimate", "conf_low", "conf_high"].row(0)
    assert figures(fit.effect("hormon")) == {"ratio": approx(ratio)}
    low, high = (fit.predict(data.with_columns(hormon=k), "risk", 1500).mean() for k in (0, 1))
    assert fit.effect("hormon", time=1500)["estimate"][0] == approx(high - low)


def test_the_error_of_a_risk_by_some_time_allows_for_the_baseline():
    """Between two strata, the difference of risks rests on the baseline hazards alone."""
    rng = np.random.default_rng(0)

    def effects():
        x, s = rng.normal(size=300), np.arange(300) % 2
        event, censoring = rng.exponential(np.exp(-x / 2 - s)), rng.exponential(2, 300)
        data = pl.DataFrame(
            {"x": x, "s": s, "t": np.minimum(event, censoring), "e": event < censoring}
        )
        fit = ssd.glm("Surv(t, e) ~ x + strata(s)", data)
        return [figures(fit.effect(name, 0, 1, time=0.5))["difference"] for name in "sx"]

    estimate, low, high = np.array([effects() for _ in range(200)]).T
    assert (high - low).mean(axis=1) / 3.92 == approx(estimate.std(axis=1), rel=0.12)


def test_imputed_columns_do_not_follow_the_change():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    x = z + rng.normal(size=1000)
    data = pl.DataFrame(
        {"x": x, "z": np.where(rng.random(1000) < 0.4, np.nan, z), "y": rng.normal(z)}
    )
    fit = ssd.glm("y ~ x + z", data, family="gaussian", missing="impute")
    expected = fit.tidy().filter(term="x")["estimate", "conf_low", "conf_high"].row(0)
    assert figures(fit.effect("x", 0, 1))["difference"] == approx(expected)
    assert fit.augment(interval=True)["conf_low"].is_null().equals(data["z"].is_nan())


def test_after_a_selection_there_is_no_interval():
    data = mixed_table(0, 600)
    chosen = ssd.stepwise("y ~ .", data)
    low, high = (
        chosen.predict(data.with_columns(site=pl.lit(own))).mean() for own in ("north", "west")
    )
    for fit in (chosen, ssd.glm(chosen.selected_formula, data)):
        assert figures(fit.effect("site", high="west"))["difference"] == [
            approx(high - low),
            None,
            None,
        ]
        with pytest.raises(ssd.SsdError, match="fixed beforehand"):
            fit.augment(interval=True)
    left_out = next(name for name in "abc" if name not in chosen.selected)
    assert chosen.effect(left_out)["estimate"].to_list() == [0, 1, 1]


def test_an_effect_is_the_same_in_other_units(births):
    kilograms = ssd.glm(
        LOW, births.with_columns(lwt=pl.col("lwt") * 0.4536, smoke=pl.col("smoke") > 0)
    )
    for name in ("lwt", "smoke"):
        assert figures(kilograms.effect(name)) == {
            key: approx(own, abs=1e-5) for key, own in R[name].items()
        }


@pytest.mark.parametrize(
    "arguments, cause",
    [(("race",), "Say which"), (("smok",), "nearest is 'smoke'"), (("race", 1, 9), "has not seen")],
)
def test_refusals(births, arguments, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm(LOW, births).effect(*arguments)


def test_the_plot_shows_the_mean_prediction(births):
    fit = ssd.glm(LOW, births)
    ax = fit.plot("effect")
    assert ax.get_xlabel() == "lwt"
    for x, y in ax.lines[0].get_xydata()[::20]:
        assert y == approx(fit.predict(births.with_columns(lwt=x)).mean())
    alone = ssd.glm("low ~ factor(race)", births)
    bars = np.array(alone.plot("effect", term="factor(race)").collections[0].get_segments())[
        :, :, 1
    ]
    assert bars == approx(
        alone.augment({"race": [1, 2, 3]}, interval=True)["conf_low", "conf_high"].to_numpy()
    )


def evaluated(equation, data):
    """R's assignments are Python's, but for a few words."""
    names = {column.name: column.to_numpy() for column in data}
    names |= {"pmax": np.maximum, "exp": np.exp, "log": np.log, "TRUE": True, "FALSE": False}
    exec(re.sub(r"\^", "**", equation), names | {"hazard": 1}, found := {})
    return found


@pytest.mark.parametrize(
    "terms",
    [
        "a + site + flag",
        "ns(a, 3) * site + log(b + 9)",
        "rcs(a, 5) + poly(b, 3) + scale(c) + offset(c / 3)",
        "bs(a + c, knots = c(0, 0, 1)) + flag:b + I(c^2)",
        "1",
    ],
)
@pytest.mark.parametrize(
    "analysis", [ssd.glm, lambda f, d: ssd.penalized(f, d, lam=0.002, penalty="lasso")]
)
def test_the_equation_predicts(terms, analysis):
    fit, new = (
        analysis(f"y ~ {terms}", mixed_table(0, 500)),
        mixed_table(1).with_columns(pl.col("a") * 2),
    )
    found = evaluated(fit.equation(digits=12), new)
    assert found["link"] + np.zeros(new.height) == approx(
        fit.predict(new, "link").to_numpy(), abs=1e-6
    )
    assert found["risk"] == approx(expit(found["link"]))


def test_the_equation_of_a_saved_cox_model(tmp_path):
    data = mixed_table(0).with_columns(year=2000 + 5 * pl.col("a"))
    fit = ssd.glm("Surv(abs(b), y) ~ ns(year, 3) + site", data)
    fit.save(tmp_path / "model.json")
    equation = ssd.load_model(tmp_path / "model.json").equation()
    assert equation == fit.equation()
    assert evaluated(equation, data)["link"] == approx(
        fit.predict(data, "link").to_numpy(), abs=1e-4
    )


def test_intervals_cover_when_the_large_counts_vary_the_most():
    """Negative binomial counts: one dispersion for all rows would understate the large means'."""
    rng = np.random.default_rng(3)

    def covered():
        x = rng.normal(size=(3, 300))
        means = np.exp(1 + 0.7 * x.sum(axis=0))
        data = pl.DataFrame(x, list("abc")).with_columns(
            y=rng.negative_binomial(2, 2 / (2 + means))
        )
        rows = ssd.glm("y ~ .", data, family="poisson").augment(interval=True)
        low, high = rows["conf_low", "conf_high"].to_numpy().T
        return ((low <= means) & (means <= high))[means > np.quantile(means, 0.9)].mean()

    assert np.mean([covered() for _ in range(300)]) == approx(0.95, abs=0.02)


def test_a_difference_that_a_few_large_counts_decide():
    rng = np.random.default_rng(2)

    def covered():
        x = rng.normal(size=(300, 3))
        data = pl.DataFrame(x, list("abc")).with_columns(
            y=rng.negative_binomial(2, 2 / (2 + 5 * np.exp(1.5 * x.sum(axis=1))))
        )
        truth = np.mean(5 * np.exp(1.5 * x[:, 1:].sum(axis=1))) * 2 * np.sinh(0.75)
        found = figures(ssd.glm("y ~ .", data, family="poisson").effect("a", -0.5, 0.5))
        _, low, high = found["difference"]
        assert (low > 0) == (found["ratio"][1] > 1)
        return low < truth < high

    assert np.mean([covered() for _ in range(150)]) >= 0.93
