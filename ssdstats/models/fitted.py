"""The FittedModel: coefficients and their covariance, with all that is needed to predict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import check_choice
from ssdstats.families.family import Family
from ssdstats.families.table import family_named
from ssdstats.frame.new_rows import read_new_rows
from ssdstats.frame.spec import ModelSpec
from ssdstats.frame.spec_record import Record, spec_from_record, spec_to_record
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.uncentring import uncentring
from ssdstats.kernels.columns import Columns
from ssdstats.lazy import cached_property
from ssdstats.numerics.columns import pick_columns
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.regression import columns_only, linear_predictor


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
    figures: dict[str, Any]  # of the fit, as in `glance()`
    cautions: tuple[str, ...]

    @property
    def terms(self) -> Array:
        """Flags those that were fitted."""
        return np.isin(np.arange(self.spec.widths.size), self.spec.owner[self.columns])

    @cached_property
    def _uncentring(self) -> tuple[Array, Array | None]:
        """The columns that have a coefficient, and the way there from any centred products."""
        if not self.spec.centred_in:
            return self.columns, None
        return uncentring(self.spec, self.columns)

    @cached_property
    def reported(self) -> Array:
        """The columns that tables list."""
        if not self.spec.centred_in:
            return self.candidates
        return np.union1d(self.candidates, self._uncentring[0])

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
        largest = np.abs(rows).max(axis=1)  # Taken out, so that its square cannot overflow.
        largest[largest == 0] = 1.0
        return rows / largest[:, None], largest * self.y_scale

    def estimates(self, standardized: bool = False) -> tuple[Array, Array]:
        """Estimates and standard errors of the columns at `places`."""
        rows, factor = self.contrasts(standardized)
        values = rows @ self.beta * factor
        values[0] += self.y_center
        variance = self.covariance.variances(rows)
        return values, np.where(variance > 0, np.sqrt(np.abs(variance)), np.nan) * factor

    @property
    def mean_link(self) -> float:
        """Over the training rows, any offset aside."""
        return float(self.y_center + self.y_scale * self.beta[0])

    def link(self, store: Columns, gaps: Array, offset: Array | None = None) -> Array:
        """The linear predictor, for variables coded as in training."""
        columns = pick_columns(self.spec.encode(store, gaps), self.columns)
        problem = columns_only(columns, self.center, self.scale)
        standardized = linear_predictor(problem, np.arange(self.beta.size), self.beta)
        link = self.y_center + self.y_scale * standardized
        return link if offset is None else link + offset

    def on_scale(self, link: Array, type: str) -> Array:
        check_choice("type", type, ("response", "link"))
        return link if type == "link" else self.family.mean(link)

    def link_for_table(self, new: Any) -> Array:
        """NaN where an offset is missing, or a variable unless the fit imputed."""
        rows = read_new_rows(Header(as_table(new)), self.spec)
        if not rows.incomplete.size:
            return np.empty(0)
        return np.where(rows.incomplete, np.nan, self.link(rows.store, rows.gaps, rows.offset))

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
            "covariance": self.covariance.matrix,
            "covariance_kind": self.covariance.kind,
            "y_center": self.y_center,
            "y_scale": self.y_scale,
            "figures": self.figures,
            "cautions": self.cautions,
        }

    @classmethod
    def from_record(cls, record: Record) -> "FittedModel":
        """Kernels check no bounds, so every size is checked here."""
        spec = spec_from_record(record["spec"])
        columns = np.array(record["columns"], np.int64)
        if [spec.names[j] for j in columns] != record["names"]:
            raise ValueError("its columns are not those of its terms")
        size = columns.size

        def numbers(key: str, *shape: int) -> Array:
            return np.array(record[key], float).reshape(shape)

        return cls(
            spec=spec,
            family=family_named(record["family"]),
            columns=columns,
            center=numbers("center", size),
            scale=numbers("scale", size),
            beta=numbers("beta", size),
            covariance=Covariance(numbers("covariance", size, size), record["covariance_kind"]),
            y_center=float(record["y_center"]),
            y_scale=float(record["y_scale"]),
            candidates=columns,
            figures={
                name: float(value) if isinstance(value, str) else value
                for name, value in record["figures"].items()
            },
            cautions=tuple(record["cautions"]),
        )
