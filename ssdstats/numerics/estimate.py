"""What every solver hands back: a solution, with its covariance and how it was reached."""

from dataclasses import dataclass, field

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.dispersion import Dispersion


def _no_terms() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """Standardized coefficients for some columns of a regression; the others are 0."""

    columns: Array  # the intercept first
    beta: Array
    covariance: Covariance
    bread: Array  # the inverse of the objective's Hessian
    dispersion: Dispersion = field(default_factory=Dispersion)
    loss: float
    converged: bool
    steps: int
    effective_df: float | None = None  # if far fewer than its coefficients
    firth: bool = False
    several_maxima: bool = False  # whether Firth's fit first reached a lower one
    separating: Array = field(default_factory=_no_terms)  # terms
    aliased: Array = field(default_factory=_no_terms)  # columns left out as dependent
    running_off: Array | None = None  # in Firth's fit; see `divergence`

    @property
    def divergence(self) -> Array:
        """For each column, -1 or +1 if maximum likelihood sends it to that infinity, or else 0."""
        return np.zeros(self.columns.size) if self.running_off is None else self.running_off
