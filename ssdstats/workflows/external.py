"""Scoring a fitted model on rows that it has never seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from ssdstats.errors import SsdError
from ssdstats.frame.new_rows import read_new_rows, read_new_strata
from ssdstats.frame.table import Header, as_table
from ssdstats.models.assembly import for_new_rows
from ssdstats.models.fitted import FittedModel
from ssdstats.models.outcome import Outcome
from ssdstats.models.unpenalized import model_of
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Selection
from ssdstats.report.saved_model import SavedModel
from ssdstats.rows.observations import Observations
from ssdstats.workflows.metrics import metric_names, metrics_of, with_intervals
from ssdstats.workflows.scoring import Scored, horizon_for
from ssdstats.workflows.validation_result import ExternalValidation

_MOST_LOST = 0.05  # of the rows, without a caution


def _score(
    model: FittedModel, outcome: Outcome, new: Any, time: float | None
) -> tuple[Scored, int, tuple[str, ...]]:
    """Also how many rows were dropped, and the notes on reading them."""
    table = as_table(new)
    outcomes = outcome.read(table, model.family)
    header = Header(table[outcomes.rows])
    rows = read_new_rows(header, model.spec)
    observations: Observations = replace(outcomes.observations, offset=rows.offset)
    incomplete = rows.incomplete
    if model.spec.formula.strata is not None:
        strata = read_new_strata(header, model.spec)
        incomplete = incomplete | np.isnan(strata.numbers)
        codes = np.nan_to_num(strata.numbers).astype(np.int64)
        observations = replace(observations, stratum=codes, strata=strata.levels or ())
    usable = np.flatnonzero(~incomplete)
    if not usable.size:
        raise SsdError("No new row has all the model's predictors. Fit with missing='impute'.")
    notes = tuple(outcomes.notes)
    if lacking := int(observations.frequency[incomplete].sum()):
        notes += (f"Dropped {lacking:,} row(s) that lack a predictor.",)
    if model.spec.imputes and rows.gaps.any():
        notes += ("Gaps were filled as in predict(), without the outcomes.",)
    observations = observations.take(usable)
    effect = model.link(rows.store, rows.gaps)[usable]
    scored = Scored.of_links(model, observations, effect, horizon_for(model, observations, time))
    return scored, lacking + sum(outcomes.dropped.values()), notes


def on_new_rows(result: Selection | SavedModel, new: Any, time: float | None) -> ExternalValidation:
    if isinstance(result, SavedModel):
        model, outcome, label = result.model, result.outcome, "a saved model"
        cautions: tuple[str, ...] = ()
    else:
        frame = result.fitted_frame if isinstance(result, ModelResult) else result.frame.centred
        fitted = model_of(result, result.chosen, frame)
        model, outcome, label = for_new_rows(fitted, frame), Outcome.of(frame), result.label
        cautions = fitted.cautions * (not fitted.figures["converged"])
    scored, dropped, notes = _score(model, outcome, new, time)
    names = metric_names(model.family, elsewhere=True)
    apparent = {}
    if not isinstance(result, SavedModel):
        apparent = metrics_of([Scored.of(fitted, frame, frame.frequency, scored.horizon)], names)
    total = scored.observations.n + dropped
    if dropped > _MOST_LOST * total:
        cautions += (
            f"{dropped:,} of {total:,} new rows lack the outcome or a predictor, and were dropped. "
            "If they differ from the rest, these figures are biased.",
        )
    intervals = with_intervals(scored, names)
    return ExternalValidation(
        source=result,
        label=label,
        apparent=apparent,
        corrected=dict(intervals.select("metric", "estimate").fill_null(np.nan).rows()),
        held_out=[scored],
        intervals=intervals,
        n_dropped=dropped,
        notes=notes,
        cautions=cautions,
    )
