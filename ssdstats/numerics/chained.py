"""Multiple imputation by chained equations (van Buuren 2007), on arrays.

Each variable with gaps is regressed on the outcome and on the other variables, in the rows that
have it. Coefficients are drawn from their approximate posterior, and then values for the gaps: a
number's prediction plus a resampled residual, or a factor's level by a series of logistic models.
One chain runs on, and after its warm-up every sweep over the variables gives a copy.

No such regression agrees with Cox's model where effects are strong. There each copy is refined by
drawing from the other covariates' prediction times Cox's own likelihood (Bartlett et al. 2015).
"""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.conditionals import Hazards, Levels, Linear
from ssdstats.numerics.regression import with_columns, with_values

_WARM_UP = 4  # sweeps
_MOST_PREDICTORS = 25  # besides the outcome's
_ROWS_PER_PREDICTOR = 5
_RELATED = 2.0  # standard errors of a correlation, where predictors must be picked
_REFITTED_FROM = 0.05  # A variable that lacks a smaller share keeps its posterior after warm-up.
_STRONG = 0.3  # a log hazard ratio, for one standard deviation
_REFINEMENTS = 8  # of each copy
_CANDIDATES = 20  # values that a gap chooses among, in each
_LARGEST_SHIFT = 50.0  # in a log hazard
_FIRST_STEPS, _LATER_STEPS = 8, 1  # of Newton's method, for Cox's model
_HELPFUL = 0.1  # the share of a variable's gaps in which a later one must be present to predict it


class Variable(NamedTuple):
    values: Array  # NaN where missing
    is_factor: bool


class _Coded:
    """A variable as predictors: indicators of all but its commonest level, or a scaled number."""

    def __init__(self, variable: Variable, weights: Array) -> None:
        values = variable.values
        self.missing = np.isnan(values)
        known = values[~self.missing]
        self.weights = weights[~self.missing]
        self.levels: Array | None = None
        if variable.is_factor or ((known == known.min()) | (known == known.max())).all():
            levels, codes = np.unique(known, return_inverse=True)
            order = np.argsort(-np.bincount(codes, self.weights), kind="stable")
            self.levels = levels[order]
            self.known = 1.0 * (np.argsort(order)[codes] == np.arange(1, levels.size)[:, None])
        else:
            self.centre = known[0] + np.average(known - known[0], weights=self.weights)
            self.unit = 2 * np.sqrt(np.average((known - self.centre) ** 2, weights=self.weights))
            self.known = (known[None] - self.centre) / self.unit
        self.means = self.known @ self.weights[:, None] / self.weights.sum()

    @property
    def columns(self) -> Array:
        """Centred, with zeros in the gaps."""
        columns = np.zeros((len(self.known), self.missing.size))
        columns[:, ~self.missing] = self.known - self.means
        return columns

    def model(self, values: Array, weights: Array) -> Linear | Levels:
        """For values coded as `known` is."""
        return (
            Linear(values[0], weights)
            if self.levels is None
            else Levels(self._codes(values), weights)
        )

    def _codes(self, indicators: Array) -> Array:
        return np.arange(1, len(indicators) + 1) @ indicators.round().astype(np.int64)

    def values(self, drawn: Array) -> Array:
        if self.levels is None:
            return self.centre + self.unit * drawn[0]
        return self.levels[self._codes(drawn)]


class _Chain:
    """The current values of all columns: the intercept, the outcome's, and the variables'."""

    def __init__(self, variables: list[Variable], outcome: list[Array], weights: Array) -> None:
        features = [_Coded(Variable(own, False), weights).columns for own in outcome]
        self.coded = [_Coded(variable, weights) for variable in variables]
        self.fixed = 1 + sum(map(len, features))
        widths = [len(own.known) for own in self.coded]
        self.starts = self.fixed + np.append(0, np.cumsum(widths))
        self.owner = np.repeat(np.arange(len(widths)), widths)
        self.x = np.vstack([np.ones(weights.size), *features, *(own.columns for own in self.coded)])
        self.weights = weights
        self.missing = np.array([own.missing for own in self.coded])
        self.lost = self.missing @ weights / weights.sum()
        self.order = np.argsort(self.lost, kind="stable")
        self.place = np.argsort(self.order)
        self.lengths = np.sqrt(self.x**2 @ weights) + 1e-300
        self.with_outcome = self._correlations(self.x[1 : self.fixed])

    def _correlations(self, columns: Array) -> Array:
        """For each of the variables' columns, its largest with any of these."""
        weighted = columns * self.weights
        weighted /= np.sqrt(np.sum(weighted * columns, axis=1, keepdims=True)) + 1e-300
        products = np.abs(weighted @ self.x[self.fixed :].T).max(axis=0, initial=0)
        return products / self.lengths[self.fixed :]

    def span(self, v: int) -> slice:
        return slice(self.starts[v], self.starts[v + 1])

    def predictors(self, v: int) -> tuple[Array, Array]:
        """The columns for the first sweep, when later variables are still empty, and for the rest.

        A later variable that has the same gaps could only hold the chain back.
        """
        gaps = np.flatnonzero(self.missing[v])
        present = ~self.missing[:, gaps] @ self.weights[gaps] / self.weights[gaps].sum()
        earlier = self.place < self.place[v]
        usable = np.flatnonzero((earlier | (present >= _HELPFUL))[self.owner])
        total = self.weights.sum()
        room = min(_MOST_PREDICTORS, round(total * (1 - self.lost[v])) // _ROWS_PER_PREDICTOR)
        if usable.size > room:
            own = np.vstack([self.x[self.span(v)], self.missing[v] - self.lost[v]])
            relevance = np.maximum(self._correlations(own), self.with_outcome)[usable]
            best = np.argsort(-relevance.astype(np.float32), kind="stable")[:room]
            usable = np.sort(usable[best[relevance[best] * np.sqrt(total) > _RELATED]])
        always = np.arange(self.fixed)
        first = usable[earlier[self.owner[usable]]]
        return np.append(always, self.fixed + first), np.append(always, self.fixed + usable)


class _Refiner:
    """Makes the draws of strong predictors agree with Cox's model."""

    def __init__(self, chain: _Chain, outcome: Problem, rng: np.random.Generator) -> None:
        self.chain = chain
        self.rng = rng
        room = min(_MOST_PREDICTORS, int(outcome.weights @ outcome.y) // _ROWS_PER_PREDICTOR)
        best = np.argsort(-chain.with_outcome.astype(np.float32), kind="stable")[:room]
        self.columns = np.append(0, chain.fixed + np.sort(best))
        problem = with_columns(with_values(outcome, chain.x), self.columns)
        self.hazards = Hazards(problem, np.zeros(self.columns.size))
        self.hazards.draw(rng, _FIRST_STEPS)
        self.hazards.learn_prior()
        effects = np.abs(self.hazards.beta) * np.sqrt(
            chain.x[self.columns] ** 2 @ chain.weights / chain.weights.sum()
        )
        strong = np.unique(chain.owner[self.columns[effects > _STRONG] - chain.fixed])
        self.variables = [v for v in strong.tolist() if chain.lost[v]]

    def refine(self, predictors: dict[int, tuple[Array, Array]]) -> None:
        chain = self.chain
        beta = np.zeros(len(chain.x))
        for _ in range(_REFINEMENTS if self.variables else 0):
            beta[self.columns], expected = self.hazards.draw(self.rng, _LATER_STEPS)
            for v in self.variables:
                columns = predictors[v][1]
                self._redraw(v, np.append(0, columns[chain.fixed :]), beta[chain.span(v)], expected)

    def _redraw(self, v: int, covariates: Array, beta: Array, expected: Array) -> None:
        """Each gap chooses by likelihood, among its present value and some from the covariates."""
        chain = self.chain
        coded = self.chain.coded[v]
        gaps = np.flatnonzero(coded.missing)
        present = chain.x[chain.span(v)] + coded.means
        model = coded.model(present, chain.weights)
        model.fit(chain.x[covariates])
        drawn = model.draw(np.tile(chain.x[covariates[:, None], gaps], _CANDIDATES), self.rng)
        candidates = np.hstack([present[:, gaps], drawn]).reshape(len(present), -1, gaps.size)
        shift = np.tensordot(beta, candidates - candidates[:, :1], 1)
        ratio = np.exp(np.minimum(shift, _LARGEST_SHIFT))
        log_likelihood = self.hazards.problem.y[gaps] * shift - expected[gaps] * ratio
        chosen = (
            np.argmax(log_likelihood + self.rng.gumbel(size=shift.shape), axis=0),
            np.arange(gaps.size),
        )
        chain.x[chain.span(v), gaps] = candidates[:, *chosen] - coded.means
        expected[gaps] *= ratio[chosen]


class Outcome(NamedTuple):
    features: list[Array]  # that predict the gaps
    weights: Array  # frequencies
    hazards: Problem | None  # the response of Cox's model, if that is the family


def impute(
    variables: list[Variable], outcome: Outcome, copies: int, rng: np.random.Generator
) -> dict[int, Array]:
    """For each variable with gaps, values for them, (copies, gaps). Each has some known value."""
    chain = _Chain(variables, outcome.features, outcome.weights)
    gappy = {v: chain.coded[v] for v in chain.order.tolist() if chain.lost[v]}
    predictors = {v: chain.predictors(v) for v in gappy}
    models = {v: coded.model(coded.known, coded.weights) for v, coded in gappy.items()}
    gaps = {v: np.flatnonzero(coded.missing) for v, coded in gappy.items()}
    draws = {v: np.empty((copies, gaps[v].size)) for v in gappy}
    refiner: _Refiner | None = None
    for sweep in range(-_WARM_UP, copies):
        for v, coded in gappy.items():
            if refiner and v in refiner.variables:  # A fresh draw would undo its progress.
                continue
            columns = predictors[v][sweep > -_WARM_UP]
            if sweep < 0 or chain.lost[v] >= _REFITTED_FROM:
                models[v].fit(chain.x[columns].compress(~coded.missing, axis=1))
            drawn = models[v].draw(chain.x[columns[:, None], gaps[v]], rng)
            chain.x[chain.span(v), gaps[v]] = drawn - coded.means
        if sweep < 0:
            continue
        if outcome.hazards is not None:
            refiner = refiner or _Refiner(chain, outcome.hazards, rng)
            refiner.refine(predictors)
        for v, coded in gappy.items():
            draws[v][sweep] = coded.values(chain.x[chain.span(v), gaps[v]] + coded.means)
    return draws
