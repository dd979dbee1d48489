"""Information criteria: what a model's fit is charged for its size."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ssdstats.arrays import Array
from ssdstats.lazy import cached_property
from ssdstats.numerics.regression import Regression

AUTO = "auto"
CRITERIA = (AUTO, "aic", "bic", "ebic")
CRITERION_NAMES = {AUTO: "adaptive BIC", "aic": "AIC", "bic": "BIC", "ebic": "extended BIC"}

# Four times AICc's weight. AICc corrects a model named in advance, and the best of many
# overfits far more.
_SMALL_SAMPLE_WEIGHT = 8.0
_LEAST_EFFECT_VARIANCE = 4.0  # An active effect is expected to be twice the error's SD, or more.


def evidence_cost(unexplained: Array, columns: Array, residual_df: float) -> Array:
    """-2 log of a linear model's Bayes factor against a smaller one, under Zellner's g-prior.

    It adds `columns` to a model with `residual_df`, and leaves the share `unexplained` of its
    residual squares. g is fitted to each model (Hansen and Yu 2001), so beside large effects an
    idle column costs much, while several real ones that only tell together cost little.
    """
    left_df = np.maximum(residual_df - columns, 0)
    f_ratio = (1 - unexplained) / np.maximum(columns, 1) * left_df / unexplained
    g = np.maximum(f_ratio - 1, _LEAST_EFFECT_VARIANCE * (residual_df + 1))
    return residual_df * np.log1p(g * unexplained) - left_df * np.log1p(g)


@dataclass(frozen=True, eq=False)
class Criterion:
    """-2 log L, plus a cost for the model's columns and one for the search that found its terms.

    "auto" is BIC while the rows number at least the square of the candidate columns. Beyond
    that two charges grow with `gamma`: 2 log(candidate terms) a term, as in extended BIC
    (Chen and Chen 2008), and a small-sample term, since a model with nearly as many columns as
    rows loses its residual variance or separates the outcomes.
    """

    regression: Regression
    name: str

    @classmethod
    def of(cls, regression: Regression, name: str | None) -> "Criterion":
        """By default "auto", which goes by the name of BIC where it equals it."""
        criterion = cls(regression, name or AUTO)
        is_bic = criterion.name == AUTO and not criterion.gamma
        return cls(regression, "bic") if is_bic else criterion

    @property
    def label(self) -> str:
        return CRITERION_NAMES[self.name]

    @property
    def heading(self) -> str:
        """Short enough for a table's column."""
        return "Criterion" if self.name == AUTO else self.name.upper()

    @cached_property
    def kept_columns(self) -> int:
        return self.regression.columns_of(self.regression.keep).size - 1

    @property
    def candidate_columns(self) -> int:
        return self.regression.varying.size - 1 - self.kept_columns

    @cached_property
    def candidate_terms(self) -> int:
        regression = self.regression
        return int(np.count_nonzero(regression.terms_of(regression.varying) & ~regression.keep))

    @cached_property
    def gamma(self) -> float:
        """How crowded the search is: 0 with ample rows, a half with as many columns as rows."""
        if self.candidate_columns < 2:
            return 0.0
        rows = self.regression.n
        return max(0.0, 1 - math.log(rows) / (2 * math.log(self.candidate_columns)))

    def column_cap(self, least_share: float) -> int:
        """The most columns for a model, kept ones included.

        With ample rows there is room for all. The room shrinks to half the rows when the
        columns are as many, and then to `least_share` of them.
        """
        rows = self.regression.n - self.kept_columns
        share = max(least_share, rows / max(rows + self.candidate_columns, 1))
        return self.kept_columns + max(int(share * rows), 1)

    def column_cost(self, columns: Array | int) -> Array:
        """For this many columns besides the intercept. Each costs no less than the one before."""
        columns = np.asarray(columns)
        rows = self.regression.n
        cost = self._per_parameter * columns
        if self.name != AUTO:
            return cost
        chosen = np.maximum(columns - self.kept_columns, 0)
        information = np.maximum(rows - columns, 1) * self._row_information
        return cost + self.gamma * _SMALL_SAMPLE_WEIGHT * chosen * (chosen + 2) / information

    def search_cost(self, terms: Array | int) -> Array:
        """For choosing this many terms, kept ones aside."""
        terms = np.asarray(terms)
        pool = self.candidate_terms
        if self.name == "ebic":
            return 2 * (gammaln(pool + 1) - gammaln(terms + 1) - gammaln(pool - terms + 1))
        # The number of subsets peaks at half the pool; this charge never levels off.
        gamma = self.gamma if self.name == AUTO else 0.0
        return 2 * gamma * math.log(max(pool, 1)) * terms

    def value(self, loss: Array | float, df: Array | int, terms: Array | int = 0) -> Array:
        """`df` counts the intercept. A linear model's variance is counted too, as in R."""
        always = self._per_parameter * (1 + self.regression.family.least_squares)
        fit = -2 * self.regression.log_likelihood(loss)
        return fit + always + self.column_cost(np.asarray(df) - 1) + self.search_cost(terms)

    @property
    def _per_parameter(self) -> float:
        return 2.0 if self.name == "aic" else math.log(self.regression.n)

    @cached_property
    def _row_information(self) -> float:
        """What a row is worth, a measurement being 1. Outcomes and small counts tell less."""
        regression = self.regression
        trials = regression.observations.total / regression.n
        return min(regression.null_variance * trials, 1.0)
