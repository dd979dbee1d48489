"""The options about the data that every analysis shares."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssdstats.errors import SsdError, check_between, check_choice, refuse_unused
from ssdstats.families.family import Family
from ssdstats.frame.table import Header
from ssdstats.parallel import Seed

Keep = str | Iterable[str] | None


class Roles(NamedTuple):
    """The columns that options name."""

    weights: str | None = None
    sampling_weights: str | None = None
    cluster: str | None = None
    folds: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in self if name is not None]

    @property
    def has_design(self) -> bool:
        return self.cluster is not None or self.sampling_weights is not None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    family: Family | None = None  # A screen has none.
    event: object = None
    keep: Keep = None
    weights: str | None = None
    sampling_weights: str | None = None
    cluster: str | None = None
    folds: str | None = None
    dispersion: float | None = None
    missing: str | None = None
    seed: Seed = None  # of the imputations

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, (None, "drop", "impute"))
        if isinstance(self.keep, Iterable) and not isinstance(self.keep, str):
            object.__setattr__(self, "keep", tuple(self.keep))  # It is read more than once.
        for role in Roles._fields:
            if not isinstance(getattr(self, role), str | None):
                raise SsdError(f"{role} must be the name of a column.")
        if self.dispersion is not None and (self.dispersion != 1 or self.dispersion is True):
            check_between("dispersion, unless it is 1,", self.dispersion, 1, math.inf)
        if self.has_design:
            reason = "with cluster= or sampling_weights=, whose errors allow for extra variation"
            refuse_unused(reason, dispersion=self.dispersion)

    @property
    def has_design(self) -> bool:
        return Roles(self.weights, self.sampling_weights, self.cluster).has_design

    @property
    def imputation_seed(self) -> int:
        """Without a seed, the same call still gives the same answer."""
        if self.seed is None or self.missing != "impute":
            return 0
        return int(np.random.default_rng(self.seed).integers(2**63))

    def roles(self, header: Header) -> Roles:
        """As the table spells them."""
        given = ((role, getattr(self, role)) for role in Roles._fields)
        return Roles(
            *(None if own is None else header.find(own, f"{role}=") for role, own in given)
        )
