"""Times adelie, in its own environment. Arguments: job, folder, rows, columns."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np

folder, shape = Path(sys.argv[2]), (int(sys.argv[3]), int(sys.argv[4]))
x = np.fromfile(folder / "x").reshape(shape, order="F")
y, lam = np.fromfile(folder / "y"), np.fromfile(folder / "lam")
times = []
while len(times) < 2 or (sum(times[1:]) < 2 and len(times) < 50):
    start = time.perf_counter()
    fit = adelie.grpnet(
        x, adelie.glm.binomial(y), lmda_path=lam, early_exit=False, n_threads=1, progress_bar=False
    )
    times.append(time.perf_counter() - start)
np.column_stack([fit.intercepts, fit.betas.toarray()]).tofile(folder / "coef")
print(np.median(times[1:]))
