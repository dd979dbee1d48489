"""Cross-validation of penalized paths."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.passes import Problem, row_scratch
from ssdstats.methods.tuning import Path, trace_path
from ssdstats.numerics.filling import fill_covariance, filled
from ssdstats.numerics.regression import loss_at
from ssdstats.parallel import Run
from ssdstats.rows.units import Fold, make_folds

MOST_FOLDS = 1000
_FIRST_LOOK, _WELL_PAST = 60, 6  # lams


class _Rows(NamedTuple):
    """Rows to score a fold's paths on, coded as its training rows were."""

    frame: ModelFrame
    problem: Problem

    @classmethod
    def of(cls, training: ModelFrame, rows: ModelFrame) -> _Rows:
        columns = training.spec.encode(rows.store, rows.gaps)
        return cls(rows, training.regression.on_rows(columns, rows.observations))


def _losses(path: Path, scored: _Rows) -> Array:
    """Of each of the path's solutions on other rows, whose gaps are filled without the response."""
    training = path.frame
    regression = training.regression
    rows, problem = scored
    columns = training.basis.columns
    path_beta = training.basis.unwhiten(path.trace.beta)
    if rows.has_gaps:
        used = path_beta.any(axis=0) | (columns == 0)
        columns = columns[used]
        path_beta = np.ascontiguousarray(path_beta[:, used])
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
    def unknown(cls, size: int) -> Validated:
        return cls(np.full(size, np.nan), np.full(size, np.nan))


def _held_out(
    paths: Sequence[Path], count: int | None, fold: Fold | float, run: Run
) -> tuple[float, list[Array]]:
    """The rows in a fold, and their deviance along each path. A number is one of the user's own."""
    frame = paths[0].frame
    observations = frame.observations
    if isinstance(fold, Fold):
        counts = observations.units.split(fold)
    else:
        held = observations.frequency * (observations.fold == fold)
        counts = observations.frequency - held, held
    training, test = map(frame.reweighted, counts)
    if not training.observations.varies:  # Every lam gives the same model here.
        return test.n, [np.zeros_like(path.lams[:count]) for path in paths]
    # A fold's own risk sets are tiny, so it is judged by what it adds to the whole likelihood.
    parts = (frame, training) if frame.family.censored else (test,)
    scored = [_Rows.of(training, part) for part in parts]
    deviances = []
    for whole in paths:
        lams = whole.lams[:count] * frame.regression.y_scale
        path = trace_path(training, whole.options, lams, True, run)
        losses = np.subtract.reduce([_losses(path, rows) for rows in scored])
        losses /= observations.mean_sampling_weight
        losses = np.pad(losses, (0, lams.size - losses.size), mode="edge")
        deviances.append(training.regression.deviance(losses))
    return test.n, deviances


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


def _curves(
    paths: Sequence[Path], count: int | None, held_out: Sequence, run: Run
) -> list[Validated]:
    """At each path's first `count` lams."""
    outcomes = run.map(partial(_held_out, paths, count), held_out, "Cross-validation")
    rows = np.array([size for size, _ in outcomes])
    curves = []
    for k, path in enumerate(paths):
        per_row = np.array([own[k] for _, own in outcomes]) / rows[:, None]
        mean = np.average(per_row, axis=0, weights=rows)
        variance = np.average((per_row - mean) ** 2, axis=0, weights=rows) / (rows.size - 1)
        curves.append(Validated.unknown(path.lams.size))
        curves[-1].mean[:count] = mean
        curves[-1].error[:count] = np.sqrt(variance)
    return curves


def cross_validate(
    paths: Sequence[Path], folds: int | str, run: Run
) -> tuple[list[Validated], tuple[str, ...]]:
    """Paths on one frame, all by the same folds; and any caution.

    The smallest lams cost the most. Of several paths, one that is well past its least before them
    is not followed there.
    """
    held_out, cautions = _folds(paths[0].frame, folds, run)
    count = _FIRST_LOOK if len(paths) > 1 else None
    curves = _curves(paths, count, held_out, run)
    unsettled = [
        k
        for k, curve in enumerate(curves)
        if np.isnan(curve.mean[-1]) and curve.mean[:count].argmin() >= _FIRST_LOOK - _WELL_PAST
    ]
    if unsettled:
        whole = _curves([paths[k] for k in unsettled], None, held_out, run)
        for k, curve in zip(unsettled, whole, strict=True):
            curves[k] = curve
    return curves, cautions
