"""Where the chains of `bayes_screen` start, and how much extra variation they allow for."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import SlabPrior
from ssdstats.families.table import as_measurements
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.penalized import Penalized
from ssdstats.numerics.chains import needs_pilot
from ssdstats.numerics.design_effects import balanced_fit, design_effects, dispersion_given
from ssdstats.numerics.dispersion import is_estimated
from ssdstats.parallel import Run

SMALL_TABLE = 2500  # cells
_LEAST_RESIDUAL_DF = 3


class Pilot(NamedTuple):
    terms: Array | None  # of the basis; None if the sampler needs none
    dispersion: float
    by_row: Array | float  # each row's own, if there is a model to measure it by


def _as_measured(frame: ModelFrame) -> ModelFrame:
    family, observations = as_measurements(frame.family, frame.observations)
    return replace(frame, given_family=family, observations=observations)


def find_pilot(
    frame: ModelFrame, slab: SlabPrior, probabilities: Callable[[ModelFrame], Array], run: Run
) -> Pilot:
    """`probabilities` gives those of a frame's terms.

    In a small design a forward search misses effects, which then pass for extra variation and hide
    themselves. A linear model's posterior weighs the two explanations against each other.
    """
    basis = frame.basis
    dispersion = design_effects(basis).common
    terms = None
    if needs_pilot(basis, slab):
        terms = frame.formula.with_parents(Penalized()(frame, run).chosen)[basis.terms]
    if dispersion == 1 or not is_estimated(basis.regression):
        return Pilot(terms, dispersion, dispersion)
    is_crowded = 2 * basis.columns.size > frame.n and frame.n * basis.columns.size <= SMALL_TABLE
    if is_crowded and np.ptp((measured := _as_measured(frame)).y):
        likely = frame.formula.with_parents(probabilities(measured) > 0.5)[basis.terms]
        has_residuals = frame.n - basis.positions(likely).size >= _LEAST_RESIDUAL_DF
        if has_residuals and (left := dispersion_given(basis, likely)) < dispersion:
            terms = None if terms is None else likely
            dispersion = left
    if dispersion == 1 or terms is None:
        return Pilot(terms, dispersion, dispersion)
    columns = basis.columns[basis.positions(terms)]
    return Pilot(terms, dispersion, balanced_fit(basis.regression, columns)[1])
