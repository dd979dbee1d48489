"""What each row adds to a fit's score and to its information."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.regression import Evaluation, dense


class RowParts(NamedTuple):
    """Both are (columns, rows), for a weight of 1."""

    scores: Array
    roots: Array  # A row's information is the outer product of its root.

    @classmethod
    def of(cls, problem: Problem, columns: Array, fitted: Evaluation) -> RowParts:
        values = dense(problem, columns)
        if problem.censored:
            return cls(*AtRisk(problem, fitted.variance).scores_and_roots(values))
        return cls(values * fitted.residual, values * np.sqrt(fitted.variance))
