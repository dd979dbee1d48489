"""The baseline hazard of Cox's model, from which absolute risks follow."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.spec_record import Record
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.regression import Regression, linear_predictor
from ssdstats.rows.cells import Values


@dataclass(frozen=True, eq=False)
class Baseline:
    """Efron's estimate, for a link of 0. By stratum, the event times and the hazard up to each."""

    steps: dict[str, tuple[Array, Array]]
    follow_up: float  # the longest

    @classmethod
    def of(cls, regression: Regression, estimate: Estimate) -> Baseline:
        observations = regression.observations
        assert observations.time is not None
        link = linear_predictor(regression.problem, estimate.columns, estimate.beta)
        if observations.offset is not None:
            link += observations.offset
        risk = np.maximum(regression.family.mean(link), 1e-300)
        hazard = AtRisk(regression.problem, risk).hazard
        slots = observations.event_times
        ends = np.searchsorted(slots.stratum, np.arange(len(observations.strata) + 1))
        steps = {}
        for label, start, stop in zip(observations.strata, ends, ends[1:], strict=False):
            times, place = np.unique(slots.time[start:stop], return_inverse=True)
            steps[label] = times, np.bincount(place, hazard[start:stop]).cumsum()
        return cls(steps, float(observations.time.max()))

    def at(self, time: Array | float, strata: Values) -> Array:
        """The cumulative hazard of each row's stratum; NaN where that is missing."""
        times = np.broadcast_to(time, strata.numbers.shape)
        hazard = np.full(times.size, np.nan)
        order = np.argsort(strata.numbers)
        labels = strata.levels or ()
        ends = np.searchsorted(strata.numbers[order], np.arange(len(labels) + 1))
        for label, rows in zip(labels, np.split(order, ends[1:]), strict=False):
            own_times, cumulative = self.steps[label]
            hazard[rows] = np.append(0, cumulative)[
                np.searchsorted(own_times, times[rows], "right")
            ]
        return hazard

    def to_record(self) -> Record:
        strata = [{"label": label, "time": t, "hazard": h} for label, (t, h) in self.steps.items()]
        return {"strata": strata, "follow_up": self.follow_up}

    @classmethod
    def from_record(cls, record: Record) -> Baseline:
        steps = {}
        for own in record["strata"]:
            times, hazard = np.array([own["time"], own["hazard"]], float)
            steps[own["label"]] = times, hazard
        return cls(steps, float(record["follow_up"]))
