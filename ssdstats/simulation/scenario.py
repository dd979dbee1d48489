"""Scenarios: ways to generate data in which the active terms are known."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs.catalogue import load_design
from ssdstats.designs.design import Design
from ssdstats.errors import SsdError, check_between, check_count, refuse_unused
from ssdstats.families.family import Spread
from ssdstats.families.table import family_named, require
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.table import as_table
from ssdstats.numerics.columns import column_values
from ssdstats.parallel import Run, Seed

Coefficients = Mapping[str, float] | Sequence[float] | Array


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """A design or a data generator, with fixed or random coefficients.

    Give either `coefficients`, or `active` and `size`.

    Args:
        design: A `Design`, a bundled design's name, a table of factors, or a function from a
            numpy Generator to such a table.
        coefficients: On the columns' own scale: a dict by column, a value for each column, or a
            function from a Generator to either.
        active: How many terms are active, chosen at random: a number or a (least, most) pair.
        size: Their absolute coefficient, with a random sign: a number or a uniform (low, high).
            A factor of over two levels has them evenly spread from -size to size, in random order.
        intercept: Of the linear predictor.
        family: The response's distribution.
        sigma: For "gaussian", the error's standard deviation; 1 by default.
        trials: For "binomial", the trials in each run: a number, or one for each run. `y` is
            then the successes, beside a column `failures`.
        terms: The right side of the formula, such as ".^2" or ". + offset(log(years))".
        name: The label in results.
        note: Anything that a reader of the results should know.

    >>> ssd.Scenario("cyclic_12x22", active=3, size=2).generate(seed=1).shape
    (12, 23)
    """

    design: Any
    coefficients: Coefficients | Callable[[np.random.Generator], Coefficients] | None = None
    _: KW_ONLY
    active: int | tuple[int, int] | None = None
    size: float | tuple[float, float] | None = None
    intercept: float = 0.0
    family: str = "binomial"
    sigma: float | None = None
    trials: int | Sequence[int] | Array | None = None
    terms: str = "."
    name: str | None = None
    note: str = ""

    def __post_init__(self) -> None:
        family = family_named(self.family)
        require(family, lambda family: not family.censored, "A Scenario")
        check_between("intercept", self.intercept, -math.inf, math.inf)
        if self.sigma is not None:
            require(family, lambda family: family.least_squares, "sigma=")
            check_between("sigma", self.sigma, 0, math.inf)
        if self.trials is not None:
            require(family, lambda family: family.takes_trials, "trials=")
            for count in set(np.ravel(self.trials).tolist()):
                check_count("trials", count)
        if self.coefficients is not None:
            refuse_unused("when coefficients are given", active=self.active, size=self.size)
        elif self.active is None or (self.size is None and self.active != 0):
            raise SsdError("A Scenario needs coefficients, or both active= and size=.")
        else:
            for count in _ends("active", self.active):
                check_count("active", count, 0)
            for size in _ends("size", 1 if self.size is None else self.size):
                check_between("size", size, 0, math.inf)

    def __repr__(self) -> str:
        return f"<Scenario: {self.name or self.family}>"

    @property
    def fixed(self) -> bool:
        """Whether every data set has the same factors."""
        return not callable(self.design)

    @cached_property
    def _fixed_frame(self) -> ModelFrame:
        design = load_design(self.design) if isinstance(self.design, str) else self.design
        return self._frame_of(design)

    def _frame_of(self, design: Any) -> ModelFrame:
        table = design.data if isinstance(design, Design) else as_table(design)
        response = _free_name("y", table)
        stand_in = np.arange(table.height) % 2
        table = table.with_columns(pl.Series(response, stand_in))
        if self.trials is not None:
            if np.shape(self.trials) not in ((), stand_in.shape):
                raise SsdError(f"trials must be a number, or {table.height} of them: one a run.")
            failures = _free_name("failures", table)
            table = table.with_columns(pl.Series(failures, np.asarray(self.trials) - stand_in))
            response = f"cbind({response}, {failures})"
        return model_frame(f"{response} ~ {self.terms}", table, family=self.family)

    def frame(self, rng: np.random.Generator) -> ModelFrame:
        """The factors of one data set, with a stand-in for the response."""
        return self._fixed_frame if self.fixed else self._frame_of(self.design(rng))

    def _given(self, frame: ModelFrame, given: Coefficients) -> Array:
        names = frame.spec.names[1:]
        if isinstance(given, Mapping):
            if unknown := given.keys() - set(names):
                raise SsdError(
                    f"coefficients names {min(unknown, key=str)!r}, which is not a column of the "
                    "design."
                )
            given = [given.get(name, 0.0) for name in names]
        values = np.asarray(given)
        if (
            values.shape != (len(names),)
            or values.dtype.kind not in "iuf"
            or not np.isfinite(values).all()
        ):
            raise SsdError(
                f"coefficients must be {len(names)} numbers, one for each column of the design."
            )
        return values.astype(float)

    def _slopes(self, frame: ModelFrame, count: int, rng: np.random.Generator) -> Array:
        if callable(self.coefficients):
            return np.array([self._given(frame, self.coefficients(rng)) for _ in range(count)])
        if self.coefficients is not None:
            return np.tile(self._given(frame, self.coefficients), (count, 1))
        terms = frame.keep.size
        owner = frame.spec.owner[1:]
        least, most = _ends("active", self.active)
        if most > terms:
            raise SsdError(f"active={self.active} is more than the design's {terms} terms.")
        order = rng.permuted(np.tile(np.arange(terms), (count, 1)), axis=1)
        active = order < rng.integers(least, most + 1, (count, 1))
        sizes = rng.uniform(*_ends("size", self.size or 1), (count, owner.size))
        return active[:, owner] * sizes * rng.choice([-1, 1], sizes.shape)

    def responses(
        self, frame: ModelFrame, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The responses (data sets, rows) and the active terms (data sets, terms)."""
        slopes = self._slopes(frame, count, rng)
        active = np.zeros((count, frame.keep.size), bool)
        for j in np.flatnonzero(slopes.any(axis=0)):
            active[:, frame.spec.owner[j + 1]] |= slopes[:, j] != 0
        link = np.full((count, frame.y.size), float(self.intercept))
        for t in _multilevel_terms(frame) if self.coefficients is None else ():
            own = frame.spec.owner[1:] == t
            link += slopes[:, own][:, :1] * _random_contrast(frame, t, count, rng)
            slopes[:, own] = 0
        store = frame.spec.encode(frame.store, frame.gaps)
        used = np.flatnonzero(slopes.any(axis=0))
        values = np.array([column_values(store, j + 1) for j in used.tolist()]).reshape(
            used.size, frame.y.size
        )
        link += slopes[:, used] @ values
        offset = frame.observations.offset
        mean = frame.family.mean(link if offset is None else link + offset)
        return frame.family.draw(mean, rng, Spread(self.sigma, frame.observations.trials)), active

    def generate(self, seed: Seed = None) -> pl.DataFrame:
        """One data set: the factors, and the response `y`."""
        rng = Run(seed).rng
        frame = self.frame(rng)
        return frame.with_response(self.responses(frame, 1, rng)[0][0]).table()


def _multilevel_terms(frame: ModelFrame) -> list[int]:
    many = {v for v, factor in frame.spec.factors.items() if len(factor.seen) > 2}
    return [t for t, term in enumerate(frame.formula.terms) if many and many.intersection(term)]


def _random_contrast(frame: ModelFrame, t: int, count: int, rng: np.random.Generator) -> Array:
    """A term's pattern, (data sets, rows). No level is special, as a reference would be."""
    spec = frame.spec
    pattern = np.ones((count, frame.y.size))
    for v in frame.formula.terms[t]:
        values = spec.values(frame.store, frame.gaps, v)
        if v in spec.factors:
            levels, codes = np.unique(values, return_inverse=True)
            scores = np.tile(np.linspace(-1, 1, levels.size), (count, 1))
            pattern *= rng.permuted(scores, axis=1)[:, codes]
        else:
            pattern *= values[0]
    return pattern


def _ends(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2 or not np.all(np.diff(value) >= 0):
        raise SsdError(f"{name} must be a number or a (low, high) pair, not {value!r}.")
    return value[0], value[1]


def _free_name(name: str, table: pl.DataFrame) -> str:
    while name in table.columns:
        name += "_"
    return name
