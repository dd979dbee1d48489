"""One description of a report, rendered as text, HTML, Markdown, LaTeX or Word."""

import html
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

lazy from matplotlib.axes import Axes
lazy from tabulate import DataRow, Line, TableFormat, tabulate

from ssdstats.report import latex
from ssdstats.report.style import labelled
lazy from ssdstats.report.word import WordDocument

WIDTH = 100
MOST_ROWS = 40
_WIDEST_CELL = 44
_MOST_IN_DOCUMENTS = 500  # rows


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The first column, and any listed in `left`, align left."""

    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = ()
    omitted: int = 0
    on_screen: int | None = None  # how many rows, if fewer than in a document

    @classmethod
    def shortened(
        cls,
        caption: str,
        headers: Sequence[str],
        items: Sequence[int],
        row: Callable[[int], Sequence[str]],
        most: int = MOST_ROWS,
        left: Sequence[int] = (),
    ) -> Table:
        """A row for each item, up to about `most`."""
        shown = items if len(items) <= most + 3 else items[:most]
        return cls(caption, headers, [row(item) for item in shown], left, len(items) - len(shown))

    @classmethod
    def whole_in_documents(
        cls, caption: str, headers: Sequence[str], count: int, row: Callable[[int], Sequence[str]]
    ) -> Table:
        """For a table that a paper would print in full."""
        table = cls.shortened(caption, headers, range(count), row, _MOST_IN_DOCUMENTS)
        return replace(table, on_screen=2 * MOST_ROWS if count > 2 * MOST_ROWS + 3 else None)

    def for_screen(self) -> Table:
        rows = self.rows[: self.on_screen]
        return replace(self, rows=rows, omitted=self.omitted + len(self.rows) - len(rows))

    def labelled(self) -> Table:
        """With the labels chosen, where the first column or one of text names a term."""
        rows = [
            [labelled(cell) if c == 0 or c in self.left else cell for c, cell in enumerate(row)]
            for row in self.rows
        ]
        return replace(self, rows=rows)

    @property
    def plain(self) -> tuple[list[str], list[list[str]], Sequence[int]]:
        rows = [list(map(_one_line, row)) for row in self.rows]
        return list(map(_one_line, self.headers)), rows, self.left

    def render(
        self, form: object, escape: Callable[[str], str], columns: Sequence[int] = ()
    ) -> str:
        columns = columns or range(len(self.headers))
        return tabulate(
            [[escape(_one_line(row[c])) for c in columns] for row in self.rows],
            [escape(_one_line(self.headers[c])) for c in columns],
            tablefmt=form,
            colalign=["left" if c == 0 or c in self.left else "right" for c in columns],
            disable_numparse=True,
        )

    def as_text(self) -> str:
        """Tighten a wide table, then split it into panels that repeat the first column."""

        def panel(columns: Sequence[int], gap: str) -> str:
            cells = DataRow("", gap, "")
            form = TableFormat(None, Line("", "-", gap, ""), None, None, cells, cells, 0, None)
            return self.render(form, _clip, columns)

        def fits(text: str) -> bool:
            return max(map(len, text.splitlines())) <= WIDTH

        for gap in ("  ", " "):
            if fits(whole := panel((), gap)):
                return whole
        groups = [[0]]
        for c in range(1, len(self.headers)):
            if len(groups[-1]) > 1 and not fits(panel([*groups[-1], c], "  ")):
                groups.append([0])
            groups[-1].append(c)
        return "\n\n".join(panel(group, "  ") for group in groups)


Block = str | Table


class Concern(str):
    """A note that a reader should meet before the figures, and not among the bookkeeping."""


class Heading(str):
    """The title of a further summary."""


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)


def _clip(text: str, width: int = _WIDEST_CELL) -> str:
    """Cut from the middle: names that share a stem differ at the end."""
    return text if len(text) <= width else text[: width // 2 - 1] + "..." + text[2 - width // 2 :]


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])|^[#+]|^-(?= )", r"\\\g<0>", text)
    return html.escape(text, quote=False)


@dataclass(frozen=True, repr=False)
class Summary:
    """A report. It shows as text in a terminal and as HTML in a notebook.

    `+` appends another summary, or text of your own, to make one document.
    """

    title: str
    blocks: Sequence[Block]

    def __add__(self, other: Summary | str) -> Summary:
        if isinstance(other, Summary):
            return Summary(self.title, [*self.blocks, Heading(other.title), *other.blocks])
        if isinstance(other, str):
            return Summary(self.title, [*self.blocks, *other.splitlines()])
        return NotImplemented

    def _parts[Part](
        self,
        heading: Callable[[str], Part],
        paragraph: Callable[[str], Part],
        table: Callable[[Table], Part],
        on_screen: bool = False,
    ) -> list[Part]:
        parts = [heading(_one_line(self.title))]
        for block in filter(None, self.blocks):
            if isinstance(block, str):
                parts.append(
                    (heading if isinstance(block, Heading) else paragraph)(_one_line(block))
                )
            elif block.rows:
                own = block.for_screen() if on_screen else block
                parts += [paragraph(_one_line(own.caption) + ":")] if own.caption else []
                parts.append(table(own))
                if own.omitted:
                    parts.append(paragraph(f"... and {own.omitted:,} more; tidy() has them all."))
        return parts

    def to_text(self) -> str:
        """Plain text, at most 100 columns wide."""

        def wrap(text: str) -> str:
            return textwrap.fill(text, WIDTH, break_on_hyphens=False)

        def heading(text: str) -> str:
            return f"{wrap(text)}\n{'=' * min(len(text), WIDTH)}"

        return "\n\n".join(self._parts(heading, wrap, Table.as_text, on_screen=True))

    def to_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        parts = self._parts(
            lambda text: f"### {_markdown(text)}",
            lambda text: _markdown(text.strip()),
            lambda table: table.render("pipe", _markdown),
        )
        return "\n\n".join(parts) + "\n"

    def to_html(self) -> str:
        """An HTML fragment."""

        def table(block: Table) -> str:
            markup = block.render("unsafehtml", html.escape)
            markup = re.sub(r"<(t[hd])>", r'<\1 style="text-align: left;">', markup)
            return markup.replace(';">', '; padding: 0.15em 0.6em;">')

        parts = self._parts(
            lambda text: f"<h3>{html.escape(text)}</h3>",
            lambda text: f"<p>{html.escape(text)}</p>",
            table,
            on_screen=True,
        )
        return "\n".join(['<div class="ssdstats tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def to_latex(self) -> str:
        """A LaTeX fragment that needs no package. Under pdfTeX, scripts other than Latin and Greek
        show as code points."""

        def paragraph(code: str) -> str:
            return f"\\medskip\\noindent{{\\raggedright {code}\\par}}"

        parts = self._parts(
            lambda text: paragraph(f"\\textbf{{{latex.escaped(text)}}}"),
            lambda text: paragraph(latex.escaped(text)),
            lambda table: "\\smallskip\n" + latex.tabular(*table.plain),
        )
        return "\n\n".join(parts) + "\n"

    def to_docx(self, path: str | os.PathLike[str], figures: Iterable[Axes] = ()) -> None:
        """Write a Word document, with the `word` extra. `figures` are axes that `plot` returned."""
        document = WordDocument()
        self._parts(
            document.heading,
            lambda text: document.paragraph(text, is_caption=text.endswith(":")),
            lambda table: document.table(*table.plain),
        )
        for ax in figures:
            document.figure(ax)
        document.save(path)

    __str__ = __repr__ = to_text
    _repr_html_ = to_html
