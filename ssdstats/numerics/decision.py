"""From a posterior to a selection: what leaving a term out risks, against what taking it does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.posterior import Posterior
from ssdstats.numerics.ties import at_most, strongest_first

# The most that a false selection costs on top, for each unit of probability that the empty model
# has gained over its prior. Some terms always lead the others, even on noise.
_EMPTY_MODEL_WEIGHT = 40.0
# With few outcomes of the rarer kind, the weight on the share taken from pure noise is the first
# of these plus the second over the number of terms: about the least that keeps it within 15%.
_LEAST_NOISE_WEIGHT, _NOISE_WEIGHT, _MOST_NOISE_WEIGHT = 0.5, 23.5, 4.5
_FEW_OUTCOMES = 12


def terms_by_variable(variables: Sequence[tuple[int, ...]]) -> dict[int, list[int]]:
    """From the variables that each term crosses, to the terms that each variable is in."""
    terms: dict[int, list[int]] = {}
    for t, own in enumerate(variables):
        for v in own:
            terms.setdefault(v, []).append(t)
    return terms


def within_false_share(probability: Array, share: float) -> Array:
    """Flag the most terms whose mean chance of being idle is at most `share`."""
    order = strongest_first(probability)
    expected = np.cumsum(1 - probability[order]) / np.arange(1, order.size + 1)
    chosen = np.zeros(order.size, bool)
    chosen[order] = at_most(expected, share)
    return chosen


@dataclass(frozen=True, eq=False)
class Decision:
    """Terms are numbered as in the basis."""

    basis: Basis
    posterior: Posterior
    variables: Sequence[tuple[int, ...]]  # that each term crosses
    costs: tuple[float, float]  # of Type I and of Type II error
    prior_empty: float  # the prior probability that no term is active

    def chosen(self) -> Array:
        """The terms whose selection lowers the expected cost, and the kept ones.

        Among interactions, a main effect would pass on its prior alone, and every factor would
        be in some selected term. So each degree is judged apart, and so are the factors.
        """
        free = ~self.basis.keep
        degree = np.array([len(own) for own in self.variables], np.int64)
        if (degree[free] == 1).all():
            if_left, if_taken = self.posterior.risks
            # A measurement exposes noise by itself, and there a surcharge would only cost power.
            if not self.basis.regression.family.least_squares:
                if_taken = if_taken + self._surcharge(self.posterior.inclusion, free.sum())
                if_taken += self._charge_for_noise(free.sum())
            return ~free | self._pays(if_left, if_taken)
        chosen = ~free
        for own in np.unique(degree[free]):
            group = free & (degree == own)
            chosen[group] = self._pays_in_draws(self._active[:, group])
        # Yes/no outcomes move the prior even less.
        if not self.basis.regression.family.least_squares:
            chosen &= self._pays(self.posterior.inclusion, 1 - self.posterior.inclusion)
        return ~free | (chosen & self._of_selected_factors())

    @cached_property
    def _active(self) -> Array:
        """(draws, terms); a kept term does not count."""
        return self.basis.nonzero(self.posterior.draws[:, :-1]) & ~self.basis.keep

    @cached_property
    def _empty(self) -> float:
        """The posterior probability that no term is active."""
        return float(np.mean(~self._active.any(axis=1)))

    def _of_selected_factors(self) -> Array:
        """Flag the terms made only of factors that are kept, or selected as a whole."""
        groups = terms_by_variable(self.variables).values()
        judged = [terms for terms in groups if not self.basis.keep[terms].any()]
        flags = np.ones(len(self.variables), bool)
        if judged:
            active = np.column_stack([self._active[:, terms].any(axis=1) for terms in judged])
            for terms, selected in zip(judged, self._pays_in_draws(active), strict=True):
                flags[terms] &= selected
        return flags

    def _pays_in_draws(self, active: Array) -> Array:
        count = active.sum(axis=1, keepdims=True)
        pool = active.shape[1]
        if_left = np.mean(active / np.maximum(count, 1), axis=0)
        if_taken = np.mean(~active / np.maximum(pool - count, 1), axis=0)
        return self._pays(if_left, if_taken + self._surcharge(active.mean(axis=0), pool))

    def _surcharge(self, probability: Array, pool: int) -> Array:
        """Once the data favour the empty model. It tapers to nothing at even odds."""
        gained = max(self._empty - self.prior_empty, 0.0)
        return _EMPTY_MODEL_WEIGHT * gained / max(pool, 1) * np.maximum(1 - 2 * probability, 0)

    def _charge_for_noise(self, pool: int) -> float:
        """A few yes/no outcomes can hardly raise the empty model, so the surcharge never starts.

        A cost in proportion to that model's probability bounds the share taken from noise at the
        least loss of power, as in Neyman and Pearson's lemma.
        """
        observations = self.basis.regression.observations
        if not (pool and observations.binary and observations.scarcest[0] <= _FEW_OUTCOMES):
            return 0.0
        weight = min(_LEAST_NOISE_WEIGHT + _NOISE_WEIGHT / pool, _MOST_NOISE_WEIGHT)
        return weight * self._empty / pool

    def _pays(self, if_left: Array, if_taken: Array) -> Array:
        return self.costs[1] * if_left > self.costs[0] * if_taken
