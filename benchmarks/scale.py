"""Start-up, growth with the rows, memory, and the long jobs. Memory figures need Linux."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

import ssdstats as ssd
from benchmarks.common import PEERS_PYTHON, correlated, duration, report, seconds, trauma
from benchmarks.problems import coded, genotypes, table

SEED = int(os.environ.get("SEED", 1))
CALLS = {
    "su_screen": ssd.su_screen,
    "glm": ssd.glm,
    "lasso": partial(ssd.penalized, penalty="lasso"),
    "scad": ssd.penalized,
}
PAPER_29 = [9, 11, 12, 13, 14, 16, 17, 18, *range(20, 28), 29, *range(35, 47)]


def python(*arguments, **environment):
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, run.stdout


def start_up():
    script = (
        "import time; start = time.perf_counter(); import ssdstats; print(time.perf_counter() - "
        "start)"
    )
    yield "`import ssdstats`", duration(float(python("-c", script)[1]))
    with tempfile.TemporaryDirectory() as cache:
        first, later = (
            python("vignettes/quickstart.py", NUMBA_CACHE_DIR=cache)[0] for _ in range(2)
        )
    yield "Quickstart", f"{duration(first)} the first time, {duration(later)} later"
    small = ssd.Scenario("cyclic_12x22", active=3, size=2).generate(SEED)
    yield "`su_screen`, 12 x 22", duration(seconds(partial(ssd.su_screen, "y ~ .", small)))


def growth():
    for kind, make in (("trauma", trauma), ("continuous", partial(correlated, p=70))):
        sizes = (10_000, 100_000, 1_000_000)
        tables = [make(n, seed=SEED) for n in sizes]
        times = {
            name: [seconds(partial(call, "y ~ .", data), 1) for data in tables]
            for name, call in CALLS.items()
        }
        for k in (1, 2):
            ratios = ", ".join(f"{name} {own[k] / own[k - 1]:.1f}" for name, own in times.items())
            yield f"Time for {sizes[k]:,} over {sizes[k - 1]:,} rows, {kind}", ratios


def resident(field):
    return 1024 * next(
        int(line.split()[1])
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith(field)
    )


def extra_memory(call):
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def memory():
    for kind, make in (("trauma", trauma), ("continuous", partial(correlated, p=70))):
        data, shares = make(1_000_000, seed=SEED), []
        for name, call in CALLS.items():
            call("y ~ .", data.head(3000))
            shares.append(f"{name} {extra_memory(partial(call, 'y ~ .', data)) / 560e6:.2f}")
        yield (
            f"Peak extra memory over the float64 matrix, 1,000,000 x 70, {kind}",
            ", ".join(shares),
        )


PEAK = (
    "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
)


def stream():
    import polars as pl

    with tempfile.TemporaryDirectory() as folder:
        pl.concat([trauma(1_000_000, SEED).lazy()] * 20).sink_parquet(
            path := f"{folder}/rows.parquet"
        )
        script = (
            "import polars, ssdstats; ssdstats.su_screen('y ~ .', "
            f"polars.scan_parquet({path!r})).summary(); {PEAK}"
        )
        elapsed, peak = python("-c", script)
    yield (
        "`su_screen`, 20,000,000 x 70 Parquet file",
        f"{duration(elapsed)}, whole process {int(peak) / 1024:.0f} MB",
    )


def subsets():
    book, tables = ssd.trauma_codebook(), [trauma(7000, SEED + k) for k in range(5)]
    for names in (book.filter("active")["name"], book["name"].gather(np.array(PAPER_29) - 1)):
        call = partial(ssd.best_subset, "y ~ " + " + ".join(names), n_jobs=1)
        worst = [
            max(seconds(partial(call, data, criterion=name), 0.2) for data in tables)
            for name in ("aic", "bic")
        ]
        yield (
            f"`best_subset`, {len(names)} factors, slowest of 5 data sets",
            f"AIC {duration(worst[0])}, BIC {duration(worst[1])}",
        )
    times = [
        seconds(partial(ssd.best_subset, "y ~ .", data, n_jobs=1, time_limit=None), 0, warm=False)
        for data in tables
    ]
    yield (
        "`best_subset`, 70 factors, BIC, one core",
        f"median {duration(np.median(times))}, slowest {duration(max(times))}",
    )


def abess_terms(data):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, data.to_numpy().astype(float))
        chosen = subprocess.check_output([PEERS_PYTHON, "benchmarks/peer_abess.py", file.name])
    return [data.columns[1 + int(place)] for place in chosen.split()]


def aic_search():
    leads = {"abess": [], "stepwise": []}
    for data in (trauma(7000, SEED + k) for k in range(5)):
        ours = ssd.best_subset("y ~ .", data, criterion="aic", time_limit=5).glance()["aic"].item()
        rivals = {
            "abess": [ssd.glm("y ~ " + " + ".join(abess_terms(data)), data)],
            "stepwise": [
                ssd.stepwise("y ~ .", data, criterion="aic", direction=way)
                for way in ("forward", "backward", "both")
            ],
        }
        for name, fits in rivals.items():
            leads[name].append(min(fit.glance()["aic"].item() for fit in fits) - ours)
    yield (
        "`best_subset`, 70 factors, AIC: lead after 5 s",
        ", ".join(
            f"over {name} {min(lead):z.2f} to {max(lead):z.2f}" for name, lead in leads.items()
        ),
    )
    script = (
        "import ssdstats as s; print(s.best_subset('death ~ .', s.load_trauma(), "
        f"criterion='aic').glance()['gap'][0]); {PEAK}"
    )
    gap, peak = python("-c", script)[1].split()
    yield (
        "`best_subset`, 70 factors, AIC, after 60 s",
        f"gap {float(gap):.1f}, whole process {int(peak) / 1024:.0f} MB",
    )


def workflows():
    data = trauma(7000, SEED)
    chosen = ssd.sequential_select("y ~ .", data)
    yield (
        "`sequential_select` with its summary, trauma",
        duration(seconds(lambda: ssd.sequential_select("y ~ .", data).summary())),
    )
    yield "`ssd_select`, trauma", duration(seconds(lambda: ssd.ssd_select("y ~ .", data)))
    yield (
        "`validate`, 200 bootstrap repeats of `sequential_select`",
        duration(
            seconds(
                partial(ssd.validate, chosen, replicates=200, method="bootstrap"), 0, warm=False
            )
        ),
    )


def large_jobs():
    genes = table(genotypes, 2000, 50_000, 0.5, 10, "binomial", SEED)
    fifty, thirty = (correlated(100_000, columns, SEED) for columns in (50, 30))
    jobs = {
        "Firth's fit with `tidy()`, 100,000 x 51": (
            lambda data: ssd.glm("y ~ .", data, firth=True).tidy(),
            fifty,
        ),
        "`su_screen`, 2,000 x 50,000 genotypes": (partial(ssd.su_screen, "y ~ ."), genes),
        "`bayes_screen`, trauma": (partial(ssd.bayes_screen, "y ~ ."), trauma(7000, SEED)),
        "`bayes_screen`, 100,000 x 30": (partial(ssd.bayes_screen, "y ~ ."), thirty),
    }
    for name, (call, data) in jobs.items():
        call(data[:500, [*data.columns[1:5], "y"]])  # Load the kernels.
        yield name, duration(seconds(partial(call, data), 0, warm=False))
    data = coded(50_000, (5000,), "binomial", SEED)
    call = partial(ssd.penalized, "y ~ . + code1", data)
    elapsed = duration(seconds(call, 0))
    memory = f"{extra_memory(call) / 1e6:.0f} MB more memory"
    yield "`penalized`, 50,000 rows with a factor of 5,000 codes", f"{elapsed}, {memory}"


def paper_study():
    from scipy.stats import chi2_contingency
    from scipy.stats.contingency import crosstab
    from sklearn.metrics import normalized_mutual_info_score

    rules = {
        f"su {t}": ssd.selector("su", threshold=t)
        for t in (0.001, 0.01, 0.05, 0.1, 0.15, 0.2, "median")
    }
    rules |= {
        f"{test} {alpha}": ssd.selector(test, alpha=alpha, exact=False)
        for test in ("pearson", "lr")
        for alpha in (0.01, 0.05)
    }
    ours = seconds(lambda: ssd.simulate(ssd.paper_scenarios(), rules, n_jobs=1).tidy())

    def loop():
        """The statistics alone, for 4 of the 1,000 data sets of each model."""
        rng = np.random.default_rng(SEED)
        for scenario in ssd.paper_scenarios():
            design = scenario.design.data
            x = design.to_numpy()
            chance = expit(x @ [scenario.coefficients.get(name, 0) for name in design.columns])
            for y in rng.random((4, len(x))) < chance:
                for column in x.T:
                    normalized_mutual_info_score(column, y)
                    table = crosstab(column, y).count
                    (
                        chi2_contingency(table, correction=False),
                        chi2_contingency(table, False, "log-likelihood"),
                    )

    theirs = 250 * seconds(loop, warm=False)
    yield (
        "The SU paper's study, 11 rules, one core",
        f"{duration(ours)}; a scikit-learn and scipy loop takes {theirs / ours:,.0f} times as long",
    )


if __name__ == "__main__":
    report(
        [start_up, growth, memory, stream, subsets, aic_search, workflows, large_jobs, paper_study],
        ["Job", "Result"],
    )
