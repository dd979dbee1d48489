"""A fitted model on the data's own scale: coefficients, standard errors and predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.uncentring import uncentring
from ssdstats.frame.variables import read_like_training
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.numerics.columns import column_values
from ssdstats.numerics.criteria import Criterion
from ssdstats.numerics.likelihood import Estimate, fit
from ssdstats.numerics.regression import linear_predictor


def mean_of(link: Array, family: str | None) -> Array:
    if family == "gaussian":
        return link
    return expit(link) if family == "binomial" else np.exp(np.minimum(link, 700))


@dataclass(frozen=True, eq=False)
class Model:
    frame: ModelFrame
    estimate: Estimate

    @classmethod
    def fitted(cls, frame: ModelFrame, terms: Array, firth: bool | None = None) -> "Model":
        """The unpenalized fit of the terms flagged."""
        regression = frame.regression
        columns = regression.columns_of(terms)
        if columns.size + regression.gaussian > frame.n:
            raise SsdError(
                f"{columns.size:,} coefficients cannot be estimated from {frame.n:,} rows. "
                "Use penalized(), or screen first with su_screen()."
            )
        return cls(frame, fit(regression, columns, firth))

    @classmethod
    def of_selection(cls, frame: ModelFrame, chosen: Array) -> "Model":
        """The fit that `glm` would give for the selected formula, parents included.

        With too few rows for that, the parents get only what the centred products imply.
        """
        frame, terms = frame.centred, frame.formula.with_parents(chosen)
        estimable = frame.regression.columns_of(terms).size + frame.regression.gaussian <= frame.n
        return cls.fitted(frame, terms if estimable else chosen)

    @cached_property
    def _uncentring(self) -> tuple[Array, Array | None]:
        """The columns that have a coefficient, and the way there from any centred products."""
        if not self.frame.encoding.centred_in:
            return self.estimate.columns, None
        return uncentring(self.frame.encoding, self.estimate.columns)

    @cached_property
    def columns(self) -> Array:
        """The columns reported: all but those set aside."""
        columns = self.frame.regression.varying
        if self.estimate.aliased.size:
            columns = np.setdiff1d(columns, self.estimate.aliased)
        return np.union1d(columns, self._uncentring[0]) if self.frame.centres else columns

    @cached_property
    def names(self) -> list[str]:
        return [self.frame.encoding.names[j] for j in self.columns]

    @cached_property
    def places(self) -> Array:
        """Where the columns that have a coefficient are among those reported."""
        return np.searchsorted(self.columns, self._uncentring[0])

    @property
    def terms(self) -> Array:
        return self.frame.regression.terms_of(self.estimate.columns)

    @property
    def aliased_terms(self) -> Array:
        """The terms that were to be fitted, but that the others wholly determine."""
        return self.frame.regression.terms_of(self.estimate.aliased) & ~self.terms

    @property
    def divergence(self) -> Array:
        """As the estimate's, for the columns at `places`."""
        signs = np.zeros(self.frame.regression.owner.size)
        signs[self.estimate.columns] = self.estimate.divergence
        return signs[self._uncentring[0]]

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        full = np.full(self.columns.size, fill)
        full[self.places] = values
        return full

    def contrasts(self, standardized: bool) -> tuple[Array, Array]:
        """Each coefficient as a combination of the estimate's own, and a factor on that.

        Standardized coefficients belong to the columns as they were fitted, centred products too.
        """
        regression, own = self.frame.regression, self.estimate.columns
        shown, to_plain = self._uncentring
        if standardized:
            return 1.0 * (shown[:, None] == own), np.full(shown.size, regression.y_scale)
        rows = np.diag(regression.problem.scale[own])
        rows[0] = regression.intercept_contrast(own)
        if to_plain is not None:
            rows = to_plain @ rows
        largest = np.abs(rows).max(axis=1)  # Taken out, so that its square cannot overflow.
        largest[largest == 0] = 1.0
        return rows / largest[:, None], largest * regression.y_scale

    def estimates(self, standardized: bool = False) -> tuple[Array, Array]:
        """Estimates and standard errors of the columns at `places`."""
        rows, factor = self.contrasts(standardized)
        values = rows @ self.estimate.beta * factor
        values[0] += self.frame.regression.y_center
        variance = np.einsum("ij,ij->i", rows @ self.estimate.covariance, rows)
        return values, np.where(variance > 0, np.sqrt(np.abs(variance)), np.nan) * factor

    def figures(self) -> dict[str, Any]:
        regression, estimate = self.frame.regression, self.estimate
        return {
            "log_likelihood": regression.log_likelihood(estimate.loss),
            "deviance": regression.deviance(estimate.loss),
            "aic": Criterion(regression, "aic").value(estimate.loss, estimate.columns.size),
            "bic": Criterion(regression, "bic").value(estimate.loss, estimate.columns.size),
            "converged": estimate.converged,
            "null_deviance": regression.deviance(regression.problem.null_loss),
            "df": estimate.columns.size,
            "firth": estimate.firth,
            "separated": estimate.separating.size > 0,
        }

    def cautions(self) -> tuple[str, ...]:
        estimate, cautions = self.estimate, []
        if estimate.separating.size and (estimate.firth or not estimate.converged):
            names = listing(self.frame.formula.labels[t] for t in estimate.separating)
            outcome = (
                "the estimates are Firth's bias-reduced ones"
                if estimate.firth
                else "maximum likelihood has no finite answer"
            )
            cautions.append(
                f"Separation by {names}: some outcomes are predicted perfectly, so {outcome}."
            )
        if not estimate.converged:
            unforced = estimate.separating.size and not estimate.firth
            advice = (
                "leave firth= unset" if unforced else "look for nearly collinear or extreme columns"
            )
            cautions.append(
                f"The fit did not converge, and its estimates are not usable; {advice}."
            )
        if (
            self.frame.family == "gaussian"
            and estimate.loss <= PERFECT_FIT * self.frame.regression.problem.null_loss
        ):
            cautions.append(
                "The fit is perfect, so standard errors and criteria reflect only rounding error."
            )
        return tuple(cautions)

    def link(self, store: Columns, gaps: Array) -> Array:
        """The linear predictor for rows coded as the training rows are."""
        regression, estimate = self.frame.regression, self.estimate
        problem = regression.on_rows(self.frame.encoding.encode(store, gaps))
        eta = linear_predictor(problem, estimate.columns, estimate.beta)
        return regression.y_center + regression.y_scale * eta

    def link_for_table(self, new: Any) -> Array:
        """NaN where a value that the model needs is missing, unless the fit imputed."""
        frame, formula = self.frame, self.frame.formula
        needed = np.zeros(len(formula.variables), bool)
        needed[[v for t in np.flatnonzero(self.terms).tolist() for v in formula.terms[t]]] = True
        header = Header(as_table(new))
        store, gaps = read_like_training(
            header, formula.variables, frame.levels, frame.encoding.seen, needed
        )
        link = self.link(store, gaps) if header.table.height else np.empty(0)
        for v in np.flatnonzero(gaps & needed & (not frame.imputes)).tolist():
            link[np.isnan(column_values(store, v + 1))] = np.nan
        return link
