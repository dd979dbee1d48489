"""From follow-up times to risk sets, laid out as kernels/risk_sets.py describes."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.risk_sets import SLOT, RiskSets

MOST_EVENTS = 10**7


class EventTimes(NamedTuple):
    sets: RiskSets
    time: Array  # of each slot, as is the next
    stratum: Array

    @classmethod
    def of(cls, time: Array, stratum: Array | None, events: Array, weights: Array) -> EventTimes:
        """`events` is how many each row stands for, and `weights` what those weigh together."""
        if events.sum() > MOST_EVENTS:
            raise SsdError(f"Cox's model takes at most {MOST_EVENTS:,} events.")
        latest_first, key = np.unique(-time, return_inverse=True)
        keys = np.arange(latest_first.size)
        if stratum is not None:
            keys, key = np.unique(stratum * latest_first.size + key, return_inverse=True)
        key_stratum, key_time = np.divmod(keys, latest_first.size)
        tied = np.bincount(key, events).round().astype(np.int64)
        firsts = tied.cumsum() - tied
        owner = np.repeat(np.arange(keys.size), tied)

        slots = np.empty(owner.size, SLOT)
        slots["first"] = firsts[owner]
        slots["share"] = 1 / tied[owner]
        slots["weight"] = np.bincount(key, weights)[owner] * slots["share"]
        slot_stratum = key_stratum[owner]
        slots["carry"] = np.diff(slot_stratum, prepend=-1) == 0
        ever_at_risk = np.append(slot_stratum, -1)[firsts] == key_stratum
        bins = np.where(ever_at_risk, firsts, 2 * owner.size)[key] + owner.size * (events > 0)
        return cls(RiskSets(bins, slots), -latest_first[key_time[owner]], slot_stratum)
