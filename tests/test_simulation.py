import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import ssdstats as ssd

RULE = ssd.selector("su", threshold=0.05)


def test_rates_against_every_possible_response():
    design, beta = ssd.load_design("cyclic_6x10").data, np.array([2, 0, 0, -1, 0, 0, 0, 0, 0, 0])
    chance, active, expected = expit(1 + design.to_numpy() @ beta), beta != 0, np.zeros(5)
    for y in map(np.array, itertools.product([0, 1], repeat=6)):
        figures = [0, 1, 0, 0.5, 1]
        if np.ptp(y):
            table = ssd.su_screen("y ~ .", design.with_columns(y=y), threshold=0.05).tidy()
            chosen = table["selected"].to_numpy()
            fdr = chosen[~active].sum() / max(chosen.sum(), 1)
            figures = [
                chosen[~active].mean(),
                1 - chosen[active].mean(),
                fdr,
                roc_auc_score(active, table["su"]),
                0,
            ]
        expected += np.prod(np.where(y, chance, 1 - chance)) * np.array(figures)
    result = ssd.simulate(ssd.Scenario(design, beta, intercept=1), {"su": RULE}, 20_000, seed=1)
    row = result.tidy().row(0, named=True)
    for name, value in zip(["type1", "type2", "fdr", "auc"], expected, strict=False):
        assert row[name] == approx(value, abs=4 * row[f"{name}_se"]) and row[f"{name}_se"] < 0.003
    assert row["failed"] == row["constant"] == approx(20_000 * expected[4], rel=0.25)
    assert np.trapezoid(result.roc["tpr"], result.roc["fpr"]) == approx(row["auc"], abs=0.01)


def test_methods_see_common_data_whatever_their_company():
    scenario = ssd.Scenario("cyclic_10x18", active=(1, 4), size=(1, 5))
    methods = {
        "ours": RULE,
        "own": lambda formula, data: ssd.su_screen(formula, data, threshold=0.05),
    }
    table = ssd.simulate(scenario, methods, 70, seed=3).tidy().drop("method")
    assert_frame_equal(table[0], table[1])
    assert_frame_equal(
        table[0], ssd.simulate(scenario, {"ours": RULE}, 70, seed=3).tidy().drop("method")
    )


def test_failures_are_counted():
    def fragile(formula, data):
        if data["y"][0]:
            raise RuntimeError("first run succeeded")
        return ["x1"]

    with pytest.warns(ssd.SsdWarning, match="first run succeeded"):
        row = (
            ssd.simulate(ssd.Scenario("cyclic_12x22", {"x1": 1e-9}), fragile, 200, seed=1)
            .tidy()
            .row(0, named=True)
        )
    assert 70 < row["failed"] < 130 and row["power"] == approx(1 - row["failed"] / 200)


@pytest.mark.parametrize(
    "name",
    [
        "su",
        "pearson",
        "lr",
        "fisher",
        "fcbf",
        "cmim",
        "bayes",
        "glm",
        "lasso",
        "scad",
        "hard",
        "mcp",
        "best_subset",
        "stepwise",
        "dantzig",
        "sequential",
        "ssd",
        "stability",
    ],
)
def test_every_method_has_a_name(name):
    scenario = ssd.Scenario(
        lambda rng: pl.DataFrame(rng.normal(size=(80, 3)), list("abc")), {"b": 2}, family="gaussian"
    )
    assert ssd.simulate(scenario, name, 2, seed=1).tidy().select("power", "failed").row(0) == (1, 0)


def test_the_papers_models():
    scenarios = ssd.paper_scenarios()
    assert [k for k, scenario in enumerate(scenarios, 1) if scenario.note] == list(range(12, 21))
    assert scenarios[20].coefficients == {"x1": -7, "x6": -7, "x9": 2}
    methods = {"su": RULE} | {name: ssd.selector(name, exact=False) for name in ("pearson", "lr")}
    auc = ssd.simulate(scenarios, methods, 200, seed=1).averages["auc"]
    assert auc[0] == approx(auc[1]) == auc[2]  # On balanced columns all three rank alike.


def test_the_default_screen_beats_the_papers_rule():
    family = [
        ssd.Scenario(name, active=(1, 5), size=(1, 5)) for name in ssd.list_designs()["name"][:9]
    ]
    rates = ssd.simulate(family, {"default": "su", "paper": RULE}, 5000, seed=1).averages
    default, paper = rates["type1"] + rates["type2"]
    assert default <= 0.52 < paper


def test_options_that_cannot_work_are_refused():
    with pytest.raises(ssd.SsdError, match="no option 'seed'"):
        ssd.selector("bayes", seed=1)
    with pytest.raises(ssd.SsdError, match="no effect"):
        ssd.selector("su", threshold=0.05, alpha=0.1)
    with pytest.raises(ssd.SsdError, match="22 numbers"):
        ssd.simulate(ssd.Scenario("cyclic_12x22", [1, 2]))
