"""LaTeX tables."""

import re
import unicodedata

#: The Greek letters that LaTeX has commands for. pdfLaTeX rejects the characters themselves.
_GREEK_COMMANDS = {
    letter: (str.capitalize if letter.isupper() else str.lower)(
        unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    )
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_SYMBOL_COMMANDS = _GREEK_COMMANDS | {
    **{"ε": "varepsilon", "ϵ": "epsilon", "±": "pm", "≤": "leq", "≥": "geq", "≈": "approx"},
    **{"∞": "infty", "√": "surd", "\N{MINUS SIGN}": "mathord-"},
}
_ESCAPES = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
        # A bracket or star at the start of a row would be parsed as an argument of the previous \\.
        **{"[": "{[}", "*": "{*}", "\n": " ", "\r": " "},
        **{symbol: f"$\\{command}$" for symbol, command in _SYMBOL_COMMANDS.items()},
    }
)


class LatexSource(str):
    """A cell that is already LaTeX, and is not escaped."""


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text`."""
    escaped = re.sub(r"-(?=-)", "-{}", text.translate(_ESCAPES))  # -- would become a dash.
    return re.sub(r"^-(?=\d)", "$-$", escaped)


def format_latex_table(
    header: list[str], rows: list[list[str]], *, alignment: str, comment: str
) -> str:
    """Return a `tabular` of `header` and `rows`, escaped, that needs no LaTeX package.

    `alignment` is the column specification, such as lrr. `comment` is one line, written first.
    """
    lines = [
        f"% {' '.join(comment.splitlines())}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        _format_row(header),
        r"\hline",
        *map(_format_row, rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(cells: list[str]) -> str:
    escaped_cells = (
        cell if isinstance(cell, LatexSource) else escape_latex(cell) for cell in cells
    )
    return " & ".join(escaped_cells) + r" \\"
