"""How well a model, or a whole selection procedure, predicts new rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, check_count, refuse_unused
from ssdstats.frame.formula import columns_of
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.sampling import with_folds
from ssdstats.frame.table import Header
from ssdstats.models.unpenalized import model_of
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.result import Selection, announce
from ssdstats.report.saved_model import SavedModel
from ssdstats.rows.cells import read_column, take
from ssdstats.rows.units import Fold, make_folds
from ssdstats.workflows.chain import Procedure, whole_procedure
from ssdstats.workflows.external import on_new_rows
from ssdstats.workflows.metrics import metric_names, metrics_of
from ssdstats.workflows.repeats import check_selection, repeat
from ssdstats.workflows.scoring import Scored, horizon_for
from ssdstats.workflows.validation_result import METHODS, ExternalValidation, Validation

_REPLICATES = 100
_USUAL_FOLDS, _MOST_FOLDS = 10, 1000
_LEAST_EVENTS = 3


class _Level(NamedTuple):
    """Of the column that gives the folds."""

    label: str
    rows: Array


Plan = Fold | _Level | None  # None for a bootstrap sample


class _Refit(NamedTuple):
    plan: Plan
    chosen: Array
    judged: Scored
    resampled: Scored | None  # on its own rows, for the optimism bootstrap


def _counts(frame: ModelFrame, plan: Plan, run: Run) -> tuple[Array, Array]:
    """Of the rows that are fitted, and of those held out."""
    if isinstance(plan, _Level):
        held = frame.frequency * np.isin(np.arange(frame.y.size), plan.rows)
        return frame.frequency - held, held
    units = frame.observations.units
    return units.bootstrap(run.rng) if plan is None else units.split(plan)


def _refit(
    procedure: Procedure, scheme: str, horizon: float | None, plan: Plan, run: Run
) -> _Refit:
    """Repeat the selection on one resample, and score the rows that judge it."""
    frame = procedure.frame
    counts, held = _counts(frame, plan, run)
    training = frame.reweighted(counts)
    training.check_response()
    choice = procedure.selector(training, run)
    model = model_of(choice, choice.chosen, training)
    if not model.figures["converged"]:
        raise SsdError("The fit did not converge.")
    score = partial(Scored.of, model, frame, horizon=horizon)
    if scheme == "optimism":
        return _Refit(plan, choice.chosen, score(frame.frequency), score(counts))
    return _Refit(plan, choice.chosen, score(held), None)


def _levels(frame: ModelFrame, column: str) -> list[Plan]:
    with_folds(
        frame.observations, Header(frame.data), frame.held.roles._replace(folds=column), frame.rows
    )
    values = read_column(take(frame.data.get_column(column), frame.rows), as_factor=True)
    codes = np.unique(values.numbers)
    check_count(f"The number of levels of {column!r}", codes.size, 2, _MOST_FOLDS)
    return [_Level(values.label(code), np.flatnonzero(values.numbers == code)) for code in codes]


def _without_column(procedure: Procedure, column: str) -> Procedure:
    """A model that has not seen a level cannot have an effect for it."""
    frame = procedure.frame
    formula = frame.formula
    reading = [
        own
        for own in (*formula.variables, *filter(None, [formula.strata]))
        if column in columns_of(own)
    ]
    if not reading:
        return procedure
    others = np.array([key.isdisjoint(reading) for key in formula.keys])
    if formula.strata in reading or frame.keep[~others].any():
        raise SsdError(
            f"The model needs {column!r}, so it cannot predict for a level that it has not seen. "
            "Fit it without that column."
        )
    caution = f"{column} gives the folds, so the refits leave it out of the predictors."
    frame = replace(frame.with_terms(others), cautions=(*frame.cautions, caution))
    return procedure._replace(frame=frame)


def _random_folds(frame: ModelFrame, folds: int | None, replicates: int, run: Run) -> list[Plan]:
    folds = _USUAL_FOLDS if folds is None else folds
    check_count("folds", folds, 2, _MOST_FOLDS)
    count = min(folds, frame.observations.scarcest[0])
    if clusters := frame.sample.clusters:  # A fold needs two, to have a pair to compare.
        count = min(count, max(clusters // 2, 2))
    return [*make_folds(replicates, count, run.rng)]


def _on_resamples(
    result: Selection,
    procedure: Procedure,
    scheme: str,
    plans: list[Plan],
    column: str | None,
    time: float | None,
    run: Run,
) -> Validation:
    model = model_of(result, result.chosen, result.frame)
    horizon = horizon_for(model, result.frame.observations, time)
    fitted = Scored.of(model, result.frame, result.frame.frequency, horizon)
    repeats = repeat(partial(_refit, procedure, scheme, horizon), plans, "Validation", run)
    refits = repeats.outcomes
    held_out = [refit.judged for refit in refits]
    names = metric_names(model.family, elsewhere=column is not None)
    apparent, corrected = metrics_of([fitted], names), metrics_of(held_out, names)
    if scheme == "optimism":
        resampled = metrics_of([refit.resampled for refit in refits if refit.resampled], names)
        corrected = {name: apparent[name] - resampled[name] + corrected[name] for name in names}
    return Validation(
        source=result,
        procedure=procedure,
        scheme=scheme,
        apparent=apparent,
        corrected=corrected,
        frequency=np.mean([refit.chosen for refit in refits], axis=0),
        fitted=fitted,
        held_out=held_out,
        failed=repeats.failed,
        fold_column=column,
        fold_labels=[refit.plan.label for refit in refits if isinstance(refit.plan, _Level)],
        cautions=procedure.frame.cautions + repeats.cautions,
    )


@public
def validate(
    result: Selection | SavedModel,
    new: Any = None,
    *,
    replicates: int | None = None,
    method: str | None = None,
    folds: int | str | None = None,
    time: float | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Validation | ExternalValidation:
    """Measure how well a result predicts: on `new` rows, or by repeating all of it on resamples.

    On resamples, imputation, tuning and selection are all redone, and so is an earlier selection
    whose `selected_formula` the result was fitted to. A result without coefficients, such as a
    screen, is followed by the unpenalized fit of its terms.

    Args:
        new: A table with the predictors and the outcome, on which the fitted or saved model is
            scored as it stands. Every figure then has a 95% interval.
        replicates: How many times to repeat the selection; 100 by default.
        method: "cv", the default, scores held-out folds, reshuffled until there are enough.
            "bootstrap" scores the rows that a bootstrap sample leaves out. "optimism" is
            Harrell's correction, which is too kind to a model with many columns for its rows.
        folds: For "cv": 10 by default, stratified by outcome, and of whole clusters. Or a column,
            such as the centre, whose levels are left out one at a time and each shown.
        time: When the risks of Cox's model are judged; by default at the median time.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma())
    >>> ssd.validate(fit, replicates=10, seed=1).tidy()["metric"].to_list()
    ['auc', 'brier', 'slope']
    >>> ssd.validate(fit, ssd.make_trauma(2000, seed=1)).tidy()["metric"].to_list()
    ['auc', 'brier', 'slope', 'intercept', 'oe']
    """
    run = Run(seed, n_jobs, progress)
    if not isinstance(result, SavedModel):
        check_selection(result, "validate")
    if new is not None:
        refuse_unused("on new rows", replicates=replicates, method=method, folds=folds)
        return announce(on_new_rows(result, new, time))
    if isinstance(result, SavedModel):
        raise SsdError("A saved model holds no rows. Pass validate() a table of new ones.")
    scheme = "cv" if method is None else method
    check_choice("method", scheme, METHODS)
    if scheme != "cv":
        refuse_unused("unless method='cv'", folds=folds)
    procedure = whole_procedure(result)
    scarcest, what = procedure.frame.observations.scarcest
    if scarcest < _LEAST_EVENTS:
        raise SsdError(f"Validation needs at least {_LEAST_EVENTS} {what}, not {scarcest}.")

    column = None
    if isinstance(folds, str):
        refuse_unused("when a column gives the folds", replicates=replicates)
        column = Header(procedure.frame.data).find(folds, "folds=")
        procedure = _without_column(procedure, column)
        plans = _levels(procedure.frame, column)
    else:
        replicates = _REPLICATES if replicates is None else replicates
        check_count("replicates", replicates, 2, 100_000)
        plans = [None] * replicates
        if scheme == "cv":
            plans = _random_folds(procedure.frame, folds, replicates, run)
    return announce(_on_resamples(result, procedure, scheme, plans, column, time, run))
