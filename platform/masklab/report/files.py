"""The leaderboard as files: index.html, and its tables as CSV, Markdown and LaTeX."""

import shlex
from dataclasses import astuple
from typing import Any

from masklab.experiments.leaderboard import Leaderboard
from masklab.report import charts, tables
from masklab.report.formats import csv_text, latex_text, markdown_bullets, markdown_lines
from masklab.report.page import render
from masklab.report.sections import Section, read_section, verdict_figure
from masklab.report.svg import Figure
from masklab.storage import Location

_CSV_FIELDS = ("method", "rank", "test", "std", "validation", "seeds", "trials", "seconds")
_CSV_VERDICT = ("reference", "verdict", "difference", "low", "high", "caveats")


def write_report(leaderboard: Leaderboard, folder: Location) -> None:
    (folder / "leaderboard.csv").write_bytes(to_csv(leaderboard).encode())
    (folder / "leaderboard.md").write_bytes(to_markdown(leaderboard).encode())
    (folder / "leaderboard.tex").write_bytes(latex_text(tables.all_tables(leaderboard)).encode())
    (folder / "index.html").write_bytes(to_html(leaderboard).encode())


def to_csv(leaderboard: Leaderboard) -> str:
    return csv_text(csv_rows(leaderboard))


def csv_rows(leaderboard: Leaderboard) -> list[list[Any]]:
    """The header first."""
    header = ["dataset", "origin", "metric", *_CSV_FIELDS, "remarks", "folds", "fold_std"]
    rows: list[list[Any]] = [[*header, *_CSV_VERDICT]]
    for board in leaderboard.datasets.values():
        judged = (
            {
                each.method: [
                    board.verdict.reference,
                    each.outcome,
                    *(astuple(each.difference) if each.difference else [None] * 3),
                    "; ".join(each.caveats),
                ]
                for each in board.verdict.comparisons
            }
            if board.verdict
            else {}
        )
        for row in board.rows:
            figures = [getattr(row, name) for name in _CSV_FIELDS]
            rest = ["; ".join(row.remarks), board.folds, row.fold_std]
            verdict = judged.get(row.method, [None] * len(_CSV_VERDICT))
            rows.append([board.name, board.origin, board.metric, *figures, *rest, *verdict])
    return rows


def to_markdown(leaderboard: Leaderboard) -> str:
    boards = leaderboard.datasets.values()
    verdicts = [
        f"On {board.label}: {sentence}"
        for board in boards
        if board.verdict
        for sentence in (board.verdict.headline, *(c.sentence for c in board.verdict.comparisons))
    ]
    lines = ["# Leaderboard", "", *markdown_bullets(verdicts)]
    lines += [line for table in tables.all_tables(leaderboard) for line in markdown_lines(table)]
    return "\n".join([*lines, *markdown_bullets(leaderboard.notes), tables.legend(leaderboard), ""])


def to_html(leaderboard: Leaderboard) -> str:
    store = Location(leaderboard.store) if leaderboard.store else None
    sections = [
        read_section(store, board) if store else Section(board)
        for board in leaderboard.datasets.values()
    ]
    commands = [line for each in sections for line in (*each.commands, _command(each))]
    return render(
        "leaderboard.html",
        leaderboard=leaderboard,
        sections=sections,
        tables=tables,
        verdict_figure=verdict_figure,
        overall_figures=_overall_figures(leaderboard),
        commands=list(dict.fromkeys(commands)),
    )


def _command(section: Section) -> str:
    board = section.board
    words = ["masklab", "leaderboard", board.name.partition("/")[0], "--out", "report"]
    words += ["--split", board.split] if board.split else []
    words += ["--metric", board.metric] if board.tuned_on else []
    words += ["--reference", board.verdict.asked] if board.verdict and board.verdict.asked else []
    return shlex.join(words)


def _overall_figures(leaderboard: Leaderboard) -> list[Figure]:
    if not (difference := leaderboard.critical_difference):
        return []
    ranks = {entry.method: entry.mean_rank for entry in leaderboard.overall}
    caption = f"A bar joins methods within the critical difference, {difference:.2f}."
    ratings = [(entry.method, entry.elo, "c0") for entry in leaderboard.overall if entry.elo]
    return [
        charts.critical_differences("Mean rank", caption, ranks, difference),
        charts.forest("Elo", "With 95% intervals.", ratings, label="rating", mark=None),
    ]
