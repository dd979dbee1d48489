"""The terms that `infer` takes to predict the response."""

import numpy as np
from scipy.special import chdtri

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.penalized import Penalized
from ssdstats.methods.penalized_result import PenalizedResult
from ssdstats.models.unpenalized import fit_terms
from ssdstats.numerics.design_effects import misfit
from ssdstats.numerics.ties import first_least
from ssdstats.numerics.variation import fitted_rows
from ssdstats.numerics.wald import wald_tests
from ssdstats.parallel import Run
from ssdstats.rows.units import effective_rows

_NOISE_SHARE = 0.015  # of the residual variance, that idle terms may be expected to take up
_LEAST_COST = 4.0
_EVENTS_PER_COLUMN, _ROWS_PER_COLUMN = 10, 3


def _room(frame: ModelFrame) -> float:
    """In columns. A row of counts or trials can hold many events."""
    observations = frame.observations
    if observations.has_design or not frame.family.may_overdisperse(observations):
        return observations.scarcest[0] / _EVENTS_PER_COLUMN
    information = observations.total * frame.regression.null_variance
    return min(max(information, frame.n) / _EVENTS_PER_COLUMN, frame.n / _ROWS_PER_COLUMN)


def _informative_rows(fit: PenalizedResult) -> float:
    """A few large counts can hold nearly all the information."""
    frame = fit.frame
    observations = frame.regression.observations
    rows = min(frame.n, 2 * frame.observations.scarcest[0])
    if not frame.family.large_values_dominate:
        return rows
    information = observations.weights * fitted_rows(frame.regression, fit.estimate).variance
    return min(rows, effective_rows(information, observations.frequency))


def predictors_of_response(frame: ModelFrame, run: Run) -> Array:
    """What `penalized` selects by default, and as much more of its path as the rows can bear.

    A weak term that is left out blurs the others' tests. An idle one that is let in takes up
    noise, and makes them too bold.
    """
    fit = Penalized()(frame, run)
    path = fit.solutions
    basis = frame.basis
    # The squares of the idle scores beyond a cost sum to their number times this tail.
    tail = _NOISE_SHARE * _informative_rows(fit) / max(basis.columns.size - 1, 1)
    cost = max(float(chdtri(3, min(tail, 1.0))), _LEAST_COST)
    values = misfit(basis, path.trace.loss) + cost * path.df
    usable = path.converged & (path.df <= 1 + _room(frame))
    if not usable.any():
        return frame.formula.with_parents(fit.chosen)
    further = basis.for_all_terms(path.terms[first_least(np.where(usable, values, np.inf))])
    # Among large counts, idle terms enter before the real ones have all done so.
    if frame.family.large_values_dominate:
        statistics = wald_tests(frame.regression, fit_terms(frame, further | frame.keep))[0]
        further &= statistics > cost * frame.spec.widths
    return frame.formula.with_parents(fit.chosen | further)
