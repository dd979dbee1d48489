"""What `best_subset` and `stepwise` share: their options, and the model that they end in."""

from dataclasses import dataclass, replace

from ssdstats.errors import SsdError, check_choice, check_count
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.compiler import Array
from ssdstats.numerics.regression import CRITERIA
from ssdstats.numerics.stepwise import Subsets
from ssdstats.report.model import Model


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

    def subsets(self, frame: ModelFrame) -> Subsets:
        """With more columns than rows, the defaults must stop short of a perfect fit."""
        wide = frame.regression.wide
        max_size = max(frame.n // 3, 1) if wide and self.max_size is None else self.max_size
        parents = frame.formula.parents if self.heredity else []
        subsets = Subsets(
            frame.basis, self.criterion or ("ebic" if wide else "bic"), parents, max_size
        )
        if frame.basis.widths[subsets.forced].sum() > subsets.space.most_columns:
            raise SsdError(
                f"The kept terms alone have more columns than {frame.n:,} rows can estimate."
            )
        return subsets


def chosen_model(frame: ModelFrame, state: Array, loss: float) -> tuple[Array, Model]:
    """Under separation the estimates are Firth's, but the deviance stays the one searched on."""
    chosen = frame.basis.for_all_terms(state.astype(bool))
    model = Model.fitted(frame, chosen)
    if model.estimate.firth:
        model = replace(model, estimate=replace(model.estimate, loss=float(loss)))
    return chosen, model


def size_note(subsets: Subsets) -> str:
    return (
        ""
        if subsets.max_size is None
        else f"Models were limited to {subsets.max_size} term(s) (max_size)."
    )
