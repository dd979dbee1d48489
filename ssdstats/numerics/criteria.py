"""Information criteria: what a model's fit is charged for its size."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ssdstats.arrays import Array
from ssdstats.numerics.basis import Basis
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


class DesignEffects(NamedTuple):
    """The factors on the terms' costs; see design_effects.py."""

    common: float = 1.0
    terms: Array | None = None  # each term's, if any is above the common one

    def of_terms(self, places: Array) -> DesignEffects:
        return self if self.terms is None else self._replace(terms=self.terms[places])

    @property
    def mean(self) -> float:
        return (
            float(self.terms.mean()) if self.terms is not None and self.terms.size else self.common
        )


@dataclass(frozen=True, eq=False)
class Criterion:
    """-2 log L, plus a cost for the model's columns and one for the search that found its terms.

    "auto" is BIC while the rows number at least the square of the candidate columns. Beyond
    that two charges grow with `gamma`: 2 log(candidate terms) a term, as in extended BIC
    (Chen and Chen 2008), and a small-sample term, since a model with nearly as many columns as
    rows loses its residual variance or separates the outcomes.

    Every cost is multiplied by its design effect.
    """

    regression: Regression
    name: str
    effects: DesignEffects = field(default_factory=DesignEffects)

    @classmethod
    def of(cls, regression: Regression, name: str | None, effects: DesignEffects) -> Criterion:
        """By default "auto", which goes by the name of BIC where it equals it."""
        criterion = cls(regression, name or AUTO, effects)
        is_bic = criterion.name == AUTO and not criterion.gamma
        return cls(regression, "bic", effects) if is_bic else criterion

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
        return max(0.0, 1 - math.log(self._rows) / (2 * math.log(self.candidate_columns)))

    @cached_property
    def _rows(self) -> float:
        """The simple random sample that would tell as much."""
        observations = self.regression.observations
        if not observations.has_design:
            return observations.n
        return max(observations.n / max(self.effects.mean, 1.0), 2.0)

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
        cost = self._per_parameter * columns
        if self.name == AUTO:
            chosen = np.maximum(columns - self.kept_columns, 0)
            information = np.maximum(self._rows - columns, 1) * self._row_information
            cost = cost + self.gamma * _SMALL_SAMPLE_WEIGHT * chosen * (chosen + 2) / information
        return self.effects.common * cost

    def search_cost(self, terms: Array | int) -> Array:
        """For choosing this many terms, kept ones aside."""
        terms = np.asarray(terms)
        pool = self.candidate_terms
        if self.name == "ebic":
            subsets = gammaln(pool + 1) - gammaln(terms + 1) - gammaln(pool - terms + 1)
            return 2 * self.effects.common * subsets
        # The number of subsets peaks at half the pool; this charge never levels off.
        gamma = self.gamma if self.name == AUTO else 0.0
        return 2 * self.effects.common * gamma * math.log(max(pool, 1)) * terms

    def surcharges(self, basis: Basis) -> Array:
        """What each of a basis's terms costs besides, for a design effect above the common one."""
        effects = self.effects
        if effects.terms is None or not self.candidate_terms:
            return np.zeros(basis.terms.size)
        usual = self.column_cost(self.kept_columns + 1) - self.column_cost(self.kept_columns)
        cost = usual * basis.widths + self.search_cost(1)
        return np.where(basis.keep, 0.0, (effects.terms[basis.terms] / effects.common - 1) * cost)

    def value(self, loss: Array | float, df: Array | float, terms: Array | int = 0) -> Array:
        """`df` counts the first column. A linear model's variance is counted too, as in R."""
        family = self.regression.family
        always = self._per_parameter * (1 - family.censored + family.least_squares)
        always *= self.effects.common
        fit = -2 * self.regression.log_likelihood(loss)
        return fit + always + self.column_cost(np.asarray(df) - 1) + self.search_cost(terms)

    @property
    def _per_parameter(self) -> float:
        if self.name == "aic":
            return 2.0
        return math.log(self.regression.family.sample_size(self.regression.observations))

    @cached_property
    def _row_information(self) -> float:
        """What a row is worth, a measurement being 1. Outcomes and small counts tell less."""
        regression = self.regression
        trials = regression.observations.total / regression.n
        return min(regression.null_variance * trials, 1.0)
