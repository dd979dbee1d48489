"""What every result offers, and what a selector is."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdWarning, check_choice, refuse_unused
from ssdstats.frame.chain import SelectedFormula, Source
from ssdstats.frame.formula import Formula
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.numerics.decision import terms_by_variable
from ssdstats.parallel import Run
from ssdstats.public import PublicMethods
from ssdstats.report.notes import chain_note, describe_sample, names_of
from ssdstats.report.numbers import counted
from ssdstats.report.style import styled
from ssdstats.report.summary import Block, Concern, Summary, Table

Plots = dict[str, Callable[["Axes | None"], "Axes"]]
_SHARED_FIGURES: dict[str, Any] = {
    "n": pl.Int64,
    "n_dropped": pl.Int64,
    "events": pl.Int64,
    "n_terms": pl.Int64,
    "n_selected": pl.Int64,
    "log_likelihood": pl.Float64,
    "deviance": pl.Float64,
    "aic": pl.Float64,
    "bic": pl.Float64,
    "converged": pl.Boolean,
}


class Choice(Protocol):
    """A flag and a score for each term of a frame. A larger score is stronger."""

    @property
    def chosen(self) -> Array: ...
    @property
    def scores(self) -> Array: ...


class Selector(Protocol):
    """A method with its options settled. Workflows know methods only in this form."""

    def __call__(self, frame: ModelFrame, run: Run) -> Choice: ...


def one_row(figures: dict[str, Any]) -> pl.DataFrame:
    """A figure that does not apply is NaN for a float, or else the polars type of its null."""
    columns = []
    kind: Any
    for name, value in figures.items():
        value = value.item() if isinstance(value, np.generic | np.ndarray) else value
        kind = value if isinstance(value, type) else type(value)
        columns.append(pl.Series(name, [None if value is kind or value != value else value], kind))
    return pl.DataFrame(columns)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(PublicMethods, ABC):
    """Frozen and picklable. Pickles pass results between processes; they are not for storage."""

    cautions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = value.view()
                fields[name].flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    @abstractmethod
    def _title(self) -> str: ...

    @property
    @abstractmethod
    def _brief(self) -> str: ...

    @abstractmethod
    def _blocks(self) -> Iterable[Block]:
        """The summary's content, the answer first."""

    @abstractmethod
    def _figures(self) -> dict[str, Any]: ...

    @abstractmethod
    def _plots(self) -> Plots:
        """By kind, the default first."""

    @abstractmethod
    def tidy(self) -> pl.DataFrame:
        """A row per component, rejected terms included."""

    def _footer(self) -> Iterable[str]:
        return ()

    @property
    def _formulas(self) -> list[Formula]:
        """Those whose names can be given labels."""
        return []

    def summary(
        self, digits: int | None = None, labels: Mapping[str, str] | None = None
    ) -> Summary:
        """A report: the answer, what needs care, the tables, and last the bookkeeping.

        `digits` fixes the decimals of estimates. `labels` gives the text to show for columns or
        terms; names that the result does not use are passed over.
        """
        with styled(digits, labels, self._formulas):
            answer, *blocks = (
                own.labelled() if isinstance(own, Table) else own for own in self._blocks()
            )
            notes = [note for note in self._footer() if note]
        cautions = [f"Caution: {caution}" for caution in self.cautions]
        concerns = [own for own in (*blocks, *notes) if isinstance(own, Concern)]
        body = [own for own in blocks if not isinstance(own, Concern)]
        bookkeeping = " ".join(note for note in notes if not isinstance(note, Concern))
        return Summary(self._title, [answer, *cautions, *concerns, *body, bookkeeping])

    def glance(self) -> pl.DataFrame:
        """One row of figures about the whole result."""
        return one_row(self._figures())

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        """What `plot` can draw; the first is its default."""
        return tuple(self._plots())

    def plot(
        self,
        kind: str | None = None,
        ax: Axes | None = None,
        *,
        term: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Axes:
        """Draw on `ax`, or on a new figure, and return the axes.

        `term` is for the kind "effect", and `labels` is as in `summary`.
        """
        with styled(None, labels, self._formulas):
            plots = self._plots()
            check_choice("kind", kind, (None, *plots))
            if term is None:
                return plots[kind or next(iter(plots))](ax)
            if kind not in ("effect", None) or "effect" not in plots:
                refuse_unused("except in a model's plot('effect')", term=term)
            return cast(Any, plots["effect"])(ax, term)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._brief}>"


def announce[AnyResult: Result](result: AnyResult) -> AnyResult:
    """Warn of a result's cautions. Only public functions do, so that resamples stay quiet."""
    for caution in result.cautions:
        warnings.warn(caution, SsdWarning, stacklevel=4)
    return result


def formula_of(
    result: Result, formula: Formula, chosen: Array, label: str, table: pl.DataFrame | pl.LazyFrame
) -> SelectedFormula:
    terms = formula.with_parents(chosen)
    source = Source(result, label, formula.keys_of(terms))
    return SelectedFormula(formula.text(np.flatnonzero(terms)), source, table)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Result):
    """A result that says which terms matter."""

    sample: Sample
    chosen: Array
    scores: Array
    selector: Selector
    origin: ModelFrame | Callable[[], ModelFrame]
    method: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample.cautions:
            vars(self)["cautions"] = tuple(dict.fromkeys(self.sample.cautions + self.cautions))

    @cached_property
    def frame(self) -> ModelFrame:
        """The rows and candidate terms on which `selector` can repeat this selection."""
        return self.origin if isinstance(self.origin, ModelFrame) else self.origin()

    @property
    def fitted_frame(self) -> ModelFrame:
        """The rows behind the estimates."""
        return self.frame

    def on_rows(self, rows: Array) -> Selection:
        """The same analysis of these rows of the table."""
        return cast(Selection, self.selector(self.frame.on_rows(rows), Run(seed=0)))

    @property
    def label(self) -> str:
        """A short name, for tables that set results side by side."""
        return self.method

    @property
    def selected(self) -> tuple[str, ...]:
        """The terms selected, in the formula's order."""
        return tuple(self._names(np.flatnonzero(self.chosen)))

    @property
    def factors(self) -> pl.DataFrame:
        """A row per variable: `factor`, `score` and `selected`, alone or in an interaction.

        The score is its best term's; in `bayes_screen`, the probability that any is active.
        """
        formula = self.sample.formula
        rows = [
            (formula.variable_labels[v], self._factor_score(terms), bool(self.chosen[terms].any()))
            for v, terms in sorted(terms_by_variable(formula.terms).items())
        ]
        schema = {"factor": str, "score": float, "selected": bool}
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    def _factor_score(self, terms: list[int]) -> float:
        return float(self.scores[terms].max())

    @property
    def selected_formula(self) -> str:
        """A formula of the selected terms and their parents, which any function here accepts.

        A result fitted to it on the same rows remembers this selection, so that `validate` and
        `infer` allow for both. `str()` of it forgets.
        """
        return formula_of(self, self.sample.formula, self.chosen, self.label, self._table)

    @property
    def _table(self) -> pl.DataFrame | pl.LazyFrame:
        return self.frame.data

    @property
    def _formulas(self) -> list[Formula]:
        return [self.sample.formula]

    def _names(self, terms: Iterable[int]) -> list[str]:
        return [self.sample.formula.labels[t] for t in terms]

    @property
    def _brief(self) -> str:
        return (
            f"{self.chosen.sum():,} of {counted(self.chosen.size, 'term')}, {self.sample.n:,} rows"
        )

    def _answer(self, how: str = "", verb: str = "Selected") -> str:
        order = np.argsort(-self.scores, kind="stable")
        names = self._names(order[self.chosen[order]])
        opening = f"{verb} {len(names) or 'none'} of {counted(self.chosen.size, 'term')}{how}"
        answer = f"{opening}: {names_of(names, 20)}." if names else f"{opening}."
        if not (self.sample.formula.degree[self.chosen] > 1).any():
            return answer
        factors = self.factors.sort("score", descending=True, maintain_order=True)
        involved = factors.filter("selected")["factor"]
        return (
            f"{answer} They involve {len(involved):,} of {counted(factors.height, 'factor')}: "
            f"{names_of(involved, 20)}."
        )

    def _term_table(self, **columns: Any) -> pl.DataFrame:
        """`term`, the columns given, `score` and `selected`."""
        terms = pl.Series(self.sample.formula.labels, dtype=pl.String)
        table = {
            "term": terms,
            **columns,
            "score": self.scores.astype(float),
            "selected": self.chosen,
        }
        return pl.DataFrame(table, nan_to_null=True)

    def _figures(self) -> dict[str, Any]:
        sample = self.sample
        events = pl.Int64 if sample.events is None else sample.events
        counts = {"n": sample.n, "n_dropped": sample.n_dropped, "events": events}
        counts |= {"n_terms": self.chosen.size, "n_selected": self.chosen.sum()}
        return _SHARED_FIGURES | counts | ({"trials": sample.trials} if sample.trials else {})

    def _notes(self) -> Iterable[str]:
        """What the method set aside, and how it coded the terms."""
        return ()

    def _footer(self) -> Iterable[str]:
        yield describe_sample(self.sample)
        yield from (*self.sample.notes, chain_note(self.sample), *self._notes())
