"""Formats a table as LaTeX that compiles under pdfLaTeX, XeLaTeX and LuaLaTeX, whatever its text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from cbandit.report.findings import TextTable
from cbandit.report.labels import split_maths

_ESCAPES = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a line break it would start an optional argument
        "*": "{*}",
        "±": r"$\pm$",
        "∞": r"$\infty$",
        "−": "$-$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
    }
)
# Runs of characters that pdfLaTeX may refuse. With no package it has ASCII, most accented Latin letters and
# some punctuation. The letters in the second set need the T1 font encoding, or more.
_BEYOND_PDFLATEX = re.compile("(?:[^ -~¡-ž–—‘’“”…€±∞≥≤−]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])+")
_MACRO = (
    r"% \cbanditname{TEXT}{STAND-IN} prints TEXT under XeLaTeX and LuaLaTeX, and STAND-IN under pdfLaTeX.",
    r"% If your document has fonts for TEXT, put \newcommand{\cbanditname}[2]{#1} in its preamble.",
    r"\providecommand{\cbanditname}[2]{\ifdefined\Umathchar#1\else#2\fi}%",
)
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξοπρςστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ",
        re.split(
            " ",
            r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi "
            r"\rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega A B \Gamma \Delta E Z H \Theta I K "
            r"\Lambda M N \Xi O \Pi P \Sigma T \Upsilon \Phi X \Psi \Omega",
        ),
        strict=True,
    )
)


def latex_table(table: TextTable, formulas: Sequence[str] = ()) -> str:
    """Return the table as a `tabular` for the booktabs package. `formulas` are typeset, and all else is text."""
    header = _row(((str(name), False) for name in table.frame.columns), formulas)
    body = [_row(((cell.text, cell.is_bold) for cell in row), formulas) for row in table.cells()]
    if table.footer:
        body.insert(-table.footer, r"\midrule")
    alignment = "l" * table.labels + "r" * (table.frame.shape[1] - table.labels)
    needs_macro = any(r"\cbanditname" in line for line in (header, *body))
    lines = [
        "% Needs the booktabs package" + (", and amsmath and amssymb for some maths." if formulas else "."),
        *(_MACRO if needs_macro else ()),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def latex_tables(tables: Iterable[TextTable], formulas: Sequence[str]) -> str:
    """Return several tables, one below another."""
    return "\n\\medskip\n".join(latex_table(table, formulas) for table in tables)


def _row(cells: Iterable[tuple[str, bool]], formulas: Sequence[str]) -> str:
    """Format a row, from each cell's text and whether it is bold."""
    texts = []
    for text, is_bold in cells:
        parts = split_maths(text, formulas)
        source = "".join(_maths(part) if index % 2 else _escape(part) for index, part in enumerate(parts))
        texts.append(rf"\textbf{{{source}}}" if is_bold else source)
    return " & ".join(texts) + r" \\"


def _maths(formula: str) -> str:
    """Mend what matplotlib takes in a formula and pdfLaTeX does not: `&`, `#`, and characters beyond ASCII."""

    def symbol(character: str) -> str:
        return f"{{{_GREEK[character]}}}" if character in _GREEK else rf"\mbox{{{_escape(character)}}}"

    one_line = " ".join(formula.split())
    return re.sub(r"(?<!\\)[&#%]|[^ -~]", lambda found: symbol(found[0]), one_line)


def _escape(text: str) -> str:
    """Escape text for LaTeX. Characters that pdfLaTeX cannot print are paired with a stand-in that it can."""
    printable = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    return _BEYOND_PDFLATEX.sub(
        lambda run: rf"\cbanditname{{{run[0]}}}{{{''.join(map(_stand_in, run[0]))}}}",
        printable.translate(_ESCAPES),
    )


def _stand_in(character: str) -> str:
    """Return a Greek letter as a maths symbol, a Latin one without its accent, and anything else as its code point."""
    base = unicodedata.normalize("NFD", character)[0]
    if base in _GREEK:
        return f"${_GREEK[base]}$"
    return base if base.isascii() and base.isalpha() else f"{{[U+{ord(character):04X}]}}"
