"""How the rows were sampled: their weights and clusters, and signs of clusters left unnamed."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.families.family import Family
from ssdstats.frame.formula import Formula, columns_of
from ssdstats.frame.options import Roles
from ssdstats.frame.table import Header
from ssdstats.rows.cells import read_column, take
from ssdstats.rows.observations import Observations

_SUBJECT_NAME = re.compile(
    r"^ *((?i:(.*[\W_])?id|(patient|pat|pt|subject|subj|participant|person|case)[\W_]?(id|no)"
    r"|patient|subject|participant)|.*[a-z](ID|Id)) *$"
)
_SUBJECT_PARTS = ("id", "no", "patient", "subject", "participant")
_LEAST_SUBJECTS = 5  # With fewer values, it is more likely a treatment's code.


def read_sampling_weights(column: pl.Series) -> Array:
    """NaN where missing, and at most 1, so that no sum of them overflows."""
    values = read_column(column)
    complaint = f"Sampling weights are numbers from 0 up, but {column.name!r} holds"
    if values.levels is not None:
        raise SsdError(f"{complaint} {listing(values.levels, 3, quote=True)}.")
    if (negative := values.numbers < 0).any():
        raise SsdError(f"{complaint} {values.numbers[negative][0]:g}.")
    largest = np.fmax.reduce(values.numbers, initial=0.0)
    if not largest:
        raise SsdError(f"{complaint} none above 0.")
    return values.numbers / largest


def with_design(
    observations: Observations, header: Header, roles: Roles, rows: Array, weights: Array | None
) -> Observations:
    """Add the sampling weights, clusters and folds of these rows of the table."""
    if weights is not None:
        _check_present(weights[rows], roles.sampling_weights, "a sampling weight")
        observations = replace(observations, sampling_weight=weights[rows])
    if roles.cluster is not None:
        observations = replace(observations, cluster=_codes(header, roles.cluster, rows, "cluster"))
    return observations if roles.folds is None else with_folds(observations, header, roles, rows)


def with_folds(
    observations: Observations, header: Header, roles: Roles, rows: Array
) -> Observations:
    assert roles.folds is not None
    observations = replace(observations, fold=_codes(header, roles.folds, rows, "fold"))
    _check_whole_clusters(observations, roles)
    return observations


def _codes(header: Header, name: str, rows: Array, what: str) -> Array:
    codes = read_column(take(header.table.get_column(name), rows), as_factor=True).numbers
    _check_present(codes, name, f"a {what}")
    if codes.min() == codes.max():
        raise SsdError(f"There must be at least 2 {what}s, but {name!r} has 1.")
    return codes


def _check_whole_clusters(observations: Observations, roles: Roles) -> None:
    if observations.cluster is None or observations.fold is None:
        return
    pairs = np.unique([observations.cluster, observations.fold], axis=1)
    if pairs.shape[1] > observations.blocks.size:
        raise SsdError(
            f"Some clusters of {roles.cluster!r} lie in several folds of {roles.folds!r}, so a "
            "model would be tested on clusters that it has seen."
        )


def _check_present(values: Array, column: str | None, what: str) -> None:
    if lacking := np.count_nonzero(np.isnan(values)):
        raise SsdError(
            f"Every row needs {what}, but {column!r} is missing in {lacking:,}. Fill those in, or "
            "leave the rows out."
        )


def with_dispersion(
    observations: Observations, family: Family, dispersion: float | None
) -> Observations:
    if dispersion is None:
        return observations
    if family.least_squares or not (dispersion == 1 or family.may_overdisperse(observations)):
        raise SsdError(
            "dispersion= is for counts, or for successes out of trials. If rows belong together, "
            "pass cluster=."
        )
    return replace(observations, dispersion=float(dispersion))


def repeated_subjects(header: Header, formula: Formula, rows: Array) -> tuple[str, ...]:
    """A caution if a column seems to name subjects that have several rows.

    A column that the formula spells out is the user's own way of dealing with it.
    """
    names = " ".join(header.names).lower()  # One search is quicker, on a very wide table.
    if not any(part in names for part in _SUBJECT_PARTS):
        return ()
    spelt = {
        name
        for own in (*formula.named.intersection(formula.variables), *formula.fixtures)
        for name in columns_of(own)
    }
    for name in filter(_SUBJECT_NAME.match, header.names):
        column = header.table.get_column(name)
        if name in spelt or column.dtype.is_nested() or column.dtype.is_object():
            continue
        column = take(column, rows).alias("").drop_nulls()
        if _LEAST_SUBJECTS <= (distinct := column.n_unique()) < len(column):
            return (
                f"{name} repeats: {distinct:,} values in {len(column):,} rows. If rows that share "
                f"it belong together, pass cluster={name!r}, or else errors will be too small and "
                "validation too kind.",
            )
    return ()


def refuse_design(observations: Observations, function: str) -> None:
    if observations.has_design:
        raise SsdError(
            f"{function} cannot allow for cluster= or sampling_weights=. Use penalized() or "
            "stepwise()."
        )
