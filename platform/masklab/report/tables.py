"""Leaderboard tables as text cells, shared by the terminal, Markdown and HTML."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from masklab.experiments.leaderboard import Board, Leaderboard

METRIC_NAMES = {"auc": "AUC", "accuracy": "accuracy", "rmse": "RMSE"}
LEGEND = (
    "Settings were chosen on validation rows. Test is the mean over seeds, and spread its standard "
    "deviation over seeds, which leaves out the luck of the test sample: a small gap may be noise."
)
FOLD_LEGEND = (
    "Each fold is tuned by itself. Test is then also the mean over folds, fold spread the standard "
    "deviation between them, and trials and time their sum."
)


@dataclass(frozen=True, kw_only=True)
class TextTable:
    title: str
    subtitle: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def is_figure(heading: str) -> bool:
    return heading != "Method"


def score_text(value: float) -> str:
    size = abs(value)
    return (
        f"{value:,.0f}"
        if size >= 1e4
        else f"{value:.4f}"
        if size == 0 or 1e-4 <= size < 10
        else f"{value:.5g}"
    )


def scores_text(scores: dict[str, float]) -> str:
    return ", ".join(
        f"{METRIC_NAMES[metric]} {score_text(value)}" for metric, value in scores.items()
    )


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds >= 2 * 86_400:
        return f"{seconds / 86_400:,.1f} days"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def spread_text(std: float | None) -> str:
    return "-" if std is None else f"± {score_text(std)}"


def legend(leaderboard: Leaderboard) -> str:
    has_folds = any(board.folds > 1 for board in leaderboard.datasets.values())
    return f"{LEGEND} {FOLD_LEGEND}" if has_folds else LEGEND


def board_table(board: Board) -> TextTable:
    metric = METRIC_NAMES[board.metric] + (" of the log" if board.log_target else "")
    better = "lower" if board.metric == "rmse" else "higher"
    has_folds = board.folds > 1
    spreads = ["Spread", "Fold spread"] if has_folds else ["Spread"]
    header = ["Rank", "Method", "Test", *spreads, "Validation", "Seeds", "Trials", "Time"]
    rows = [
        [
            str(row.rank),
            row.method,
            score_text(row.test),
            spread_text(row.std),
            *([spread_text(row.fold_std)] if has_folds else []),
            score_text(row.validation),
            str(row.seeds),
            str(row.trials),
            duration_text(row.seconds),
        ]
        for row in board.rows
    ]
    remarks = [f"{row.method}: {', '.join(row.remarks)}." for row in board.rows if row.remarks]
    if not rows and not board.notes:
        subject = board.name.replace("/", " --split ")
        remarks.append(f"No sweep has finished yet. Run: masklab compare {subject}")
    folds = f" in {board.folds} folds" if has_folds else ""
    return TextTable(
        title=board.label,
        subtitle=f"{metric} on {board.test_rows:,} test rows{folds}, {better} is better",
        header=header,
        rows=rows,
        notes=remarks + board.notes,
    )


def overall_table(leaderboard: Leaderboard) -> TextTable | None:
    """None unless there are datasets to average over."""
    if len(leaderboard.overall_datasets) < 2:
        return None
    labels = [leaderboard.datasets[name].label for name in leaderboard.overall_datasets]
    return TextTable(
        title="Overall",
        subtitle=f"over {', '.join(labels)}",
        header=["Method", "Mean rank"],
        rows=[[entry.method, f"{entry.mean_rank:.2f}"] for entry in leaderboard.overall],
    )


def all_tables(leaderboard: Leaderboard) -> list[TextTable]:
    overall = overall_table(leaderboard)
    return [*map(board_table, leaderboard.datasets.values()), *([overall] if overall else [])]
