"""The audit of promises: every stated error rate, at the defaults, where the truth is known.

    python -m benchmarks.promises [word ...]

Words are regular expressions, and pick the checks whose names match them all. SEED picks other
data. The exit status is 1 if a promise fails.
"""

import os
import re
import sys
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit
from scipy.stats import false_discovery_control
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

import ssdstats as ssd
from benchmarks.applied import applied_checks
from benchmarks.audit import Check, Limit, logged_audit, worst_cells
from benchmarks.studies import (
    BETA_TRIALS,
    CENSORED,
    CLUSTERS,
    DESIGNED,
    FEW_CLUSTERS,
    GAMMA_COUNTS,
    GAPS,
    LUMPY_COUNTS,
    OPTIONS,
    RATES,
    SURVEY,
    TRIALS,
    WEIGHTED_CLUSTERS,
    Cell,
    design,
)
from ssdstats.frame.build import model_frame
from ssdstats.methods.screen import MarginalScreen, Screened
from ssdstats.models.calibration import calibration_slope
from ssdstats.numerics.concordance import concordance
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.regression import evaluate
from ssdstats.parallel import Run
from ssdstats.workflows.selectors import method_table

ONE_IN = int(os.environ.get("ONE_IN", 1))  # checks, picked by their names
SEARCH_SECONDS = 0.05  # best_subset's own limit, a minute a data set, would take weeks.
UNSEEN_ROWS = 5000
FALSE_SHARE = 0.1
NOTHING, WEAK, STRONG, MANY = "nothing", "one weak", "three strong", "many weak"
BINOMIAL, GAUSSIAN, POISSON = "binomial", "gaussian", "poisson"
HEAVY, UNEQUAL = "heavy tails", "unequal errors"
MEASURED = (GAUSSIAN, HEAVY, UNEQUAL)


# What is measured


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


# Where it is measured

SHAPES = [(14, 24), (24, 22), (100, 50), (100, 98), (100, 300), (300, 25), (2000, 70)]
OTHER_COLUMNS = [
    *((100, 98, kind) for kind in ("correlated", "rare", "factors")),
    *((300, 25, kind) for kind in ("correlated", "rare", "factors")),
    (2000, 70, "rare"),
    (100, 14, "pairs"),
    (300, 7, "pairs"),
    (100, 55, "attrition"),
    (300, 22, "credit"),
    (300, 13, "boston"),
]


def crossed(tables, truths, responses):
    """Strong effects in the two smallest shapes are for a continuous response only."""
    return [
        Cell(rows, columns, truth, response, *kind)
        for rows, columns, *kind in tables
        for truth in truths
        for response in responses
        if not (rows < DESIGNED and truth == STRONG and response not in MEASURED)
    ]


def studies(rows, columns, truths, kind="independent"):
    """Every way in which real rows depart from a simple random sample of one family."""
    return [
        Cell(rows, columns, truth, response, kind, sampling)
        for truth in truths
        for response, sampling in [
            *((response, "") for response in (GAMMA_COUNTS, LUMPY_COUNTS, BETA_TRIALS)),
            *((response, CLUSTERS) for response in (BINOMIAL, GAUSSIAN)),
            *((response, FEW_CLUSTERS) for response in (BINOMIAL, GAUSSIAN)),
            *((response, SURVEY) for response in (BINOMIAL, GAUSSIAN)),
            (BINOMIAL, WEIGHTED_CLUSTERS),
            *((response, GAPS) for response in (BINOMIAL, GAUSSIAN)),
            *((CENSORED, sampling) for sampling in ("", CLUSTERS, SURVEY, GAPS)),
        ]
    ]


def resampled(rows, columns, truths):
    """Fewer of those, for the procedures that take a hundred fits."""
    return [
        cell
        for cell in studies(rows, columns, truths)
        if not cell.sampling
        or cell.response == BINOMIAL
        or (cell.response, cell.sampling) == (GAUSSIAN, CLUSTERS)
    ]


SELECTION_CELLS = [
    *studies(300, 25, [NOTHING, STRONG]),
    *studies(100, 98, [NOTHING]),
    *crossed([(100, 40), (100, 98)], [STRONG], [CENSORED]),
    Cell(100, 40, NOTHING, CENSORED),
    *crossed([(100, 300), (300, 25, "rare")], [NOTHING], [CENSORED]),
    *crossed(SHAPES + OTHER_COLUMNS, [NOTHING, STRONG], [GAUSSIAN, BINOMIAL]),
    *crossed([(14, 24), (100, 98), (100, 300), (300, 25)], [NOTHING, STRONG], [POISSON, HEAVY]),
    *crossed([(100, 98), (300, 25), (100, 98, "rare")], [NOTHING], [UNEQUAL]),
    *crossed([(100, 98, "rare"), (100, 98, "factors")], [NOTHING], [POISSON, HEAVY]),
    *crossed([(12, 8, "pairs")], [NOTHING], [GAUSSIAN, BINOMIAL]),
    *crossed([(14, 24), (100, 98), (300, 25)], [NOTHING, STRONG], [RATES, TRIALS]),
]
WEAK_CELLS = crossed([(24, 22), (100, 50), (300, 25)], [WEAK, MANY], [GAUSSIAN, BINOMIAL])
SCREEN_CELLS = [
    *(
        cell
        for cell in studies(300, 25, [NOTHING])
        if cell.response != CENSORED and cell.sampling != GAPS
    ),
    *(
        cell
        for cell in studies(300, 25, [NOTHING], "rare")
        if cell.response != CENSORED and cell.sampling != GAPS
    ),
    *crossed(SHAPES + OTHER_COLUMNS, [NOTHING], [BINOMIAL]),
    *crossed([(24, 22), (100, 50), (300, 25), (300, 25, "rare")], [NOTHING], [HEAVY, POISSON]),
    *crossed([(100, 50), (300, 25), (2000, 70, "rare")], [STRONG, MANY], [BINOMIAL]),
    *crossed([(14, 24), (300, 25)], [NOTHING], [TRIALS]),
]
GLM_CELLS = [
    *studies(300, 6, [STRONG]),
    *studies(300, 25, [WEAK]),
    Cell(300, 25, STRONG, CENSORED),
    Cell(300, 10, WEAK, CENSORED, "rare"),
    Cell(100, 50),
    *crossed([(300, 25), (2000, 70)], [NOTHING, STRONG, MANY], [BINOMIAL]),
    *crossed([(24, 22), (100, 98), (300, 25)], [STRONG], [GAUSSIAN, HEAVY]),
    *crossed([(100, 50), (300, 25)], [STRONG, MANY], [POISSON]),
    *crossed([(300, 25, kind) for kind in ("correlated", "rare", "factors")], [WEAK], [BINOMIAL]),
    *crossed([(300, 22, "credit"), (300, 13, "boston")], [WEAK], [BINOMIAL, POISSON]),
    *crossed([(100, 50), (300, 25)], [STRONG], [RATES, TRIALS]),
]
INFER_CELLS = [
    *studies(300, 6, [WEAK]),
    *studies(300, 32, [STRONG]),
    *crossed([(300, 25)], [STRONG], [GAMMA_COUNTS, LUMPY_COUNTS, BETA_TRIALS]),
    *crossed([(24, 22)], [NOTHING, STRONG], [GAUSSIAN, HEAVY]),
    *crossed([(100, 50), (300, 25)], [NOTHING, STRONG, MANY], [GAUSSIAN, BINOMIAL]),
    Cell(100, 300, STRONG),
    *crossed([(2000, 70), (2000, 70, "rare")], [MANY], [BINOMIAL]),
    *crossed(OTHER_COLUMNS[:3], [STRONG], [BINOMIAL]),
    *crossed(OTHER_COLUMNS[3:6] + OTHER_COLUMNS[8:], [STRONG], [GAUSSIAN, BINOMIAL]),
    *crossed([(300, 25, "correlated"), (300, 60, "common")], [MANY], [GAUSSIAN, BINOMIAL]),
    *crossed([(100, 50), (300, 25)], [STRONG, MANY], [POISSON, TRIALS, CENSORED]),
    *crossed([(300, 25), (300, 25, "rare")], [WEAK], [BINOMIAL, HEAVY, UNEQUAL, RATES, CENSORED]),
]
FDR_CELLS = [
    *crossed([(100, 50), (300, 25), (300, 25, "correlated")], [NOTHING, STRONG, MANY], [BINOMIAL]),
    *crossed([(24, 22), (100, 300)], [NOTHING, STRONG], [GAUSSIAN]),
    *crossed([(300, 25)], [NOTHING, STRONG, MANY], [POISSON, TRIALS, GAMMA_COUNTS, BETA_TRIALS]),
    *crossed([(300, 25, "rare"), (300, 25, "factors"), (300, 22, "credit")], [WEAK], [BINOMIAL]),
]
PREDICTION_CELLS = [
    *crossed([(300, 25)], [NOTHING], [BINOMIAL, GAUSSIAN, POISSON, CENSORED]),
    *crossed([(100, 300)], [NOTHING], [BINOMIAL, GAUSSIAN]),
    *crossed([(300, 25, "rare"), (300, 13, "boston")], [NOTHING], [BINOMIAL]),
    *(Cell(300, 25, sampling=sampling) for sampling in (CLUSTERS, SURVEY)),
]
SPLIT_CELLS = {
    ("scad",): [
        *resampled(300, 6, [WEAK]),
        *crossed([(24, 22), (100, 300)], [NOTHING, STRONG], [GAUSSIAN]),
        *crossed([(300, 25)], [NOTHING, STRONG, MANY], [BINOMIAL]),
        Cell(100, 50, STRONG),
        *crossed([(300, 25)], [WEAK], [POISSON, RATES, TRIALS]),
        Cell(100, 300, STRONG, BINOMIAL, "correlated"),
        Cell(2000, 70, WEAK),
        Cell(300, 25, MANY, GAUSSIAN, "correlated"),
        Cell(300, 25, WEAK, BINOMIAL, "factors"),
        Cell(300, 25, NOTHING, HEAVY, "rare"),
        Cell(300, 7, STRONG, GAUSSIAN, "pairs"),
        Cell(300, 13, STRONG, BINOMIAL, "boston"),
    ],
    ("glm",): [
        Cell(300, 25, WEAK, UNEQUAL),
        Cell(300, 25, NOTHING, UNEQUAL, "rare"),
        Cell(300, 10, NOTHING, BINOMIAL, "rare"),
    ],
    ("stepwise",): [Cell(300, 25, STRONG, UNEQUAL, "correlated")],
    ("su", "glm"): [Cell(100, 50)],
}
VALIDATE_CELLS = {
    ("scad",): [
        # A dozen clusters are far short of the 300 rows from which this is promised.
        *(cell for cell in resampled(300, 10, [STRONG]) if cell.sampling != FEW_CLUSTERS),
        *crossed([(300, 25), (2000, 70)], [NOTHING, STRONG], [BINOMIAL]),
        *crossed([(300, 25)], [WEAK, MANY], [BINOMIAL]),
        *crossed([(300, 25)], [STRONG], [GAUSSIAN, POISSON, RATES, TRIALS]),
        Cell(300, 25, STRONG, BINOMIAL, "correlated"),
        Cell(300, 7, STRONG, BINOMIAL, "pairs"),
        Cell(300, 13, STRONG, BINOMIAL, "boston"),
    ],
    ("glm",): [
        *crossed([(300, 25)], [NOTHING, STRONG, MANY], [BINOMIAL]),
        Cell(300, 25, sampling=CLUSTERS),
    ],
    ("lasso",): [Cell(300, 25, STRONG)],
    ("su", "glm"): crossed([(300, 25)], [NOTHING, STRONG], [BINOMIAL]),
    ("stepwise", "best_subset"): [Cell(300, 25, STRONG)],
}
STABILITY_CELLS = [
    *resampled(300, 10, [NOTHING]),
    *crossed([(24, 22), (100, 300)], [NOTHING], [GAUSSIAN]),
    *crossed([(100, 98), (300, 25)], [NOTHING, STRONG], [BINOMIAL]),
    Cell(300, 25, STRONG, GAUSSIAN, "correlated"),
    Cell(300, 25, NOTHING, HEAVY, "rare"),
    Cell(300, 25, MANY, POISSON, "factors"),
    *crossed([(300, 25)], [NOTHING], [RATES, TRIALS]),
]


# What is promised


def few_terms(name, cell):
    """The promise of any selector that makes no other."""
    if cell.truth == NOTHING and name == "dantzig" and cell.rows <= cell.model_columns:
        return {"share of the terms on noise": Limit(high=0.15)}
    if cell.truth == NOTHING:
        return {"terms on noise": Limit(high=1.5)}
    limits = {"others beside them": Limit(high=2.5)}
    # A dozen clusters cannot tell which of a dozen traits of theirs matter.
    findable = cell.kind == "independent" and cell.sampling != FEW_CLUSTERS
    if findable and (cell.family != BINOMIAL or cell.rows >= cell.columns):
        limits["strong effects found"] = Limit(low=2.4)
    return limits


def family_wise(cell):
    return Limit(high=0.07 if cell.scarce else 0.05, is_rate=True)


COVERS = dict.fromkeys(["coverage, idle", "coverage, active"], Limit(low=0.93, is_rate=True))
FEW_FALSE = {"false share": Limit(high=0.12, is_rate=True)}
NO_PROMISE = {"fcbf", "cmim", "ssd"}  # They state no error rate.
REFUSED = {
    "dantzig": {BINOMIAL, POISSON, "cox", "cluster", "sampling_weights"},
    "bayes": {"cox", "cluster", "sampling_weights"},
}


def selector_checks(name):
    def usable(cells):
        refused = REFUSED.get(name, set())
        return [
            cell for cell in cells if refused.isdisjoint([cell.family, *OPTIONS[cell.sampling]])
        ]

    measure = partial(counts, name)
    if name == "glm":
        return [Check(name, cell, glm_coverage, COVERS) for cell in GLM_CELLS]
    if name in PENALTIES and PENALTIES[name].predicts:  # It keeps idle terms, but shrinks them.
        limits = {"new deviance over the empty model's": Limit(high=1.05)}
        return [Check(name, cell, partial(prediction, name), limits) for cell in PREDICTION_CELLS]
    if name == "stability":
        limits = {"false terms over the bound": Limit(high=0)}
        return [Check(name, cell, stability, limits) for cell in STABILITY_CELLS]
    if name == "sequential":
        limits = {"idle terms over the allowance": Limit(high=0)}
        return [Check(name, cell, measure, limits) for cell in SELECTION_CELLS + WEAK_CELLS]
    if name == "bayes":
        limits = {"share of the idle factors": Limit(high=0.15)}
        bands = [
            f"share active less probability, {low} to {high}" for low, high in PROBABILITY_BANDS
        ]
        calibrated = dict.fromkeys(bands, Limit(-0.05, 0.05, is_rate=True))
        from_prior = crossed([(14, 24), (24, 22)], ["its prior"], [GAUSSIAN, BINOMIAL])
        return [
            *(Check(name, cell, measure, limits) for cell in usable(SELECTION_CELLS + WEAK_CELLS)),
            *(Check(name, cell, calibration, calibrated) for cell in from_prior),
            *(Check("bayes with fdr", cell, bayes_errors, FEW_FALSE) for cell in FDR_CELLS),
        ]
    return [Check(name, cell, measure, few_terms(name, cell)) for cell in usable(SELECTION_CELLS)]


def screen_checks(names):
    for cell in SCREEN_CELLS:
        limits = {f"{name}, a false term": family_wise(cell) for name in names}
        limits |= {f"{name}, false share": Limit(high=0.12, is_rate=True) for name in names}
        yield Check("adjusted screens", cell, partial(screen_errors, names), limits)


def judgement_checks():
    for cell in INFER_CELLS:
        limits = {"a false term": family_wise(cell)} | FEW_FALSE | COVERS
        yield Check("infer", cell, inference, limits)
    for stages, cells in SPLIT_CELLS.items():
        for cell in cells:
            limits = {"a false term": family_wise(cell)} | COVERS
            name = f"splitting after {', '.join(stages)}"
            yield Check(name, cell, partial(splitting, stages), limits)
    for stages, cells in VALIDATE_CELLS.items():
        for cell in cells:
            limits = {"AUC error": Limit(-0.03, 0.03)}
            if cell.truth in (STRONG, MANY):
                limits["slope error"] = Limit(-0.1, 0.1)
            name = f"validate after {', '.join(stages)}"
            yield Check(name, cell, partial(validation, stages), limits)


def checks():
    """A method joins by its entry in the selector table. Synonyms there are checked once."""
    promising = [name for name in method_table() if name not in NO_PROMISE]
    names = {repr(ssd.selector(name)): name for name in promising}.values()
    screens = [name for name in names if isinstance(ssd.selector(name), MarginalScreen)]
    others = (check for name in names if name not in screens for check in selector_checks(name))
    return [*judgement_checks(), *applied_checks(), *screen_checks(screens), *others]


if __name__ == "__main__":
    wanted = [
        check for check in checks() if all(re.search(word, str(check)) for word in sys.argv[1:])
    ]
    wanted = [check for check in wanted if zlib.crc32(str(check).encode()) % ONE_IN == 0]
    results = Parallel(-1, batch_size=1)(map(delayed(logged_audit), wanted))
    everything = [finding for found in results for finding in found]
    headers = ["Figure", "Promise", "Worst (SE)", "Where", "Checks that hold"]
    print(tabulate(worst_cells(everything), headers, "github", disable_numparse=True))
    sys.exit(not all(finding.holds for finding in everything))
