"""Cox's model and multiple imputation against R, each on one thread.

INFARCTIONS names the CSV file of the UCI table "Myocardial Infarction Complications". SEED picks
other simulated data.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

# It sets the number of threads, before any library loads.
from benchmarks.peer_jobs import HERE, SEED, row

# isort: split

import numpy as np
import polars as pl

import ssdstats as ssd
from benchmarks.common import correlated, duration, report, seconds, trauma

FORMULA = "Surv(time, y) ~ ."


def in_r(job, table, numbers=(0,)):
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(Path(folder, "table.csv"))
        np.savetxt(Path(folder, "numbers.txt"), numbers)
        command = ["Rscript", HERE / "peer_studies.R", job, folder]
        return float(
            subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
        )


def followed(table, days):
    """Ten columns raise the hazard, and about half the times are censored."""
    rng = np.random.default_rng(SEED)
    x = table.drop("y").to_numpy()[:, ::7]
    link = (x - x.mean(axis=0)) / x.std(axis=0) @ np.linspace(0.5, 0.1, 10)
    event, end = rng.exponential(np.exp(-link)), rng.exponential(size=link.size)
    time = np.minimum(event, end)
    return table.drop("y").with_columns(
        time=np.ceil(365 * time) if days else time, y=1 * (event < end)
    )


def cox():
    tables = {
        "trauma 7,000 x 70, in days": followed(trauma(7000, SEED), days=True),
        "correlated 7,000 x 70, no ties": followed(correlated(7000, 70, SEED), days=False),
    }
    for name, data in tables.items():
        lasso = partial(ssd.penalized, FORMULA, data, penalty="lasso")
        path = lasso().path
        peer = {"glmnet": in_r("glmnet", data, path["lam"])}
        yield row(
            "Cox lasso path", name, seconds(lasso), peer, f"optimality {path['kkt'].max():.0e}"
        )
        ours = seconds(lambda: ssd.glm(FORMULA, data).tidy())
        yield row("Cox fit", name, ours, {"coxph": in_r("coxph", data)}, "with standard errors")


def imputation():
    table = pl.read_csv(os.environ["INFARCTIONS"], null_values="?", infer_schema_length=None)
    data = table[:, 1:112].with_columns(y=(table["LET_IS"] > 0).cast(int))
    name = "infarctions 1,700 x 111"
    fit = partial(ssd.glm, "y ~ .", data, missing="impute", n_jobs=1)
    copies = fit().frame.draws.copies
    select = partial(ssd.sequential_select, "y ~ .", data, missing="impute", n_jobs=1)
    whole = seconds(lambda: select().summary())
    note = f"{copies} copies; sequential_select with its summary takes {duration(whole)}"
    ours = seconds(lambda: fit().tidy())
    yield row("Impute, fit and pool", name, ours, {"mice": in_r("mice", data, [copies])}, note)


if __name__ == "__main__":
    report([cox, imputation], ["Job", "Input", "ssdstats", "Peer", "Its time", "Ratio", "Note"])
