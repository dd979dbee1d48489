"""The ModelFrame: a formula's variables on some rows, ready to fit and to resample."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import Family
from ssdstats.frame.chain import EarlierStage
from ssdstats.frame.formula import Formula, Variable, columns_of, is_cbind
from ssdstats.frame.held import HeldTable
from ssdstats.frame.imputation import Draws
from ssdstats.frame.learning import learn_spec
from ssdstats.frame.options import Roles
from ssdstats.frame.scope import Memory
from ssdstats.frame.spec import ModelSpec
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.basis import Basis, make_basis
from ssdstats.numerics.columns import (
    InfiniteValue,
    check_size,
    column_values,
    pick_columns,
    rows_of,
    take_rows,
)
from ssdstats.numerics.filling import filled_by_pairs
from ssdstats.numerics.regression import Regression, Terms, standardize
from ssdstats.rows.observations import Observations
from ssdstats.rows.units import check_units


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """What a summary says about the data."""

    formula: Formula
    family: Family | None
    event: str | None
    other: str | None
    n: int
    n_dropped: int
    events: int | None
    trials: int | None
    roles: Roles
    clusters: int | None
    cautions: tuple[str, ...]  # about what was lost
    notes: tuple[str, ...]
    earlier: EarlierStage | None

    @property
    def total(self) -> int:
        """The outcomes observed: the trials, or else the rows."""
        return self.trials or self.n


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelFrame:
    formula: Formula
    given_family: Family | None  # None for a screen
    given_event: object
    observations: Observations
    store: Columns  # a column of ones, then the variables
    gaps: Array  # the variables that may have missing values
    levels: dict[int, tuple[str, ...]]  # of the variables that are factors
    memory: dict[Variable, Memory]  # of those that are not plain numbers, and of the offsets
    keep: Array  # terms
    imputes: bool
    held: HeldTable[pl.DataFrame]
    rows: Array  # of `data`
    n_dropped: int
    set_aside: dict[str, str]  # the reason, by column
    cautions: tuple[str, ...]
    notes: tuple[str, ...]
    earlier: EarlierStage | None = None
    simulated: bool = False
    seed: int = 0  # of the imputations
    # A frame of the same rows whose imputations these share, and its numbers for the variables.
    drawn_with: tuple[ModelFrame, list[int]] | None = None
    fills_once: bool = False  # see `filled_once`
    centres: bool = False  # whether interactions are products of centred columns

    @property
    def family(self) -> Family:
        assert self.given_family is not None, "A screen's frame cannot be fitted."
        return self.given_family

    @property
    def data(self) -> pl.DataFrame:
        """As the user gave it."""
        return self.held.table

    @property
    def y(self) -> Array:
        return self.observations.y

    @property
    def frequency(self) -> Array:
        return self.observations.frequency

    @property
    def n(self) -> int:
        return self.observations.n

    @cached_property
    def sample(self) -> Sample:
        observations = self.observations
        return Sample(
            formula=self.formula,
            family=self.given_family,
            event=observations.event,
            other=observations.other,
            n=self.n,
            n_dropped=self.n_dropped,
            events=observations.events,
            trials=None if observations.trials is None else observations.total,
            roles=self.held.roles,
            clusters=None if observations.cluster is None else observations.blocks.size,
            cautions=self.cautions,
            notes=self.notes,
            earlier=self.earlier,
        )

    def check_response(self) -> None:
        if not self.observations.varies:
            raise SsdError(f"The response {self.observations.name!r} does not vary in these rows.")

    @cached_property
    def spec(self) -> ModelSpec:
        spec = learn_spec(self)
        check_size(self.y.size, int(spec.widths.sum()))
        return spec

    @property
    def centred(self) -> ModelFrame:
        """As selectors see it. A product of raw columns depends on where each has its zero."""
        return self if self.centres or not self.formula.parents else self._centred

    @cached_property
    def _centred(self) -> ModelFrame:
        return replace(self, centres=True, drawn_with=self._sharing(list(range(self.gaps.size))))

    @cached_property
    def incomplete(self) -> Array:
        """Flags the rows that lack a value."""
        flags = np.zeros(self.y.size, bool)
        for v in np.flatnonzero(self.gaps).tolist():
            flags |= np.isnan(self.values(v))
        return flags

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.gaps.any() and self.incomplete.any())

    @cached_property
    def draws(self) -> Draws:
        if self.drawn_with is None:
            return Draws.of(self)
        source, used = self.drawn_with
        return source.draws.of_variables(used)

    def _sharing(self, used: list[int]) -> tuple[ModelFrame, list[int]] | None:
        if not self.imputes:
            return None
        source, numbers = self.drawn_with or (self, range(self.gaps.size))
        return source, [numbers[v] for v in used]

    @property
    def filled_once(self) -> ModelFrame:
        """For a search that cannot weigh imputations: gaps are predicted without the response."""
        return replace(self, fills_once=True) if self.has_gaps and not self.fills_once else self

    def _model_columns(self) -> tuple[Columns, Observations]:
        """With gaps, the stack of imputed copies, which has more rows than the frame."""
        if self.has_gaps and not self.fills_once:
            store, observations = self.draws.stacked(self)
            return self.spec.encode(store, np.zeros_like(self.gaps)), observations
        columns = self.spec.encode(self.store, self.gaps)
        if self.has_gaps:
            every = np.arange(columns.slot.size)
            missing = self.spec.missing(self.store, self.gaps, every)
            columns = filled_by_pairs(rows_of(columns, every, self.y.size), missing, self.frequency)
        return columns, self.observations

    @cached_property
    def regression(self) -> Regression:
        self.check_response()
        columns, observations = self._model_columns()
        terms = Terms(self.spec.owner, self.keep, self.formula.degree, self.formula.computed)
        try:
            return standardize(columns, terms, observations, self.family)
        except InfiniteValue as error:
            name = self.spec.names[error.position]
            raise SsdError(
                f"Column {name!r} is too large or too small to square; rescale it."
            ) from None

    @cached_property
    def basis(self) -> Basis:
        return make_basis(self.regression)

    def values(self, variable: int) -> Array:
        return column_values(self.store, variable + 1)

    def reweighted(self, counts: Array) -> ModelFrame:
        """The sample in which each row appears this many times."""
        rows = np.flatnonzero(counts)
        return replace(
            self,
            observations=self.observations.take(rows, counts[rows]),
            store=take_rows(self.store, rows),
            rows=self.rows[rows],
            drawn_with=None,
            fills_once=False,
        )

    def single_trials(self) -> ModelFrame:
        """As screens count it: every trial a row, by frequencies."""
        if self.observations.trials is None:
            return self
        rows, observations = self.observations.single_trials()
        store = take_rows(self.store, rows)
        return replace(self, observations=observations, store=store, rows=self.rows[rows])

    def on_rows(self, rows: Array) -> ModelFrame:
        """Without the rows of the user's table that are not listed, which count as dropped."""
        frame = self.reweighted(self.frequency * np.isin(self.rows, rows))
        return replace(frame, n_dropped=self.n_dropped + self.n - frame.n)

    def with_response(self, y: Array) -> ModelFrame:
        """For a simulation: the same rows with another outcome, whose column is plain numbers."""
        return replace(
            self, observations=replace(self.observations, y=y), simulated=True, drawn_with=None
        )

    def table(self) -> pl.DataFrame:
        """The sample as a user's function expects it: rows of the data, repeated by weight."""
        check_units(self.frequency)
        units = np.repeat(np.arange(self.y.size), self.frequency.astype(np.int64))
        table = self.data[self.rows[units]]
        if not self.simulated:
            return table
        response = self.formula.response
        columns = [self.y]
        if is_cbind(response):
            trials = self.observations.counts / self.frequency
            columns = [np.round(share * trials) for share in (self.y, 1 - self.y)]
        kind = np.int64 if self.family.discrete else float
        named = zip(columns_of(response), columns, strict=True)
        return table.with_columns(pl.Series(name, own[units].astype(kind)) for name, own in named)

    def with_terms(self, chosen: Array) -> ModelFrame:
        """The same rows, and only the terms flagged."""
        formula, used = self.formula.with_terms(
            self.formula.terms[t] for t in np.flatnonzero(chosen).tolist()
        )
        return replace(
            self,
            formula=formula,
            store=pick_columns(self.store, np.array([-1, *used]) + 1),
            gaps=self.gaps[used],
            drawn_with=self._sharing(used),
            keep=self.keep[chosen],
            levels={new: self.levels[old] for new, old in enumerate(used) if old in self.levels},
        )

    def with_selection(self, chosen: Array) -> ModelFrame:
        """Only the terms flagged and their parents, which keeps each one's columns as they are."""
        return self.with_terms(self.formula.with_parents(chosen))
