"""The next runs of an experiment, chosen for what they would tell about the active terms."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_count
from ssdstats.frame.formula import columns_of, label_of
from ssdstats.lazy import cached_property
from ssdstats.methods.bayes_screen import BayesScreenResult
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.regression import columns_only, dense
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.rows.cells import take

MOST_RUNS = 200
_MOST_FACTORS = 500
_MOST_LEVELS = 10
_STARTS = 3
_LEAST_NOISE = 1e-9


@dataclass(frozen=True, eq=False)
class _Candidates:
    """A candidate run takes each factor's value from some row of the data: it is those rows."""

    result: BayesScreenResult

    @cached_property
    def factors(self) -> dict[str, list[int]]:
        """Each column that the experimenter sets, and the variables that it determines."""
        factors: dict[str, list[int]] = {}
        for v, variable in enumerate(self.result.frame.formula.variables):
            if len(columns_of(variable)) > 1:
                raise SsdError(
                    f"follow_up cannot set {label_of(variable)}; write an interaction with ':'."
                )
            factors.setdefault(columns_of(variable)[0], []).append(v)
        return factors

    @cached_property
    def _values(self) -> Array:
        frame = self.result.frame
        return np.array([frame.values(v) for v in range(len(frame.formula.variables))])

    @cached_property
    def choices(self) -> list[Array]:
        """For each factor, a row for each level that it has had; a few, if it is continuous."""
        choices = []
        for variables in self.factors.values():
            values = self._values[variables[0]]
            distinct, rows = np.unique(values, return_index=True)
            rows = rows[~np.isnan(distinct)]
            if rows.size > _MOST_LEVELS and variables[0] not in self.result.frame.levels:
                rows = rows[np.linspace(0, rows.size - 1, 5).round().astype(int)]
            choices.append(rows)
        return choices

    @cached_property
    def _changes(self) -> tuple[Array, Array]:
        factor = np.repeat(np.arange(len(self.choices)), list(map(len, self.choices)))
        return factor, np.concatenate(self.choices)

    def neighbours(self, run: Array) -> Array:
        """The run itself, then every run that differs from it in one factor."""
        factor, row = self._changes
        differs = run[factor] != row
        runs = np.tile(run, (1 + differs.sum(), 1))
        runs[np.arange(1, len(runs)), factor[differs]] = row[differs]
        return runs

    @cached_property
    def _factor_of(self) -> Array:
        place = {v: k for k, variables in enumerate(self.factors.values()) for v in variables}
        return np.array([place[v] for v in range(len(place))])

    @cached_property
    def _draws(self) -> Array:
        return self.result.frame.basis.unwhiten(self.result.posterior.draws[:, :-1])

    def means(self, runs: Array) -> Array:
        """The mean response of each run under each posterior draw, (runs, draws)."""
        frame = self.result.frame
        values = np.take_along_axis(self._values, runs.T[self._factor_of], axis=1)
        store, gaps = store_blocks([np.ones((1, len(runs))), values], 1 + len(values), len(runs))
        training = frame.regression.problem
        problem = columns_only(frame.spec.encode(store, gaps[1:]), training.center, training.scale)
        return frame.family.mean(dense(problem, frame.basis.columns).T @ self._draws.T)

    def noise(self, means: Array) -> Array:
        """The variance of each run's outcome about its mean, if it has the usual trials."""
        frame = self.result.frame
        sigma = self.result.posterior.draws[:, -1]
        trials = frame.observations.total / frame.n
        return np.mean(frame.family.variance(means) * sigma**2, axis=1) / trials + _LEAST_NOISE

    @cached_property
    def _indicators(self) -> Array:
        active = self.result.frame.basis.nonzero(self._draws)
        return active - active.mean(axis=0)

    def gains(self, candidates: Array, batch: Array) -> Array:
        """How much each candidate's outcome would add to the batch's, in explaining what is active.

        This is the fall in the summed variance of the terms' indicators, under the best linear
        prediction from the outcomes. Both arguments are `means`.
        """
        draws = candidates.shape[1]
        own, others = (means - means.mean(axis=1, keepdims=True) for means in (candidates, batch))
        shared = own @ others.T / draws
        weights = np.linalg.solve(
            others @ others.T / draws + np.diag(self.noise(batch)), shared.T
        ).T
        variance = (
            np.mean(own**2, axis=1) + self.noise(candidates) - np.sum(weights * shared, axis=1)
        )
        covariance = (own - weights @ others) @ self._indicators / draws
        return np.sum(covariance**2, axis=1) / variance

    def improve(self, run: Array, batch: Array) -> tuple[float, Array]:
        while True:
            runs = self.neighbours(run)
            gains = self.gains(self.means(runs), batch)
            if not gains.max() > gains[0] * (1 + 1e-3):
                return gains[0], run
            run = runs[gains.argmax()]


@public
def follow_up(
    result: BayesScreenResult, runs: int = 4, *, seed: Seed = 0, progress: bool = True
) -> pl.DataFrame:
    """The next runs that will tell the most about which terms are active, as a run sheet.

    The frame has the factors' columns, at levels that they have had, in random order. Add the
    response, append it to the data and screen again. Small batches learn fastest.

    Args:
        result: From `bayes_screen`.
        runs: How many, at most 200.

    >>> data = ssd.load_design("cyclic_12x22").data.with_columns(y=pl.col("x1") > 0)
    >>> ssd.follow_up(ssd.bayes_screen("y ~ .", data, seed=1), runs=4).shape
    (4, 22)
    """
    if not isinstance(result, BayesScreenResult):
        raise SsdError(
            "follow_up needs the result of bayes_screen, whose posterior guides the runs."
        )
    check_count("runs", runs, 1, MOST_RUNS)
    run = Run(seed, progress=progress)
    frame = result.frame
    candidates = _Candidates(result)
    check_count("For follow_up, the number of factors", len(candidates.factors), 1, _MOST_FACTORS)
    batch = np.empty((0, len(result.posterior.draws)))
    chosen = []
    with run.bar("Choosing runs", runs) as advance:
        for _ in range(runs):
            starts = np.column_stack([run.rng.choice(rows, _STARTS) for rows in candidates.choices])
            chosen.append(
                max(
                    (candidates.improve(start, batch) for start in starts), key=lambda pair: pair[0]
                )[1]
            )
            batch = np.vstack([batch, candidates.means(chosen[-1][None])])
            advance(1)
    rows = dict(zip(candidates.factors, frame.rows[run.rng.permutation(chosen)].T, strict=True))
    return pl.DataFrame(
        [take(column, rows[column.name]) for column in frame.data if column.name in rows]
    )
