"""A result fitted to another's selected_formula remembers that first stage."""

import json
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import ANALYSES, mixed_table, noise, text

import ssdstats as ssd
from ssdstats.frame import stream

GREEDY = {"criterion": "aic", "max_size": 8}


def remembers(result):
    return "allow for both stages" in text(result)


def test_validation_of_a_chain_on_noise_is_near_a_half():
    def auc(seed, handed_on=lambda formula: formula):
        data = noise(seed, 100, 200)
        formula = handed_on(ssd.stepwise("y ~ .", data, **GREEDY).selected_formula)
        return ssd.validate(ssd.glm(formula, data), replicates=10, seed=1).corrected["auc"]

    assert np.mean([auc(seed) for seed in range(30)]) == approx(0.5, abs=0.04)
    assert np.mean([auc(seed, str) for seed in range(4)]) > 0.75  # Plain text forgets the search.


@pytest.mark.parametrize("judge", [ssd.validate, ssd.infer])
def test_refitting_a_stepwise_model_changes_no_judgement(judge):
    data = noise(0, 200, 30, [1, -1])
    first = ssd.stepwise("y ~ .", data, **GREEDY)
    chained, direct = (
        judge(fit, replicates=6, seed=1).tidy().select(pl.col(pl.Float64)).to_numpy()
        for fit in (ssd.glm(first.selected_formula, data), first)
    )
    assert chained == approx(direct, abs=1e-6, nan_ok=True)


def three_stages(data):
    screen = ssd.su_screen("y ~ .", data, alpha=0.5, keep="x6")
    both = ssd.compare(
        ssd.stepwise(screen.selected_formula, data, family="gaussian", criterion="aic"),
        ssd.penalized("y ~ . - x5", data, family="gaussian", penalty="lasso", tune="aic"),
    )
    return ssd.glm(both.selected_formula + " + I(x1^2)", data, family="gaussian")


def test_leave_one_out_by_hand():
    data = noise(0, 30, 6, [1, 0.5, 0.3], "gaussian")
    errors = [
        three_stages(data.filter(pl.int_range(30) != i)).predict(data[i]).item() - data["y"][i]
        for i in range(30)
    ]
    validation = ssd.validate(three_stages(data), folds=30, replicates=30)
    assert validation.corrected["mse"] == approx(np.mean(np.square(errors)))
    assert validation.frequencies.height == 7


@pytest.mark.parametrize("name", ANALYSES)
def test_every_analysis_can_come_first_or_second(name):
    data = mixed_table(0, 300)
    first = ANALYSES[name]("y ~ .", data)
    assert remembers(ssd.glm(first.selected_formula, data)) == (name != "glm")
    second = ANALYSES[name](ssd.su_screen("y ~ .", data).selected_formula, data)
    validation = ssd.validate(second, replicates=2, seed=1)
    assert remembers(second) and validation.frequencies.height == 5
    assert "Validation of su_screen, then" in text(validation)


@pytest.mark.parametrize("analysis", [ssd.glm, ssd.chisq_screen])
def test_naive_p_values_are_said_to_be_so(analysis):
    data = mixed_table(0)
    formula = ssd.stepwise("y ~ .", data).selected_formula
    with pytest.warns(ssd.SsdWarning, match="selected by stepwise on these same rows"):
        assert "too optimistic" in text(analysis(formula, data))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        analysis(formula, mixed_table(1))


SAME_ROWS = {
    "shuffled": lambda data: data.sample(fraction=1, shuffle=True, seed=0),
    "fewer rows": lambda data: data[20:],
    "fewer columns": lambda data: data.drop("b", "c"),
    "another column": lambda data: data.with_columns(extra=1),
    "other units": lambda data: data.with_columns(pl.col("a") * 10),
    "pandas": lambda data: data.to_pandas(),
    "lazy": lambda data: data.lazy(),
}


@pytest.mark.parametrize("change", SAME_ROWS.values(), ids=SAME_ROWS)
def test_the_same_rows_in_another_form(change):
    data = mixed_table(0)
    fit = ssd.glm(ssd.stepwise("y ~ .", data).selected_formula, change(data))
    frequencies = dict(ssd.validate(fit, replicates=4, seed=1).frequencies[:, :2].rows())
    assert frequencies["a"] == 1 and frequencies.keys() == {"a", "b", "c", "flag", "site"}


def test_other_rows_are_a_fair_test():
    data = mixed_table(0, 300)
    formula = ssd.stepwise("y ~ .", data[:150]).selected_formula
    assert not remembers(ssd.glm(formula, data[150:]))
    design = ssd.Scenario("cyclic_22x42", {"x1": 3})
    formula = ssd.su_screen("y ~ .", design.generate(0), alpha=0.01).selected_formula
    assert not remembers(ssd.glm(formula, design.generate(1)))


def test_a_stream_is_remembered(monkeypatch):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    data = mixed_table(0, 1500).lazy()
    formula = ssd.su_screen("y ~ .", data).selected_formula
    assert remembers(ssd.glm(formula, data)) and remembers(ssd.chisq_screen(formula, data))
    assert remembers(ssd.glm(formula, data.head(900).collect()))


def test_a_pickled_formula_holds_no_data_but_a_result_keeps_its_chain():
    data = mixed_table(0)
    formula = ssd.stepwise("y ~ .", data).selected_formula
    assert len(pickle.dumps(formula)) < 100 and pickle.loads(pickle.dumps(formula)) == formula
    copy = pickle.loads(pickle.dumps(ssd.glm(formula, data)))
    assert ssd.validate(copy, replicates=2).frequencies.height == 5


def test_the_formula_is_text_to_other_libraries():
    formula = ssd.stepwise("y ~ .", mixed_table(0)).selected_formula
    assert pl.DataFrame({"formula": [formula]}).schema["formula"] == pl.String
    assert json.loads(json.dumps(formula)) == formula == f"{formula}"
