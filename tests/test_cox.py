"""Cox's model, against R's survival and glmnet, and against its definition."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import linalg, optimize, stats
from support import (
    ANALYSES,
    MODELS,
    PENALTIES,
    SCREENS,
    assert_estimates,
    matrix_table,
    penalty_slope,
    r_results,
    real_table,
    text,
)

import ssdstats as ssd
from ssdstats.frame.build import model_frame
from ssdstats.kernels.hessian import form_hessian
from ssdstats.numerics.regression import dense, evaluate

R = r_results("studies")
LUNG = real_table("survival", "cancer")
SMALL = pl.DataFrame(
    {
        "t": [2, 3, 3, 5, 7, 8, 8, 10, 12, 15],
        "e": [1, 1, 1, 0, 1, 1, 1, 0, 1, 0],
        "x": [1, 1, 0, 1, 1, 0, 1, 0, 0, 0],
    }
)
STUDIES = {
    "lung": ("cancer", "Surv(time, status) ~ age + sex + ph.ecog"),
    "lung_strata": ("cancer", "Surv(time, status) ~ age + ph.ecog + strata(sex)"),
    "flchain": ("flchain", "Surv(futime, death) ~ age + sex + kappa + lambda + mgus"),
    "rotterdam": ("rotterdam", "Surv(dtime, death) ~ age + size + grade + nodes + pgr + hormon"),
}
ABLE = MODELS | {name: ANALYSES[name] for name in ("cv", "stability")}


def followed(seed, n=120, p=6, beta=(1, -0.8)):
    """Times in whole months, so that many tie, in three strata."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.4 * rng.normal(size=(n, 1))
    g = rng.integers(3, size=n)
    time = rng.exponential(1 + g) / np.exp(x[:, : len(beta)] @ np.array(beta))
    end = rng.exponential(4, n)
    return matrix_table(x, 1 * (time < end)).with_columns(
        t=np.ceil(12 * np.minimum(time, end)), g=g
    )


def efron(data, x, beta):
    """The log partial likelihood, its gradient and the information, one risk set at a time."""
    t, y, g = (data[name].to_numpy() for name in "tyg")
    risk = np.exp(x @ beta)
    value, score, information = y @ x @ beta, y @ x, 0
    for when, stratum in set(zip(t[y == 1], g[y == 1], strict=True)):
        tied = (t == when) & (g == stratum) & (y == 1)
        for k in range(tied.sum()):
            weights = risk * (((t >= when) & (g == stratum)) - k / tied.sum() * tied)
            mean = weights @ x / weights.sum()
            value, score = value - math.log(weights.sum()), score - mean
            information += ((x - mean).T * weights) @ (x - mean) / weights.sum()
    return value, score, information


@pytest.mark.parametrize("strength", [0, 1, 8])
def test_pooled_risk_sets_overstate_the_information_only_slightly(strength):
    data = followed(0, n=1500, beta=(strength, -strength))
    frame = model_frame("Surv(t, y) ~ . + strata(g)", data, family="cox")
    problem, columns = frame.regression.problem, np.arange(7)
    beta = np.array([0.0, strength, -strength, 0, 0, 0, 0]) / 2
    pooled = np.empty((7, 7), np.float32)
    form_hessian(problem, columns, evaluate(problem, columns, beta).variance, pooled, 0)
    *_, exact = efron(data, dense(problem, columns[1:]).T, beta[1:])
    ratios = linalg.eigvalsh(pooled[1:, 1:], exact)
    assert 1 - 1e-4 < ratios.min() < ratios.max() < 1.01


def test_the_worked_example():
    fit = ssd.glm("Surv(t, e) ~ x", SMALL)
    assert fit.coef == approx({"x": 1.511138}, abs=1e-6)
    assert fit.tidy()["std_error"].item() == approx(0.916806, abs=1e-6)
    figures = fit.glance().select("log_likelihood", "concordance").row(0)
    assert figures == approx((-10.588858, 0.685714), abs=1e-6)
    assert fit.predict({"x": 1}, type="risk", time=8).item() == approx(0.894223, abs=1e-6)
    assert fit.predict({"x": [0.5, 1]}).to_list() == approx([1, math.exp(1.511138 / 2)])
    assert fit.augment()["residual"][[0, 3]].to_list() == approx(
        [1, 0] - fit.predict()[[0, 3]].to_numpy() * fit.baseline_hazard()["hazard"][:2].to_numpy()
    )


@pytest.mark.parametrize("name", STUDIES)
def test_it_equals_coxph(name, tmp_path):
    item, formula = STUDIES[name]
    data, expected = real_table("survival", item), R[name]
    if name == "rotterdam":
        data = data.with_columns(pl.col("size").cast(pl.Enum(["<=20", "20-50", ">50"])))
    fit = ssd.glm(formula, data)
    assert_estimates(fit, expected)
    for figure in ("log_likelihood", "aic", "bic", "concordance"):
        assert fit.glance()[figure].item() == approx(expected[figure], abs=1e-6)
    assert fit.hazard_tests()["p_value"].to_list() == approx(expected["proportional"], rel=1e-5)
    fit.save(tmp_path / "model.json")
    loaded = ssd.load_model(tmp_path / "model.json")
    for risk in (
        *(own.predict(data[1:4], "risk", 500) for own in (fit, loaded)),
        fit.predict(type="risk", time=500)[1:4],
    ):
        assert risk.to_list() == approx(expected["risk"], abs=1e-6)
    assert loaded.baseline_hazard().equals(fit.baseline_hazard()) and "Hazard ratio" in text(loaded)


def test_design_based_errors():
    known = LUNG.drop_nulls("inst")
    table = ssd.glm("Surv(time, status) ~ age + sex", known, cluster="inst").tidy()
    count = known["inst"].n_unique()  # coxph leaves out this factor, and svycoxph has it.
    errors = table["std_error"] / math.sqrt(count / (count - 1))
    assert errors.to_list() == approx(R["lung_clustered"]["std_error"])
    wilms = real_table("survival", "nwtco").filter((pl.col("rel") == 1) | pl.col("in.subcohort"))
    wilms = wilms.with_columns(w=pl.when(pl.col("rel") == 1).then(1).otherwise(4028 / 668))
    fit = ssd.glm("Surv(edrel, rel) ~ histol + stage + age", wilms, sampling_weights="w")
    assert_estimates(fit, R["wilms_cox"])


def test_the_lasso_equals_glmnets():
    formula = "Surv(dtime, death) ~ age + meno + grade + nodes + pgr + er + hormon + chemo"
    data, expected = real_table("survival", "rotterdam"), R["cox_lasso"]
    assert ssd.penalized(formula, data, penalty="lasso").path["lam"][0] == approx(
        expected["lam"][0], rel=1e-5
    )
    for lam, coef in zip(expected["lam"], expected["coef"], strict=True):
        fit = ssd.penalized(formula, data, penalty="lasso", lam=lam)
        assert list(fit.coef.values()) == approx(
            coef, abs=2e-5
        )  # glmnet's own conditions hold to 1e-6.


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("n", "p"), [(120, 6), (60, 150)])
def test_paths_meet_their_optimality_conditions(penalty, n, p):
    data = followed(1, n, p)
    x = data[:, :p].to_numpy()
    spread = x.std(axis=0)
    path = ssd.penalized("Surv(t, y) ~ . + strata(g)", data, penalty=penalty).coef_path().to_numpy()
    assert np.count_nonzero(path[-1]) > 5
    for lam, *beta in path[::4]:
        score = efron(data, x - x.mean(axis=0), np.array(beta))[1] / spread / n
        slope = np.array([penalty_slope(penalty, lam, size) for size in np.abs(beta) * spread])
        gap = np.where(beta, np.abs(score - slope * np.sign(beta)), np.abs(score) - slope)
        assert gap.max() <= 1e-5


@pytest.mark.parametrize("seed", range(4))
def test_best_subset_equals_enumeration(seed):
    data = followed(seed, 80, 6, (0.8, -0.5, 0.3))
    values = []
    for terms in (list(own) for k in range(7) for own in itertools.combinations(range(6), k)):
        x, beta = data[:, :6].to_numpy()[:, terms], np.zeros(len(terms))
        for _ in range(6):
            value, score, information = efron(data, x, beta)
            beta = beta + np.linalg.solve(information, score)
        values.append(-2 * value + len(terms) * math.log(data["y"].sum()))
    fit = ssd.best_subset("Surv(t, y) ~ . + strata(g)", data, criterion="bic")
    assert fit.models["criterion"].to_list() == approx(sorted(values)[:5], abs=1e-5)
    assert fit.models["df"][0] == len(fit.selected) == fit.glance()["df"].item()


def test_likelihood_ratios_and_profile_intervals():
    data = followed(2, p=2)
    x = data[:, :1].to_numpy()
    fit = ssd.glm("Surv(t, y) ~ x1 + strata(g)", data, interval="profile")
    estimate, low, high = fit.tidy().select("estimate", "conf_low", "conf_high").row(0)
    top, null, *ends = (efron(data, x, np.array([b]))[0] for b in (estimate, 0, low, high))
    assert fit.term_tests()["statistic"].item() == approx(2 * (top - null))
    assert 2 * (top - np.array(ends)) == approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.parametrize("kind", ["no event in a group", "two together", "perfect order"])
def test_a_monotone_likelihood_gets_firths_fit(kind):
    data = followed(3, 40 if kind != "perfect order" else 14, 2)
    spared = (pl.col("y") == 0) & (pl.int_range(pl.len()) % 2 == 0)
    data = data.with_columns(
        x2={
            "no event in a group": spared * 1.0,
            "two together": pl.col("x1") + spared,
            "perfect order": pl.col("t").rank("dense") * 1.0,
        }[kind]
    )
    with pytest.warns(ssd.SsdWarning, match="Separation by x1, x2:" if "two" in kind else "by x2:"):
        fit = ssd.glm("Surv(t, y) ~ x1 + x2 + strata(g)", data)
    x = data[:, :2].to_numpy()

    def objective(beta):
        value, _, information = efron(data, x, beta)
        return -value - np.linalg.slogdet(information)[1] / 2

    expected = optimize.minimize(objective, np.zeros(2), method="Nelder-Mead", tol=1e-9).x
    assert fit.converged and list(fit.coef.values()) == approx(expected, abs=1e-4)
    assert not fit.tidy().select("conf_low", "conf_high").null_count().to_numpy().any()
    assert not ssd.glm("Surv(t, y) ~ x1 + x2 + strata(g)", data, firth=False).converged


def with_times(x, log_hazard, rng):
    """Times are ranks, since the hazards are too far apart for floats."""
    order = np.argsort(np.log(rng.exponential(size=len(x))) - log_hazard)
    return matrix_table(x, 1 * (rng.random(len(x)) < 0.7)).with_columns(t=1 + np.argsort(order))


@pytest.mark.parametrize("penalty", ["scad", "mcp", "hard"])
def test_a_skewed_column_does_not_end_the_path(penalty):
    """Its largest value has a hazard e^120 times the usual, yet the estimates are finite."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(300, 6))
    x[0, 0] = 120
    data = with_times(x, x[:, :3] @ [1, 0.4, -0.3], rng)
    fit = ssd.penalized("Surv(t, y) ~ .", data, penalty=penalty)
    score = efron(data.with_columns(g=0), x[:, :3], np.array([*fit.coef.values()])[:3])[1]
    assert fit.selected == ("x1", "x2", "x3") and score == approx(0, abs=1e-3)


@pytest.mark.parametrize("name", ["stepwise", "best_subset", "scad", "mcp"])
def test_a_term_that_orders_the_events_is_selected_and_named(name):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 4))
    x[:, 2] = x[:, 2].round(1)
    data = matrix_table(x, np.ones(150, int)).with_columns(t=np.exp(-3 * x[:, 2]))
    with pytest.warns(ssd.SsdWarning, match="Separation by x3:"):
        fit = MODELS[name]("Surv(t, y) ~ .", data)
    assert "x3" in fit.selected and "x3" in text(fit)


@pytest.mark.parametrize(
    "copy",
    [
        pl.col("time") / 365.25,
        (pl.col("time") / 30.44).round(),
        pl.when(pl.col("status") == 2).then("time"),
    ],
    ids=["years", "whole months", "for deaths only"],
)
def test_a_copy_of_the_time_is_set_aside(copy):
    clean = LUNG.select("time", "status", "age", "sex", "ph.ecog")
    data = clean.with_columns(other=copy)
    for table in (data, data.sort("time")):
        with pytest.warns(ssd.SsdWarning, match="a copy of the follow-up time: other"):
            fit = ssd.glm("Surv(time, status) ~ .", table)
        assert fit.coef == approx(ssd.glm("Surv(time, status) ~ .", clean).coef)
    named = model_frame("Surv(time, status) ~ . + other", data, family="cox", missing="drop")
    assert "other" in named.formula.labels


def test_a_strong_predictor_is_no_copy_of_the_time():
    """As in a life test, where the groups' times need not overlap."""
    rng = np.random.default_rng(0)
    cooling = np.repeat(np.arange(6.0), 5)
    data = pl.DataFrame({"cooling": cooling, "t": np.exp(cooling) * rng.uniform(1, 2, 30)})
    assert ssd.glm("Surv(t) ~ .", data).coef["cooling"] < -1


def test_one_long_time_makes_no_copy_of_a_skewed_column():
    rng = np.random.default_rng(0)
    t, x = rng.lognormal(size=(2, 40))
    t[0], x[0], x[1] = 1000, 1000, np.nan
    assert "x" in ssd.glm("Surv(t) ~ .", {"t": t, "x": x}).coef


def test_a_column_that_is_constant_within_strata_is_set_aside():
    data = followed(4).with_columns(region=pl.col("g") ** 2)
    plain = ssd.glm("Surv(t, y) ~ x1 + strata(g)", data)
    with pytest.warns(ssd.SsdWarning, match="No estimate for region"):
        fit = ssd.glm("Surv(t, y) ~ region + x1 + strata(g)", data)
    assert fit.coef == approx(plain.coef)
    for select in (ssd.penalized, ssd.stepwise):
        assert select("Surv(t, y) ~ region + x1 + strata(g)", data).selected == ("x1",)


@pytest.mark.parametrize("name", ABLE)
def test_every_selector_takes_it(name):
    data = followed(5, 300).with_columns(site=pl.Series(["a", "b", "c"] * 100))
    fit = ABLE[name]("Surv(t, y) ~ . + x1:x2 + strata(g)", data)
    assert {"x1", "x2"} <= set(fit.selected) and fit.selected_formula.endswith("strata(g)")
    assert "Intercept" not in text(fit) + str(fit.tidy()["term"].to_list())
    for kind in fit.plot_kinds:
        fit.plot(kind)
    if hasattr(fit, "coef"):
        columns = data.with_columns(
            (pl.col("x1") * pl.col("x2")).alias("x1:x2"),
            **{f"site[T.{level}]": pl.col("site") == level for level in "bc"},
        )
        link = columns.select(list(fit.coef)).cast(pl.Float64).to_numpy() @ list(fit.coef.values())
        assert fit.predict(data, "link").to_numpy() == approx(link - link.mean())
        assert "proportional hazards" in text(fit)


@pytest.mark.parametrize("name", MODELS)
def test_weights_order_and_units_change_nothing(name):
    data, times = followed(6), np.arange(120) % 4
    formula = "Surv(t, y) ~ x1 + x2 + x3 + offset(x4 / 5) + strata(g)"
    weighted = MODELS[name](formula, data.with_columns(w=times), weights="w")
    repeated = data[np.repeat(np.arange(120), times)].sample(fraction=1, shuffle=True, seed=1)
    tenths = pl.when(pl.col("x3") > 0).then(pl.col("t") * 0.1).otherwise(pl.col("t") / 10)
    other = MODELS[name](formula, repeated.with_columns(t=tenths))
    assert weighted.coef == approx(other.coef, abs=1e-6)
    assert weighted.tidy()["std_error"].to_numpy() == approx(
        other.tidy()["std_error"].to_numpy(), abs=1e-6, nan_ok=True
    )
    assert weighted.glance()["concordance"].item() == approx(other.glance()["concordance"].item())


def test_validate_infer_and_compare():
    new, errors = followed(8, 4000), []
    for seed in range(6):
        data = followed(seed, 400)
        fit = ssd.penalized("Surv(t, y) ~ . + strata(g)", data)
        truth = ssd.glm(
            "Surv(t, y) ~ link + strata(g)", new.with_columns(link=fit.predict(new, "link"))
        )
        validation = ssd.validate(fit, replicates=10, seed=1)
        stated = validation.corrected
        errors.append(
            [
                stated["concordance"] - truth.glance()["concordance"][0],
                stated["slope"] - truth.coef["link"],
            ]
        )
    assert (np.abs(np.mean(errors, axis=0)) < [0.015, 0.1]).all()
    validation.plot("calibration")
    refit = ssd.glm(fit.selected_formula, data)
    assert ssd.infer(refit, replicates=10, seed=1).selected == ("x1", "x2")
    assert ssd.compare(fit, refit).models["df"].to_list() == [len(fit.selected)] * 2


def test_the_summary_names_a_ratio_that_changes():
    assert "may change with time for ph.karno" in text(
        ssd.glm("Surv(time, status) ~ age + ph.karno", LUNG)
    )


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("Surv(t, e + 1)", {}),
        ("survival::Surv(event = e == 1, time = t)", {"family": "cox"}),
        ("Surv(end - start, word)", {"event": "dead"}),
        ("Surv(t / 365.25, 1 - e)", {"event": 0}),
    ],
)
def test_other_ways_to_write_it(left, options):
    start = pl.date(2020, 1, 1 + pl.int_range(10))
    data = SMALL.with_columns(
        start=start,
        end=start + pl.duration(days="t"),
        word=pl.when(pl.col("e") == 1).then(pl.lit("dead")).otherwise(pl.lit("alive")),
    )
    assert ssd.glm(f"{left} ~ x", data, **options).coef["x"] == approx(1.511138, abs=1e-6)


def test_no_censoring():
    data = SMALL.with_columns(e=1, y=1, g=0)
    for left in ("Surv(t)", "Surv(t, e)"):
        estimate = ssd.glm(f"{left} ~ x", data).coef["x"]
        assert efron(data, data[["x"]].to_numpy(), np.array([estimate]))[1] == approx(0, abs=1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("Surv(t - 3, e) ~ x", {}, "cannot be negative.*-1 in 1 row"),
        ("Surv(t, 0 * e) ~ x", {}, "has no events"),
        ("Surv(t, e + x) ~ 1", {}, "status == 2"),
        ("Surv(t, t + 1, e) ~ x", {}, "only right-censored"),
        ("Surv(t, e) ~ x + t", {}, "also appears"),
        ("Surv(t, e) ~ t:strata(x)", {}, "by itself"),
        ("Surv(t, e) ~ cluster(x)", {}, "pass cluster="),
        ("Surv(t, e) ~ x", {"family": "binomial"}, "leave family= out"),
        ("e ~ x", {"family": "cox"}, "needs a response such as Surv"),
        ("e ~ t + strata(x)", {}, r"factor\(g\)"),
    ],
)
def test_bad_input(formula, options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.glm(formula, SMALL, **options)


def test_bad_predictions():
    fit = ssd.glm("Surv(t, y) ~ x1 + strata(g)", followed(0))
    assert fit.predict({"x1": 1}).len() == 1  # A relative hazard needs no stratum.
    for options, cause in (
        ({"type": "risk"}, "needs time="),
        ({"time": 3}, "no effect"),
        ({"type": "risk", "time": -1}, "time must be"),
        ({"type": "risk", "time": 3}, "'7', which the model has not seen"),
    ):
        with pytest.raises(ssd.SsdError, match=cause):
            fit.predict({"x1": 1, "g": 7}, **options)
    with pytest.warns(ssd.SsdWarning, match="Follow-up ended at"):
        fit.predict(type="risk", time=1e4)


@pytest.mark.parametrize(
    "function", [*SCREENS.values(), ssd.bayes_screen, ssd.dantzig, ssd.ssd_select]
)
def test_other_functions_name_those_that_can(function):
    with pytest.raises(ssd.SsdError, match=r"needs Cox's model. Use glm\(\)"):
        function("Surv(t, e) ~ x", SMALL)


@pytest.mark.parametrize("coding", [1, -3])
def test_one_early_event_is_no_risk_factor(coding):
    """By chance alone, one patient in ten has an event this early."""
    data = pl.DataFrame({"t": range(1, 201), "x": [coding * (k == 19) for k in range(200)]})
    default, wald = (ssd.glm("Surv(t) ~ x", data, interval=own).tidy() for own in (None, "wald"))
    assert wald["p_value"].item() < 0.03 and 0.1 < default["p_value"].item() < 0.2
    assert default["conf_low"].item() < 0 < default["conf_high"].item()


@pytest.mark.parametrize("firth", [None, True])
def test_the_model_without_terms_is_nelson_and_aalens(firth, tmp_path):
    fit = ssd.glm("Surv(t, e) ~ 1", SMALL, firth=firth)
    fit.save(tmp_path / "model.json")
    risk = ssd.load_model(tmp_path / "model.json").predict(SMALL, "risk", 4)[0]
    assert risk == approx(1 - math.exp(-1 / 10 - 1 / 9 - 1 / 8)) and fit.coef == {}
    assert "Concordance 0.500" in text(fit)


def test_cross_validation_is_verweij_and_van_houwelingens():
    data = followed(9, 20, 2).with_columns(y=1, g=0, t=pl.col("t").rank("ordinal"))
    options = {"penalty": "lasso", "lam": [0.2, 0.05]}
    formula, x = "Surv(t, y) ~ x1 + x2", data[:, :2].to_numpy()
    deviance = np.zeros(2)
    for rest in ~np.eye(20, dtype=bool):
        path = ssd.penalized(formula, data.filter(rest), **options).coef_path().drop("lam")
        for k, beta in enumerate(path.to_numpy()):
            deviance[k] -= 2 * (
                efron(data, x, beta)[0] - efron(data.filter(rest), x[rest], beta)[0]
            )
    fit = ssd.penalized(formula, data, tune="cv", folds=20, **options)
    assert fit.path["cv"].to_numpy() == approx(deviance / 20, abs=1e-4)


@pytest.mark.parametrize("method", ["su", "bayes", "dantzig", "ssd"])
def test_nor_do_they_take_it_as_a_selector(method):
    with pytest.raises(ssd.SsdError, match=r"Use |use "):
        ssd.stability_select("Surv(t, y) ~ x1 + x2", followed(0), method=method, replicates=2)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_path_starts_from_the_empty_model(penalty):
    for seed in range(6):
        fit = ssd.penalized("Surv(t, y) ~ . - g", followed(seed, 60, 200, [0]), penalty=penalty)
        assert fit.path["df"][0] == 0
