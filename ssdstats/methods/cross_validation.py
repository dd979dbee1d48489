"""Cross-validation of penalized paths."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.passes import row_scratch
from ssdstats.methods.tuning import Path, trace_path
from ssdstats.numerics.filling import fill_covariance, filled
from ssdstats.numerics.regression import loss_at
from ssdstats.parallel import Run
from ssdstats.rows.units import Fold, make_folds

MOST_FOLDS = 1000


def _losses(path: Path, rows: ModelFrame) -> Array:
    """Of each of the path's solutions on other rows, whose gaps are filled without the response."""
    training = path.frame
    regression = training.regression
    problem = regression.on_rows(training.spec.encode(rows.store, rows.gaps), rows.observations)
    columns = training.basis.columns
    path_beta = training.basis.unwhiten(path.trace.beta)
    if rows.has_gaps:
        used = path_beta.any(axis=0) | (columns == 0)
        columns, path_beta = columns[used], np.ascontiguousarray(path_beta[:, used])
        missing = training.spec.missing(rows.store, rows.gaps, columns)
        problem = filled(problem, columns, missing, fill_covariance(regression, columns))
        columns = np.arange(columns.size)
    scratch = row_scratch(problem)
    losses = np.array([loss_at(problem, columns, beta, scratch) for beta in path_beta])
    return losses * rows.observations.mean_sampling_weight


class Validated(NamedTuple):
    """Held-out deviance per row, along one path."""

    mean: Array
    error: Array

    @classmethod
    def unknown(cls, size: int) -> "Validated":
        return cls(np.full(size, np.nan), np.full(size, np.nan))


def _held_out(paths: Sequence[Path], fold: Fold | float, run: Run) -> tuple[float, list[Array]]:
    """The rows in a fold, and their deviance along each path. A number is one of the user's own."""
    frame = paths[0].frame
    observations = frame.observations
    if isinstance(fold, Fold):
        counts = observations.units.split(fold)
    else:
        held = observations.frequency * (observations.fold == fold)
        counts = observations.frequency - held, held
    training, test = map(frame.reweighted, counts)
    return test.n, [_deviance(path, training, test, run) for path in paths]


def _deviance(whole: Path, training: ModelFrame, test: ModelFrame, run: Run) -> Array:
    frame = whole.frame
    lams = whole.lams * frame.regression.y_scale
    if not training.observations.varies:
        return np.zeros(lams.size)  # Every lam gives the same model here.
    path = trace_path(training, whole.options, lams, True, run)
    if frame.family.censored:
        # A fold's own risk sets are tiny, so it is judged by what it adds to the whole likelihood.
        losses = _losses(path, frame) - _losses(path, training)
    else:
        losses = _losses(path, test)
    losses /= frame.observations.mean_sampling_weight
    return training.regression.deviance(np.pad(losses, (0, lams.size - losses.size), mode="edge"))


def _folds(frame: ModelFrame, folds: int | str, run: Run) -> tuple[Sequence, tuple[str, ...]]:
    """Those to hold out, and any caution."""
    observations = frame.observations
    if isinstance(folds, str):
        if observations.fold is None:
            raise SsdError("folds= can name a column only in a call of penalized() itself.")
        levels = np.unique(observations.fold).tolist()
        if not 2 <= len(levels) <= MOST_FOLDS:
            raise SsdError(f"folds= takes 2 to {MOST_FOLDS:,}, but {folds!r} has {len(levels):,}.")
        return levels, ()
    scarcest, what = observations.scarcest
    if scarcest < 2:
        raise SsdError(f"Cross-validation needs at least 2 {what}. Use tune='bic'.")
    caution = (
        f"With only {scarcest} {what}, cross-validation used {scarcest} folds and is unreliable."
    )
    count = min(folds, scarcest)
    return make_folds(count, count, run.rng), (caution,) * (scarcest < folds)


def cross_validate(
    paths: Sequence[Path], folds: int | str, run: Run
) -> tuple[list[Validated], tuple[str, ...]]:
    """Paths on one frame, all by the same folds; and any caution."""
    held_out, cautions = _folds(paths[0].frame, folds, run)
    outcomes = run.map(partial(_held_out, paths), held_out, "Cross-validation")
    rows = np.array([count for count, _ in outcomes])
    validated = []
    for k in range(len(paths)):
        per_row = np.array([own[k] for _, own in outcomes]) / rows[:, None]
        mean = np.average(per_row, axis=0, weights=rows)
        variance = np.average((per_row - mean) ** 2, axis=0, weights=rows) / (rows.size - 1)
        validated.append(Validated(mean, np.sqrt(variance)))
    return validated, cautions
