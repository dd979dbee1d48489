"""Paragraphs, tables and figures in a Word document, through python-docx."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from matplotlib.axes import Axes

from ssdstats.errors import SsdError

try:
    import docx
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Pt
except ImportError:
    raise SsdError(
        "to_docx needs python-docx. Install ssdstats with its word extra: pip install '.[word]'."
    ) from None

_POINTS = 9.5  # of a table's text
_POINTS_A_CHARACTER = 5.6
_PADDING = 15  # points: a cell's margins, and room for a sign that is wider than a digit
_LONGEST_CELL = 40  # characters; a longer one wraps
_DOTS_AN_INCH = 200


def _element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): own for name, own in attributes.items()})


def _rule(cell: Any, sides: Sequence[str]) -> None:
    borders = _element("tcBorders")
    borders.extend(_element(side, val="single", sz="6") for side in sides)
    cell._tc.get_or_add_tcPr().append(borders)


class WordDocument:
    """Every text goes in as text, and never as markup or a field."""

    def __init__(self) -> None:
        self.document = docx.Document()
        properties = self.document.core_properties
        properties.author = properties.comments = ""
        page = self.document.sections[0]
        page.left_margin = page.right_margin = Pt(72)
        self.width = (page.page_width or Pt(612)).pt - 2 * 72

    def heading(self, text: str) -> None:
        self.document.add_heading(text, level=2)

    def paragraph(self, text: str, is_caption: bool = False) -> None:
        layout = self.document.add_paragraph(text).paragraph_format
        layout.space_before = Pt(0 if text.startswith(" ") else 8)  # An indented line runs on.
        layout.space_after = Pt(3 * is_caption)
        layout.keep_with_next = is_caption

    def _widths(self, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[float]:
        """To fit the page, the headers wrap first, and then the longest cells."""
        cells = [max(map(len, own)) for own in zip(*rows, strict=True)]
        words = [max(map(len, header.split(" "))) + 1 for header in headers]
        whole = [len(header) + 1 for header in headers]
        for least, longest in (
            (whole, _LONGEST_CELL),
            *((words, k) for k in range(_LONGEST_CELL, 0, -1)),
        ):
            lengths = (max(own, min(cell, longest)) for own, cell in zip(least, cells, strict=True))
            widths = [_POINTS_A_CHARACTER * length + _PADDING for length in lengths]
            if sum(widths) <= self.width:
                break
        return [width * min(self.width / sum(widths), 1) for width in widths]

    def table(
        self, headers: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int]
    ) -> None:
        """Ruled as journals do, with the headers repeated on every page."""
        table = self.document.add_table(0, len(headers))
        table.autofit = False
        for column, width in zip(table.columns, self._widths(headers, rows), strict=True):
            column.width = Pt(width)
        for number, texts in enumerate([headers, *rows]):
            row = table.add_row()
            row._tr.get_or_add_trPr().append(_element("cantSplit" if number else "tblHeader"))
            sides = ["top", "bottom"] if number == 0 else ["bottom"] * (number == len(rows))
            for c, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
                paragraph = cell.paragraphs[0]
                paragraph.paragraph_format.space_after = Pt(1)
                if c and c not in left:
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
                run = paragraph.add_run(text)
                run.font.size = Pt(_POINTS)
                run.bold = number == 0
                if sides:
                    _rule(cell, sides)

    def figure(self, ax: Axes) -> None:
        figure = ax.get_figure(root=True) if isinstance(ax, Axes) else None
        if figure is None:
            raise SsdError("figures must be a list of the axes that plot() returns.")
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=_DOTS_AN_INCH)
        self.document.add_picture(image, width=Pt(self.width))

    def save(self, path: str | os.PathLike[str]) -> None:
        self.document.save(str(Path(path).expanduser()))
