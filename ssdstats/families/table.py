"""The families by name, and the response as a screen reads it, which has no family."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice
from ssdstats.families.binomial import Binomial
from ssdstats.families.cox import Cox
from ssdstats.families.events import obvious_event, read_event
from ssdstats.families.family import Family
from ssdstats.families.gaussian import Gaussian
from ssdstats.families.poisson import Poisson
from ssdstats.families.reading import ResponseColumns, labels_of
from ssdstats.families.trials import read_trials
from ssdstats.rows.observations import Observations

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Binomial(), Gaussian(), Poisson(), Cox())
}


def family_named(name: str) -> Family:
    check_choice("family", name, FAMILIES)
    return FAMILIES[name]


def usual_family(censored: bool) -> Family:
    return Cox() if censored else Binomial()


def as_measurements(family: Family, observations: Observations) -> tuple[Family, Observations]:
    """Counts or trials on the link's scale, for a linear model of unknown variance."""
    link = family.empirical_link(observations)
    return Gaussian(), replace(observations, y=link, trials=None, event=None, other=None)


def status_by(time: float, observations: Observations) -> tuple[Family, Array, Observations]:
    """Follow-up as a yes or no by some time: its family, the rows that tell, and their outcomes.

    Each row is weighted by one over its Kaplan-Meier chance of not having been censored.
    """
    assert observations.time is not None
    times, place = np.unique(observations.time, return_inverse=True)
    events, censored = (
        np.bincount(place, observations.weights * own)
        for own in (observations.y, 1 - observations.y)
    )
    at_risk = np.cumsum((events + censored)[::-1])[::-1] - events  # Events come first in a tie.
    remaining = np.append(1, np.cumprod(1 - censored / np.where(at_risk > 0, at_risk, 1)))
    has_event = (observations.y > 0) & (observations.time <= time)
    rows = np.flatnonzero(has_event | (observations.time >= time))
    weights = 1 / remaining[np.searchsorted(times, np.minimum(observations.time[rows], time))]
    known = observations.take(rows)
    if known.sampling_weight is not None:
        weights *= known.sampling_weight
    status = replace(known, y=1.0 * has_event[rows], sampling_weight=weights)
    return Binomial(), rows, replace(status, time=None, stratum=None, strata=("",), offset=None)


def require(
    family: Family, support: Callable[[Family], object], what: str, advice: str = ""
) -> None:
    """Refuse a family that lacks something, and name those that have it."""
    if not support(family):
        able = " or ".join(repr(name) for name, other in FAMILIES.items() if support(other))
        raise SsdError(f"{what} takes family={able}, not {family.name!r}. {advice}".strip())


def read_without_family(response: ResponseColumns) -> Observations:
    """Events where it is clear what they are, and otherwise classes or plain numbers."""
    if trials := read_trials(response, insist=False):
        return trials
    response.check_variation()
    ends = response.two_values()
    if response.event is not None:
        return read_event(response)
    if ends is None:
        return response.observed(response.values.numbers.copy(), classes=response.values.levels)
    labels = labels_of(response.values, ends)
    if obvious_event(labels, response.values.ordered) is not None:
        return read_event(response)
    is_high = response.values.numbers == ends[1]
    return response.observed(is_high.astype(np.float64), classes=tuple(labels))


def natural_family(observations: Observations) -> Family:
    """For a model of a response that a screen has read."""
    numeric = observations.event is None and observations.classes is None
    return Gaussian() if numeric else Binomial()
