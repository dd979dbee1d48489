"""The audit of promises: every stated error rate, at the defaults, where the truth is known.

    python -m benchmarks.promises [word ...]

Words are regular expressions, and pick the checks whose names match them all. SEED picks other
data, and ONE_IN=3 a third of the checks. The exit status is 1 if a promise fails.
"""

import os
import re
import sys
import zlib
from functools import partial

from joblib import Parallel, delayed
from tabulate import tabulate

import ssdstats as ssd
from benchmarks.applied import applied_checks
from benchmarks.audit import COVERAGE, Check, Limit, logged_audit, worst_cells
from benchmarks.cells import (
    BINOMIAL,
    FDR_CELLS,
    GAUSSIAN,
    GLM_CELLS,
    INFER_CELLS,
    MANY,
    NOTHING,
    POISSON,
    PREDICTION_CELLS,
    SCREEN_CELLS,
    SELECTION_CELLS,
    SPLIT_CELLS,
    STABILITY_CELLS,
    STRONG,
    VALIDATE_CELLS,
    WEAK_CELLS,
    crossed,
)
from benchmarks.measures import (
    PROBABILITY_BANDS,
    bayes_errors,
    calibration,
    counts,
    glm_coverage,
    inference,
    prediction,
    screen_errors,
    splitting,
    stability,
    validation,
)
from benchmarks.studies import FEW_CLUSTERS, OPTIONS
from ssdstats.methods.screen import MarginalScreen
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.workflows.selectors import method_table

ONE_IN = int(os.environ.get("ONE_IN", 1))  # checks, picked by their names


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


COVERS = dict.fromkeys(["coverage, idle", "coverage, active"], COVERAGE)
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
