"""The audit's checks of a model in use: the intervals of `validate` on new rows, and of `effect`.

The truth is what a far larger sample from the same source gives.
"""

import numpy as np
import polars as pl

import ssdstats as ssd
from benchmarks.audit import COVERAGE, Check
from benchmarks.studies import CENSORED, CLUSTERS, GAMMA_COUNTS, GAPS, SURVEY, TRIALS, Cell

NEW_ROWS, AMPLE_ROWS = 500, 20_000
METRICS = ("auc", "concordance", "brier", "mse", "r2", "slope", "intercept", "oe")
TIME = 0.5
KINDS = [
    *({"response": own} for own in ("binomial", "gaussian", GAMMA_COUNTS, TRIALS, CENSORED)),
    *({"sampling": own} for own in (CLUSTERS, SURVEY, GAPS)),
]


def fitted(study, data):
    return ssd.glm(study.formula, data, family=study.family, n_jobs=1, **study.options)


def time_for(study):
    return {"time": TIME} if study.family == "cox" else {}


def on_new_rows(cell, rng):
    study = cell.draw(rng, NEW_ROWS + AMPLE_ROWS)
    fit = fitted(study, study.data)
    stated, truth = (
        ssd.validate(fit, rows, **time_for(study))
        for rows in (study.unseen[:NEW_ROWS], study.unseen[NEW_ROWS:])
    )
    ends = stated.tidy().select("metric", "conf_low", "conf_high").drop_nulls()
    covered = {name: low <= truth.corrected[name] <= high for name, low, high in ends.rows()}
    return {f"coverage, {name}": covered.get(name, np.nan) for name in METRICS}


def effects(cell, rng):
    study = cell.draw(rng, AMPLE_ROWS)
    fit = fitted(study, study.data)
    truth = fitted(study, study.unseen)
    column = min(study.active)
    difference = fit.effect(column, -0.5, 0.5, **time_for(study)).row(0, named=True)
    kind = ("risk", TIME) if time_for(study) else ()
    low, high = (
        truth.predict(study.data.with_columns(pl.lit(x).alias(column)), *kind) for x in (-0.5, 0.5)
    )
    weights = study.data["weight"] if "weight" in study.data else None
    true_difference = np.average(high - low, weights=weights)
    rows = fit.augment(study.unseen[:20], interval=True)
    means = truth.predict(study.unseen[:20])
    figures = {
        "coverage, effect": difference["conf_low"] <= true_difference <= difference["conf_high"]
    }
    # Two Cox fits measure relative hazards from different means.
    inside = np.nan if kind else ((rows["conf_low"] <= means) & (means <= rows["conf_high"])).mean()
    return figures | {"coverage, prediction": inside}


def applied_checks():
    for kind in KINDS:
        limits = {f"coverage, {name}": COVERAGE for name in METRICS}
        yield Check("validate on new rows", Cell(300, 6, "many weak", **kind), on_new_rows, limits)
        if kind.get("sampling") != GAPS:  # The rows to average over are not all known.
            limits = dict.fromkeys(["coverage, effect", "coverage, prediction"], COVERAGE)
            yield Check("effect", Cell(300, 6, "three strong", **kind), effects, limits)
