"""The regressions from which imputations are drawn. Predictors come as (columns, rows)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dtrtrs
from scipy.special import expit

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import evaluate, information, inverse_of

PRIOR_PRECISION = 0.25  # of a coefficient, for an indicator or for two standard deviations
_FIRST_NEWTON_STEPS = 5
_MOST_SPREAD = 1.0  # of the errors: twice the variable's own
_HALVINGS = 10
_STANDS_OUT, _LEAST_PRIOR_SPREAD = 3.0, 0.5  # standard errors


class Posterior(NamedTuple):
    mean: Array
    factor: Array  # upper Cholesky factor of the precision

    @classmethod
    def of(cls, x: Array, weights: Array, target: Array) -> Posterior:
        """`target` is each row's working response times its weight."""
        return cls.solving((x * weights) @ x.T, x @ target)

    @classmethod
    def solving(
        cls, precision: Array, score_at_zero: Array, prior: Array | float = PRIOR_PRECISION
    ) -> Posterior:
        precision.flat[:: len(precision) + 1] += prior
        factor, mean, _ = dposv(precision, score_at_zero)
        return cls(mean, factor)

    def draw(self, rng: np.random.Generator, spread: float = 1.0) -> Array:
        return self.mean + spread * dtrtrs(self.factor, rng.standard_normal(self.mean.size))[0]


@dataclass(eq=False)
class Linear:
    y: Array
    weights: Array
    posterior: Posterior = field(init=False)
    residual: Array = field(init=False)

    def fit(self, x: Array) -> None:
        self.posterior = Posterior.of(x, self.weights, self.weights * self.y)
        self.residual = self.y - self.posterior.mean @ x

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        up_to = self.weights.cumsum()
        squares = self.weights @ self.residual**2 + 1e-300
        spread = min(np.sqrt(squares / rng.chisquare(max(up_to[-1] - len(x), 1))), _MOST_SPREAD)
        donors = np.searchsorted(up_to, rng.random(x.shape[1]) * up_to[-1])
        errors = self.residual[donors] * (spread / np.sqrt(squares / up_to[-1]))
        return (self.posterior.draw(rng, spread) @ x + errors)[None]


@dataclass(eq=False)
class Levels:
    """The first level or a later one; if later, the second or a later one; and so on."""

    codes: Array
    weights: Array
    posteriors: dict[int, Posterior] = field(default_factory=dict)

    def fit(self, x: Array) -> None:
        codes, weights = self.codes, self.weights
        for level in range(codes.max()):
            later = codes > level
            known = self.posteriors.get(level)
            # The predictors hardly change between sweeps, so one step keeps up with them.
            link = np.zeros(codes.size)
            if known is not None and known.mean.size == len(x):
                link = known.mean @ x
            for _ in range(1 if link.any() else _FIRST_NEWTON_STEPS):
                chance = expit(link)
                variance = weights * chance * (1 - chance)
                known = Posterior.of(x, variance, variance * link + weights * (later - chance))
                link = known.mean @ x
                self.posteriors[level] = known
            if codes.max() > level + 1:
                x, codes, weights = x[:, later], codes[later], weights[later]

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        codes = np.zeros(x.shape[1], np.int64)
        for level, posterior in self.posteriors.items():
            codes += (codes == level) & (rng.random(codes.size) < expit(posterior.draw(rng) @ x))
        return codes == np.arange(1, len(self.posteriors) + 1)[:, None]


@dataclass(eq=False)
class Hazards:
    """Cox's model of the outcome, on columns whose values change between calls."""

    problem: Problem
    beta: Array
    prior: Array | float = PRIOR_PRECISION

    def learn_prior(self) -> None:
        """The coefficients that do not stand out share a prior, as wide as their spread shows.

        Draws that agree with the noise in many idle coefficients would weaken the real ones.
        """
        columns = np.arange(self.beta.size)
        risk = evaluate(self.problem, columns, self.beta).variance
        hessian = information(self.problem, columns, risk)
        variances = inverse_of(hessian + PRIOR_PRECISION * np.eye(columns.size)).diagonal()
        squares = self.beta**2 / variances
        is_faint = (squares < _STANDS_OUT**2) & (columns > 0)
        if is_faint.any():
            spread = max(squares[is_faint].mean() - 1, _LEAST_PRIOR_SPREAD**2)
            self.prior = PRIOR_PRECISION + is_faint / (spread * variances)

    def draw(self, rng: np.random.Generator, steps: int) -> tuple[Array, Array]:
        """Coefficients, and each row's expected events under them."""
        problem = self.problem
        columns = np.arange(self.beta.size)

        def objective(beta: Array) -> float:
            return evaluate(problem, columns, beta).loss + float(self.prior * beta @ beta) / 2

        for _ in range(steps):
            _, score, _, risk = evaluate(problem, columns, self.beta)
            hessian = information(problem, columns, risk)
            posterior = Posterior.solving(hessian, score + hessian @ self.beta, self.prior)
            before = objective(self.beta)
            trials = (self.beta + (posterior.mean - self.beta) / 2**k for k in range(_HALVINGS))
            self.beta = next((own for own in trials if objective(own) <= before), self.beta)
        drawn = posterior._replace(mean=self.beta).draw(rng)
        return drawn, problem.y - evaluate(problem, columns, drawn).residual
