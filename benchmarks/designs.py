"""How good designs are, and how long they take. SEED fixes the searches."""

import os
import time

import ssdstats as ssd
from benchmarks.common import duration, report

SEED = int(os.environ.get("SEED", 0))
TWO_LEVEL = (
    *((12, 26), (14, 24), (15, 30), (16, 40), (18, 22), (19, 38), (20, 50)),
    *((21, 60), (24, 60), (24, 276), (32, 100), (48, 150)),
)
MULTI_LEVEL = (  # runs, and how many factors have each number of levels
    (9, {3: 8}),
    (12, {3: 11}),
    (12, {2: 6, 3: 6, 4: 2}),
    (16, {4: 10}),
    (18, {3: 17}),
    (18, {2: 10, 3: 10}),
    (24, {2: 10, 3: 10, 4: 5}),
    (27, {3: 26}),
)


def row(runs, counts):
    factors = {f"x{q}_{j}": range(q) for q, count in counts.items() for j in range(count)}
    start = time.perf_counter()
    design = ssd.make_design(runs, factors, seed=SEED)
    elapsed = time.perf_counter() - start
    f = design.glance().row(0, named=True)
    label = ", ".join(f"{count} of {q}" for q, count in counts.items())
    figures = f"{f['efficiency']:.3f}", f"{f['max_correlation']:.2f}", duration(elapsed)
    return runs, label, f["construction"], *figures


def two_level():
    return (row(runs, {2: factors}) for runs, factors in TWO_LEVEL)


def multi_level():
    return (row(runs, counts) for runs, counts in MULTI_LEVEL)


if __name__ == "__main__":
    ssd.make_design(12, 26)  # Compiling is not timed.
    headers = ["Runs", "Factors, by levels", "Made by", "Efficiency", "Largest correlation", "Time"]
    report([two_level, multi_level], headers)
