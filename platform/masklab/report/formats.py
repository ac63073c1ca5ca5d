"""Tables as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from masklab.report.tables import TextTable

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\ they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "²": r"$^2$",
}


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a quote before it."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and re.match(r"\s*[=+@-]|[\t\r]", x) else x for x in row]
        for row in rows
    )
    return text.getvalue()


def markdown_lines(table: TextTable) -> list[str]:
    lines = [f"## {markdown_text(table.title)}", "", markdown_text(table.subtitle), ""]
    rule = [":--" if heading in table.words else "--:" for heading in table.header]
    for cells in (table.header, rule, *table.rows):
        lines.append(f"| {' | '.join(map(markdown_text, cells))} |")
    return [*lines, "", *markdown_bullets(table.notes)]


def markdown_bullets(notes: list[str]) -> list[str]:
    return [*(f"- {markdown_text(note)}" for note in notes), ""] if notes else []


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", _one_line(text))


def latex_text(tables: Iterable[TextTable]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        header, *rows = (f"{' & '.join(map(_latex, r))} \\\\" for r in (table.header, *table.rows))
        columns = "".join("l" if heading in table.words else "r" for heading in table.header)
        caption = " ".join([f"{table.title}: {table.subtitle.rstrip('.')}.", *table.notes])
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex(caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _latex(text: str) -> str:
    plain = "".join(_LATEX.get(mark, mark) for mark in _one_line(text))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![\w-])-(?=\d)", "$-$", plain))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)
