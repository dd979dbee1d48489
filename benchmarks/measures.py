"""What the audit measures on one data set."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from scipy.stats import false_discovery_control
from sklearn.metrics import roc_auc_score

import ssdstats as ssd
from benchmarks.cells import BINOMIAL, GAUSSIAN
from benchmarks.studies import design
from ssdstats.frame.build import model_frame
from ssdstats.methods.screen import Screened
from ssdstats.models.calibration import calibration_slope
from ssdstats.numerics.concordance import concordance
from ssdstats.numerics.regression import evaluate
from ssdstats.parallel import Run

SEARCH_SECONDS = 0.05  # best_subset's own limit, a minute a data set, would take weeks.
UNSEEN_ROWS = 5000
FALSE_SHARE = 0.1


def frame_of(study):
    return model_frame(study.formula, study.data, family=study.family, **study.options)


def select(name, study, rng):
    """A method of the selector table, at its defaults."""
    options = {"time_limit": SEARCH_SECONDS} if name == "best_subset" else {}
    return ssd.selector(name, **options)(frame_of(study), Run(rng, 1, False))


def factors_of(terms):
    return {factor for term in terms for factor in term.split(":")}


def counts(name, cell, rng):
    study = cell.draw(rng)
    result = select(name, study, rng)
    selected, factors = set(result.selected), factors_of(result.sample.formula.labels)
    idle_terms, idle_factors = result.chosen.size - len(study.active), factors - study.active
    others = len(selected - study.active)
    return {
        "terms on noise": others,
        "share of the terms on noise": others / idle_terms,
        "strong effects found": len(selected & study.active),
        "others beside them": others,
        "idle terms over the allowance": others - max(idle_terms / 10, 1.5),
        "share of the idle factors": len(factors_of(selected) & idle_factors) / len(idle_factors),
    }


def screen_errors(names, cell, rng):
    study = cell.draw(rng)
    screened, figures = Screened.of(frame_of(study), None, Run()), {}
    for name in names:
        strict, lenient = (
            set(ssd.selector(name, adjust=adjust).judge(screened).selected)
            for adjust in ("fwer", "fdr")
        )
        figures[f"{name}, a false term"] = bool(strict - study.active)
        figures[f"{name}, false share"] = false_share(lenient, study)
    return figures


def coverage(study, table):
    """Of the intervals that are given. A factor's columns need its true reference level."""
    covered = {"coverage, idle": [], "coverage, active": []}
    for column, low, high in table.select("term", "conf_low", "conf_high").drop_nulls().rows():
        term = column.split("[")[0]
        if term in study.active and column in study.coef:
            covered["coverage, active"].append(low <= study.coef[column] <= high)
        elif term not in study.active and column != "Intercept":
            covered["coverage, idle"].append(low <= 0 <= high)
    return {name: np.mean(flags) if flags else np.nan for name, flags in covered.items()}


def glm_coverage(cell, rng):
    study = cell.draw(rng)
    return coverage(study, select("glm", study, rng).tidy())


def analyse(stages, study, rng):
    """Each stage after the first is fitted to the formula that the one before selected."""
    result = select(stages[0], study, rng)
    for name in stages[1:]:
        result = select(name, replace(study, formula=result.selected_formula), rng)
    return result


def false_share(selected, study):
    return len(set(selected) - study.active) / max(len(selected), 1)


def splitting(stages, cell, rng):
    study = cell.draw(rng)
    result = ssd.infer(analyse(stages, study, rng), method="split", seed=rng, n_jobs=1)
    return {"a false term": false_share(result.selected, study) > 0} | coverage(
        study, result.tidy()
    )


def inference(cell, rng):
    """On all the rows the selector plays no part. The second adjustment reuses the p-values."""
    study = cell.draw(rng)
    result = ssd.infer(select("scad", study, rng), n_jobs=1)
    terms = result.tidy().unique("factor").drop_nulls("p_term")
    lenient = terms.filter(false_discovery_control(terms["p_term"]) <= FALSE_SHARE)["factor"]
    return coverage(study, result.tidy()) | {
        "a false term": false_share(result.selected, study) > 0,
        "false share": false_share(lenient, study),
    }


def bayes_errors(cell, rng):
    study = cell.draw(rng)
    result = ssd.selector("bayes", fdr=FALSE_SHARE)(frame_of(study), Run(rng, 1, False))
    return {"false share": false_share(result.selected, study)}


def prediction(name, cell, rng):
    """Against the model without terms, on new rows."""
    study = cell.draw(rng, UNSEEN_ROWS)
    unseen = frame_of(replace(study, data=study.unseen)).regression.problem
    links = (
        select(name, own, rng).predict(study.unseen, "link").to_numpy()
        for own in (study, replace(study, formula=study.formula.replace(" .", " 1")))
    )
    if study.family == GAUSSIAN:
        ours, empty = (np.mean((study.unseen["y"].to_numpy() - link) ** 2) for link in links)
    else:
        nothing = np.arange(1), np.zeros(1)
        ours, empty = (
            evaluate(unseen._replace(offset=link.copy()), *nothing).loss for link in links
        )
    return {"new deviance over the empty model's": ours / empty}


def validation(stages, cell, rng):
    study = cell.draw(rng, UNSEEN_ROWS)
    result = analyse(stages, study, rng)
    stated = ssd.validate(result, seed=rng, n_jobs=1).corrected
    link = result.predict(study.unseen, "link").to_numpy()
    unseen = frame_of(replace(study, data=study.unseen))
    outcomes = unseen.observations
    effect = link if outcomes.offset is None else link - outcomes.offset
    slope = calibration_slope(effect, outcomes, unseen.family)
    auc = np.nan
    if study.family == BINOMIAL:
        weights = np.append(outcomes.y, 1 - outcomes.y) * np.tile(outcomes.weights, 2)
        auc = roc_auc_score(np.repeat([1, 0], link.size), np.tile(link, 2), sample_weight=weights)
    if unseen.family.censored:
        stated, auc = stated | {"auc": stated["concordance"]}, concordance(link, outcomes)
    return {"AUC error": stated.get("auc", np.nan) - auc, "slope error": stated["slope"] - slope}


def stability(cell, rng):
    study = cell.draw(rng)
    result = select("stability", study, rng)
    false = len(set(result.selected) - study.active)
    return {"false terms over the bound": false - result.glance()["expected_false"].item()}


PROBABILITY_BANDS = [(0, 0.1), (0.1, 0.3), (0.3, 0.7), (0.7, 1)]


def calibration(cell, rng):
    """Truths come from the prior of docs/methods.md."""
    table, y = design(cell.rows, cell.columns), np.zeros(1)
    while np.ptp(y) == 0:
        active = rng.random(cell.columns) < rng.beta(1, cell.columns / 4)
        slab = 2.0 ** (rng.integers(-2, 3) if cell.family == BINOMIAL else rng.integers(-3, 5))
        eta = rng.normal(0, 5) + table.to_numpy() @ (active * rng.normal(0, slab, cell.columns))
        y = rng.normal(eta) if cell.family == GAUSSIAN else 1 * (rng.random(eta.size) < expit(eta))
    data = table.with_columns(y=y)
    stated = ssd.bayes_screen("y ~ .", data, family=cell.family, seed=rng, n_jobs=1).scores
    figures = {}
    for low, high in PROBABILITY_BANDS:
        band = (low <= stated) & (stated <= high)
        error = np.mean(active[band] - stated[band]) if band.any() else np.nan
        figures[f"share active less probability, {low} to {high}"] = error
    return figures
