"""Times adelie's lasso path, in its own environment. The arguments are those of peer_path.R."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy.sparse import csc_matrix

folder, family = Path(sys.argv[1]), sys.argv[2]
shape, depth = (int(sys.argv[3]), int(sys.argv[4])), float(sys.argv[5])


def read(name):
    return np.fromfile(folder / name)


if (folder / "rows").exists():
    x = csc_matrix((read("x"), read("rows").astype(int), read("starts").astype(int)), shape)
    x = adelie.matrix.standardize(adelie.matrix.sparse(x))
else:
    x = read("x").reshape(shape, order="F")
y = read("y")
if family == "cox":
    glm = adelie.glm.cox(np.zeros(y.size), y, read("event"), tie_method="efron")
else:
    glm = getattr(adelie.glm, family)(y)

times = []
while sum(times) < 1 and len(times) < 30:
    start = time.perf_counter()
    fit = adelie.grpnet(
        x,
        glm,
        groups=read("groups").astype(int),
        intercept=family != "cox",
        min_ratio=depth,
        early_exit=False,
        n_threads=1,
        progress_bar=False,
    )
    times.append(time.perf_counter() - start)
print(min(times) if len(fit.lmdas) == 100 else np.inf)
