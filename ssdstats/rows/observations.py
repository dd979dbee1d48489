"""Observations: each row's outcome, and how much the row counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.rows.cells import Values
from ssdstats.rows.event_times import EventTimes
from ssdstats.rows.units import Blocks, Units

_BY_ROW = (
    "y",
    "frequency",
    "trials",
    "offset",
    "time",
    "stratum",
    "sampling_weight",
    "cluster",
    "fold",
    "copy",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Observations:
    """A row of frequency f is f rows. A row of many trials is still one row."""

    name: str
    y: Array  # a number, a share of events, or an index into `classes`
    frequency: Array
    trials: Array | None = None  # None where each row is one
    offset: Array | None = None  # added to the linear predictor
    time: Array | None = None  # of follow-up, which ended in the event or else was censored
    stratum: Array | None = None  # an index into `strata`
    strata: tuple[str, ...] = ("",)
    sampling_weight: Array | None = None  # on any scale
    cluster: Array | None = None  # a code
    fold: Array | None = None  # a code, if the user has set the folds of cross-validation
    copy: Array | None = None  # among stacked imputations; first come -1s, which all share
    copies: int = 1
    dispersion: float | None = None  # if the user fixed it
    event: str | None = None
    other: str | None = None  # the outcome that is not the event
    classes: tuple[str, ...] | None = None

    @cached_property
    def n(self) -> int:
        """The sample size."""
        return round(self.frequency.sum())

    @cached_property
    def counts(self) -> Array:
        """The outcomes that each row holds."""
        return self.frequency if self.trials is None else self.frequency * self.trials

    @cached_property
    def weights(self) -> Array:
        """Of each row in the likelihood. Sampling weights are scaled to leave the total alone."""
        if self.sampling_weight is None:
            return self.counts
        return self.counts * self.sampling_weight / self.mean_sampling_weight

    @property
    def mean_sampling_weight(self) -> float:
        if self.sampling_weight is None or not self.total:
            return 1.0
        return float(self.counts @ self.sampling_weight) / self.total

    @cached_property
    def total(self) -> int:
        """Of the counts, and so of the weights."""
        return self.n if self.trials is None else round(self.counts.sum())

    @property
    def has_design(self) -> bool:
        """Whether the rows are anything but a simple random sample."""
        return self.cluster is not None or self.sampling_weight is not None

    @property
    def has_likelihood(self) -> bool:
        """Whether the loss is a true log likelihood, up to a dispersion."""
        return not self.has_design and self.copy is None

    @cached_property
    def mean(self) -> float:
        # Measuring from the first value keeps the digits of a response far from zero.
        return float(self.y[0] + self.weights @ (self.y - self.y[0]) / self.total)

    @cached_property
    def events(self) -> int | None:
        return None if self.event is None else round(float(self.counts @ self.y))

    @property
    def binary(self) -> bool:
        """Whether each row is a single yes or no."""
        return self.event is not None and self.trials is None

    @property
    def varies(self) -> bool:
        """Whether there is anything for a model to explain."""
        if not self.y.size:
            return False
        if self.time is not None:
            return bool(self.y.any()) and self.n > 1
        if self.y.min() < self.y.max():
            return True
        if self.event is not None:
            return bool(0 < self.y[0] < 1)
        return self.offset is not None and bool(self.y[0] and np.ptp(self.offset))

    @property
    def stratum_labels(self) -> Values:
        return Values(0 * self.y if self.stratum is None else self.stratum, self.strata)

    @cached_property
    def event_times(self) -> EventTimes:
        assert self.time is not None
        return EventTimes.of(self.time, self.stratum, self.counts * self.y, self.weights * self.y)

    @cached_property
    def units(self) -> Units:
        """What is resampled: clusters or else rows, stratified by a yes/no outcome."""
        events = self.y if self.binary else None
        cluster = None if self.cluster is None else self.blocks.block
        if cluster is None:
            return Units.of(self.frequency, events)
        return Units.of_clusters(cluster, self.frequency, events)

    @cached_property
    def blocks(self) -> Blocks:
        """The parts of the sample that are independent of each other."""
        if self.cluster is None:
            return Blocks(None, self.frequency, self.weights / self.frequency)
        key = self.cluster if self.copy is None else self.cluster * self.copies + self.copy
        distinct, block = np.unique(key, return_inverse=True)
        return Blocks(block, np.full(distinct.size, 1 / self.copies), self.weights * self.copies)

    def between_copies(self, scores: Array) -> Array:
        """From rows' scores to a root of the variance that imputation adds to their sum.

        That is Rubin's between-copy variance, times 1 + 1 / copies. Both are by column.
        """
        assert self.copy is not None
        copies = self.copies
        shared = np.count_nonzero(self.copy < 0)
        weighted = scores[:, shared:] * (self.weights[shared:] * copies)
        sums = weighted.reshape(len(scores), copies, -1).sum(axis=2)
        return (sums - sums.mean(axis=1, keepdims=True)) * np.sqrt((1 + 1 / copies) / (copies - 1))

    @property
    def scarcest(self) -> tuple[int, str]:
        """What limits resampling, by count and name: the rows, clusters or the rarer outcome."""
        counts = {"rows": self.n}
        if self.cluster is not None:
            counts["clusters"] = self.blocks.size
        if self.events is not None:
            counts["events"] = self.events
            if self.time is None:
                counts["non-events"] = self.total - self.events
        name = min(counts, key=counts.__getitem__)
        return counts[name], name

    @property
    def _by_row(self) -> dict[str, Array]:
        return {name: own for name in _BY_ROW if (own := getattr(self, name)) is not None}

    @classmethod
    def joined(cls, parts: Sequence[Observations]) -> Observations:
        """Samples of the same rows, end to end. No risk set spans two of them."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._by_row
        }
        if "time" in joined:
            sample = np.repeat(np.arange(len(parts)), [part.y.size for part in parts])
            joined["stratum"] = joined.get("stratum", 0) + sample * len(parts[0].strata)
        return replace(parts[0], **joined)

    def take(self, rows: Array, frequency: Array | None = None) -> Observations:
        """Some of the rows, with new frequencies if given."""
        taken: dict[str, Any] = {name: own[rows] for name, own in self._by_row.items()}
        if frequency is not None:
            taken["frequency"] = frequency.astype(float)
        return replace(self, **taken)

    def single_trials(self) -> tuple[Array, Observations]:
        """Each row's successes and failures as two rows of yes or no, and where those came from."""
        assert self.trials is not None
        successes = np.round(self.y * self.trials)
        counts = self.frequency[:, None] * np.column_stack([successes, self.trials - successes])
        rows, failed = np.nonzero(counts)
        return rows, replace(self.take(rows, counts[rows, failed]), y=1.0 - failed, trials=None)
