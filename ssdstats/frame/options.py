"""The options about the data that every analysis shares."""

from collections.abc import Iterable
from dataclasses import dataclass

from ssdstats.errors import SsdError, check_choice
from ssdstats.families.family import Family

Keep = str | Iterable[str] | None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    family: Family | None = None  # A screen has none.
    event: object = None
    keep: Keep = None
    weights: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, (None, "drop", "impute"))
        if isinstance(self.keep, Iterable) and not isinstance(self.keep, str):
            object.__setattr__(self, "keep", tuple(self.keep))  # It is read more than once.
        if not isinstance(self.weights, str | None):
            raise SsdError("weights must be the name of a column of frequencies.")
