"""Inputs, timing and tables for the benchmarks."""

import os
import sys
import time
import warnings

import numpy as np
import polars as pl
from scipy.special import expit
from tabulate import tabulate

import ssdstats as ssd

warnings.simplefilter("ignore")

# adelie and abess need an older Python than ours.
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", ".peers/bin/python")


def trauma(n, seed):
    return ssd.make_trauma(n, seed=seed).rename({"death": "y"})


def shared(rng, rows, columns, level):
    """Normal columns with one shared factor, so that every pair has this correlation."""
    own = rng.standard_normal((columns, rows))
    return np.sqrt(1 - level) * own + np.sqrt(level) * rng.standard_normal(rows)


def chain(rng, rows, columns, level):
    """Normal columns, each with this correlation to the next."""
    x = rng.standard_normal((columns, rows))
    for j in range(1, columns):
        x[j] = level * x[j - 1] + np.sqrt(1 - level**2) * x[j]
    return x


def correlated(n, p, seed, family="binomial"):
    """Normal columns, each correlated 0.5 with the next; ten spaced ones are active."""
    rng = np.random.default_rng(seed)
    x = chain(rng, n, p, 0.5)
    eta = (np.linspace(1, 0.3, 10) * np.resize([1, -1], 10)) @ x[
        np.linspace(0, p - 1, 10).astype(int)
    ]
    return pl.DataFrame({f"x{j + 1}": column for j, column in enumerate(x)}).with_columns(
        y=respond(eta, family, rng)
    )


def respond(eta, family, rng):
    if family == "binomial":
        return (rng.random(eta.size) < expit(eta)).astype(int)
    return (
        eta + rng.standard_normal(eta.size)
        if family == "gaussian"
        else rng.poisson(np.exp(eta / 3))
    )


def seconds(call, budget=2.0, warm=True):
    """The median time of a call, after one run to warm it up."""
    if warm:
        call()
    times = []
    while not times or (sum(times) < budget and len(times) < 50):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def duration(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def report(parts, headers):
    """Print the rows of the parts named on the command line, or of them all, as Markdown."""
    rows = []
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for row in part():
                print(*row, sep=" | ", file=sys.stderr, flush=True)
                rows.append(row)
    print(tabulate(rows, headers, "github", disable_numparse=True))
