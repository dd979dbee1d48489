"""Incomplete rows: imputing them or dropping them, and saying so loudly enough."""

from dataclasses import replace

import numpy as np
from scipy.special import betainc, stdtr

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.outcomes import Outcomes
from ssdstats.rows.observations import Observations

_MOST_LOST = 0.2
# Dropped rows differ clearly if the gap is both this unlikely and this many standard deviations.
_UNLIKELY = 0.01
_MATERIAL = 0.1


def settle_missing(frame: ModelFrame, outcomes: Outcomes) -> ModelFrame:
    """By default, refuse to lose many rows without being told to."""
    policy = outcomes.options.missing
    incomplete = frame.incomplete
    blame = {
        frame.formula.variable_labels[v]: int(frame.frequency @ np.isnan(frame.values(v)))
        for v in np.flatnonzero(frame.gaps).tolist()
    }
    lost = int(frame.frequency[incomplete].sum())
    total = frame.n + frame.n_dropped
    if policy is None and lost + frame.n_dropped > _MOST_LOST * total:
        raise SsdError(
            f"Only {frame.n - lost:,} of {total:,} rows are complete. Missing values: "
            f"{_worst(blame | outcomes.dropped)}. Leave those columns out, or pass "
            "missing='impute' (multiple imputation) or missing='drop' (complete rows only)."
        )
    if not lost:
        return frame
    if policy == "impute":
        note = f"Imputed missing values, taken to be missing at random: {_worst(blame)}."
        return replace(frame, notes=(*frame.notes, note))
    return _complete_rows(frame, incomplete, _worst(blame))


def _worst(blame: dict[str, int]) -> str:
    ranked = sorted(blame.items(), key=lambda item: -item[1])
    return listing((f"{name} ({count:,})" for name, count in ranked), 6)


def _complete_rows(frame: ModelFrame, incomplete: Array, culprits: str) -> ModelFrame:
    complete = frame.reweighted(frame.frequency * ~incomplete)
    if not complete.observations.varies:
        raise SsdError(
            f"The {complete.n:,} complete rows leave no variation in {frame.observations.name!r}. "
            f"Missing values: {culprits}. Leave those columns out, or pass missing='impute'."
        )
    dropped = frame.observations.take(np.flatnonzero(incomplete))
    complete = replace(
        complete, gaps=np.zeros_like(frame.gaps), n_dropped=frame.n_dropped + dropped.n
    )
    note = f"Dropped {dropped.n:,} row(s) with missing values: {culprits}."
    if not _differ_clearly(dropped, frame.observations):
        return replace(complete, notes=(*frame.notes, note))
    means = dropped.mean, complete.observations.mean
    if dropped.event is None:
        gap = "a mean of {:.4g}, against {:.4g}".format(*means)
    else:
        gap = "{:.1%} events, against {:.1%}".format(*means)
    caution = (
        f"{note} They have {gap} in the rest, so the result may be biased. Leave those columns "
        "out, or pass missing='impute'."
    )
    return replace(complete, cautions=(*frame.cautions, caution))


def _differ_clearly(dropped: Observations, whole: Observations) -> bool:
    """Events get a binomial test, since a few dropped rows may hold a rare one by chance."""
    share = whole.mean
    spread = np.sqrt(whole.weights @ (whole.y - share) ** 2 / whole.total)
    if not spread:
        return False
    kept_share = 1 - dropped.total / whole.total
    gap = abs(dropped.mean - share) / kept_share / spread  # from the rest
    if whole.binary:
        events = dropped.mean * dropped.n
        count, chance = (events, share) if dropped.mean > share else (dropped.n - events, 1 - share)
        tail = betainc(count, dropped.n - count + 1, chance)
    else:
        tail = stdtr(whole.n - 1, -gap * np.sqrt(dropped.n * kept_share))
    return bool(2 * tail < _UNLIKELY and gap > _MATERIAL)
