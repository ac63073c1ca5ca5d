"""The leaderboard as files: index.html, leaderboard.csv and leaderboard.md."""

import csv
import io
import re
from pathlib import Path

import jinja2

from masklab.experiments.leaderboard import Board, Leaderboard
from masklab.report.tables import all_tables, board_table, is_figure, legend, overall_table
from masklab.storage import Location

_CSV_FIELDS = ("method", "rank", "test", "std", "validation", "seeds", "trials", "seconds")


def write_report(leaderboard: Leaderboard, folder: Location) -> None:
    (folder / "leaderboard.csv").write_bytes(to_csv(leaderboard).encode())
    (folder / "leaderboard.md").write_bytes(to_markdown(leaderboard).encode())
    (folder / "index.html").write_bytes(to_html(leaderboard).encode())


def to_csv(leaderboard: Leaderboard) -> str:
    """Names start with a letter or digit (see check_name), so no cell is read as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["dataset", "origin", "metric", *_CSV_FIELDS, "remarks", "folds", "fold_std"])
    for board in leaderboard.datasets.values():
        for row in board.rows:
            figures = [getattr(row, name) for name in _CSV_FIELDS]
            rest = ["; ".join(row.remarks), board.folds, row.fold_std]
            writer.writerow([board.name, board.origin, board.metric, *figures, *rest])
    return text.getvalue()


def to_markdown(leaderboard: Leaderboard) -> str:
    lines = ["# Leaderboard", ""]
    for table in all_tables(leaderboard):
        lines += [f"## {_plain(table.title)}", "", _plain(table.subtitle), ""]
        rule = ["--:" if is_figure(heading) else ":--" for heading in table.header]
        for cells in (table.header, rule, *table.rows):
            lines.append(f"| {' | '.join(map(_plain, cells))} |")
        lines += ["", *_bullets(table.notes)]
    return "\n".join([*lines, *_bullets(leaderboard.notes), legend(leaderboard), ""])


def _bullets(notes: list[str]) -> list[str]:
    return [*(f"- {_plain(note)}" for note in notes), ""] if notes else []


def _plain(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", text.replace("\n", " "))


def to_html(leaderboard: Leaderboard) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [(board_table(board), _marks(board)) for board in leaderboard.datasets.values()]
    if overall := overall_table(leaderboard):
        sections.insert(0, (overall, []))
    return environment.get_template("leaderboard.html").render(
        sections=sections, notes=leaderboard.notes, legend=legend(leaderboard), is_figure=is_figure
    )


def _marks(board: Board) -> list[tuple[float, ...]]:
    """For each row, where its spread starts, its mean lies and its spread ends, in percent."""
    spans = [(row.test - (row.std or 0), row.test, row.test + (row.std or 0)) for row in board.rows]
    if len(spans) < 2:
        return []
    low, high = min(span[0] for span in spans), max(span[2] for span in spans)
    worst, best = (high, low) if board.metric == "rmse" else (low, high)
    return [
        tuple(sorted(4 + 92 * (x - worst) / (best - worst or 1) for x in span)) for span in spans
    ]
