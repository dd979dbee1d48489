"""The synthetic data, and the trauma paper's two procedures."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.metrics import roc_auc_score
from support import mixed_table

import ssdstats as ssd
from ssdstats.datasets.trauma import BUNDLED_SEED


def test_the_bundled_file_comes_from_its_seed(trauma):
    assert_frame_equal(trauma, ssd.make_trauma(seed=BUNDLED_SEED))


def test_the_generator_follows_its_codebook():
    data, book = ssd.make_trauma(150_000, seed=0), ssd.trauma_codebook()
    assert (data.drop("death").to_numpy() > 0).mean(axis=0) == approx(
        book["prevalence"].to_numpy(), abs=0.005
    )
    assert ssd.glm("death ~ .", data).tidy(standardized=True)["estimate"].to_list() == approx(
        [-4.08, *book["coefficient"]], abs=0.07
    )


def test_sequential_selection_finds_the_active_factors(active):
    found = [
        set(ssd.sequential_select("death ~ .", ssd.make_trauma(seed=seed)).selected)
        for seed in range(10)
    ]
    assert np.mean([len(terms & active) for terms in found]) >= 12
    assert np.mean([len(terms - active) for terms in found]) <= 5


@pytest.mark.parametrize("rule", ["any", "all"])
def test_each_round_keeps_what_its_votes_say(trauma, rule):
    result = ssd.sequential_select("death ~ .", trauma, rule=rule)
    terms = trauma.columns[1:]
    for votes in result.rounds.partition_by("round"):
        formula = "death ~ " + " + ".join(terms)
        assert votes.filter(method="logistic")["p_value"].to_list() == approx(
            ssd.glm(formula, trauma).tidy()["p_value"][1:].to_list()
        )
        scad = ssd.penalized(formula, trauma, tune="gcv").tidy()[1:]
        assert (
            votes.filter(method="scad")["vote"].to_list()
            == (scad["estimate"].abs() > 1.959964 * scad["std_error"]).fill_null(False).to_list()
        )
        kept = votes.group_by("term", maintain_order=True).agg(getattr(pl.col("vote"), rule)())
        terms = kept.filter("vote")["term"].to_list()
    assert result.selected == tuple(terms) and kept["vote"].all()
    assert {name: value for name, value in result.coef.items() if value} == approx(
        ssd.glm(result.selected_formula, trauma).coef
    )
    assert result.estimates()["model"].unique(maintain_order=True).to_list() == [
        "logistic",
        "scad",
        "lasso",
        "hard",
        "bic",
        "aic",
    ]


def test_sequential_selection_says_what_stood_in():
    wide = ssd.Scenario("cyclic_22x42", {"x1": 6}, family="gaussian").generate(1)
    result = ssd.sequential_select("y ~ .", wide, family="gaussian")
    assert "x1" in result.selected and "forward selection" in str(result.summary())


def test_balanced_plans_recover_half_the_factors(active):
    results = [
        ssd.ssd_select("death ~ .", ssd.make_trauma(seed=seed), seed=seed) for seed in range(30)
    ]
    truth = ssd.trauma_codebook()["active"]
    assert np.mean([roc_auc_score(truth, result.scores) for result in results]) >= 0.82
    assert np.mean([len(active.intersection(result.selected)) for result in results]) >= 7
    assert np.mean([len(set(result.selected) - active) for result in results]) <= 1.5
    assert {len(result.rows) for result in results} == {350}


@pytest.mark.parametrize("procedure", ["balanced", "paper"])
@pytest.mark.parametrize(
    "other", [pl.col("dw") * -1, pl.lit(None), pl.lit(np.inf), pl.col("death")]
)
def test_rows_never_drawn_cannot_change_the_selection(trauma, procedure, other):
    first = ssd.ssd_select("death ~ .", trauma, seed=2, procedure=procedure)
    drawn = pl.int_range(7000).is_in(first.rows)
    changed = trauma.with_columns(
        pl.when(drawn).then(name).otherwise(other).alias(name) for name in trauma.columns[1:]
    )
    second = ssd.ssd_select("death ~ .", changed, seed=2, procedure=procedure)
    assert second.selected == first.selected and np.array_equal(second.scores, first.scores)


def test_the_papers_plans(trauma):
    result = ssd.ssd_select("death ~ .", trauma, procedure="paper", seed=1)
    assert (result.plans.height, result.rejected.height) == (5, 95)
    assert set(result.rows) == {
        row for rows in (*result.plans["rows"], *result.rejected["rows"]) for row in rows
    }
    passed_over = result.rejected.filter(pl.col("reason").str.contains("more correlated"))
    worst_kept = result.plans["max_correlation"].max()
    assert round(worst_kept, 12) <= round(passed_over["max_correlation"].min(), 12)  # They may tie.
    for plan in result.plans.to_dicts():
        x = trauma[plan["rows"]].drop("death").to_numpy()
        x = x[:, x.std(axis=0) > 0]
        pairs = np.triu_indices(x.shape[1], 1)
        assert plan["events"] == trauma[plan["rows"]]["death"].sum() > 0
        assert plan["max_correlation"] == approx(np.abs(np.corrcoef(x.T)[pairs]).max())
        assert plan["es2"] == approx(np.mean((x.T @ x)[pairs] ** 2))


def test_the_papers_procedure_keeps_what_all_plans_agree_on():
    data = ssd.Scenario(
        lambda rng: rng.choice([-1, 1], (3000, 30)),
        {"column_2": 3, "column_7": 2},
        family="gaussian",
    ).generate(0)
    result = ssd.ssd_select("y ~ .", data, family="gaussian", procedure="paper", seed=1)
    assert result.selected == ("column_2", "column_7")
    assert result.coef["column_2"] == approx(
        ssd.glm(result.selected_formula, data, family="gaussian").coef["column_2"]
    )
    assert "Best AIC" in str(result.summary())


def test_collecting_only_the_planned_rows():
    rng = np.random.default_rng(0)
    data = ssd.Scenario(
        pl.DataFrame(rng.normal(size=(60_000, 4)), list("abcd")), {"a": 1}, intercept=-4
    ).generate(1)
    sheet = ssd.draw_plans("y", data.select("y"), runs=300, seed=1)
    collected = data.with_columns(
        pl.when(pl.int_range(60_000).is_in(sheet["row"].implode())).then(pl.col(*"abcd"))
    )
    result = ssd.ssd_select("y ~ .", collected, plans=sheet, seed=1)
    assert result.selected == ("a",) and result.glance()["n"].item() == 1500
    shift = np.log(data["y"].mean() / (1 - data["y"].mean()))
    assert result.coef["Intercept"] == approx(
        ssd.glm("y ~ a", data[sheet["row"]]).coef["Intercept"] + shift
    )
    assert result.coef["Intercept"] == approx(-4, abs=0.15)


def test_ordinary_columns_and_a_continuous_response():
    result = ssd.ssd_select("y ~ .", mixed_table(0, 2000, "gaussian"), family="gaussian", seed=1)
    assert result.selected == ("a", "flag", "site") and len(result.rows) == 200


def test_too_few_events_says_how_many_are_needed(trauma):
    with pytest.raises(ssd.SsdError, match="need 25 events"):
        ssd.ssd_select("death ~ .", trauma.head(200))
    with pytest.raises(ssd.SsdError, match="need 500 events"):
        ssd.ssd_select("death ~ .", trauma, runs=200)


def test_firths_fit_converges_on_a_plan_with_a_column_for_each_row(trauma):
    plans = ssd.ssd_select("death ~ .", trauma, seed=2, procedure="paper").plans
    x = trauma[plans["rows"][-1]]
    assert ssd.glm("death ~ .", x.select(name for name in x.columns if x[name].std())).converged
