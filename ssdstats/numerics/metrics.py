"""How well predictions match outcomes."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.likelihood import diverging_columns, maximize
from ssdstats.numerics.regression import standardize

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


def calibration_slope(link: Array, y: Array, weights: Array, family: str) -> float:
    """The coefficient of the linear predictor when the outcome is regressed on it; NaN if none."""
    if np.ptp(y) == 0 or np.ptp(link) <= 1e-9 * np.abs(link).max() + 1e-12 * (family != "gaussian"):
        return np.nan
    store = store_blocks([np.ones((1, y.size)), link[None]], 2, y.size)[0]
    regression = standardize(store, np.array([-1, 0]), np.zeros(1, bool), y, weights, family)
    columns = regression.varying
    maximum = maximize(regression.problem, columns)
    if columns.size < 2 or diverging_columns(regression.problem, columns, maximum).size:
        return np.nan
    return float(regression.to_data_scale(maximum.beta)[1])
