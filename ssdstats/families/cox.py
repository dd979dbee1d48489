"""Times to an event, some of them censored: Cox's model of proportional hazards."""

import math
from dataclasses import replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.families.events import is_event_word, read_event
from ssdstats.families.family import Family, WorkingResponse, offset_of
from ssdstats.families.reading import ResponseColumns, labels_of
from ssdstats.kernels.families import COX
from ssdstats.kernels.risk_sets import sum_at_risk, sum_while_at_risk
from ssdstats.rows.observations import Observations

_LARGEST_LINK = 700  # Its exponential is still a float.
_SAME_TIME = 1e-10  # relatively; times that were worked out in two ways still tie


def _without_rounding_error(time: Array) -> Array:
    if (time == time.round()).all():
        return time
    distinct, place = np.unique(time, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > _SAME_TIME * distinct
    return distinct[is_new][is_new.cumsum() - 1][place]


def _read_status(response: ResponseColumns) -> Observations:
    """As any yes/no response, but 2 is the event among 1 and 2, as in R, and all may be events."""
    values = response.values
    found = labels_of(values, np.unique(values.numbers))
    if len(found) > 2:
        raise SsdError(
            f"The event in {response.name} has the values {listing(found)}. Say which one ends "
            "follow-up in an event, as in Surv(time, status == 2)."
        )
    if len(found) == 2:
        by_r = response.event is None and found == ["1", "2"]
        return read_event(replace(response, event="2") if by_r else response)
    is_event = found[0] == "2" or is_event_word(found[0])
    if not (
        is_event if response.event is None else str(response.event).lower() == found[0].lower()
    ):
        raise SsdError(
            f"{response.name} has no events: its status is {found[0]!r} in every row used."
        )
    return response.observed(np.ones(values.numbers.size), event=found[0], other="censored")


class Cox(Family):
    name = "cox"
    code = COX
    mean_range = (0.0, math.inf)
    model_name = "Cox"
    ratio_name = "Hazard ratio"
    prediction_text = "risk = 1 - exp(-hazard * exp(link))  # with baseline_hazard() at that time"
    statsmodels_name = None
    censored = True
    metrics = ("concordance",)
    has_firth_fit = True

    def read(self, response: ResponseColumns) -> Observations:
        time = response.time
        if time is None:
            raise SsdError("family='cox' needs a response such as Surv(time, event).")
        if (negative := time < 0).any():
            raise SsdError(
                f"Follow-up times cannot be negative, but {response.name} holds "
                f"{time[negative][0]:g} in {negative.sum():,} row(s)."
            )
        return replace(_read_status(response), time=_without_rounding_error(time))

    def mean(self, link: Array) -> Array:
        """The relative hazard."""
        return np.exp(np.minimum(link, _LARGEST_LINK))

    def working(self, observations: Observations, center: float, scale: float) -> WorkingResponse:
        return WorkingResponse(
            observations.y,
            offset_of(observations),
            saturated_loss=-self.saturated_log_likelihood(observations),
            magnitude=observations.total * math.log(observations.total),
            risk_sets=observations.event_times.sets,
        )

    def null_intercept(self, observations: Observations) -> float:
        return 0.0

    def outcome_features(self, observations: Observations) -> list[Array]:
        """The event, and the hazard that a row has met (White and Royston 2009)."""
        sets = observations.event_times.sets
        bins = np.empty(2 * sets.slots.size + 1)
        hazard = np.empty(observations.y.size)
        sum_at_risk(sets, observations.weights, bins)
        bins[: sets.slots.size] = sets.slots["weight"] / bins[: sets.slots.size]
        sum_while_at_risk(sets, bins, hazard)
        return [observations.y, hazard]

    def saturated_log_likelihood(self, observations: Observations) -> float:
        """Where nothing is at risk but the events of the moment."""
        slots = observations.event_times.sets.slots
        at_risk = (np.arange(1, slots.size + 1) - slots["first"]) * slots["weight"]
        return -float(slots["weight"] @ np.log(at_risk))

    def overfit(self, observations: Observations, variance: Array) -> float:
        """A fit narrows its risk sets, much as a linear model's shrinks its residuals."""
        return 1 / (observations.events or 1)

    def sample_size(self, observations: Observations) -> int:
        return observations.events or 0
