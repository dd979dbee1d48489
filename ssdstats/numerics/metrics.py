"""How well predictions match outcomes."""

import numpy as np

from ssdstats.arrays import Array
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


def net_benefit(risks: Array, observations: Observations, thresholds: Array) -> Array:
    """Per row, of treating those at or above each threshold (Vickers and Elkin 2006)."""
    order = np.argsort(-risks)
    treated = np.searchsorted(-risks[order], -thresholds, side="right")
    true, false = (
        np.append(0, np.cumsum((observations.weights * own)[order]))[treated]
        for own in (observations.y, 1 - observations.y)
    )
    return (true - false * thresholds / (1 - thresholds)) / observations.total
