"""What multiple imputation promises, where the truth is known.

python -m benchmarks.gaps
"""

import warnings

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from scipy.special import expit
from tabulate import tabulate

import ssdstats as ssd
from benchmarks.audit import SEED

RUNS = 500
SELECTORS = {
    "penalized": ssd.penalized,
    "lasso": lambda *call, **options: ssd.penalized(*call, penalty="lasso", **options),
    "stepwise": ssd.stepwise,
    "best_subset": ssd.best_subset,
    "sequential_select": ssd.sequential_select,
}


def with_gaps(values, lost):
    return pl.Series(np.where(lost, np.nan, values), nan_to_null=True)


def confounded(rng, confounder="normal", rows=1000):
    """An idle exposure. Its confounder is 40% missing, by the event and the exposure."""
    cause = {
        "normal": rng.standard_normal(rows),
        "skewed": rng.exponential(size=rows) - 1,
        "yes/no": 2.0 * (rng.random(rows) < 0.5) - 1,
    }[confounder]
    exposure = 0.7 * cause + 0.7 * rng.standard_normal(rows)
    y = rng.random(rows) < expit(cause - 0.5)
    lost = rng.random(rows) < expit(-0.85 + y + 0.5 * exposure)
    return pl.DataFrame({"y": y, "exposure": exposure, "confounder": with_gaps(cause, lost)})


def idle_exposure(rng, confounder):
    table = ssd.glm("y ~ .", confounded(rng, confounder), missing="impute").tidy()
    return {f"Idle exposure significant, {confounder} confounder": table["p_value"][1] < 0.05}


def mostly_missing(rng, rows=500):
    """Two real terms, and two idle ones, of which one is 80% missing."""
    a, b, whole, sparse = rng.standard_normal((4, rows))
    y = rng.random(rows) < expit(a - b / 2)
    sparse = with_gaps(sparse, rng.random(rows) < 0.8)
    return pl.DataFrame({"y": y, "a": a, "b": b, "whole": whole, "sparse": sparse})


def idle_selected(rng, name):
    selected = SELECTORS[name]("y ~ .", mostly_missing(rng), missing="impute", n_jobs=1).selected
    return {
        f"{name} selects the complete idle column": "whole" in selected,
        f"{name} selects the one 80% missing": "sparse" in selected,
    }


def noise_with_gaps(rng, rows=300):
    columns = (with_gaps(own, rng.random(rows) < 0.3) for own in rng.standard_normal((6, rows)))
    return pl.DataFrame({f"x{j}": own for j, own in enumerate(columns)}).with_columns(
        y=rng.random(rows) < 0.5
    )


def validated_noise(rng, _):
    fit = ssd.glm("y ~ .", noise_with_gaps(rng), missing="impute")
    validation = ssd.validate(fit, replicates=10, seed=rng, n_jobs=1)
    return {"Validated AUC on noise": validation.corrected["auc"]}


def measure(study, option, runs):
    warnings.simplefilter("ignore", ssd.SsdWarning)
    rng = np.random.default_rng(SEED)
    table = pl.DataFrame([study(rng, option) for _ in range(runs)]).cast(pl.Float64)
    return [(own.name, f"{own.mean():.3f} ({own.std() / runs**0.5:.3f})", runs) for own in table]


if __name__ == "__main__":
    studies = [
        *((idle_exposure, confounder, RUNS) for confounder in ("normal", "skewed", "yes/no")),
        *((idle_selected, name, RUNS) for name in SELECTORS),
        (validated_noise, None, RUNS // 5),
    ]
    rows = Parallel(-1, prefer="threads")(delayed(measure)(*study) for study in studies)
    headers = ["Figure", "Mean (SE)", "Runs"]
    print(tabulate([row for own in rows for row in own], headers, "github"))
