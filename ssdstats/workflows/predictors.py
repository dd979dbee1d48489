"""The terms that `infer` takes to predict the response."""

import numpy as np
from scipy.special import chdtri

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.penalized import Penalized
from ssdstats.numerics.design_effects import design_effects
from ssdstats.numerics.ties import first_least
from ssdstats.parallel import Run

_NOISE_SHARE = 0.03  # of the residual variance, that idle terms may be expected to take up
_LEAST_COST = 4.0
_EVENTS_PER_COLUMN = 10


def predictors_of_response(frame: ModelFrame, run: Run) -> Array:
    """What `penalized` selects by default, and as much more of its path as the rows can bear.

    A weak term that is left out blurs the others' tests. An idle one that is let in takes up
    noise, and makes them too bold.
    """
    fit = Penalized()(frame, run)
    path = fit.solutions
    basis = frame.basis
    scarcest = frame.observations.scarcest[0]
    # The squares of the idle scores beyond a cost sum to their number times this tail.
    tail = _NOISE_SHARE * min(frame.n, 2 * scarcest) / max(basis.columns.size - 1, 1)
    cost = max(float(chdtri(3, min(tail, 1.0))), _LEAST_COST)
    values = path.criterion("aic") + (cost - 2) * design_effects(basis).mean * path.df
    usable = path.converged & (path.df <= 1 + scarcest / _EVENTS_PER_COLUMN)
    chosen = fit.chosen
    if usable.any():
        further = path.terms[first_least(np.where(usable, values, np.inf))]
        chosen = chosen | basis.for_all_terms(further)
    return frame.formula.with_parents(chosen)
