"""How many true factors `infer` and `bayes_screen` find, and at what error rate.

    python -m benchmarks.discovery [confirmed] [probable] [exposure]

SEED picks other data, and DATA_SETS how many there are of each problem.
"""

import os
import warnings
from functools import partial

import numpy as np
import polars as pl
import statsmodels.api as sm
from joblib import Parallel, delayed
from statsmodels.stats.multitest import multipletests

import ssdstats as ssd
from benchmarks.common import chain, report, respond, shared
from benchmarks.studies import named

SEED = int(os.environ.get("SEED", 1))
DATA_SETS = int(os.environ.get("DATA_SETS", 200))


def sparse_truth(rows, columns, correlation, count, size, rng):
    x = chain(rng, rows, columns, correlation)
    active = rng.permutation(columns)[:count]
    eta = rng.choice([-size, size], count) @ x[active]
    return named(x).with_columns(y=respond(eta, "binomial", rng)), {f"x{j + 1}" for j in active}


def trauma(rows, rng):
    active = set(ssd.trauma_codebook().filter("active")["name"])
    return ssd.make_trauma(rows, seed=rng).rename({"death": "y"}), active


PROBLEMS = {
    "Wide: 400 x 800, 10 active": partial(sparse_truth, 400, 800, 0.5, 10, 0.8),
    "Dense: 1,000 x 200, 40 active": partial(sparse_truth, 1000, 200, 0.5, 40, 0.3),
    "Correlated: 600 x 200, 15 active": partial(sparse_truth, 600, 200, 0.8, 15, 0.6),
    "Trauma: 7,000 x 70, 14 active": partial(trauma, 7000),
    "Trauma: 2,000 x 70, 14 active": partial(trauma, 2000),
}


def quietly(measure, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return measure(np.random.default_rng(seed))


def means(measure, key):
    seeds = np.random.SeedSequence([SEED, key]).spawn(DATA_SETS)
    return np.mean(Parallel(-1)(delayed(quietly)(measure, seed) for seed in seeds), axis=0)


def tally(selected, active):
    """Active terms found, whether any is false, and the false share."""
    false = len(set(selected) - active)
    return [len(selected) - false, false > 0, false / max(len(selected), 1)]


def full_model(data):
    x = sm.add_constant(data.drop("y").to_numpy().astype(float))
    return x, data["y"].to_numpy()


def by_full_model(data, active):
    """Wald tests from statsmodels, under Holm's and then Benjamini and Hochberg's adjustment."""
    if data.height < 2 * data.width:
        return [np.nan] * 6
    x, y = full_model(data)
    p = np.nan_to_num(sm.GLM(y, x, sm.families.Binomial()).fit().pvalues[1:], nan=1.0)
    names = np.array(data.drop("y").columns)
    holm, fdr = (names[multipletests(p, *rule)[0]] for rule in ((0.05, "holm"), (0.1, "fdr_bh")))
    return tally(holm, active) + tally(fdr, active)


def by_infer(problem, rng):
    data, active = problem(rng)
    result = ssd.infer(ssd.penalized("y ~ .", data, n_jobs=1), n_jobs=1)
    table = result.tidy().drop_nulls("p_unadjusted")
    lenient = table.filter(multipletests(table["p_unadjusted"], 0.1, "fdr_bh")[0])["term"]
    return tally(result.selected, active) + tally(lenient, active) + by_full_model(data, active)


def by_bayes(problem, rng):
    data, active = problem(rng)
    result = ssd.bayes_screen("y ~ .", data, fdr=0.1, seed=rng, n_jobs=1)
    return [*tally(result.selected, active), result.glance()["converged"].item()]


def confirmed():
    for key, (name, problem) in enumerate(PROBLEMS.items()):
        figures = means(partial(by_infer, problem), key).reshape(2, 2, 3)
        for method, (strict, lenient) in zip(["`infer`", "Full model"], figures, strict=True):
            if not np.isnan(strict[0]):
                yield name, method, f"{strict[0]:.2f} found; a false term in {strict[1]:.1%}"
                yield (
                    name,
                    f"{method}, FDR",
                    f"{lenient[0]:.2f} found; false share {lenient[2]:.3f}",
                )


def probable():
    for key, (name, problem) in enumerate(PROBLEMS.items()):
        found, _, share, agreed = means(partial(by_bayes, problem), key)
        figures = f"{found:.2f} found; false share {share:.3f}; chains agree in {agreed:.0%}"
        yield name, "`bayes_screen(fdr=0.1)`", figures


def kept_exposure(rows, columns_of, family, rng):
    """Every confounder moves both the exposure and the outcome a little, and the same way."""
    effect = 0.5
    z = columns_of(rng, rows, 50, 0.5)
    burden = z.sum(axis=0) / z.sum(axis=0).std()
    exposure = burden + rng.standard_normal(rows)
    y = respond(effect * exposure + 0.7 * burden, family, rng)
    data = pl.DataFrame({"exposure": exposure}).hstack(named(z)).with_columns(y=y)
    fit = ssd.penalized("y ~ .", data, family=family, keep="exposure", n_jobs=1)
    ours = ssd.infer(fit, n_jobs=1).tidy().select("conf_low", "conf_high").row(0)
    x, y = full_model(data)
    full = sm.OLS(y, x) if family == "gaussian" else sm.GLM(y, x, sm.families.Binomial())
    intervals = ours, full.fit().conf_int()[1]
    return [[low <= effect <= high, high - low] for low, high in intervals]


def exposure():
    for family in ("binomial", "gaussian"):
        for rows in (200, 500, 2000):
            for columns_of in (chain, shared):
                ours, full = means(partial(kept_exposure, rows, columns_of, family), rows)
                name = f"Kept exposure: {rows:,} rows, {family}, {columns_of.__name__}"
                figures = f"covers {ours[0]:.1%} (full model {full[0]:.1%})"
                yield name, "`infer`", f"{figures}; {ours[1] / full[1]:.3f} of its width"


if __name__ == "__main__":
    report([confirmed, probable, exposure], ["Problem", "Method", "Result"])
