"""The one table from names to selectors, and the adapter for a user's own function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, listing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.parallel import Run
from ssdstats.report.result import Selection, Selector

# Classes are named, not imported: some of the workflows listed here take a selector themselves.
Entry = tuple[str, dict[str, str]]  # a class, and the options that its name settles
_METHODS: dict[str, Entry] = {
    "su": ("methods.su_screen.SuScreen", {}),
    "chisq": ("methods.chisq_screen.ChisqScreen", {}),
    **{
        test: ("methods.chisq_screen.ChisqScreen", {"test": test})
        for test in ("pearson", "lr", "fisher")
    },
    "fcbf": ("methods.fcbf.Fcbf", {}),
    "cmim": ("methods.cmim.Cmim", {}),
    "bayes": ("methods.bayes_screen.BayesScreen", {}),
    "glm": ("methods.glm.Glm", {}),
    "penalized": ("methods.penalized.Penalized", {}),
    "best_subset": ("methods.best_subset.BestSubset", {}),
    "stepwise": ("methods.stepwise.Stepwise", {}),
    "dantzig": ("methods.dantzig.Dantzig", {}),
    "sequential": ("workflows.sequential.Sequential", {}),
    "ssd": ("workflows.subsample.Subsample", {}),
    "stability": ("workflows.stability.Stability", {}),
}
Method = str | Selector | Callable[[str, Any], Any]


def method_table() -> dict[str, Entry]:
    """Every penalty is a method by its own name."""
    penalized = _METHODS["penalized"][0]
    penalties = {name: (penalized, {"penalty": name}) for name in PENALTIES}
    return _METHODS | penalties


def selector(name: str, **options: Any) -> Selector:
    """A method with its options settled, for `simulate` and `stability_select`.

    Args:
        name: "su", "pearson", "lr", "fisher", "fcbf", "cmim", "bayes", "glm", "lasso", "scad",
            "hard", "mcp", "ridge", "enet", "best_subset", "stepwise", "dantzig", "sequential",
            "ssd" or "stability". A function's full name, such as "su_screen", works too.
        options: The method's own. Those about the data (`family`, `keep`) and the run (`seed`)
            belong to the call that uses the selector.

    >>> ssd.selector("su", threshold=0.05).threshold
    0.05
    """
    short = str(name).removesuffix("_screen").removesuffix("_select")
    table = method_table()
    check_choice("The method's name", short, table)
    path, preset = table[short]
    module, _, class_name = path.rpartition(".")
    method = getattr(import_module(f"ssdstats.{module}"), class_name)
    known = [field.name for field in fields(method) if field.name not in preset]
    if unknown := [option for option in options if option not in known]:
        raise SsdError(
            f"selector({name!r}) has no option {unknown[0]!r}. Its options are "
            f"{listing(known, 20)}."
        )
    return method(**preset, **options)


class _Picked(NamedTuple):
    chosen: Array
    scores: Array


@dataclass(frozen=True)
class OwnFunction:
    """Calls `function(formula, data)`, which returns a result of this package or term names."""

    function: Callable[[str, Any], Any]

    def __call__(self, frame: ModelFrame, run: Run) -> _Picked:
        formula = frame.formula
        answer = self.function(formula.text(range(len(formula.terms))), frame.table())
        names = getattr(answer, "selected", answer)
        if not isinstance(names, Iterable) or isinstance(names, Mapping):
            raise SsdError(
                "A selector function must return a result or term names, not "
                f"{type(answer).__name__}."
            )
        chosen = formula.find_terms(names, "The selector function") | frame.keep
        scores = chosen.astype(float)
        if isinstance(answer, Selection):
            own = dict(zip(answer.sample.formula.labels, answer.scores, strict=True))
            scores = np.array(
                [own.get(label, answer.scores.min(initial=0)) for label in formula.labels]
            )
        return _Picked(chosen, scores)


def as_selector(method: Method) -> Selector:
    if isinstance(method, str):
        return selector(method)
    if not callable(method):
        raise SsdError(
            "A method is a name, a selector() or a function of (formula, data), not "
            f"{method!r:.60}."
        )
    return method if _is_selector(method) else OwnFunction(cast(Callable, method))


def _is_selector(method: object) -> TypeGuard[Selector]:
    """A selector and a user's function both take two arguments; only their names tell which."""
    # A user's annotations may name what only a type checker imports.
    signature = inspect.signature(cast(Callable, method), annotation_format=Format.FORWARDREF)
    names = list(signature.parameters)
    return names[:1] == ["frame"] or names[1:2] == ["run"]
