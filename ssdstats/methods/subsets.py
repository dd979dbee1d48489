"""What `best_subset` and `stepwise` share: their options, and the model that they end in."""

from dataclasses import dataclass, replace

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, check_count
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.unpenalized import fit_selection
from ssdstats.numerics.criteria import AUTO, CRITERIA, Criterion
from ssdstats.numerics.design_effects import criterion_for
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.stepwise import Subsets
from ssdstats.report.numbers import counted

_LEAST_CAP = 1 / 3  # of the rows; a supersaturated design can identify no more terms


@dataclass(frozen=True, kw_only=True)
class SubsetOptions:
    criterion: str | None = None
    max_size: int | None = None
    heredity: bool = True

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, (None, *CRITERIA))
        check_choice("heredity", self.heredity, (True, False))
        if self.max_size is not None:
            check_count("max_size", self.max_size, 0)

    @property
    def automatic(self) -> bool:
        return self.criterion in (None, AUTO)

    def _column_cap(self, criterion: Criterion) -> int | None:
        """Without `max_size`, the search must stop short of a perfect fit."""
        if self.max_size is not None:
            return None
        if self.automatic:
            return criterion.column_cap(_LEAST_CAP)
        if criterion.regression.wide:
            rows = criterion.regression.n
            return criterion.kept_columns + max(int(_LEAST_CAP * rows), 1)
        return None

    def subsets(self, frame: ModelFrame) -> Subsets:
        criterion = criterion_for(frame.basis, self.criterion)
        parents = frame.formula.parents if self.heredity else []
        cap = self._column_cap(criterion)
        subsets = Subsets(frame.basis, criterion, parents, self.max_size, cap, self.automatic)
        if frame.basis.widths[subsets.forced].sum() > subsets.space.most_columns:
            raise SsdError(
                f"The kept terms alone have more columns than {frame.n:,} rows can estimate."
            )
        return subsets


def chosen_model(frame: ModelFrame, state: Array, loss: float) -> tuple[Array, Estimate]:
    """Under separation the estimates are Firth's, but the deviance stays the one searched on."""
    chosen = frame.basis.for_all_terms(state.astype(bool))
    estimate = fit_selection(frame, chosen)
    if estimate.firth and not (frame.regression.terms_of(estimate.columns) & ~chosen).any():
        estimate = replace(estimate, loss=float(loss))
    return chosen, estimate


def size_note(subsets: Subsets) -> str:
    if subsets.max_size is not None:
        return f"Models were limited to {counted(subsets.max_size, 'term')} (max_size)."
    if subsets.max_columns is None or subsets.max_columns >= subsets.basis.widths.sum():
        return ""
    limit = counted(subsets.space.most_columns, "column")
    return f"Models were limited to {limit} besides the intercept; max_size sets another limit."
