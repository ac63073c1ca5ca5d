"""Leaderboard tables as text cells, shared by the terminal, Markdown and HTML."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from masklab.report.numbers import METRIC_NAMES as METRIC_NAMES
from masklab.report.numbers import difference_text, direction_text, metric_text
from masklab.report.numbers import duration_text as duration_text
from masklab.report.numbers import score_text as score_text
from masklab.report.numbers import scores_text as scores_text
from masklab.report.numbers import spread_text as spread_text

if TYPE_CHECKING:
    from masklab.experiments.leaderboard import Board, Leaderboard

FEWEST_DATASETS = 5
LEGEND = (
    "Settings were chosen on validation rows. Test is the mean over seeds, and spread its standard "
    "deviation over seeds. A verdict's interval also covers the luck of the test sample."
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
    words: tuple[str, ...] = ("Method",)  # the headings of the columns that hold no figures

    @property
    def figures(self) -> list[str]:
        return [heading for heading in self.header if heading not in self.words]


def is_figure(heading: str) -> bool:
    return heading != "Method"


def legend(leaderboard: Leaderboard) -> str:
    has_folds = any(board.folds > 1 for board in leaderboard.datasets.values())
    return f"{LEGEND} {FOLD_LEGEND}" if has_folds else LEGEND


def board_table(board: Board) -> TextTable:
    metric, better = metric_text(board.metric, board.log_target), direction_text(board.metric)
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
        subtitle=f"{metric} on {board.test_rows:,} test rows{folds}, {better}",
        header=header,
        rows=rows,
        notes=remarks + board.notes,
    )


def verdict_table(board: Board) -> TextTable | None:
    if (verdict := board.verdict) is None:
        return None
    caveats: dict[str, list[str]] = {}
    for each in verdict.comparisons:
        for caveat in each.caveats:
            caveats.setdefault(caveat, []).append(each.method)
    metric = metric_text(board.metric, board.log_target)
    return TextTable(
        title=f"{board.label}, verdict",
        subtitle=f"against {verdict.reference} ({verdict.reason}), "
        f"at {metric} {score_text(verdict.score)}",
        header=["Method", "Verdict", "Difference"],
        rows=[
            [each.method, each.outcome or "unknown", difference_text(each.difference)]
            for each in verdict.comparisons
        ],
        notes=[
            *(f"{', '.join(names)}: {what}." for what, names in caveats.items()),
            *verdict.notes,
        ],
        words=("Method", "Verdict"),
    )


def published_table(board: Board) -> TextTable | None:
    if not board.published:
        return None
    return TextTable(
        title=f"{board.label}, published",
        subtitle=f"{METRIC_NAMES[board.metric]} on the same test rows, by others, and not ranked",
        header=["Method", "Published", "Source"],
        rows=[[each.method, score_text(each.score), each.source] for each in board.published],
        words=("Method", "Source"),
    )


def overall_table(leaderboard: Leaderboard) -> TextTable | None:
    """None unless there are datasets to average over."""
    if len(leaderboard.overall_datasets) < 2:
        return None
    labels = [leaderboard.datasets[name].label for name in leaderboard.overall_datasets]
    notes = []
    if leaderboard.critical_difference:
        notes.append(
            f"Mean ranks less than {leaderboard.critical_difference:.2f} apart may differ by "
            f"chance (Nemenyi, 95%). Elo's interval is from resampling these {len(labels)} datasets"
            + (", which are too few to trust it." if len(labels) < FEWEST_DATASETS else ".")
        )
    for name, label in zip(leaderboard.overall_datasets, labels, strict=True):
        verdict = leaderboard.datasets[name].verdict
        if unequal := [c.method for c in (verdict.comparisons if verdict else ()) if c.is_unequal]:
            notes.append(f"On {label}, another budget than the reference's: {', '.join(unequal)}.")
    return TextTable(
        title="Overall",
        subtitle=f"over {', '.join(labels)}",
        header=["Method", "Mean rank", "Win rate", "Elo"],
        rows=[
            [
                entry.method,
                f"{entry.mean_rank:.2f}",
                "-" if entry.win_rate is None else f"{entry.win_rate:.0%}",
                f"{elo.value:.0f} ({elo.low:.0f} to {elo.high:.0f})" if (elo := entry.elo) else "-",
            ]
            for entry in leaderboard.overall
        ],
        notes=notes,
    )


def coverage_table(leaderboard: Leaderboard) -> TextTable | None:
    """Each method's rank on each dataset, or why it has none."""
    boards = list(leaderboard.datasets.values())
    cells = [b.unranked | {row.method: str(row.rank) for row in b.rows} for b in boards]
    if len(boards) < 2:
        return None
    ranked = [entry.method for entry in leaderboard.overall]
    methods = dict.fromkeys([*ranked, *sorted({method for own in cells for method in own})])
    return TextTable(
        title="Ranks",
        subtitle="on each dataset",
        header=["Method", *(board.label for board in boards)],
        rows=[[method, *(own.get(method, "missing") for own in cells)] for method in methods],
    )


def all_tables(leaderboard: Leaderboard) -> list[TextTable]:
    views = (board_table, verdict_table, published_table)
    tables = [view(board) for board in leaderboard.datasets.values() for view in views]
    return list(filter(None, [*tables, overall_table(leaderboard), coverage_table(leaderboard)]))
