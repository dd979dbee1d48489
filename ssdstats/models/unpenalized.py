"""The unpenalized fit of some of a frame's terms."""

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.assembly import fitted_model
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.likelihood import fit


def fit_terms(frame: ModelFrame, terms: Array, firth: bool | None = None) -> Estimate:
    regression = frame.regression
    columns = regression.columns_of(terms)
    if columns.size > regression.most_coefficients:
        raise SsdError(
            f"{columns.size:,} coefficients cannot be estimated from {frame.n:,} rows. "
            "Use penalized(), or screen first with su_screen()."
        )
    return fit(regression, columns, firth)


def fit_selection(frame: ModelFrame, chosen: Array) -> Estimate:
    """On a centred frame, the fit that `glm` would give for the selected formula.

    With too few rows for the parents too, they get only what the centred products imply.
    """
    regression = frame.regression
    terms = frame.formula.with_parents(chosen)
    estimable = regression.columns_of(terms).size <= regression.most_coefficients
    return fit_terms(frame, terms if estimable else chosen)


def model_of(choice: object, chosen: Array, frame: ModelFrame) -> FittedModel:
    """A selector's own model, or else the unpenalized fit of the terms that it chose."""
    own: FittedModel | None = getattr(choice, "model", None)
    return own or fitted_model(frame.centred, fit_selection(frame.centred, chosen))
