"""Jobs other than the lasso's path, against their peers, each on one thread.

Our time is the public call, with formula and DataFrame. A peer gets its ready-made standardized
matrix, the same lam grid, and its default tolerance. SEED picks other data.
"""

from benchmarks import one_thread  # noqa: F401

# isort: split
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import ssdstats as ssd
from benchmarks.common import correlated, duration, report, seconds, trauma

SEED = int(os.environ.get("SEED", 1))
HERE = Path(__file__).parent
SKGLM_SECONDS = 40
INPUTS = {
    "trauma 7,000 x 70": partial(trauma, 7000, SEED),
    "trauma 200,000 x 70": partial(trauma, 200_000, SEED),
    "correlated 5,000 x 200": partial(correlated, 5000, 200, SEED),
    "correlated 200 x 5,000": partial(correlated, 200, 5000, SEED),
}


def arrays(data):
    x = data.drop("y").to_numpy().astype(float)
    return np.asfortranarray((x - x.mean(axis=0)) / x.std(axis=0)), data["y"].to_numpy().astype(
        float
    )


def grid(data, penalty):
    """Our default grid, in full even where our path would stop early."""
    largest = ssd.penalized("y ~ .", data, penalty=penalty).coef_path()["lam"][0]
    return largest * np.logspace(0, -2 if data.width > data.height else -4, 100)


def in_r(job, x, y, lam):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (("x", x.T), ("y", y), ("lam", lam)):
            np.ascontiguousarray(values, float).tofile(Path(folder, name))
        command = ["Rscript", HERE / "peer_jobs.R", job, folder, *map(str, x.shape)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def row(job, name, ours, peers, note="", at_least=False):
    peer = min(peers, key=peers.get)
    more = "> " * at_least
    return (
        job,
        name,
        duration(ours),
        peer,
        more + duration(peers[peer]),
        f"{more}{peers[peer] / ours:.1f}",
        note,
    )


def our_path(name, penalty):
    data = INPUTS[name]()
    lam = grid(data, penalty)
    call = partial(ssd.penalized, "y ~ .", data, penalty=penalty, lam=lam)
    return lam, seconds(call), call().path["kkt"].max()


def skglm_path(x, y, penalty, lams, limit):
    """The time for the path, and whether it was cut short. Hard is MCP with other constants."""
    from skglm.datafits import Logistic
    from skglm.penalties import SCAD, MCPenalty
    from skglm.solvers import AndersonCD

    solver, start = AndersonCD(tol=1e-5, fit_intercept=True), time.perf_counter()
    beta, eta, signs = np.zeros(x.shape[1] + 1), np.zeros(y.size), 2 * y - 1
    for lam in lams:
        shape = {
            "scad": SCAD(lam, 3.7),
            "mcp": MCPenalty(lam, 3.0),
            "hard": MCPenalty(2 * lam, 0.5),
        }[penalty]
        solver.solve(x, signs, Logistic(), shape, beta, eta)
        if time.perf_counter() - start > limit:
            return time.perf_counter() - start, True
    return time.perf_counter() - start, False


def concave():
    for name, make in INPUTS.items():
        x, y = arrays(make())
        for penalty in ("scad", "hard", "mcp"):
            lam, ours, kkt = our_path(name, penalty)
            skglm_path(np.asfortranarray(x[:100, :5]), y[:100], penalty, lam[:1], 0)
            elapsed, cut = skglm_path(x, y, penalty, lam, min(SKGLM_SECONDS, max(70 * ours, 4)))
            note = f"optimality {kkt:.0e}"
            yield row(
                f"{penalty.upper() if penalty != 'hard' else 'Hard'} path",
                name,
                ours,
                {"skglm": elapsed},
                note,
                cut,
            )


def cv():
    name = "trauma 7,000 x 70"
    data = INPUTS[name]()
    lam = grid(data, "lasso")
    ours = seconds(
        lambda: ssd.penalized("y ~ .", data, penalty="lasso", lam=lam, tune="cv", n_jobs=1)
    )
    yield row("10-fold CV", name, ours, {"cv.glmnet": in_r("cv.glmnet", *arrays(data), lam)})


def logistic():
    import statsmodels.api as sm
    from firthmodels import FirthLogisticRegression
    from sklearn.linear_model import LogisticRegression

    for name in list(INPUTS)[:2]:
        data = INPUTS[name]()
        x, y = arrays(data)
        ones = sm.add_constant(x)
        peers = {
            "statsmodels": seconds(lambda: sm.Logit(y, ones).fit(disp=0).bse),
            "scikit-learn": seconds(
                partial(LogisticRegression(C=np.inf, solver="newton-cholesky").fit, x, y)
            ),
        }
        yield row(
            "Logistic fit",
            name,
            seconds(lambda: ssd.glm("y ~ .", data).tidy()),
            peers,
            "ours with standard errors",
        )
        if data.height == 7000:
            peers = {"firthmodels": seconds(partial(FirthLogisticRegression().fit, x, y))}
            yield row(
                "Firth fit",
                name,
                seconds(lambda: ssd.glm("y ~ .", data, firth=True, interval="wald").tidy()),
                peers,
            )


def screen():
    from sklearn.feature_selection import mutual_info_classif

    for n in (7000, 1_000_000):
        data, name = trauma(n, SEED), f"trauma {n:,} x 70"
        x, y = data.drop("y").to_numpy(), data["y"].to_numpy()
        ours = seconds(partial(ssd.su_screen, "y ~ .", data))
        peer = seconds(partial(mutual_info_classif, x, y, discrete_features=True), warm=n == 7000)
        yield row("SU screen", name, ours, {"scikit-learn": peer})
    yield row("SU screen", name, ours, {"praznik": in_r("praznik", x, y, [0])})


if __name__ == "__main__":
    report(
        [concave, cv, logistic, screen],
        ["Job", "Input", "ssdstats", "Peer", "Its time", "Ratio", "Note"],
    )
