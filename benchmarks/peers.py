"""Lasso paths against glmnet and adelie, and our other penalties against our lasso.

Each runs on one thread. Our time is the public call, with formula and DataFrame. A peer gets a
ready-made matrix and its default tolerance. SEED picks other data, and a third of the shapes.
"""

from benchmarks import one_thread  # noqa: F401

# isort: split
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy import sparse
from tabulate import tabulate

import ssdstats as ssd
from benchmarks.common import PEERS_PYTHON, duration
from benchmarks.problems import FAMILIES, genotypes, problems, simulated
from ssdstats.frame.build import model_frame
from ssdstats.numerics.path import PathSolver
from ssdstats.numerics.penalties import PENALTIES

SEED = int(os.environ.get("SEED", 1))
HERE = Path(__file__).parent
PEERS = {
    "glmnet": ["Rscript", HERE / "peer_path.R"],
    "adelie": [PEERS_PYTHON, HERE / "peer_adelie.py"],
}
OTHERS = {
    "SCAD": {"penalty": "scad"},
    "MCP": {"penalty": "mcp"},
    "Hard": {"penalty": "hard"},
    "Elastic net": {"penalty": "enet", "l1_ratio": 0.5, "tune": "bic"},
}
START_UP = 8  # seconds that a peer may spend outside its fits
FIRST_START_UP = 120
LONGEST = 30  # seconds; glmnet can take many minutes over a wide Cox model
MOST_TURNS, TURNS_FOR = 3, 20  # on one problem; no turn starts after so many seconds


def least_time(call):
    """As for the peers: the best of the runs that fit in a second."""
    times = []
    while sum(times) < 1 and len(times) < 30:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def our_path(problem, data, **options):
    """The call that fits all 100 lams, from the first at which the penalty empties the model."""
    # A factor of so many levels has to be named.
    formula = " + ".join([problem.formula, *(name for name in data.columns if "code" in name)])
    frame = model_frame(formula, data, family=problem.family)
    penalty = PENALTIES[options["penalty"]]
    penalty = penalty.mixed(options["l1_ratio"]) if "l1_ratio" in options else penalty
    first = PathSolver(frame.basis, penalty).largest_lam * frame.regression.y_scale
    lam = first * np.geomspace(1, problem.depth, 100)
    return partial(ssd.penalized, formula, data, family=problem.family, lam=lam, **options)


def worst_violation(fit):
    """The column `kkt` of `fit.path`, whose other columns take long to work out.

    It is infinite where a concave penalty leaves Cox's model no solution; those lams are left out.
    """
    violations = fit.solutions.trace.violation
    unsolvable = np.isinf(violations) & fit.solver.penalty.concave
    return violations[~unsolvable].max() * fit.frame.regression.y_scale


def write_inputs(problem, data, folder):
    """The matrix, standardized unless it is sparse, with a column for each level but the first."""
    blocks = []
    for column in data.drop("y", "event", strict=False):
        if column.dtype.is_numeric():
            block = sparse.csc_matrix(column.to_numpy()[:, None].astype(float))
        else:
            codes = column.rank("dense").to_numpy() - 1
            block = sparse.csc_matrix((np.ones(codes.size), (np.arange(codes.size), codes)))[:, 1:]
        blocks += [block] * (column.n_unique() > 1)
    x = sparse.hstack(blocks, "csc")
    files = {"groups": np.cumsum([0] + [block.shape[1] for block in blocks[:-1]])}
    if problem.sparse:
        files |= {"x": x.data, "rows": x.indices, "starts": x.indptr}
    else:
        values = x.toarray()
        files["x"] = ((values - values.mean(axis=0)) / values.std(axis=0)).T
    files |= {name: data[name] for name in ("y", "event") if name in data}
    for name, values in files.items():
        np.ascontiguousarray(values, float).tofile(Path(folder, name))
    return x.shape


def peer_times(problem, data, names=PEERS, start_up=START_UP):
    """A peer is stopped once it cannot be the faster. It is then given the time it had."""
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        shape = write_inputs(problem, data, folder)
        arguments = [folder, problem.family, *map(str, shape), str(problem.depth)]
        for name in names:
            limit = start_up + 1.2 * min(times.values(), default=LONGEST)
            try:
                run = subprocess.run(
                    [*PEERS[name], *arguments], capture_output=True, check=True, timeout=limit
                )
                times[name] = float(run.stdout.split()[-1])
            except subprocess.TimeoutExpired:
                times[name] = limit - start_up
    return times


def measure(problem):
    """We and the faster peer take turns, so that a slow spell of the machine favours neither."""
    data = problem.make()
    options = {"Lasso": {"penalty": "lasso"}} | OTHERS
    calls = {name: our_path(problem, data, **own) for name, own in options.items()}
    times = defaultdict(list)
    optimality = 0.0
    peers = PEERS
    deadline = time.perf_counter() + TURNS_FOR
    for _ in range(MOST_TURNS):
        found = peer_times(problem, data, peers)
        peers = [peer := min(found, key=found.get)]
        times[peer].append(found[peer])
        for name, call in calls.items():
            elapsed, fit = least_time(call)
            times[name].append(elapsed)
            optimality = max(optimality, worst_violation(fit))
        if time.perf_counter() > deadline:
            break
    ours, theirs = min(times["Lasso"]), min(times[peer])
    return {
        "Problem": problem.name,
        "Family": problem.family,
        "ssdstats": duration(ours),
        "Faster peer": f"{peer} {duration(theirs)}",
        "Ratio": theirs / ours,
        **{name: min(times[name]) / ours for name in OTHERS},
        "Optimality": f"{optimality:.1e}",
    }


if __name__ == "__main__":
    for family in FAMILIES:  # Compiling is not timed.
        small = simulated(genotypes, 300, 150, 0.5, family, SEED)
        our_path(small, small.make(), penalty="lasso")()
    # On its first start from a cold disk, the faster peer could run out of time and be passed over.
    peer_times(small, small.make(), start_up=FIRST_START_UP)
    rows = []
    for problem in problems(SEED):
        rows.append(measure(problem))
        print(*rows[-1].values(), sep=" | ", file=sys.stderr, flush=True)
    print(tabulate(rows, "keys", "github", floatfmt=".1f", disable_numparse=[9]))
    print(f"""\nGeometric mean: {geometric_mean(row["Ratio"] for row in rows):.1f}""")
