"""The user's table as a result holds it: whole, but in a pickle only the columns that were used."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from ssdstats.frame.formula import Formula
from ssdstats.frame.options import Roles

_IN_MEMORY = "DF ["  # How polars shows a DataFrame in a query's plan.


@dataclass(frozen=True, eq=False)
class HeldTable[AnyTable: (pl.DataFrame, pl.LazyFrame)]:
    """All the frames of an analysis share one, so that a pickle has one copy."""

    table: AnyTable
    formula: Formula
    roles: Roles

    @cached_property
    def names(self) -> list[str]:
        return self.table.collect_schema().names()

    def __reduce__(self) -> tuple[Any, ...]:
        used = {*self.roles.columns, *self.formula.columns}
        places = [k for k, name in enumerate(self.names) if name in used]
        table = self.table.select(pl.nth(places))
        # A query's pickle holds every column of any DataFrame that it starts from.
        if isinstance(table, pl.LazyFrame) and _IN_MEMORY in table.explain(optimized=False):
            table = table.collect().lazy()
        return HeldTable, (table, self.formula, self.roles)
