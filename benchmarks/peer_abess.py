"""Prints the columns that abess chooses by AIC. It runs in the peers' own environment."""

import sys

import numpy as np
from abess import LogisticRegression

table = np.load(sys.argv[1])
y, x = table[:, 0], table[:, 1:]
fit = LogisticRegression(ic_type="aic", support_size=range(x.shape[1] + 1)).fit(x, y)
print(*np.flatnonzero(fit.coef_))
