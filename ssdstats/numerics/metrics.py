"""How well predictions match outcomes."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.newton import maximize
from ssdstats.numerics.regression import Terms, standardize
from ssdstats.numerics.separation import diverging_columns
from ssdstats.rows.observations import Observations

ROC_GRID = np.linspace(0, 1, 101)


def roc_points(scores: Array, positive: Array, negative: Array) -> tuple[Array, Array]:
    """False and true positive rates at each distinct score, given each row's two weights."""
    _, level = np.unique(-scores, return_inverse=True)
    false, true = (
        np.append(0, np.bincount(level, weights).cumsum()) for weights in (negative, positive)
    )
    return false / false[-1], true / true[-1]


def area(false: Array, true: Array) -> float:
    return float(np.trapezoid(true, false))


def calibration_slope(link: Array, observations: Observations, family: Family) -> float:
    """The coefficient of the linear predictor when the outcome is regressed on it; NaN if none.

    `link` leaves out any offset, which stays an offset here.
    """
    # Only a linear model's link has the response's units, and so may be truly tiny.
    rounding = 1e-9 * np.abs(link).max() + (0.0 if family.least_squares else 1e-12)
    if not observations.varies or np.ptp(link) <= rounding:
        return np.nan
    store = store_blocks([np.ones((1, link.size)), link[None]], 2, link.size)[0]
    no = np.zeros(1, bool)
    one_term = Terms(owner=np.array([-1, 0]), keep=no, degree=np.ones(1, int), computed=no)
    regression = standardize(store, one_term, observations, family)
    columns = regression.varying
    maximum = maximize(regression.problem, columns)
    if columns.size < 2 or diverging_columns(regression.problem, columns, maximum).size:
        return np.nan
    return float(regression.to_data_scale(maximum.beta)[1])
