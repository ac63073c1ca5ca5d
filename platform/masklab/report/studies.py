"""Studies' findings as tables, figures and files."""

import itertools
from dataclasses import astuple
from typing import Any

from masklab.config import slug
from masklab.metrics import merit
from masklab.report import charts
from masklab.report.formats import csv_text, latex_text, markdown_lines
from masklab.report.numbers import difference_text, direction_text, interval_text, metric_text
from masklab.report.page import render
from masklab.report.sections import KINDS
from masklab.report.svg import Figure
from masklab.report.tables import TextTable
from masklab.stats.intervals import Interval
from masklab.storage import Location
from masklab.studies.findings import CONTRAST, Finding, Line

LEGEND = (
    "Scores are means over seeds. Their intervals hold at 95% each, and those of a table's "
    "differences at 95% together. They cover the luck of both the rows and the seeds."
)
_CONDITIONS = {"missingness": "Gaps", "outage": "Outage"}


def finding_table(finding: Finding) -> TextTable:
    title, lines = f"{finding.study} on {finding.dataset}", finding.rows
    columns: dict[str, list[str]]
    if finding.analysis in ("positions", "reconstruction"):
        columns = {"Column": [line.variant for line in lines]}
        if finding.analysis == "positions":
            columns["Nearest"] = [line.condition or "" for line in lines]
            heading, subtitle = "Cosine", "the column whose position code is most like its own"
        else:
            heading = "Correlation"
            subtitle = "of the others' similarity with the error that each leaves; below 0 agrees"
        words = tuple(columns)
        columns[heading] = [interval_text(line.score) for line in lines]
    else:
        metric = metric_text(finding.metric, finding.log_target)
        subtitle = f"{metric} on {finding.n_rows:,} {finding.part} rows, "
        subtitle += direction_text(finding.metric)
        columns, words = _compared(finding), ("Variant", "Verdict", *_CONDITIONS.values())
    columns["Seeds"] = [str(line.seeds) for line in lines]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable(
        title=title,
        subtitle=subtitle,
        header=[*columns],
        rows=rows,
        notes=finding.notes,
        words=words,
    )


def _keys(finding: Finding) -> list[str]:
    return list(dict.fromkeys(key for line in finding.rows for key in line.point))


def _compared(finding: Finding) -> dict[str, list[str]]:
    lines, columns = finding.rows, {}
    if heading := _CONDITIONS.get(finding.analysis):
        columns[heading] = [line.condition or "" for line in lines]
    columns["Variant"] = [line.variant for line in lines]
    for key in _keys(finding):
        columns[key] = [str(line.point.get(key, "")) for line in lines]
    columns["Score"] = [interval_text(x.score, signed=x.condition == CONTRAST) for x in lines]
    if finding.analysis == "outage":
        columns["Change"] = [difference_text(line.change) for line in lines]
    if not all(line.is_reference for line in lines):
        columns["Difference"] = [difference_text(line.difference) for line in lines]
        columns["Verdict"] = [x.verdict or ("reference" if x.is_reference else "-") for x in lines]
    return columns


def finding_figures(finding: Finding) -> list[Figure]:
    if not (lines := [line for line in finding.rows if line.score]):
        return []
    if finding.columns:
        return _code_figures(finding)
    title = f"{finding.study} on {finding.dataset}"
    metric = metric_text(finding.metric, finding.log_target)
    figures, keys = [], _keys(finding)
    if finding.analysis == "missingness":
        thirds = [line for line in lines if line.condition != CONTRAST]
        figures.append(_over(title, "gaps in a row", metric, thirds, None))
    elif finding.analysis == "outage":
        rows = [
            (f"{line.condition}, {_name(line)}", line.score, f"c{colour % charts.N_COLOURS}")
            for _, own in itertools.groupby(lines, key=lambda line: line.condition)
            for colour, line in enumerate(own)
            if line.score
        ]
        return [
            charts.forest(title, "", rows, label=f"{finding.part} {metric}", mark=None, most=32)
        ]
    elif len(keys) == 1:
        figures.append(_over(title, keys[0], metric, [x for x in lines if x.point], keys[0]))
    elif len(keys) == 2:
        figures += _maps(title, finding, lines, keys)
    rows = [
        (_name(line, whole=True), line.difference, KINDS.get(line.verdict or "", "same"))
        for line in lines
        if line.difference
    ]
    if rows:
        names = dict.fromkeys(line.variant for line in finding.rows if line.is_reference)
        references = [_name(line) for line in finding.rows if line.is_reference]
        against = references[0] if len(set(references)) == 1 else next(iter(names))
        label = f"{metric} less that of {against}"
        figures.append(
            charts.forest(
                title,
                direction_text(finding.metric).capitalize() + ".",
                rows,
                label=label,
                mark=0.0,
            )
        )
    alone = [(_name(line, whole=True), line.score, "c0") for line in lines if line.score]
    return figures or [charts.forest(title, "", alone, label=metric, mark=None)]


def _name(line: Line, *, whole: bool = False) -> str:
    condition = [line.condition] if whole and line.condition else []
    return ", ".join([*condition, line.variant, *map(str, line.point.values())])


def _over(title: str, label: str, metric: str, lines: list[Line], key: str | None) -> Figure:
    """A curve for each variant, over a setting or else over the conditions."""
    steps = [str(line.point[key] if key else line.condition) for line in lines]
    places = list(dict.fromkeys(steps))
    curves: dict[str, list[tuple[float, Interval]]] = {}
    for line, step in zip(lines, steps, strict=True):
        assert line.score is not None
        name = line.variant if key else _name(line)
        curves.setdefault(name, []).append((places.index(step), line.score))
    ticks = charts.named_ticks(places)
    caption = "With 95% intervals. A difference is known better, as it is paired."
    frame = charts.Frame(title=title, caption=caption, x_label=label, y_label=metric, x_ticks=ticks)
    return charts.lines(frame, curves)


def _maps(title: str, finding: Finding, lines: list[Line], keys: list[str]) -> list[Figure]:
    figures = []
    for variant in dict.fromkeys(line.variant for line in lines if len(line.point) == 2):
        scores = {
            tuple(str(line.point[key]) for key in keys): line.score.value
            for line in lines
            if line.variant == variant and line.score
        }
        rows, columns = (list(dict.fromkeys(point[axis] for point in scores)) for axis in (0, 1))
        caption = f"{metric_text(finding.metric, finding.log_target)} of {variant}."
        frame = charts.Frame(title=title, caption=caption, y_label=keys[0], x_label=keys[1])
        cells = [[scores.get((row, column)) for column in columns] for row in rows]
        figures.append(charts.heat(frame, rows, columns, cells, sign=merit(finding.metric, 1.0)))
    return figures


def _code_figures(finding: Finding) -> list[Figure]:
    title, names = f"{finding.study} on {finding.dataset}", finding.columns
    if finding.analysis == "reconstruction":
        frame = charts.Frame(
            title=title,
            caption="A point is one column rebuilt from one other, as a mean over seeds.",
            x_label="cosine of their position codes",
            y_label="error, over that of the column's median",
        )
        points = [
            (cosine, error, f"{names[j]} from {names[i]}", "c0")
            for i, j in itertools.product(range(len(names)), repeat=2)
            if (cosine := finding.similarity[i][j]) is not None
            if (error := finding.errors[i][j]) is not None
        ]
        return [charts.scatter(frame, points)]
    caption = "Cosines of the position codes, as a mean over seeds: blue above 0, red below."
    frame = charts.Frame(title=title, caption=caption, x_label="", y_label="")
    links = {
        (names.index(line.variant), names.index(line.condition)): line.score.value
        for line in finding.rows
        if line.score and line.condition
    }
    return [
        charts.heat(frame, names, names, finding.similarity, centred=True),
        charts.graph(title, "Each column is joined to its nearest.", names, links),
    ]


def _csv(findings: list[Finding]) -> str:
    spans = ("score", "change", "difference")
    header = ["study", "dataset", "metric", "part", "variant", "settings", "condition"]
    header += [name + end for name in spans for end in ("", "_low", "_high")]
    rows: list[list[Any]] = [[*header, "verdict", "seeds", "seconds"]]
    for finding in findings:
        for line in finding.rows:
            settings = " ".join(f"{key}={value}" for key, value in line.point.items())
            row: list[Any] = [finding.study, finding.dataset, finding.metric, finding.part]
            row += [line.variant, settings, line.condition]
            for found in (getattr(line, name) for name in spans):
                row += astuple(found) if found else [None] * 3
            verdict = "reference" if line.is_reference else line.verdict
            rows.append([*row, verdict, line.seeds, line.seconds])
    return csv_text(rows)


def write_studies(findings: list[Finding], folder: Location, command: str = "") -> None:
    tables = list(map(finding_table, findings))
    figures = list(map(finding_figures, findings))
    markdown = ["# Studies", "", *(line for t in tables for line in markdown_lines(t)), LEGEND, ""]
    (folder / "study.csv").write_bytes(_csv(findings).encode())
    (folder / "study.md").write_bytes("\n".join(markdown).encode())
    (folder / "study.tex").write_bytes(latex_text(tables).encode())
    for finding, own in zip(findings, figures, strict=True):
        for number, figure in enumerate(own, start=1):
            name = f"{finding.study}.{slug(finding.dataset)}.{number}.svg"
            (folder / name).write_bytes(figure.svg(alone=True).encode())
    parts = list(zip(findings, tables, figures, strict=True))
    page = render("studies.html", parts=parts, legend=LEGEND, command=command)
    (folder / "index.html").write_bytes(page.encode())
