"""A frame as screens see it: every term a factor, every response a set of classes."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.formula import Formula
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.tables import byte_ranges
from ssdstats.numerics.columns import join_columns, pick_columns, store_blocks
from ssdstats.numerics.contingency import Factors, Tables
from ssdstats.numerics.rao_scott import design_correction, dispersion_correction
from ssdstats.rows.quantiles import in_order
from ssdstats.rows.units import Blocks

_FEWEST_NUMERIC_LEVELS, _MOST_NUMERIC_LEVELS = 3, 10
_FEWEST_BINS, _MOST_BINS = 2, 5
_ROWS_PER_BIN = 10
_GLANCE = 200  # rows that show most measurements to have too many values
_CONTRAST_DECIMALS = 9  # Products that differ only by rounding error are one level.


@dataclass(frozen=True, eq=False)
class Counted:
    """A frame's terms crossed with its response."""

    tables: Tables
    cuts: dict[int, Array]  # of the terms that were binned; a bin includes its upper cut
    notes: tuple[str, ...]


def refuse_offsets(formula: Formula) -> None:
    if formula.offsets:
        raise SsdError(
            f"A screen counts tables, so it cannot take {formula.offsets[0].label}. "
            "Use penalized() or stepwise()."
        )


def _most_levels(n: float, bins: int | None) -> int:
    """Numbers with no more distinct values than this are taken as levels."""
    return int(bins or max(_FEWEST_NUMERIC_LEVELS, min(_MOST_NUMERIC_LEVELS, n // 2)))


def _quantile_cuts(numbers: Array, weights: Array, count: int) -> Array:
    """Upper ends of up to `count` bins, which are the same for the numbers and their negatives.

    Equal values go whole to the bin that holds their middle rank, so a very common value is a
    bin by itself. One on a boundary goes toward the longer tail, or else the centre.
    """
    ordered, up_to = in_order(numbers, weights)
    boundaries = np.arange(1, count)
    total = up_to[-1]
    values = ordered[np.searchsorted(up_to, boundaries * total / count)]
    firsts, ends = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    twice_middle = up_to[firsts - 1] * (firsts > 0) + up_to[ends - 1]
    side = count * twice_middle - 2 * boundaries * total
    if not side.all():
        side = np.where(side, side, _longer_tail(numbers, weights) or count - 2 * boundaries)
    cuts = np.unique(np.append(values[side <= 0], ordered[firsts[(side >= 0) & (firsts > 0)] - 1]))
    return cuts[cuts < ordered[-1]]


def _longer_tail(numbers: Array, weights: Array) -> int:
    """+1 if the values reach further above their mean than below, -1 if below, and else 0."""
    low = numbers.min()
    place = np.average(numbers - low, weights=weights) / (numbers.max() - low)
    return int(np.sign(round(0.5 - place, 6)))


def cut_numbers(numbers: Array, weights: Array, bins: int | None) -> tuple[Array, Array | None]:
    """Codes from 0 (NaN where missing), and the cuts if there were too many values to keep."""
    present = ~np.isnan(numbers)
    known, weights = (numbers, weights) if present.all() else (numbers[present], weights[present])
    n = weights.sum()
    cuts = np.unique(known[:_GLANCE])
    if cuts.size <= _most_levels(n, bins):
        cuts = np.unique(known)
    binned = cuts.size > _most_levels(n, bins)
    if binned:
        count = bins or int(np.clip(n // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        cuts = _quantile_cuts(known, weights, count)
    return np.where(present, np.searchsorted(cuts, numbers), np.nan), cuts if binned else None


@dataclass(frozen=True, eq=False)
class Discrete:
    frame: ModelFrame
    source: ModelFrame  # before its rows were split into single trials
    bins: int | None = None

    @classmethod
    def of(cls, frame: ModelFrame, bins: int | None = None) -> Discrete:
        refuse_offsets(frame.formula)
        if frame.observations.time is not None:
            raise SsdError(
                "A screen counts tables, so it cannot take Surv(). Use 'lasso' or 'stepwise'."
            )
        return cls(frame.single_trials(), frame, bins)

    @cached_property
    def _coded(self) -> tuple[Factors, dict[int, Array]]:
        frame = self.frame
        store = frame.store
        ranges = np.empty((len(store.narrow), 2), np.int64)
        byte_ranges(store.narrow, ranges)
        source = frame.formula.main_effect + 1
        slot = store.slot[source]
        low, high = ranges[np.maximum(slot, 0)].T.copy()
        levels = np.maximum(high - low + 1, 1)
        # Small whole numbers are their own codes. With gaps, the limit depends on the column.
        gaps = np.append(False, frame.gaps)[source]
        limit = np.where(gaps, _most_levels(0, self.bins), _most_levels(frame.n, self.bins))
        is_factor = np.isin(source - 1, list(frame.levels)) if frame.levels else False
        recoded = np.flatnonzero(
            (source == 0) | (slot < 0) | ((levels > limit) & ~np.array(is_factor))
        )
        cuts: dict[int, Array] = {}

        def blocks() -> Iterator[Array]:
            for t in recoded.tolist():
                codes, term_cuts = self._term_codes(t)
                low[t] = 0
                levels[t] = np.fmax.reduce(codes, initial=0) + 1
                if term_cuts is not None:
                    cuts[t] = term_cuts
                yield codes[None]

        if recoded.size:
            source[recoded] = store.slot.size + np.arange(recoded.size)
            store = join_columns(store, store_blocks(blocks(), recoded.size, frame.y.size)[0])
        observations = frame.observations
        weighted = observations.sampling_weight is not None
        factors = Factors(pick_columns(store, source), low, levels, observations.weights, weighted)
        return factors, cuts

    @property
    def factors(self) -> Factors:
        return self._coded[0]

    def _term_codes(self, t: int) -> tuple[Array, Array | None]:
        """An interaction is the product of its contrasts, crossed with its larger factors."""
        frame = self.frame
        term = frame.formula.terms[t]
        if len(term) == 1 and term[0] not in frame.levels:
            return cut_numbers(frame.values(term[0]), frame.frequency, self.bins)
        contrasts = {v: self._contrast(v) for v in term} if len(term) > 1 else {term[0]: None}
        numeric = [contrast for contrast in contrasts.values() if contrast is not None]
        codes = np.zeros(frame.y.size)
        cuts = None
        if numeric:
            product = math.prod(numeric[1:], start=numeric[0]).round(_CONTRAST_DECIMALS)
            codes, cuts = cut_numbers(product, frame.frequency, self.bins)
        for v in (v for v in term if contrasts[v] is None):
            joint = codes * len(frame.levels[v]) + frame.values(v)
            codes = np.where(np.isnan(joint), np.nan, np.unique(joint, return_inverse=True)[1])
        return codes, cuts

    def _contrast(self, v: int) -> Array | None:
        """A variable free of its units: -1 and +1 if it has two values, or else standardized.

        A factor of more levels has none.
        """
        if v not in self._contrasts:
            values = self.frame.values(v)
            present = ~np.isnan(values)
            known, weights = values[present], self.frame.frequency[present]
            low = known.min(initial=np.inf)
            high = known.max(initial=-np.inf)
            contrast = None
            if ((known == low) | (known == high)).all():
                contrast = np.where(present, np.where(values == high, 1.0, -1.0), np.nan)
            elif v not in self.frame.levels:
                shares = (values - low) / (high - low)
                centred = shares - np.average(shares[present], weights=weights)
                contrast = centred / np.sqrt(np.average(centred[present] ** 2, weights=weights))
            self._contrasts[v] = contrast
        return self._contrasts[v]

    @cached_property
    def _contrasts(self) -> dict[int, Array | None]:
        """Interactions read the same variables again and again."""
        return {}

    @cached_property
    def _classes(self) -> tuple[Array, Array | None]:
        response = self.frame.observations
        if response.event is not None or response.classes is not None:
            return response.y.astype(np.int64), None
        codes, cuts = cut_numbers(response.y, self.frame.frequency, self.bins)
        return codes.astype(np.int64), cuts

    @property
    def classes(self) -> Array:
        return self._classes[0]

    @cached_property
    def counted(self) -> Counted:
        self.frame.check_response()
        name = self.frame.observations.name
        cuts = self._classes[1]
        notes = (
            ()
            if cuts is None
            else (f"The response {name} was cut into classes at {show_cuts(cuts)}.",)
        )
        return Counted(
            self._corrected(self.factors.cross(self.classes[None])), self._coded[1], notes
        )

    def _corrected(self, tables: Tables) -> Tables:
        """For a design, or for any extra variation between rows of trials."""
        whole = self.source.observations
        if not whole.has_design and (whole.trials is None or whole.dispersion == 1):
            return tables
        observations = self.frame.observations
        origin = np.searchsorted(self.source.rows, self.frame.rows)
        firsts = np.searchsorted(origin, np.arange(whole.y.size))
        blocks = observations.blocks
        if whole.cluster is None:  # The trials of one row stay together.
            blocks = Blocks(origin, whole.frequency, observations.weights / whole.frequency[origin])
        corrections = []
        counts = np.empty(self.factors.levels.size)
        for t in range(counts.size):
            levels = self.factors.codes(t)
            counts[t] = observations.counts[levels >= 0].sum()
            corrections.append(
                design_correction(levels, self.classes, blocks, observations.counts)
                if whole.has_design
                else dispersion_correction(levels[firsts], whole)
            )
        return tables.corrected(corrections, counts)

    def partitions(self, terms: list[int]) -> Iterator[bytes]:
        """Equal for two terms exactly when they split the rows alike."""
        for t in terms:
            codes = self.factors.codes(t)
            distinct, first = np.unique(codes, return_index=True)
            relabel = np.full(codes.max() + 2, -1, np.int32)
            relabel[distinct[distinct >= 0]] = first[distinct >= 0]
            yield hashlib.blake2b(relabel[codes].tobytes()).digest()


def show_cuts(cuts: Array) -> str:
    return listing(f"{cut:.6g}" for cut in cuts)
