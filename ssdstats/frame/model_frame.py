"""The ModelFrame: a formula's variables on some rows, ready to fit and to resample."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.chain import EarlierStage
from ssdstats.frame.encoding import Encoding
from ssdstats.frame.formula import Formula
from ssdstats.frame.response import Response
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.basis import Basis, make_basis
from ssdstats.numerics.columns import InfiniteValue, column_values, pick_columns, take_rows
from ssdstats.numerics.regression import Regression, standardize
from ssdstats.numerics.resample import Units, check_units


@dataclass(frozen=True, eq=False)
class Sample:
    """What a summary says about the data."""

    formula: Formula
    family: str | None
    event: str | None
    other: str | None
    n: int
    n_dropped: int
    events: int | None
    notes: tuple[str, ...]
    earlier: EarlierStage | None


@dataclass(frozen=True, eq=False)
class ModelFrame:
    formula: Formula
    family: str | None  # None for a screen
    response: Response
    weights: Array
    store: Columns  # a column of ones, then the variables
    gaps: Array  # the variables that may have missing values
    levels: dict[int, tuple[str, ...]]  # of the variables that are factors
    keep: Array  # terms
    imputes: bool
    data: pl.DataFrame  # as the user gave it
    rows: Array  # of `data`
    n_dropped: int
    notes: tuple[str, ...]
    earlier: EarlierStage | None = None
    simulated: bool = False
    centres: bool = False  # whether interactions are products of centred columns

    @property
    def y(self) -> Array:
        return self.response.y

    @cached_property
    def n(self) -> int:
        return int(self.weights.sum())

    @cached_property
    def sample(self) -> Sample:
        response = self.response
        events = None if response.event is None else int(self.weights @ self.y)
        return Sample(
            self.formula, self.family, response.event, response.other, self.n, self.n_dropped,
            events, self.notes, self.earlier,
        )  # fmt: skip

    def check_response(self) -> None:
        if not self.y.size or self.y.min() == self.y.max():
            raise SsdError(f"The response {self.response.name!r} does not vary in these rows.")

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(
            self.formula, self.levels, self.store, self.gaps, self.weights, self.centres
        )

    @property
    def centred(self) -> "ModelFrame":
        """As selectors see it. A product of raw columns depends on where each has its zero."""
        return self if self.centres or not self.formula.parents else self._centred

    @cached_property
    def _centred(self) -> "ModelFrame":
        return replace(self, centres=True)

    @cached_property
    def regression(self) -> Regression:
        self.check_response()
        columns = self.encoding.encode(self.store, self.gaps)
        try:
            return standardize(
                columns,
                self.encoding.owner,
                self.keep,
                self.y,
                self.weights,
                str(self.family),
                self.formula.degree,
            )
        except InfiniteValue as error:
            name = self.encoding.names[error.position]
            raise SsdError(
                f"Column {name!r} is too large or too small to square; rescale it."
            ) from None

    @cached_property
    def basis(self) -> Basis:
        return make_basis(self.regression)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.weights, self.y if self.family == "binomial" else None)

    @property
    def scarcest_name(self) -> str:
        """What limits resampling: the rarer outcome, or else the rows."""
        if self.family != "binomial":
            return "rows"
        return "events" if self.units.scarcest == self.sample.events else "non-events"

    def values(self, variable: int) -> Array:
        return column_values(self.store, variable + 1)

    def reweighted(self, counts: Array) -> "ModelFrame":
        """The sample in which each row appears this many times."""
        rows = np.flatnonzero(counts)
        return replace(
            self, response=self.response.take(rows), weights=counts[rows].astype(float),
            store=take_rows(self.store, rows), rows=self.rows[rows],
        )  # fmt: skip

    def on_rows(self, rows: Array) -> "ModelFrame":
        """Without the rows of the user's table that are not listed, which count as dropped."""
        frame = self.reweighted(self.weights * np.isin(self.rows, rows))
        return replace(frame, n_dropped=self.n_dropped + self.n - frame.n)

    def with_response(self, y: Array) -> "ModelFrame":
        """For a simulation: the same rows with another outcome, whose column is plain numbers."""
        return replace(self, response=replace(self.response, y=y), simulated=True)

    def table(self) -> pl.DataFrame:
        """The sample as a user's function expects it: rows of the data, repeated by weight."""
        check_units(self.weights)
        units = np.repeat(np.arange(self.y.size), self.weights.astype(np.int64))
        table = self.data[self.rows[units]]
        if self.simulated:
            y = self.y[units] if self.family == "gaussian" else self.y[units].astype(np.int64)
            table = table.with_columns(pl.Series(self.response.name, y))
        return table

    def with_terms(self, chosen: Array) -> "ModelFrame":
        """The same rows, and only the terms flagged."""
        formula, used = self.formula.with_terms(
            self.formula.terms[t] for t in np.flatnonzero(chosen).tolist()
        )
        return replace(
            self, formula=formula, store=pick_columns(self.store, np.array([-1, *used]) + 1),
            gaps=self.gaps[used], keep=self.keep[chosen],
            levels={new: self.levels[old] for new, old in enumerate(used) if old in self.levels},
        )  # fmt: skip

    def with_selection(self, chosen: Array) -> "ModelFrame":
        """Only the terms flagged and their parents, which keeps each one's columns as they are."""
        return self.with_terms(self.formula.with_parents(chosen))
