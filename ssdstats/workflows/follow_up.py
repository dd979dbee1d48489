"""The next runs of an experiment: those on which the likely models disagree the most."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs.constraint import Constraint, neighbours
from ssdstats.designs.sheet import block_column, next_block, next_runs, run_column
from ssdstats.errors import SsdError, SsdWarning, check_count
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.bayes_screen import BayesScreenResult
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.rows.cells import take
from ssdstats.workflows.candidate_runs import CandidateRuns, Forecast

MOST_RUNS = 200
_MOST_FACTORS = 500
_STARTS = 3
_LEAST_GAIN = 1e-3  # as a share, for a change of level to be made


def _disagreement(candidates: Forecast, batch: Forecast) -> Array:
    """The posterior variance of each mean that the batch's outcomes would leave.

    They are allowed for by the best linear prediction. For a measurement, choosing by this is the
    Bayesian D criterion; for a yes or no, it is the expected fall in Gini's impurity.
    """
    shared = candidates.deviations @ batch.deviations.T
    outcomes = batch.deviations @ batch.deviations.T + np.diag(batch.noise)
    explained = np.sum(np.linalg.solve(outcomes, shared.T).T * shared, axis=1)
    return np.sum(candidates.deviations**2, axis=1) - explained


@dataclass(frozen=True, eq=False)
class _Exchange:
    """Coordinate exchange, among the runs that are allowed."""

    candidates: CandidateRuns
    constraint: Constraint | None
    rng: np.random.Generator

    def _random_runs(self, count: int) -> Array:
        runs = self.rng.integers(self.candidates.counts, size=(count, self.candidates.counts.size))
        if self.constraint:
            runs[:, self.constraint.factors] = self.rng.choice(self.constraint.allowed, count)
        return runs

    def _improved(self, run: Array, batch: Forecast) -> tuple[float, Array]:
        while True:
            runs = neighbours(run, self.candidates.counts)
            if self.constraint:
                runs = np.vstack(
                    [run, runs[1:][self.constraint.allows(runs[1:, self.constraint.factors])]]
                )
            values = _disagreement(self.candidates.forecast(runs), batch)
            # A new block's share is common to all, so a gain is judged against their range.
            if not values.max() - values[0] > _LEAST_GAIN * np.ptp(values):
                return values[0], run
            run = runs[values.argmax()]

    def batch(self, size: int, run: Run) -> Array:
        """Each run is chosen given the earlier ones, and then once more given all the others."""
        runs = self._random_runs(size)
        deviations, noise = self.candidates.forecast(runs)
        with run.bar("Choosing runs", 2 * size) as advance:
            for turn in range(2 * size):
                place = turn % size
                others = np.arange(size) < place if turn < size else np.arange(size) != place
                batch = Forecast(deviations[others], noise[others])
                starts = self._random_runs(_STARTS) if turn < size else runs[[place]]
                ends = (self._improved(start, batch) for start in starts)
                runs[place] = max(ends, key=lambda end: end[0])[1]
                deviations[[place]], noise[[place]] = self.candidates.forecast(runs[[place]])
                advance(1)
        return runs


def _bookkeeping(frame: ModelFrame, runs: int) -> dict[str, pl.Series]:
    """The next run numbers and a new block, if the table has such columns."""
    table = frame.data
    columns = {}
    if (name := run_column(table)) is not None:
        columns[name] = next_runs(table.get_column(name), runs)
    if (name := block_column(table)) is not None:
        columns[name] = next_block(table.get_column(name), runs)
    return columns


def _block_cautions(frame: ModelFrame, block: str, runs: int) -> list[str]:
    cautions = []
    if runs == 1:
        cautions.append("One run in a block of its own tells nothing about the factors. Add more.")
    variables = frame.formula.variables
    if block in variables and variables.index(block) not in frame.levels:
        cautions.append(
            f"{block} holds numbers, so it was fitted as a trend. To give the new block an effect "
            f"of its own, write factor({block})."
        )
    return cautions


@public
def follow_up(
    result: BayesScreenResult,
    runs: int = 4,
    *,
    forbid: pl.Expr | None = None,
    seed: Seed = 0,
    progress: bool = True,
) -> pl.DataFrame:
    """The next runs that will best tell the likely models apart, as a run sheet.

    The frame has the factors' columns, at levels that they have had, in random order. If the table
    had `run` or `block`, the sheet has the next run numbers and a new block. Add the response,
    append the sheet to the data and screen again. Small batches learn fastest.

    Args:
        result: From `bayes_screen`.
        runs: How many, at most 200.
        forbid: As in `make_design`. The table does not remember it, so pass it again.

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
    columns = _bookkeeping(frame, runs)
    block = block_column(frame.data)
    fitted_block = block if block in frame.formula.columns else None
    candidates = CandidateRuns(result, tuple(columns), in_new_block=fitted_block is not None)
    check_count("For follow_up, the number of factors", len(candidates.factors), 1, _MOST_FACTORS)
    constraint = None if forbid is None else Constraint(forbid, candidates.levels)
    cautions = list(constraint.cautions if constraint else ())
    cautions += _block_cautions(frame, fitted_block, runs) if fitted_block else []

    codes = run.rng.permutation(_Exchange(candidates, constraint, run.rng).batch(runs, run))
    if constraint:
        constraint.check(codes)
    columns |= {own.name: own for own in map(take, candidates.levels, codes.T, strict=False)}
    for caution in cautions:
        warnings.warn(caution, SsdWarning, stacklevel=3)
    return pl.DataFrame([columns[name] for name in frame.data.columns if name in columns])
