"""Cross-validation of a penalized path."""

from functools import partial

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.passes import row_scratch
from ssdstats.methods.tuning import Path, PathOptions, trace_path
from ssdstats.numerics.filling import fill_covariance, filled
from ssdstats.numerics.regression import loss_at
from ssdstats.parallel import Run
from ssdstats.rows.units import Fold, make_folds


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


def _held_out_deviance(
    frame: ModelFrame, options: PathOptions, lams: Array, fold: Fold, run: Run
) -> Array:
    training, test = map(frame.reweighted, frame.observations.units.split(fold))
    if not training.observations.varies:
        return np.zeros(lams.size)  # Every lam gives the same model here.
    path = trace_path(training, options, lams, True, run)
    if frame.family.censored:
        # A fold's own risk sets are tiny, so it is judged by what it adds to the whole likelihood.
        losses = _losses(path, frame) - _losses(path, training)
    else:
        losses = _losses(path, test)
    losses /= frame.observations.mean_sampling_weight
    return training.regression.deviance(np.pad(losses, (0, lams.size - losses.size), mode="edge"))


def cross_validate(path: Path, folds: int, run: Run) -> tuple[Array, tuple[str, ...]]:
    """Mean held-out deviance and its standard error, (2, lams), and any caution."""
    frame = path.frame
    scarcest, what = frame.observations.scarcest
    if scarcest < 2:
        raise SsdError(f"Cross-validation needs at least 2 {what}. Use tune='bic'.")
    caution = (
        f"With only {scarcest} {what}, cross-validation used {scarcest} folds and is unreliable."
    )
    count = min(folds, scarcest)
    lams = path.lams * frame.regression.y_scale
    task = partial(_held_out_deviance, frame, path.options, lams)
    deviance = np.array(run.map(task, make_folds(count, count, run.rng), "Cross-validation"))
    per_row = deviance * count / frame.n
    error = per_row.std(axis=0, ddof=1) / np.sqrt(count)
    return np.array([deviance.sum(axis=0) / frame.n, error]), (caution,) * (scarcest < folds)
