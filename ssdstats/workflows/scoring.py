"""A model's predictions for some rows, beside their outcomes."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between
from ssdstats.families.family import Family
from ssdstats.families.table import require, status_by
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.concordance import LINK_DECIMALS
from ssdstats.numerics.metrics import roc_points
from ssdstats.rows.observations import Observations
from ssdstats.rows.quantiles import weighted_quantiles

_LEAST_RISK = 1e-12


class Scored(NamedTuple):
    family: Family
    observations: Observations
    effect: Array  # the link, less any offset
    centred: Array  # and less its mean over the rows that the model was fitted to
    observed: Array  # `y`, but for events after the model's follow-up had ended
    expected: Array  # of that
    risk: Array  # in Cox's model by the horizon; otherwise as expected
    horizon: float | None

    @classmethod
    def of_links(
        cls, model: FittedModel, observations: Observations, effect: Array, horizon: float | None
    ) -> Scored:
        link = effect if observations.offset is None else effect + observations.offset
        observed = observations.y
        expected = risk = model.expected(link, observations)
        if model.baseline is not None and horizon is not None:
            observed = observed * (np.asarray(observations.time) <= model.baseline.follow_up)
            hazard = model.baseline.at(horizon, observations.stratum_labels)
            risk = -np.expm1(-hazard * model.family.mean(link))
        centred = effect - model.mean_link
        return cls(model.family, observations, effect, centred, observed, expected, risk, horizon)

    @classmethod
    def of(
        cls, model: FittedModel, frame: ModelFrame, counts: Array, horizon: float | None
    ) -> Scored:
        """For each of the frame's rows this many times. The frame may have more terms."""
        part = frame.reweighted(counts)
        if model.spec.formula is not frame.formula:
            part = part.with_terms(frame.formula.find_terms(model.spec.formula.labels, ""))
        effect = model.link(part.store, part.gaps) if part.y.size else np.empty(0)
        return cls.of_links(model, part.observations, effect, horizon)

    @classmethod
    def pooled(cls, samples: list[Scored]) -> Scored:
        if len(samples) == 1:
            return samples[0]
        arrays = {
            name: np.concatenate([getattr(sample, name) for sample in samples])
            for name in ("effect", "centred", "observed", "expected", "risk")
        }
        observations = Observations.joined([sample.observations for sample in samples])
        return samples[0]._replace(observations=observations, **arrays)  # type: ignore[arg-type]

    @property
    def link(self) -> Array:
        offset = self.observations.offset
        return self.effect if offset is None else self.effect + offset

    def at_horizon(self) -> Scored:
        """Follow-up as a yes or no by then. Any other outcome stays as it is."""
        if self.horizon is None:
            return self
        family, rows, status = status_by(self.horizon, self.observations)
        risk = self.risk[rows]
        link = logit(risk.clip(_LEAST_RISK, 1 - _LEAST_RISK))
        return Scored(family, status, link, link, status.y, risk, risk, None)

    def roc(self) -> tuple[Array, Array] | None:
        if not self.observations.varies:
            return None
        y = self.observations.y
        weights = self.observations.weights
        return roc_points(self.link.round(LINK_DECIMALS), weights * y, weights * (1 - y))


def horizon_for(model: FittedModel, observations: Observations, time: float | None) -> float | None:
    """When Cox's risks are judged: by default at the rows' median time."""
    if time is not None:
        require(model.family, lambda family: family.censored, "time=")
        check_between("time", time, 0, np.inf)
    if model.baseline is None or observations.time is None:
        return None
    longest = min(model.baseline.follow_up, float(observations.time.max()))
    if time is None:
        (median,) = weighted_quantiles(observations.time, observations.frequency, np.array([0.5]))
        return min(float(median), longest)
    if time > longest:
        raise SsdError(f"time={time:g} is beyond the follow-up, which ends at {longest:g}.")
    return float(time)
