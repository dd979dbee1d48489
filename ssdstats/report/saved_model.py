"""A model apart from its data: what `save` writes, and `load_model` gives back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.formula import Formula
from ssdstats.frame.spec_record import Record
from ssdstats.models.fitted import FittedModel
from ssdstats.models.model_file import FilePath, read_model_file, write_model_file
from ssdstats.models.outcome import Outcome
from ssdstats.public import public
from ssdstats.report.equation import equation
from ssdstats.report.model_tables import (
    INFERENCE,
    baseline_table,
    caveat,
    coefficient_table,
    exponentiated,
    fit_line,
    model_forest,
)
from ssdstats.report.notes import names_of
from ssdstats.report.numbers import counted, floats
from ssdstats.report.result import Plots, Result, announce
from ssdstats.report.summary import Block

_TYPES = {"text": pl.String, "number": pl.Float64, "integer": pl.Int64, "boolean": pl.Boolean}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SavedModel(Result):
    """The result of `load_model`. It holds no row of data. Plots: "forest".

    `selected` and `selected_formula` are those of the result that was saved.
    """

    model: FittedModel
    title: str
    selected: tuple[str, ...]
    selected_formula: str
    coefficients: dict[str, float]
    tables: dict[str, pl.DataFrame]  # "tidy", "standardized" and "glance"
    alpha: float | None  # of the intervals, if there are any
    outcome: Outcome
    notes: tuple[str, ...]

    @property
    def _title(self) -> str:
        return f"{self.title}, as saved"

    @property
    def _brief(self) -> str:
        return f"{self.title}, {counted(len(self.selected), 'term')}"

    @property
    def coef(self) -> dict[str, float]:
        """Estimates by column on the data's own scale; 0 for a rejected column."""
        return dict(self.coefficients)

    def predict(
        self, new: Any = None, type: str = "response", time: float | None = None
    ) -> pl.Series:
        """A prediction for each row of `new`, exactly as the saved result gave."""
        if new is None:
            raise SsdError("A saved model holds no rows. Pass predict() the table to predict for.")
        return floats(type, self.model.predict(new, type, time))

    def baseline_hazard(self) -> pl.DataFrame:
        """Of Cox's model, as the saved result gave it."""
        return baseline_table(self.model)

    def equation(self, digits: int = 8) -> str:
        """The whole prediction equation, as the saved result gave it."""
        return equation(self.model, digits)

    @property
    def _formulas(self) -> list[Formula]:
        return [self.model.spec.formula]

    @property
    def _inference(self) -> Array | None:
        return None if self.alpha is None else self.tables["tidy"].select(INFERENCE).to_numpy().T

    def tidy(self, exponentiate: bool = False, standardized: bool = False) -> pl.DataFrame:
        """The saved result's table of coefficients."""
        table = self.tables["standardized" if standardized else "tidy"].clone()
        return exponentiated(table, self.model.family) if exponentiate else table

    def _figures(self) -> dict[str, Any]:
        return {c.name: type(c.dtype) if c[0] is None else c[0] for c in self.tables["glance"]}

    def _blocks(self) -> Iterable[Block]:
        yield f"{counted(len(self.selected), 'term')}: {names_of(self.selected, 20) or 'none'}."
        yield coefficient_table("", self.model, self._inference, self.alpha or 0.0)
        yield f"{fit_line(self.model)} {caveat(self.model) if self.alpha is None else ''}".strip()

    def _footer(self) -> Iterable[str]:
        return self.notes

    def _plots(self) -> Plots:
        return {
            "forest": lambda ax: model_forest(
                ax, self.title, self.model, self._inference, self.alpha
            )
        }

    def save(self, path: FilePath) -> None:
        """Write it again, in the newest version of the format."""
        report = {
            "title": self.title,
            "selected": self.selected,
            "selected_formula": self.selected_formula,
            "coef": list(self.coefficients.items()),
            "tables": {name: _table_to_record(table) for name, table in self.tables.items()},
            "alpha": self.alpha,
            "outcome": self.outcome._asdict(),
            "notes": self.notes,
            "cautions": self.cautions,
        }
        write_model_file(path, {"model": self.model.to_record(), "report": report})


def _table_to_record(table: pl.DataFrame) -> list[Record]:
    words = {kind: word for word, kind in _TYPES.items()}
    return [{"name": c.name, "type": words[type(c.dtype)], "values": c.to_list()} for c in table]


def _table_from_record(columns: list[Record]) -> pl.DataFrame:
    return pl.DataFrame(
        floats(own["name"], own["values"])
        if own["type"] == "number"
        else pl.Series(own["name"], own["values"], _TYPES[own["type"]])
        for own in columns
    )


@public
def load_model(path: FilePath) -> SavedModel:
    """Open a model that a result's `save` wrote, in this release or an earlier one.

    Loading runs no code from the file. A damaged file, or one in a newer format, is an error.

    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "model.json"
    >>> ssd.glm("death ~ dw", ssd.load_trauma()).save(path)
    >>> ssd.load_model(path).predict({"dw": [0, 1]}).len()
    2
    """
    content = read_model_file(path)
    try:
        report = content["report"]
        saved = SavedModel(
            model=FittedModel.from_record(content["model"]),
            title=report["title"],
            selected=tuple(report["selected"]),
            selected_formula=report["selected_formula"],
            coefficients={name: float(value) for name, value in report["coef"]},
            tables={name: _table_from_record(own) for name, own in report["tables"].items()},
            alpha=report["alpha"],
            outcome=Outcome(**report["outcome"]),
            notes=tuple(report["notes"]),
            cautions=tuple(report["cautions"]),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise SsdError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    return announce(saved)
