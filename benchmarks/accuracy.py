"""How often the methods are right, on data where the truth is known. SEED picks other data."""

import itertools
import os
import time
from functools import partial

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import ssdstats as ssd
from benchmarks.common import duration, report, respond, seconds

SEED = 1000 * int(os.environ.get("SEED", 1))
ACTIVE = ssd.trauma_codebook()["active"].to_numpy()
CYCLIC = ssd.list_designs()["name", "factors"].rows()[:9]


def few_effects(factors, rng):
    """One to five active factors, of size 1, 2, 3, 4 or 5 and either sign."""
    count = rng.integers(1, 6)
    sizes = rng.integers(1, 6, count) * rng.choice([-1, 1], count)
    return rng.permutation(np.append(sizes, np.zeros(factors - count)))


def recovery(results):
    chosen = np.array(
        [[name in result.selected for name in ssd.trauma_codebook()["name"]] for result in results]
    )
    return (
        f"{chosen[:, ACTIVE].sum(axis=1).mean():.1f} of 14 active, "
        f"{chosen[:, ~ACTIVE].sum(axis=1).mean():.1f} others"
    )


def sequential():
    results = [
        ssd.sequential_select("death ~ .", ssd.make_trauma(seed=SEED + k)) for k in range(10)
    ]
    yield "`sequential_select`, 10 trauma data sets", recovery(results)


def subsampling():
    results = {
        "`ssd_select`": [],
        '`ssd_select(procedure="paper")`': [],
        "Case-control sample, `glm` at p <= 0.05": [],
        "Case-control sample, `stepwise` by BIC": [],
    }
    scores = {label: [] for label in results}
    for seed in range(SEED, SEED + 30):
        data = ssd.make_trauma(seed=seed)
        sample = data[ssd.draw_plans("death", data, seed=seed)["row"]]
        tests = ssd.glm("death ~ .", sample, interval="wald").tidy()[1:]
        significant = tests.filter(pl.col("p_value") <= 0.05)["term"]
        own = [
            ssd.ssd_select("death ~ .", data, seed=seed),
            ssd.ssd_select("death ~ .", data, seed=seed, procedure="paper"),
            ssd.glm("death ~ " + " + ".join(["1", *significant]), sample),
            ssd.stepwise("death ~ .", sample, criterion="bic"),
        ]
        z = dict(zip(tests["term"], tests["statistic"].abs(), strict=True))
        rankings = [
            own[0].scores,
            own[1].scores,
            [z.get(name, 0) for name in data.columns[1:]],
            own[3].scores,
        ]
        for label, result, ranking in zip(results, own, rankings, strict=True):
            results[label].append(result)
            scores[label].append(roc_auc_score(ACTIVE, ranking))
    for label in results:
        yield (
            f"{label}, 30 trauma data sets",
            f"AUC {np.mean(scores[label]):.2f}; {recovery(results[label])}",
        )


def screens():
    nulls = [ssd.Scenario(name, active=0) for name in ssd.list_designs()["name"]]
    worst = ssd.simulate(nulls, "su", 10_000, seed=SEED).tidy()["type1"].max()
    yield "`su_screen`, no active factor, worst bundled design", f"Type I {worst:.3f} at alpha 0.20"
    tall = ssd.Scenario(ssd.load_trauma().drop("death"), active=0, intercept=-3)
    yield (
        "`su_screen`, no active factor, 7,000 rows",
        f"Type I {ssd.simulate(tall, 'su', seed=SEED).tidy()['type1'][0]:.3f} at alpha 0.10",
    )
    family = [ssd.Scenario(name, partial(few_effects, factors)) for name, factors in CYCLIC]
    methods = {
        "`su_screen`": "su",
        "`su_screen(threshold=0.05)`": ssd.selector("su", threshold=0.05),
        "`bayes_screen`": "bayes",
    }
    for row in ssd.simulate(family, methods, 1000, seed=SEED).averages.to_dicts():
        yield (
            f"{row['method']}, cyclic family",
            f"AUC {row['auc']:.3f}; Type I + II {row['type1'] + row['type2']:.3f}",
        )
    tables = [
        table
        for scenario in family
        for k in range(30)
        if (table := scenario.generate(SEED + k))["y"].n_unique() > 1
    ]
    elapsed = seconds(lambda: [ssd.bayes_screen("y ~ .", table, seed=1) for table in tables]) / len(
        tables
    )
    yield "`bayes_screen`, cyclic family", f"{duration(elapsed)} a data set"


def experiment(seed):
    """Type I + II after each batch of four runs. While all outcomes are alike, runs are random."""
    rng, runs = np.random.default_rng(seed), ssd.load_design("cyclic_12x22").data
    beta = few_effects(22, rng)
    data, errors = runs.clear().with_columns(y=False), []
    for _ in range(7):
        data = pl.concat(
            [data, runs.with_columns(y=rng.random(runs.height) < expit(runs.to_numpy() @ beta))]
        )
        if data["y"].n_unique() < 2:
            errors.append(1.0)
            runs = pl.DataFrame(rng.choice([-1, 1], (4, 22)), runs.columns)
            continue
        screen = ssd.bayes_screen("y ~ .", data, seed=rng, n_jobs=1)
        errors.append(screen.chosen[beta == 0].mean() + 1 - screen.chosen[beta != 0].mean())
        runs = ssd.follow_up(screen, 4, seed=rng)
    return errors


def follow_up():
    errors = np.array(Parallel(-1)(delayed(experiment)(SEED + k) for k in range(1000)))
    mean, error = errors.mean(axis=0), errors[:, -1].std() / np.sqrt(len(errors))
    yield (
        "`follow_up`, 1,000 experiments",
        f"Type I + II {mean[0]:.2f} at 12 runs, {mean[3]:.2f} at 24, {mean[6]:.3f} at 36 (SE "
        f"{error:.3f})",
    )


def main_effects(design, count, size, rng):
    """Active effects of one size, among idle ones of standard deviation 0.2."""
    beta, active = rng.normal(0, 0.2, design.width), rng.permutation(design.width)[:count]
    beta[active] = size * rng.choice([-1, 1], count)
    return design.to_numpy() @ beta, {design.columns[j] for j in active}


def with_an_interaction(design, count, rng):
    """Main effects and one interaction that has an active parent, all of size N(5, 1)."""
    mains = rng.choice(design.columns, count, replace=False).tolist()
    pairs = [pair for pair in itertools.combinations(design.columns, 2) if set(pair) & set(mains)]
    a, b = pairs[rng.integers(len(pairs))]
    columns = design.select(*mains, product=pl.col(a) * pl.col(b)).to_numpy()
    sizes = rng.normal(5, 1, count + 1) * rng.choice([-1, 1], count + 1)
    return columns @ sizes, {*mains, a, b}


def experiments():
    """Power and Type I error by factor, for a continuous response with errors of size 1."""
    rng, twelve, studies = np.random.default_rng(SEED), ssd.make_design(12, 8).data, {}
    for runs, factors, count, size in ((18, 22, 6, 3), (14, 24, 6, 3), (12, 26, 3, 5)):
        design = ssd.make_design(runs, factors, criterion="bayes_d").data
        label = f"{runs} x {factors}, {count} effects of {size}"
        studies[label] = "y ~ .", design, partial(main_effects, design, count, size)
    for count in (3, 4):
        label = f"12 x 8, {count} effects and an interaction"
        studies[label] = "y ~ .^2", twelve, partial(with_an_interaction, twelve, count)
    methods = {
        "dantzig": (ssd.dantzig, 1000),
        "stepwise": (partial(ssd.stepwise, family="gaussian"), 200),
        "bayes_screen": (partial(ssd.bayes_screen, family="gaussian", seed=1), 500),
    }
    for label, (formula, design, truth) in studies.items():
        for name, (method, data_sets) in methods.items():
            rates = []
            for _ in range(data_sets):
                mean, active = truth(rng)
                terms = method(formula, design.with_columns(y=rng.normal(mean))).selected
                found = {factor for term in terms for factor in term.split(":")}
                idle = design.width - len(active)
                rates.append((len(found & active) / len(active), len(found - active) / idle))
            (power, type1), error = np.mean(rates, axis=0), stats.sem(rates)[0]
            yield f"`{name}`, {label}", f"Power {power:.3f} (SE {error:.3f}), Type I {type1:.3f}"


def power_by_hand(design, family, active, size, seed):
    """One data set, drawn without `Scenario`."""
    rng = np.random.default_rng(seed)
    names = rng.choice(design.columns, active, replace=False).tolist()
    eta = np.zeros(design.height)
    for name in names:
        codes = design[name].rank("dense").to_numpy() - 1
        eta += rng.permutation(np.linspace(-size, size, codes.max() + 1))[codes]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else respond(eta, family, rng)
    if not np.ptp(y):
        return 0.0
    screen = ssd.bayes_screen("y ~ .", design.with_columns(y=y), family=family, seed=rng, n_jobs=1)
    return len(set(screen.selected) & set(names)) / active


def run_sizes():
    mixed = {f"x{j}": range(3 if j < 3 else 2) for j in range(10)}
    for factors, family, active, size in (
        (20, "binomial", 3, 2),
        (16, "gaussian", 3, 1),
        (mixed, "gaussian", 2, 1),
        (12, "poisson", 2, 0.8),
    ):
        start = time.perf_counter()
        found = ssd.runs_needed(factors, active=active, size=size, family=family)
        elapsed = time.perf_counter() - start
        stated = found.glance()["power"].item()
        measure = delayed(partial(power_by_hand, found.design.data, family, active, size))
        powers = Parallel(-1)(measure(SEED + k) for k in range(1000))
        yield (
            f"`runs_needed`, {active} of {found.design.data.width} factors, {family}, size {size}",
            f"{found.runs} runs in {duration(elapsed)}; stated {stated:.3f}, "
            f"measured {np.mean(powers):.3f} (SE {stats.sem(powers):.3f})",
        )


def noise(seed, n, p):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    return pl.DataFrame(x, [f"x{j}" for j in range(p)]).with_columns(
        y=respond(np.zeros(n), "binomial", rng)
    )


def validation():
    for analysis, p in ((ssd.sequential_select, 25), (ssd.sequential_select, 70), (ssd.glm, 70)):
        fits = [analysis("y ~ .", noise(SEED + k, 300, p)) for k in range(20)]
        auc = {
            method: np.mean(
                [
                    ssd.validate(fit, method=method, replicates=50, seed=1).tidy().row(0)[1:3]
                    for fit in fits
                ],
                axis=0,
            )
            for method in ("cv", "bootstrap", "optimism")
        }
        figures = ", ".join(f"{method} {corrected:.3f}" for method, (_, corrected) in auc.items())
        yield (
            f"`validate` after `{analysis.__name__}` on noise, 20 data sets of 300 x {p}",
            f"AUC apparent {auc['cv'][0]:.3f}, {figures}",
        )


if __name__ == "__main__":
    report(
        [sequential, subsampling, screens, follow_up, experiments, validation, run_sizes],
        ["Study", "Result"],
    )
