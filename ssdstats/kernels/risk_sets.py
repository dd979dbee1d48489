"""Cox's partial likelihood, with Efron's ties, on rows in any order.

Every event has a *slot*. Slots run back in time within each stratum, so that each one's risk set
holds the one before. Of d tied events, the k-th slot holds a share k / d of each, as Efron has it.
A sum over every risk set is then one running sum, once each row is added to its *bin*: that of
the first slot to hold it, which comes in two kinds, for censored rows and for events.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf
from ssdstats.kernels.families import LARGEST_EXPONENT, exp, log
from ssdstats.kernels.linalg import fill
from ssdstats.kernels.references import by_reference

SLOT = np.dtype(
    [
        ("first", np.int64),  # the first slot of its ties
        ("share", float),  # 1 over the number of those
        ("weight", float),  # their mean weight
        ("carry", float),  # 0 where a stratum starts, and else 1
    ]
)


@by_reference
class RiskSets(NamedTuple):
    """With s slots there are s bins for the censored, s for events, and one for no risk set."""

    bin: Array  # of each row
    slots: Array


# numba drops what follows `if sets is None`, so other families never wait for this code to compile.
NO_RISK_SETS = cast(RiskSets, None)


@leaf
def sum_at_risk(sets: RiskSets, values: Array, bins: Array) -> None:
    """Leave at the start of `bins` each slot's sum of the rows' values."""
    count = sets.slots.size
    fill(bins[: 2 * count + 1], 0.0)
    for i in range(sets.bin.size):
        bins[sets.bin[i]] += values[i]
    running = 0.0
    for s in range(count):
        slot = sets.slots[s]
        joining = bins[s] + slot["share"] * bins[count + slot["first"]]
        running = running * slot["carry"] + joining
        bins[s] = running


@leaf
def sum_while_at_risk(sets: RiskSets, bins: Array, out: Array) -> None:
    """The transpose: for each row, the sum of the slots' values at the start of `bins`."""
    count = sets.slots.size
    fill(bins[count : 2 * count + 1], 0.0)
    running = 0.0
    for s in range(count - 1, -1, -1):
        slot = sets.slots[s]
        running += bins[s]
        bins[s] = running
        bins[count + slot["first"]] += slot["share"] * running
        running *= slot["carry"]
    for i in range(sets.bin.size):
        out[i] = bins[sets.bin[i]]


@leaf
def respond_at_risk(
    sets: RiskSets, y: Array, weights: Array, residual: Array, risk: Array, room: Array
) -> float:
    """Turn the linear predictor held in `residual` into martingale residuals; return the loss.

    `risk` receives the relative hazards, scaled to sum to the events as the rows' means do.
    """
    if sets is None:
        return math.nan
    bins = room.reshape(room.size)
    top = -math.inf
    for i in range(y.size):
        top = max(top, residual[i])
    loss = total = events = 0.0
    out_of_range = 0
    for i in range(y.size):
        eta = residual[i] - top
        out_of_range += (eta < -LARGEST_EXPONENT) & (y[i] > 0)
        risk[i] = exp(eta)
        residual[i] = weights[i] * risk[i]
        loss -= weights[i] * y[i] * eta
        total += residual[i]
        events += weights[i] * y[i]
    sum_at_risk(sets, residual, bins)
    for s in range(sets.slots.size):
        weight = sets.slots[s]["weight"]
        loss += weight * log(bins[s])
        bins[s] = weight / bins[s]
    sum_while_at_risk(sets, bins, residual)
    for i in range(y.size):
        residual[i] = y[i] - risk[i] * residual[i]
        risk[i] *= events / total
    return math.inf if out_of_range else loss


@helper
def subtract_risk_means(
    sets: RiskSets, weights: Array, risk: Array, shift: Array, room: Array, out: Array
) -> None:
    """From the Hessian's product with a `shift` of the rows, take what each risk set shares.

    `out` holds the rest: the shift times each row's weighted expected events. `shift` is spoilt.
    """
    if sets is None:
        return
    count = sets.slots.size
    totals = room.reshape(room.size)
    bins = totals[count:]
    for i in range(shift.size):
        shift[i] *= weights[i] * risk[i]
    sum_at_risk(sets, shift, bins)
    for s in range(count):
        totals[s] = bins[s]
    for i in range(shift.size):
        shift[i] = weights[i] * risk[i]
    sum_at_risk(sets, shift, bins)
    for s in range(count):
        bins[s] = sets.slots[s]["weight"] * totals[s] / bins[s] / bins[s]
    sum_while_at_risk(sets, bins, shift)
    for i in range(shift.size):
        out[i] -= weights[i] * risk[i] * shift[i]


@helper
def gap_factor(known_risk: Array, risk: Array, shift: Array) -> float:
    """What turns a Newton decrement from the known risks into a duality gap; infinite if nothing.

    The dual holds a distribution over each risk set. The step moves it by the known one times the
    centred `shift`, and the known one is at most this factor times the present one.
    """
    least_ratio = lowest = math.inf
    most_ratio = highest = -math.inf
    for i in range(risk.size):
        ratio = known_risk[i] / risk[i]
        least_ratio = min(least_ratio, ratio)
        most_ratio = max(most_ratio, ratio)
        lowest = min(lowest, shift[i])
        highest = max(highest, shift[i])
    factor = most_ratio / least_ratio
    return factor if factor * (highest - lowest) <= 1 else math.inf


@helper
def least_event_risk(y: Array, risk: Array) -> float:
    least = math.inf
    for i in range(y.size):
        least = min(least, risk[i] if y[i] > 0 else math.inf)
    return least
