"""Reading the rows to predict, as the training rows were read."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.formula import label_of
from ssdstats.frame.spec import Factor, ModelSpec
from ssdstats.frame.table import Header
from ssdstats.frame.variables import Reader
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import column_values, store_blocks
from ssdstats.rows.cells import Values, to_factor, unseen_level


class NewRows(NamedTuple):
    store: Columns  # of the spec's variables
    gaps: Array  # the variables that have any
    offset: Array | None
    incomplete: Array  # the rows that get no prediction


def read_new_rows(header: Header, spec: ModelSpec) -> NewRows:
    reader = Reader(header, memory=spec.memory)
    variables = spec.formula.variables
    unseen: list[tuple[int, Values, Array]] = []

    def read(v: int) -> Array:
        values = reader.values(variables[v])
        if v not in spec.factors:
            return values.numbers
        values = to_factor(values)
        codes = _training_codes(values, spec.factors[v])
        unseen.append((v, values, codes < 0))
        return np.where(codes < 0, spec.factors[v].commonest, codes)

    ones = np.ones(reader.height, np.int8)
    blocks = ((read(v) if v >= 0 else ones)[None] for v in range(-1, len(variables)))
    store, gaps = store_blocks(blocks, len(variables) + 1, reader.height)
    offset = reader.offset(spec.formula.offsets)
    incomplete = np.zeros(reader.height, bool) if offset is None else np.isnan(offset)
    for column in np.flatnonzero(gaps & (not spec.imputes)).tolist():
        incomplete |= np.isnan(column_values(store, column))
    # The fit's own table may have a level that only its incomplete rows hold.
    for v, values, rows in unseen:
        if (rows := rows & ~incomplete).any():
            known = tuple(map(spec.factors[v].name, spec.factors[v].seen))
            raise unseen_level(label_of(variables[v]), values.label(values.numbers[rows][0]), known)
    return NewRows(store, gaps[1:], offset, incomplete)


def read_new_strata(header: Header, spec: ModelSpec) -> Values:
    if spec.formula.strata is None:
        return Values(np.zeros(header.table.height), ("",))
    return Reader(header, memory=spec.memory).values(spec.formula.strata)


def _training_codes(values: Values, factor: Factor) -> Array:
    """-1 for a level that the fit did not see."""
    known = {factor.levels[code]: code for code in factor.seen}
    return values.recoded(np.array([known.get(level, -1) for level in values.levels or ()]))
