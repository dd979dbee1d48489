"""Text and tables as LaTeX that needs no package, compiles with any label and fits the page."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import batched

_MARKS = {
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
    '"': r"\texttt{\char34}",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}
_TEXT = {
    "SHARP S": "ss",
    "AE": "ae",
    "OE": "oe",
    "O WITH STROKE": "o",
    "L WITH STROKE": "l",
    "DOTLESS I": "i",
}
_SYMBOLS = {
    "GREATER-THAN OR EQUAL TO": r"$\geq$",
    "LESS-THAN OR EQUAL TO": r"$\leq$",
    "NOT EQUAL TO": r"$\neq$",
    "ALMOST EQUAL TO": r"$\approx$",
    "PLUS-MINUS SIGN": r"$\pm$",
    "MINUS SIGN": "$-$",
    "MULTIPLICATION SIGN": r"$\times$",
    "DIVISION SIGN": r"$\div$",
    "MIDDLE DOT": r"$\cdot$",
    "INFINITY": r"$\infty$",
    "DEGREE SIGN": r"$^\circ$",
    "RIGHTWARDS ARROW": r"$\rightarrow$",
    "LEFTWARDS ARROW": r"$\leftarrow$",
    "UPWARDS ARROW": r"$\uparrow$",
    "DOWNWARDS ARROW": r"$\downarrow$",
    "GREEK SMALL LETTER LAMDA": r"$\lambda$",
    "GREEK CAPITAL LETTER LAMDA": r"$\Lambda$",
    "GREEK SMALL LETTER FINAL SIGMA": r"$\varsigma$",
    "FRACTION SLASH": "/",
    "HYPHEN": "-",
    "EN DASH": "--{}",
    "EM DASH": "---{}",
    "LEFT SINGLE QUOTATION MARK": "{`}",
    "RIGHT SINGLE QUOTATION MARK": "{'}",
    "LEFT DOUBLE QUOTATION MARK": "{``}",
    "RIGHT DOUBLE QUOTATION MARK": "{''}",
    "POUND SIGN": r"\pounds{}",
    "EURO SIGN": r"\texteuro{}",
    "SECTION SIGN": r"\S{}",
    "DAGGER": r"\dag{}",
}
# By the code point of the combining mark.
_ACCENTS = {0x300: "`", 0x301: "'", 0x302: "^", 0x303: "~", 0x304: "=", 0x306: "u", 0x307: "."}
_ACCENTS |= {0x308: '"', 0x30A: "r", 0x30B: "H", 0x30C: "v", 0x323: "d", 0x327: "c"}
_GREEK_LIKE_LATIN = dict(
    zip(
        "ALPHA BETA EPSILON ZETA ETA IOTA KAPPA MU NU OMICRON RHO TAU CHI".split(),  # noqa: SIM905
        "ABEZHIKMNOPTX",
        strict=True,
    )
)
_LONGEST_UNBROKEN = 14  # characters

# Lengths are in ems of a small font, on the narrowest page of the standard classes.
_THIN, _USUAL, _WIDE, _CODE_POINT = 0.36, 0.54, 0.85, 4.8
_PAGE = 36.5
_GUTTER = 1.0
_WIDEST_TEXT = 17.0
_NARROWEST_FIRST = 9.0
_LINES_AT_A_TIME = 30  # A table breaks across pages only between parts.


def _letter(name: str) -> str | None:
    """A Greek or a Latin one that is no accented ASCII, by its Unicode name."""
    found = re.fullmatch(r"(GREEK|LATIN) (SMALL|CAPITAL) (?:LETTER|LIGATURE) (.+)", name)
    if found is None:
        return None
    script, case, letter = found.groups()
    if script == "LATIN":
        macro = _TEXT.get(letter)
        return macro and f"\\{macro if case == 'SMALL' else macro.upper()}{{}}"
    if letter == "OMICRON" or (case == "CAPITAL" and letter in _GREEK_LIKE_LATIN):
        return _GREEK_LIKE_LATIN[letter] if case == "CAPITAL" else "o"
    others = "GAMMA DELTA THETA XI PI SIGMA UPSILON PHI PSI OMEGA"
    if letter not in (*_GREEK_LIKE_LATIN, *others.split()):
        return None
    return f"$\\{letter.lower() if case == 'SMALL' else letter.capitalize()}$"


def _character(character: str) -> str:
    if character.isascii():
        return _MARKS.get(character, character)
    name = unicodedata.name(character, "")
    if known := _SYMBOLS.get(name) or _letter(name):
        return known
    base, *marks = list(unicodedata.normalize("NFD", character))
    if marks and base.isascii() and base.isalpha() and all(ord(m) in _ACCENTS for m in marks):
        return f"\\{_ACCENTS[ord(marks[0])]}{{{base}}}"
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        shift = {"SUPER": "super", "SUBSC": "sub"}.get(name[:5])
        inner = "".join(map(_character, plain))
        return f"\\text{shift}script{{{inner}}}" if shift else inner
    # XeTeX and LuaTeX can set any character. pdfTeX gets its code point, and not an error.
    code = ord(character)
    return f"\\ifdefined\\Umathcode\\char{code}{{}}\\else{{[U+{code:04X}]}}\\fi\\allowbreak{{}}"


def escaped(text: str) -> str:
    """A long word may break anywhere, so that it cannot run off the page."""

    def word(own: str) -> str:
        joint = r"\allowbreak{}" * (len(own) > _LONGEST_UNBROKEN)
        pieces = ("".join(map(_character, piece)) for piece in batched(own, 4, strict=False))
        return joint.join(pieces)

    return " ".join(map(word, unicodedata.normalize("NFC", text).split(" ")))


def _character_ems(character: str) -> float:
    if character in " .,:;()-ilj":
        return _THIN
    if character.isascii():
        return _WIDE if character.isupper() or character in "mw%<>+=_&#@" else _USUAL
    return _CODE_POINT if "U+" in _character(character) else _WIDE


def _ems(text: str) -> float:
    """Somewhat more than it takes."""
    return sum(map(_character_ems, text))


def _panels(widths: Sequence[float]) -> Iterator[list[int]]:
    """Of the columns after the first, as many at a time as leave room for it."""
    room = _PAGE - min(widths[0], _NARROWEST_FIRST)
    panel: list[int] = []
    for c in range(1, len(widths)):
        if panel and sum(widths[k] + _GUTTER for k in (*panel, c)) > room:
            yield panel
            panel = []
        panel.append(c)
    yield panel


def tabular(headers: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int]) -> str:
    """Cells wrap. A wide table becomes panels, and a long one parts that each have the headers."""
    widths = [
        min(max(*map(_ems, header.split(" ")), *map(_ems, cells)), _WIDEST_TEXT) + 0.1
        for header, *cells in zip(headers, *rows, strict=True)
    ]
    parts = []
    for panel in _panels(widths):
        first = min(widths[0], _PAGE - sum(widths[c] + _GUTTER for c in panel))
        own = {0: first} | {c: widths[c] for c in panel}
        lines = max(int(_ems(row[c]) / width) + 1 for row in rows for c, width in own.items())

        def line(cells: Sequence[str], own: dict[int, float] = own) -> str:
            sides = {c: "right" if c == 0 or c in left else "left" for c in own}
            texts = (
                f"\\ragged{side}\\hspace{{0pt}}{escaped(cells[c])}" for c, side in sides.items()
            )
            return " & ".join(texts) + r" \tabularnewline"

        layout = f"@{{\\hspace{{{_GUTTER:g}em}}}}".join(f"p{{{w:.1f}em}}" for w in own.values())
        for part in batched(rows, max(_LINES_AT_A_TIME // lines, 1), strict=False):
            body = [r"\hline", line(headers), r"\hline", *map(line, part), r"\hline"]
            parts.append(
                f"{{\\small\\noindent\\begin{{tabular}}{{@{{}}{layout}@{{}}}}\n"
                + "\n".join(body)
                + "\n\\end{tabular}\\par}"
            )
    return "\n\n\\smallskip\n".join(parts)
