"""One description of a report, rendered as text, HTML, Markdown or LaTeX."""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

lazy from tabulate import DataRow, Line, TableFormat, tabulate

WIDTH = 100
MOST_ROWS = 40
_WIDEST_CELL = 44
_LATEX = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The first column, and any listed in `left`, align left."""

    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = ()
    omitted: int = 0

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


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _clip(text: str, width: int = _WIDEST_CELL) -> str:
    """Cut from the middle: names that share a stem differ at the end."""
    return text if len(text) <= width else text[: width // 2 - 1] + "..." + text[2 - width // 2 :]


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])|^[#+]|^-(?= )", r"\\\g<0>", text)
    return html.escape(text, quote=False)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


@dataclass(frozen=True, repr=False)
class Summary:
    """A report. It shows as text in a terminal and as HTML in a notebook."""

    title: str
    blocks: Sequence[Block]

    def _parts(
        self, paragraph: Callable[[str], str], table: Callable[[Table], str]
    ) -> Iterable[str]:
        for block in self.blocks:
            if isinstance(block, str):
                yield from [paragraph(_one_line(block))] if block else []
            elif block.rows:
                yield from [paragraph(_one_line(block.caption) + ":")] if block.caption else []
                yield table(block)
                if block.omitted:
                    yield paragraph(f"... and {block.omitted:,} more; tidy() has them all.")

    def to_text(self) -> str:
        """Plain text, at most 100 columns wide."""

        def wrap(text: str) -> str:
            return textwrap.fill(text, WIDTH, break_on_hyphens=False)

        heading = f"{wrap(_one_line(self.title))}\n{'=' * min(len(self.title), WIDTH)}"
        return "\n\n".join([heading, *self._parts(wrap, Table.as_text)])

    def to_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        parts = self._parts(_markdown, lambda table: table.render("pipe", _markdown))
        return "\n\n".join([f"### {_markdown(_one_line(self.title))}", *parts]) + "\n"

    def to_html(self) -> str:
        """An HTML fragment."""

        def table(block: Table) -> str:
            markup = block.render("unsafehtml", html.escape)
            markup = re.sub(r"<(t[hd])>", r'<\1 style="text-align: left;">', markup)
            return markup.replace(';">', '; padding: 0.15em 0.6em;">')

        parts = self._parts(lambda text: f"<p>{html.escape(text)}</p>", table)
        return "\n".join(
            [
                '<div class="ssdstats tex2jax_ignore mathjax_ignore">',
                f"<h3>{html.escape(self.title)}</h3>",
                *parts,
                "</div>",
            ]
        )

    def to_latex(self) -> str:
        """A LaTeX fragment that needs no package."""

        def table(block: Table) -> str:
            return "{\\small\\noindent\n" + block.render("latex_raw", _latex) + "}"

        parts = self._parts(lambda text: f"\\medskip\\noindent {_latex(text)}", table)
        return (
            "\n\n".join([f"\\noindent\\textbf{{{_latex(_one_line(self.title))}}}", *parts]) + "\n"
        )

    __str__ = __repr__ = to_text
    _repr_html_ = to_html
