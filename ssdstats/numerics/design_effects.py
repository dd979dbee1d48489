"""Design effects: how many times more an idle term's score varies than the likelihood says.

A criterion multiplies each term's cost by that, as in the AIC of Takeuchi and of Lumley and Scott
(2015). The effects are measured in the residuals of a pilot model, which has to hold the strong
terms, since whatever it leaves out passes for extra variation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import add_products
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.criteria import Criterion, DesignEffects
from ssdstats.numerics.dispersion import estimate_dispersion, is_estimated, row_dispersions
from ssdstats.numerics.newton import maximize, maximize_among
from ssdstats.numerics.regression import (
    Evaluation,
    Regression,
    cross_products,
    evaluate,
    inverse_of,
    linear_predictor,
)
from ssdstats.numerics.scores import RowParts
from ssdstats.numerics.ties import among_largest

_MOST_PILOT_COLUMNS = 200
_ROWS_PER_PILOT_COLUMN = 3
_LEAST_RESIDUAL_DF = 5
_LOOK_AHEAD = 6  # terms, beyond twice the pilot's
_CHUNK_CELLS = 500_000
_NO_INFORMATION = 1e-9  # of the total weight
_LEAST_RETAINED = 0.01  # of a score's variance, once its column is fitted
_T_EXCESS = 4  # Where criteria cut, t squared on d df is about 1 + 4 / d times chi-square.
_PILOT_TOLERANCE = 1e-6
_REWEIGHTINGS = 4
_MEASURED: WeakKeyDictionary[Basis, DesignEffects] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class _Pilot:
    """The unpenalized fit of some of a basis's terms."""

    basis: Basis
    terms: Array
    start: Array | None = None  # coefficients, for all columns

    @cached_property
    def columns(self) -> Array:
        return self.basis.positions(self.terms)

    @cached_property
    def beta(self) -> Array:
        return maximize_among(self.basis.orthonormal, self.columns, _PILOT_TOLERANCE, self.start)

    @cached_property
    def fitted(self) -> Evaluation:
        return evaluate(self.basis.orthonormal, self.columns, self.beta[self.columns])

    @property
    def error_variance(self) -> float:
        return self.basis.regression.dispersion(self.fitted.loss, self.columns.size)

    @property
    def df(self) -> float:
        """For estimating a design effect. Terms that vary within clusters use up none of them."""
        blocks = self.basis.regression.observations.blocks.size
        return max(blocks - self.columns.size, blocks / 2)

    @cached_property
    def common(self) -> float:
        """The design effect if rows were independent."""
        regression = self.basis.regression
        observations = regression.observations
        fitted = self.fitted
        information = observations.weights * fitted.variance
        if observations.has_design:
            squares = observations.weights**2 / observations.frequency @ fitted.residual**2
            squares *= regression.n / regression.residual_df(self.columns.size)
            ratio = float(squares / information.sum() / self.error_variance)
            return max(ratio, 1.0 if observations.sampling_weight is None else _NO_INFORMATION)
        if not is_estimated(regression):
            return observations.dispersion or 1.0
        dispersion = estimate_dispersion(regression, fitted, self.columns.size).value
        if dispersion == 1:
            return dispersion
        by_row = row_dispersions(regression, fitted, self.columns.size)
        return max(dispersion, float(np.average(by_row, weights=information)))

    @cached_property
    def effects(self) -> Array:
        """Of each term. A rare column may show less than the common one by chance alone."""
        basis = self.basis
        if not basis.regression.observations.has_design:
            return np.full(basis.terms.size, self.common)
        return np.maximum(self._by_term(self._ratio), self.common)

    @property
    def imputation_effects(self) -> Array:
        """What each term's design effect gains from the differences between imputed copies."""
        return self._by_term(self._ratio_between_copies)

    def _by_term(self, ratio: Callable[[RowParts], Array]) -> Array:
        """The mean of a ratio over a term's columns, each given the pilot's other columns."""
        basis = self.basis
        problem = basis.orthonormal
        own = RowParts.of(problem, self.columns, self.fitted)
        weighted_roots = own.roots * problem.weights
        inverse = inverse_of(weighted_roots @ own.roots.T)
        every = np.arange(basis.columns.size)
        ratios = np.empty(every.size)
        chunks = min(every.size * problem.y.size // _CHUNK_CELLS + 1, every.size)
        for columns in np.array_split(every, chunks):
            scores, roots = RowParts.of(problem, columns, self.fitted)
            slopes = roots @ weighted_roots.T @ inverse
            ratios[columns] = ratio(
                RowParts(scores - slopes @ own.scores, roots - slopes @ own.roots)
            )
        variances = inverse.diagonal()[:, None]
        slopes = np.divide(inverse, variances, np.zeros_like(inverse), where=variances > 0)
        ratios[self.columns] = ratio(RowParts(slopes @ own.scores, slopes @ own.roots))
        return np.bincount(basis.owner[1:], ratios[1:]) / basis.widths

    def _ratio_between_copies(self, parts: RowParts) -> Array:
        observations = self.basis.regression.observations
        information = parts.roots**2 @ observations.weights
        information[information <= _NO_INFORMATION * observations.total] = np.inf
        between = np.sum(observations.between_copies(parts.scores) ** 2, axis=1)
        return between / (information * self.error_variance)

    def _ratio(self, parts: RowParts) -> Array:
        """Of a score's variance to its information, as if its column were fitted too."""
        observations = self.basis.regression.observations
        blocks = observations.blocks
        scores = blocks.sums(parts.scores)
        shares = blocks.sums(parts.roots**2)
        information = shares @ blocks.repeats
        usable = information > _NO_INFORMATION * observations.total
        information[~usable] = np.inf
        shares /= information[:, None]
        scores -= shares * (scores @ blocks.repeats)[:, None]
        retained = (
            np.maximum(1 - shares**2 @ blocks.repeats, _LEAST_RETAINED) * self.df / blocks.size
        )
        return scores**2 @ blocks.repeats / (retained * information * self.error_variance)

    @property
    def growth(self) -> int:
        """Half as many terms again, or all that are left."""
        chosen = int(np.count_nonzero(self.terms & ~self.basis.keep))
        return min(max(chosen // 2, 1), int(np.count_nonzero(~self.terms)))

    @property
    def link_residual(self) -> Array:
        """Of least squares on the link's scale, where large counts weigh no more than others."""
        regression, problem = self.basis.regression, self.basis.orthonormal
        link = regression.family.empirical_link(regression.observations)
        if problem.offset.size:
            link = link - problem.offset
        products = np.zeros(self.columns.size)
        add_products(problem, self.columns, 0, problem.weights * link, products)
        beta = inverse_of(cross_products(problem, self.columns)) @ products
        return link - linear_predictor(problem, self.columns, beta)

    def grown(self, residual: Array) -> _Pilot:
        """By the terms of the largest scores for their design effects. Ties go to the earlier."""
        basis = self.basis
        problem = basis.orthonormal
        score = np.zeros(self.beta.size)
        add_products(problem, np.arange(score.size), 0, problem.weights * residual, score)
        evidence = basis.sizes(score) ** 2 / (basis.widths * self.effects)
        evidence = np.where(self.terms, -1, evidence).astype(np.float32)
        leaders = np.flatnonzero(among_largest(evidence, self.growth))
        terms = self.terms.copy()
        terms[leaders[np.argsort(-evidence[leaders], kind="stable")[: self.growth]]] = True
        return _Pilot(basis, terms, self.beta)

    def beats(self, smaller: _Pilot) -> bool:
        """By a strict criterion, for a variance that is itself estimated."""
        basis = self.basis
        added = self.terms & ~smaller.terms
        effect = np.average(self.effects[added], weights=basis.widths[added])
        statistic = 2 * (smaller.fitted.loss - self.fitted.loss) / (effect * self.error_variance)
        evidence = self.df * math.log1p(max(statistic, 0.0) / self.df)
        return bool(evidence > _charge(basis) * basis.widths[added].sum())

    @property
    def criterion(self) -> float:
        """The same strict one, for models that are not nested."""
        return float(misfit(self.basis, self.fitted.loss)) + _charge(self.basis) * self.columns.size


def _charge(basis: Basis) -> float:
    return math.log(basis.regression.n) + 2 * math.log(basis.terms.size)


def _choose_pilot(basis: Basis) -> _Pilot:
    """The full model where it leaves residuals to spare, or else a forward search."""
    regression = basis.regression
    has_design = regression.observations.has_design
    if not (has_design or is_estimated(regression)):  # Imputation's effects need no good fit.
        return _Pilot(basis, basis.keep)
    size = basis.columns.size
    ample = regression.n - size >= max(size, _LEAST_RESIDUAL_DF)
    if ample and size <= _MOST_PILOT_COLUMNS and not has_design:
        return _Pilot(basis, np.ones(basis.terms.size, bool))
    best = _search_forward(basis, lambda pilot: pilot.fitted.residual)
    if has_design or best.common == 1 or not regression.family.large_values_dominate:
        return best
    # Many terms can fit a few huge counts. The real ones that are missed pass for extra variation.
    rival = _search_forward(basis, lambda pilot: pilot.link_residual)
    return rival if rival.criterion < best.criterion else best


def _search_forward(basis: Basis, residual_of: Callable[[_Pilot], Array]) -> _Pilot:
    regression = basis.regression
    has_design = regression.observations.has_design
    best = trial = _Pilot(basis, basis.keep)
    most_columns = best.columns.size + min(
        regression.n / _ROWS_PER_PILOT_COLUMN, _MOST_PILOT_COLUMNS
    )
    while (has_design or best.common > 1) and not trial.terms.all():
        if trial.terms.sum() + trial.growth > 2 * best.terms.sum() + _LOOK_AHEAD:
            break
        trial = trial.grown(residual_of(trial))
        if trial.columns.size > min(most_columns, regression.n - 1):
            break
        if trial.beats(best):
            best = trial
    return best


def design_effects(basis: Basis) -> DesignEffects:
    observations = basis.regression.observations
    if not (
        basis.terms.size and (not observations.has_likelihood or is_estimated(basis.regression))
    ):
        return DesignEffects(observations.dispersion or 1.0)
    if basis not in _MEASURED:  # Several selectors may work on one basis.
        pilot = _choose_pilot(basis)
        terms = None
        if not observations.has_likelihood:
            effects = pilot.effects
            if observations.copy is not None:
                effects = effects + pilot.imputation_effects * (1 + _T_EXCESS / observations.copies)
            terms = np.maximum(basis.for_all_terms(effects), pilot.common)
        _MEASURED[basis] = DesignEffects(pilot.common, terms)
    return _MEASURED[basis]


def dispersion_given(basis: Basis, terms: Array) -> float:
    """The extra variation that these terms leave."""
    return _Pilot(basis, terms).common


def criterion_for(basis: Basis, name: str | None = None) -> Criterion:
    """For choosing among its terms."""
    return Criterion.of(basis.regression, name, design_effects(basis))


def misfit(basis: Basis, loss: Array | float) -> Array:
    """-2 log likelihood, on the scale of chi-square. Each model has its own dispersion.

    Terms that are left out pass for extra variation, which would then keep them out.
    """
    regression = basis.regression
    if is_estimated(regression):
        ratio = regression.deviance(loss) / regression.n
        return regression.n * np.where(ratio > 1, 1 + np.log(np.maximum(ratio, 1)), ratio)
    return -2 * regression.log_likelihood(loss) / design_effects(basis).mean


def missing_information(basis: Basis) -> Array:
    """For each of the regression's terms, the share of its score's variance due to imputation."""
    pilot = _choose_pilot(basis)
    between = pilot.imputation_effects
    return basis.for_all_terms(between / (between + pilot.effects))


def balanced_fit(regression: Regression, columns: Array) -> tuple[Evaluation, Array]:
    """A fit of these columns that weighs every row by its inverse dispersion, and those.

    Unweighted, the largest counts would decide that fit, though they tell no more than middling
    ones. Such weights follow the fitted means alone, so they bias no estimate.
    """
    problem = regression.problem
    dispersions = np.ones(problem.y.size)
    for _ in range(_REWEIGHTINGS):
        weighted = problem._replace(weights=problem.weights / dispersions, null_loss=math.inf)
        fitted = evaluate(problem, columns, maximize(weighted, columns).beta)
        dispersions = row_dispersions(regression, fitted, columns.size)
    return fitted, dispersions
