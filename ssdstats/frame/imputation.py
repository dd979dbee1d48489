"""A frame's gaps filled several times, and the copies stacked into one weighted table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.chained import Outcome, Variable, impute
from ssdstats.numerics.columns import check_size, store_blocks
from ssdstats.numerics.regression import response_only
from ssdstats.rows.observations import Observations

if TYPE_CHECKING:
    from ssdstats.frame.model_frame import ModelFrame

# A large table gets fewer copies, as far as it takes to keep their cells under the last figure.
_MOST_COPIES, _FEWEST_COPIES = 20, 10
_COPIED_CELLS = 2e6


@dataclass(frozen=True, eq=False)
class Draws:
    """Values for the gaps of a frame's variables. Each repeat of an incomplete row has its own."""

    rows: Array  # of the frame
    frequency: Array
    values: dict[int, Array]  # by variable: (copies, its gaps among `rows`)
    copies: int

    @classmethod
    def of(cls, frame: ModelFrame) -> Draws:
        observations = frame.observations
        columns = [frame.values(v) for v in range(frame.gaps.size)]
        times = np.where(frame.incomplete, frame.frequency, 1).astype(np.int64)
        check_size(int(times.sum()), len(columns))
        features = _outcome_features(frame)
        order = _canonical_order([*features, *columns])
        rows = np.repeat(order, times[order])
        frequency = (frame.frequency / times)[rows]

        copied = observations.n if observations.cluster is not None else times @ frame.incomplete
        affordable = _COPIED_CELLS // (copied * len(columns) + 1)
        copies = int(np.clip(affordable, _FEWEST_COPIES, _MOST_COPIES))
        # A resample may hold no value of a variable, which is then a constant.
        columns = [np.zeros(own.size) if np.isnan(own).all() else own for own in columns]
        variables = [Variable(own[rows], v in frame.levels) for v, own in enumerate(columns)]
        hazards = None
        if frame.family.censored:
            hazards = response_only(observations.take(rows, frequency), frame.family)
        outcome = Outcome([own[rows] for own in features], frequency, hazards)
        values = impute(variables, outcome, copies, np.random.default_rng(frame.seed))
        return cls(rows, frequency, values, copies)

    def of_variables(self, used: list[int]) -> Draws:
        values = {new: self.values[old] for new, old in enumerate(used) if old in self.values}
        return replace(self, values=values)

    def _stack(self, frame: ModelFrame) -> tuple[Array, Array]:
        """Places among `rows`, and their copies. Clusters are copied whole."""
        copied = frame.incomplete[self.rows] | (frame.observations.cluster is not None)
        once, again = np.flatnonzero(~copied), np.flatnonzero(copied)
        places = np.append(once, np.tile(again, self.copies))
        copy = np.append(np.full(once.size, -1), np.repeat(np.arange(self.copies), again.size))
        return places, copy

    def stacked_rows(self, frame: ModelFrame) -> Array:
        return self.rows[self._stack(frame)[0]]

    def stacked(self, frame: ModelFrame) -> tuple[Columns, Observations]:
        """Complete rows once, then each copy of the others."""
        places, copy = self._stack(frame)
        check_size(places.size, frame.gaps.size)
        rows = self.rows[places]

        def columns() -> Iterator[Array]:
            yield np.ones((1, rows.size), np.int8)
            for v in range(frame.gaps.size):
                values = frame.values(v)[rows]
                values[np.isnan(values)] = self.values[v].ravel() if v in self.values else 0.0
                yield values[None]

        frequency = self.frequency[places] / np.where(copy < 0, 1, self.copies)
        observations = replace(
            frame.observations.take(rows, frequency), copy=copy, copies=self.copies
        )
        return store_blocks(columns(), frame.gaps.size + 1, rows.size)[0], observations


def _outcome_features(frame: ModelFrame) -> list[Array]:
    """Draws that ignored the response, or how it was sampled, would weaken every effect."""
    observations = frame.observations
    features = frame.family.outcome_features(observations)
    if observations.offset is not None:
        features.append(observations.offset)
    if observations.sampling_weight is not None:
        features.append(np.log(observations.sampling_weight))
    if observations.cluster is not None:
        blocks = observations.blocks
        sums, sizes = blocks.to_rows(blocks.sums(np.array([features[0], np.ones(frame.y.size)])))
        features.append(sums / sizes)
    return features


def _canonical_order(columns: list[Array]) -> Array:
    """An order that the rows' values decide, so that the table's own order changes no draw."""
    key = np.zeros(columns[0].size)
    for values, factor in zip(columns, np.random.default_rng(0).random(len(columns)), strict=True):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        key += factor * np.nan_to_num((values - low) / (high - low or 1), nan=-0.5)
    return np.argsort(key, kind="stable")
