"""Observations: each row's outcome, and how much the row counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.lazy import cached_property
from ssdstats.rows.units import Units


@dataclass(frozen=True, eq=False, kw_only=True)
class Observations:
    """A row of frequency f is f rows. A row of many trials is still one row."""

    name: str
    y: Array  # a number, a share of events, or an index into `classes`
    frequency: Array
    trials: Array | None = None  # None where each row is one
    offset: Array | None = None  # added to the linear predictor
    event: str | None = None
    other: str | None = None  # the outcome that is not the event
    classes: tuple[str, ...] | None = None

    @cached_property
    def n(self) -> int:
        """The sample size."""
        return int(self.frequency.sum())

    @cached_property
    def weights(self) -> Array:
        """Of each row in the likelihood."""
        return self.frequency if self.trials is None else self.frequency * self.trials

    @cached_property
    def total(self) -> int:
        """Of the weights."""
        return self.n if self.trials is None else int(self.weights.sum())

    @cached_property
    def mean(self) -> float:
        # Measuring from the first value keeps the digits of a response far from zero.
        return float(self.y[0] + self.weights @ (self.y - self.y[0]) / self.total)

    @cached_property
    def events(self) -> int | None:
        return None if self.event is None else round(float(self.weights @ self.y))

    @property
    def binary(self) -> bool:
        """Whether each row is a single yes or no."""
        return self.event is not None and self.trials is None

    @property
    def varies(self) -> bool:
        """Whether there is anything for a model to explain."""
        if not self.y.size:
            return False
        if self.y.min() < self.y.max():
            return True
        if self.event is not None:
            return bool(0 < self.y[0] < 1)
        return self.offset is not None and bool(self.y[0] and np.ptp(self.offset))

    @cached_property
    def units(self) -> Units:
        """What is resampled: rows, stratified by a yes/no outcome."""
        return Units.of(self.frequency, self.y if self.binary else None)

    @property
    def scarcest(self) -> tuple[int, str]:
        """What limits resampling, by count and name: the rows, or the rarer outcome."""
        counts = {"rows": self.n}
        if self.events is not None:
            counts |= {"events": self.events, "non-events": self.total - self.events}
        name = min(counts, key=counts.__getitem__)
        return counts[name], name

    @classmethod
    def joined(cls, parts: Sequence["Observations"]) -> "Observations":
        """Samples of the same rows, end to end."""
        arrays = ("y", "frequency", "trials", "offset")
        present = [name for name in arrays if getattr(parts[0], name) is not None]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in present
        }
        return replace(parts[0], **joined)

    def take(self, rows: Array, frequency: Array | None = None) -> "Observations":
        """Some of the rows, with new frequencies if given."""
        return replace(
            self,
            y=self.y[rows],
            frequency=self.frequency[rows] if frequency is None else frequency.astype(float),
            trials=None if self.trials is None else self.trials[rows],
            offset=None if self.offset is None else self.offset[rows],
        )

    def single_trials(self) -> tuple[Array, "Observations"]:
        """Each row's successes and failures as two rows of yes or no, and where those came from."""
        assert self.trials is not None
        successes = np.round(self.y * self.trials)
        counts = self.frequency[:, None] * np.column_stack([successes, self.trials - successes])
        rows, failed = np.nonzero(counts)
        return rows, replace(self.take(rows, counts[rows, failed]), y=1.0 - failed, trials=None)
