"""Reading a response as successes out of trials: cbind(ok, bad), or a proportion with weights."""

from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, refuse_unused
from ssdstats.families.reading import ResponseColumns, check_counts
from ssdstats.rows.observations import Observations

_MOST_DECIMALS = 6  # Beyond these, a 32-bit float has no digits to trust.
_FLOAT32_ERROR = 1e-7


def read_trials(response: ResponseColumns, insist: bool = True) -> Observations | None:
    """None if the response is not of this kind.

    With `insist`, proportions that are no whole share of their weights are an error.
    """
    if response.failures is not None:
        return _from_counts(response, response.failures)
    shares = response.values.numbers
    trials = response.weights
    if trials is None or response.event is not None or response.values.levels is not None:
        return None
    if shares.min() < 0 or shares.max() > 1 or not (shares % 1).any():
        return None
    successes = np.round(shares * trials)
    misfit = np.abs(shares - successes / trials) > _rounding_of(shares)
    if not misfit.any():
        names = {"event": response.name, "other": f"1 - {response.name}"}
        return _observed(response, successes, trials, frequency=response.repeats, **names)
    if not insist:
        return None
    share, count = shares[misfit][0], trials[misfit][0]
    raise SsdError(
        f"The weights of a proportion are its trials, but {response.name!r} holds {share:g} with "
        f"a weight of {count:g}, which is {share * count:g} successes. Write cbind(ok, bad), or "
        "for a measurement pass family='gaussian'."
    )


def _rounding_of(shares: Array) -> float:
    """The most that rounding, to the decimals that they show, can have moved them."""
    for decimals in range(1, _MOST_DECIMALS):
        if np.abs(shares - shares.round(decimals)).max() <= _FLOAT32_ERROR:
            return 0.5 * 10.0**-decimals + _FLOAT32_ERROR
    return 10.0**-_MOST_DECIMALS


def _from_counts(response: ResponseColumns, failures: Array) -> Observations:
    refuse_unused("with cbind(), whose first column holds the events", event=response.event)
    event, other = response.parts
    successes = response.values.numbers
    for name, counts in ((event, successes), (other, failures)):
        check_counts(counts, f"{response.name} needs counts, but {name!r} holds")
        if not counts.any():
            raise SsdError(f"{name!r} is 0 in every row used: nothing to explain.")
    trials = np.round(successes + failures)
    return _observed(response, np.round(successes), trials, event=event, other=other)


def _observed(
    response: ResponseColumns, successes: Array, trials: Array, **others: Any
) -> Observations:
    single = trials.max() == 1
    return response.observed(successes / trials, trials=None if single else trials, **others)
