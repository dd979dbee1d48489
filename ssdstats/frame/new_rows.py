"""Reading the rows to predict, as the training rows were read."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.formula import label_of
from ssdstats.frame.spec import Factor, ModelSpec
from ssdstats.frame.table import Header
from ssdstats.frame.variables import Reader
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import store_blocks
from ssdstats.rows.cells import Values, level_key


def read_new_rows(header: Header, spec: ModelSpec) -> tuple[Columns, Array]:
    """The spec's variables as a store, and which of them have gaps."""
    reader = Reader(header, training=False)
    variables = spec.formula.variables

    def read(v: int) -> Array:
        name = label_of(variables[v])
        values = reader.values(variables[v], as_factor=v in spec.factors)
        if v in spec.factors:
            return _training_codes(name, values, spec.factors[v])
        if values.levels:
            found = listing(values.levels, 3, quote=True)
            raise SsdError(f"Column {name!r} held numbers in the fit, but here holds {found}.")
        return values.numbers

    ones = np.ones(reader.height, np.int8)
    blocks = ((read(v) if v >= 0 else ones)[None] for v in range(-1, len(variables)))
    store, gaps = store_blocks(blocks, len(variables) + 1, reader.height)
    return store, gaps[1:]


def _training_codes(name: str, values: Values, factor: Factor) -> Array:
    levels = factor.levels
    known = {_match_key(levels[code]): code for code in factor.seen if code < len(levels)}
    own = values.levels or ()
    if unseen := [level for level in own if _match_key(level) not in known]:
        raise SsdError(
            f"Column {name!r} has the level {listing(unseen, 4, quote=True)}, which the model has "
            f"not seen. It knows {listing((levels[code] for code in known.values()), quote=True)}."
        )
    lookup = np.array([*(known[_match_key(level)] for level in own), np.nan])
    return lookup[np.nan_to_num(values.numbers, nan=-1).astype(np.int64)]


def _match_key(label: str) -> str | float:
    """A few new rows may all look like numbers where the training labels did not."""
    try:
        return float(label)
    except ValueError:
        return level_key(label)
