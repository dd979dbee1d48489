"""The experimenter's loop: sheets, follow-up runs, answers by factor, plots and run sizes."""

import datetime
import io
import itertools
import warnings
from itertools import compress

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, stdtrit

import ssdstats as ssd

FACTORS = {
    "solvent": ("water", "EtOH", "IPA"),
    "temp": (70, 120),
    "pH": (4.5, 7.5),
    "stir": (False, True),
    "salt": ("none", "added"),
    "time (min)": (10, 30),
    "gas": ("N2", "Ar"),
}
BOILS = (pl.col("solvent") == "EtOH") & (pl.col("temp") > 100)
RESPONSES = {
    "gaussian": ("y ~ .", lambda eta, rng: {"y": rng.normal(2 * eta)}),
    "poisson": ("y ~ .", lambda eta, rng: {"y": rng.poisson(np.exp(2 + eta / 2))}),
    "binomial": (
        "cbind(y, bad) ~ .",
        lambda eta, rng: {"y": (y := rng.binomial(20, expit(eta))), "bad": 20 - y},
    ),
}


@pytest.fixture(scope="module")
def sheet():
    return ssd.make_design(12, FACTORS, blocks=2, forbid=BOILS).run_sheet()


def through_csv(table):
    return pl.read_csv(io.StringIO(table.write_csv()))


def through_excel(table):
    file = io.BytesIO()
    table.write_excel(file)
    return pl.read_excel(file)


def measured(sheet, family, rng):
    eta = 2.5 * (pl.col("solvent") == "IPA") + (pl.col("temp") - 110) / 20
    eta = sheet.select(eta + 0.5 * (pl.col("block") == "B2")).to_series().to_numpy()
    return sheet.with_columns(**RESPONSES[family][1](eta, rng))


@pytest.mark.parametrize(
    "family, stored",
    [("gaussian", through_excel), ("poisson", lambda table: table), ("binomial", through_csv)],
)
def test_the_loop_needs_no_glue(sheet, family, stored):
    rng = np.random.default_rng(1)
    data = measured(stored(sheet), family, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ssd.SsdWarning)
        for block in ("B3", "B4", None):
            screen = ssd.bayes_screen(
                RESPONSES[family][0], data, family=family, keep="block", seed=1
            )
            assert "run" not in screen.tidy()["term"]
            if block:
                more = ssd.follow_up(screen, 4, forbid=BOILS)
                assert more.columns == sheet.columns and more.filter(BOILS).is_empty()
                assert more["block"].to_list() == [block] * 4
                data = pl.concat([data, measured(stored(more), family, rng)])
    assert data["run"].to_list() == list(range(1, 21))
    likely = screen.factors.filter(pl.col("score") > 0.8)["factor"]
    assert set(likely) == {"block", "solvent", "temp"}


@pytest.mark.parametrize("runs", [range(1, 13), [*range(1, 7)] * 2, np.arange(12.0)[::-1]])
def test_a_run_number_is_never_a_factor(sheet, runs):
    data = sheet.with_columns(run=pl.Series(runs)).with_columns(y=pl.col("run") > 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ssd.SsdWarning)
        assert "run" not in ssd.su_screen("y ~ .", data).tidy()["term"]
    assert "run" in ssd.su_screen("y ~ . + run", data).tidy()["term"]


def test_a_factor_named_run_stays_one():
    data = ssd.make_design(8, ["run", "b", "c"]).run_sheet().with_columns(y=pl.col("run") > 0)
    screen = ssd.bayes_screen("y ~ .", data, seed=1)
    more = ssd.follow_up(screen, 2)
    assert "run" in screen.selected and more["run_id"].to_list() == [9, 10]
    assert set(more["run"]) <= {-1, 1}


@pytest.mark.parametrize(
    "labels, following",
    [
        (["Mon", "Tue"], "follow-up 1"),
        (["day 09", "day 08"], "day 10"),
        ([1, 2], 3),
        ([datetime.date(2024, 3, 1), datetime.date(2024, 3, 4)], datetime.date(2024, 3, 5)),
    ],
)
def test_the_new_block_is_named_like_the_others(sheet, labels, following):
    data = measured(sheet, "gaussian", np.random.default_rng(0))
    data = data.with_columns(block=pl.Series(labels).gather([0] * 6 + [1] * 6))
    screen = ssd.bayes_screen("y ~ . - block + factor(block)", data, family="gaussian", seed=1)
    assert ssd.follow_up(screen, 2)["block"].to_list() == [following] * 2


def test_blocks_fitted_as_a_trend_draw_a_warning(sheet):
    data = measured(sheet, "gaussian", np.random.default_rng(0)).with_columns(
        block=np.arange(12) // 6
    )
    with pytest.warns(ssd.SsdWarning, match=r"write factor\(block\)"):
        ssd.follow_up(ssd.bayes_screen("y ~ .", data, family="gaussian", keep="block", seed=1))


def test_runs_in_a_new_block_contrast_with_each_other():
    """Only then does the block's own effect cancel."""
    data = ssd.make_design(8, 3, blocks=2).run_sheet().with_columns(twin="x1")
    data = data.with_columns(y=5 * pl.col("x1") + np.random.default_rng(0).normal(size=8))
    more = ssd.follow_up(
        ssd.bayes_screen("y ~ .", data, family="gaussian", keep="block", seed=1), 2
    )
    assert sorted(more["x1"] - more["twin"]) == [-2, 2]


def test_follow_up_refuses_an_impossible_rule(sheet):
    data = measured(sheet, "gaussian", np.random.default_rng(0))
    screen = ssd.bayes_screen("y ~ .", data, family="gaussian", seed=1)
    with pytest.raises(ssd.SsdError, match="rules out every run"):
        ssd.follow_up(screen, forbid=pl.col("temp") > 0)


def test_effects_are_not_taken_for_extra_variation():
    scenario = ssd.Scenario("cyclic_12x22", active=3, size=1, trials=20)
    rates = ssd.simulate(scenario, "bayes", 40, seed=1).tidy()
    assert rates["power"].item() > 0.45 and rates["type1"].item() < 0.06


@pytest.fixture(scope="module")
def factorial():
    levels = {"heat": (150, 190), "gas": ("old", "new"), "stir": (False, True), "feed": (0.1, 0.3)}
    data = ssd.make_design(16, levels).run_sheet().drop("run")
    coded = {name: np.where(data[name] == high, 1, -1) for name, (_, high) in levels.items()}
    y = 4 * coded["heat"] - 3 * coded["gas"] + 2 * coded["heat"] * coded["gas"]
    y = y + np.random.default_rng(2).normal(0, 0.2, 16)
    coded |= {f"{a}:{b}": coded[a] * coded[b] for a, b in itertools.combinations(levels, 2)}
    effects = {term: y[own > 0].mean() - y[own < 0].mean() for term, own in coded.items()}
    return data.with_columns(y=y), effects


def test_coded_effects_are_differences_of_means_in_any_units(factorial):
    data, effects = factorial
    screen = ssd.bayes_screen("y ~ .^2", data, family="gaussian", seed=1)
    coded = dict(screen.tidy()["term", "coded_effect"].rows())
    for term in ("heat", "gas", "heat:gas"):
        assert coded[term] == approx(effects[term], rel=0.01)


@pytest.mark.parametrize("analysis", [ssd.dantzig, ssd.stepwise, ssd.bayes_screen, ssd.glm])
def test_the_half_normal_plot_shows_the_usual_contrasts(factorial, analysis):
    data, effects = factorial
    ax = analysis("y ~ .^2", data, family="gaussian", seed=1).plot("half_normal")
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])
    assert np.sort(points[:, 0]) == approx(np.sort(np.abs(list(effects.values()))))
    assert np.sort(points[:, 1]) == approx(stats.halfnorm.ppf((np.arange(10) + 0.5) / 10))
    assert [text.get_text() for text in ax.texts][:3] == ["heat", "gas", "heat:gas"]


def test_main_effects_and_interactions_show_the_means(factorial):
    data, _ = factorial
    fit = ssd.dantzig("y ~ .^2", data)
    ax = fit.plot("main_effects")
    drawn = [line.get_ydata() for line in ax.lines if line.get_marker() == "o"]
    assert drawn[0] == approx(data.group_by("heat").agg(pl.col("y").mean()).sort("heat")["y"])
    assert [label.get_text() for label in ax.get_xticklabels()][:4] == ["150", "190", "old", "new"]
    cells = data.group_by("gas", "heat").agg(pl.col("y").mean()).sort("gas", "heat")["y"]
    lines = [line.get_ydata() for line in fit.plot("interactions").lines]
    assert np.ravel(lines) == approx(cells)


def test_only_an_experiment_has_those_plots(factorial):
    data = factorial[0].with_columns(age=np.random.default_rng(0).normal(size=16))
    assert "half_normal" not in ssd.dantzig("y ~ .", data).plot_kinds
    assert "half_normal" in ssd.dantzig("y ~ .", data, keep="age").plot_kinds


def test_every_selection_answers_by_factor(factorial):
    fit = ssd.dantzig("y ~ .^2", factorial[0])
    assert fit.factors.filter("selected")["factor"].to_list() == ["heat", "gas"]
    assert "They involve 2 of 4 factors: heat, gas." in " ".join(str(fit.summary()).split())


def test_an_empty_dantzig_result_still_names_its_lines():
    data = ssd.make_design(12, 8).data.with_columns(y=np.random.default_rng(5).normal(size=12))
    fit = ssd.dantzig("y ~ .", data)
    strongest = max(data.columns[:-1], key=lambda name: abs(data[name].dot(data["y"])))
    assert (
        not fit.selected and fit.plot().get_legend().get_texts()[0].get_text().strip() == strongest
    )


def test_no_level_of_a_simulated_factor_is_special():
    design = ssd.make_design(9, {"a": tuple("pqr"), "b": tuple("stu")})
    scenario = ssd.Scenario(design, active=1, size=3, family="gaussian", sigma=1e-9, intercept=10)
    at_reference = set()
    for seed in range(30):
        data = scenario.generate(seed)
        assert sorted(data["y"].round(6)) == [7] * 3 + [10] * 3 + [13] * 3
        at_reference.add(round(data.filter(a="p", b="s")["y"].item()))
    assert at_reference == {7, 10, 13}


def t_tests(formula, data):
    """Of each factor's own slope, from its correlation with the response."""
    r = np.corrcoef(data.to_numpy().T)[-1, :-1]
    df = data.height - 2
    is_significant = df * r**2 > stdtrit(df, 0.025) ** 2 * (1 - r**2)
    return list(compress(data.columns, is_significant))


def test_runs_needed_against_the_power_of_a_t_test():
    def power(n):
        """With one active factor, whose test is then exact."""
        return stats.nct.sf(stats.t.isf(0.025, n - 2), n - 2, 1.3 * np.sqrt(n))

    found = ssd.runs_needed(
        2, active=1, size=2.6, sigma=2, family="gaussian", method=t_tests, n_jobs=1
    )
    assert (
        power(found.runs - 2) < 0.8 < power(found.runs) and found.design.data.height == found.runs
    )
    assert found.glance()["power"].item() == approx(power(found.runs), abs=0.025)
    assert found.glance()["power_se"].item() <= 0.008


def test_runs_needed_says_when_no_size_will_do():
    with pytest.warns(ssd.SsdWarning, match="over 256 runs"):
        found = ssd.runs_needed(6, active=2, size=0.01, method="su")
    assert found.runs is None and found.tidy()["runs"].max() == 256


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"active": 9}, "active"),
        ({"active": 0}, "active"),
        ({"power": 80}, "power"),
        ({"sigma": 2}, "sigma"),
        ({"method": "dantzig"}, "continuous response"),
    ],
)
def test_runs_needed_refuses(options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.runs_needed(8, **{"active": 2, "size": 2} | options)
