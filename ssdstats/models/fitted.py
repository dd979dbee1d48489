"""The FittedModel: coefficients and their covariance, with all that is needed to predict."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, SsdWarning, check_between, check_choice, refuse_unused
from ssdstats.families.family import Family
from ssdstats.families.table import family_named
from ssdstats.frame.new_rows import read_new_rows, read_new_strata
from ssdstats.frame.spec import ModelSpec
from ssdstats.frame.spec_record import Record, spec_from_record, spec_to_record
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.uncentring import uncentring
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.passes import Problem
from ssdstats.models.baseline import Baseline
from ssdstats.numerics.columns import pick_columns
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.filling import filled
from ssdstats.numerics.regression import columns_only, linear_predictor
from ssdstats.rows.cells import Values
from ssdstats.rows.observations import Observations


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    """It holds no row of data. Its link is y_center + y_scale * beta @ ((x - center) * scale).

    Coefficients stay standardized, since on the data's scale a column far from zero, such as a
    timestamp, would cancel against the intercept.
    """

    spec: ModelSpec
    family: Family
    columns: Array  # of the spec, the intercept first; the next four follow them
    center: Array
    scale: Array
    beta: Array
    covariance: Covariance
    y_center: float
    y_scale: float
    candidates: Array  # the columns that might have been fitted, those that were included
    signed: frozenset[str]  # the fitted variables that are only ever -1 and +1
    baseline: Baseline | None
    fill_covariance: Array | None  # of the columns, which predict each other's gaps if it imputes
    figures: dict[str, Any]  # of the fit, as in `glance()`
    cautions: tuple[str, ...]

    @property
    def terms(self) -> Array:
        """Flags those that were fitted."""
        return np.isin(np.arange(self.spec.widths.size), self.spec.owner[self.columns])

    @cached_property
    def _uncentring(self) -> tuple[Array, Array | None]:
        """The columns that have a coefficient, and the way there from any centred products."""
        first = self._first_shown
        if not self.spec.centred_in:
            return self.columns[first:], None
        columns, to_raw = uncentring(self.spec, self.columns)
        return columns[first:], to_raw

    @property
    def _first_shown(self) -> int:
        """A baseline hazard stands in for the intercept."""
        return int(self.family.censored)

    @property
    def first_slope(self) -> int:
        """Its place among the columns reported, and among those that have a coefficient."""
        return 1 - self._first_shown

    @cached_property
    def reported(self) -> Array:
        """The columns that tables list."""
        candidates = self.candidates[self._first_shown :]
        return np.union1d(candidates, self._uncentring[0]) if self.spec.centred_in else candidates

    @cached_property
    def names(self) -> list[str]:
        return [self.spec.names[j] for j in self.reported]

    @cached_property
    def places(self) -> Array:
        """Where the columns that have a coefficient are among those reported."""
        return np.searchsorted(self.reported, self._uncentring[0])

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        """From the columns at `places` to all those reported."""
        full = np.full(self.reported.size, fill)
        full[self.places] = values
        return full

    def contrasts(self, standardized: bool) -> tuple[Array, Array]:
        """Each coefficient as a combination of `beta`, and a factor on that.

        Standardized coefficients belong to the columns as they were fitted, centred products too.
        """
        shown, to_raw = self._uncentring
        if standardized:
            return 1.0 * (shown[:, None] == self.columns), np.full(shown.size, self.y_scale)
        rows = np.diag(self.scale)
        rows[0, 1:] = -(self.center * self.scale)[1:]
        if to_raw is not None:
            rows = to_raw @ rows
        rows = rows[self._first_shown :]
        largest = np.abs(rows).max(axis=1)  # Taken out, so that its square cannot overflow.
        largest[largest == 0] = 1.0
        return rows / largest[:, None], largest * self.y_scale

    def estimates(self, standardized: bool = False) -> tuple[Array, Array]:
        """Estimates and standard errors of the columns at `places`."""
        values = self._values(standardized)
        if not self.covariance.known:
            return values, np.full(values.size, np.nan)
        rows, factor = self.contrasts(standardized)
        variance = self.covariance.variances(rows)
        return values, np.where(variance > 0, np.sqrt(np.abs(variance)), np.nan) * factor

    def _values(self, standardized: bool) -> Array:
        """Without the square matrix of `contrasts`, which a wide ridge model could not hold."""
        if not standardized:
            return self.raw_coefficients[self._first_shown :]
        values = np.zeros(self.spec.owner.size)
        values[self.columns] = self.y_scale * self.beta
        values[0] += self.y_center
        return values[self._uncentring[0]]

    @property
    def raw_coefficients(self) -> Array:
        """On the data's own scale: the constant, in Cox's model too, and then the slopes."""
        values = self.beta * self.scale
        values[0] -= values[1:] @ self.center[1:]
        to_raw = self._uncentring[1]
        values = self.y_scale * (values if to_raw is None else to_raw @ values)
        values[0] += self.y_center
        return values

    def missing_information(self, standardized: bool = False) -> Array:
        """For each estimate, the share of its variance that is due to imputation."""
        if not self.covariance.known:
            return np.full(self.places.size, np.nan)
        return self.covariance.missing_information(self.contrasts(standardized)[0])

    @property
    def mean_link(self) -> float:
        """Over the training rows, any offset aside."""
        return float(self.y_center + self.y_scale * self.beta[0])

    def standardized(self, store: Columns, gaps: Array) -> Problem:
        """The columns that `beta` multiplies, for variables coded as in training."""
        columns = pick_columns(self.spec.encode(store, gaps), self.columns)
        problem = columns_only(columns, self.center, self.scale)
        if self.fill_covariance is None or not gaps.any():
            return problem
        missing = self.spec.missing(store, gaps, self.columns)
        return filled(problem, np.arange(self.beta.size), missing, self.fill_covariance)

    def link_of(self, problem: Problem, offset: Array | None = None) -> Array:
        effect = linear_predictor(problem, np.arange(self.beta.size), self.beta)
        link = self.y_center + self.y_scale * effect
        return link if offset is None else link + offset

    def link(self, store: Columns, gaps: Array, offset: Array | None = None) -> Array:
        """The linear predictor."""
        return self.link_of(self.standardized(store, gaps), offset)

    def expected(self, link: Array, observations: Observations) -> Array:
        """The mean of each row's `y`. For a censored time, that is its hazard up to then."""
        mean = self.family.mean(link)
        if self.baseline is None or observations.time is None:
            return mean
        return mean * self.baseline.at(observations.time, observations.stratum_labels)

    def on_scale(
        self, link: Array, type: str, time: float | None, strata: Callable[[], Values]
    ) -> Array:
        """`strata` reads those of the rows, if they are needed."""
        check_choice("type", type, ("response", "link", *["risk"] * self.family.censored))
        if self.baseline is None or type != "risk":
            refuse_unused("unless type='risk', in Cox's model", time=time)
            return link if type == "link" else self.family.mean(link)
        if time is None:
            raise SsdError("type='risk' needs time=, the time by which the event is to occur.")
        check_between("time", time, 0, math.inf, closed=True)
        if time > self.baseline.follow_up:
            message = (
                f"Follow-up ended at {self.baseline.follow_up:g}, so these are the risks by then, "
                f"and not by {time:g}."
            )
            warnings.warn(message, SsdWarning, stacklevel=5)
        return -np.expm1(-self.baseline.at(time, strata()) * self.family.mean(link))

    def predict(self, new: Any, type: str, time: float | None) -> Array:
        """NaN where an offset is missing, or a variable unless the fit imputed."""
        header = Header(as_table(new))
        rows = read_new_rows(header, self.spec)
        link = np.empty(0)
        if rows.incomplete.size:
            link = np.where(rows.incomplete, np.nan, self.link(rows.store, rows.gaps, rows.offset))
        return self.on_scale(link, type, time, lambda: read_new_strata(header, self.spec))

    def to_record(self) -> Record:
        """For the model file. The columns that were not fitted are left out."""
        return {
            "spec": spec_to_record(self.spec),
            "family": self.family.name,
            "columns": self.columns,
            "names": [self.spec.names[j] for j in self.columns],
            "center": self.center,
            "scale": self.scale,
            "beta": self.beta,
            "covariance": self.covariance.matrix if self.covariance.known else None,
            "covariance_kind": self.covariance.kind,
            "y_center": self.y_center,
            "y_scale": self.y_scale,
            "signed": sorted(self.signed),
            "fill_covariance": self.fill_covariance,
            "baseline": self.baseline and self.baseline.to_record(),
            "figures": self.figures,
            "cautions": self.cautions,
        }

    @classmethod
    def from_record(cls, record: Record) -> FittedModel:
        """Kernels check no bounds, so every size is checked here."""
        spec = spec_from_record(record["spec"])
        columns = np.array(record["columns"], np.int64)
        if [spec.names[j] for j in columns] != record["names"]:
            raise ValueError("its columns are not those of its terms")
        size = columns.size

        def numbers(key: str, *shape: int) -> Array:
            return np.array(record[key], float).reshape(shape)

        covariance = Covariance.unknown()
        if record["covariance_kind"] != covariance.kind:
            covariance = Covariance(numbers("covariance", size, size), record["covariance_kind"])
        return cls(
            spec=spec,
            family=family_named(record["family"]),
            columns=columns,
            center=numbers("center", size),
            scale=numbers("scale", size),
            beta=numbers("beta", size),
            covariance=covariance,
            y_center=float(record["y_center"]),
            y_scale=float(record["y_scale"]),
            candidates=columns,
            signed=frozenset(record["signed"]),
            fill_covariance=numbers("fill_covariance", size, size) if spec.imputes else None,
            baseline=record["baseline"] and Baseline.from_record(record["baseline"]),
            figures={
                name: float(value) if isinstance(value, str) else value
                for name, value in record["figures"].items()
            },
            cautions=tuple(record["cautions"]),
        )
