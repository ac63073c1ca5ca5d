"""All that the page shows of one dataset, read from the store."""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from masklab.data import profile
from masklab.data.prepared import DatasetInfo, PreparedDataset
from masklab.errors import StoreError
from masklab.experiments.board import Board
from masklab.experiments.commands import prepare_command, sweep_command
from masklab.experiments.folds import Combined
from masklab.experiments.heldout import HeldOut, kept_file, worked_out_once
from masklab.experiments.results import SweepResult
from masklab.methods import ENSEMBLE
from masklab.report import charts
from masklab.report.numbers import METRIC_NAMES, direction_text, metric_text, score_text
from masklab.report.slices import Slicer
from masklab.report.svg import Figure
from masklab.report.tables import TextTable
from masklab.report.tuning import sweep_figures
from masklab.runs.spec import artifacts
from masklab.stats.intervals import Interval
from masklab.storage import Location

WORTH_KEEPING = 100_000  # cells of a table, below which its figures are quickly worked out again
MOST_COLUMNS, MOST_BARS, MOST_POINTS = 200, 12, 120
KINDS = {"better": "better", "worse": "worse"}  # CSS classes, by outcome
_MASKED = ("masktab-plus", "masktab", "met")


@dataclass
class Section:
    board: Board
    figures: list[Figure] = field(default_factory=list)
    sweeps: list[tuple[str, str, list[Figure]]] = field(default_factory=list)  # name, best settings
    profile: TextTable | None = None
    gaps: Figure | None = None
    commands: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @contextmanager
    def unless_damaged(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.faults.append(f"A part of this page is left out. {error}")


def verdict_figure(board: Board) -> Figure | None:
    if not (verdict := board.verdict):
        return None
    rows = [
        (each.method, each.difference, KINDS.get(each.outcome or "", "same"))
        for each in verdict.comparisons
        if each.difference
    ]
    metric = metric_text(board.metric, board.log_target)
    label = f"difference in {metric}; {direction_text(board.metric)}"
    title = f"Against {verdict.reference}"
    return charts.forest(title, "", rows, label=label, mark=0.0) if rows else None


def read_section(store: Location, board: Board) -> Section:
    section = Section(board)
    with section.unless_damaged():
        results = {
            row.method: Combined(
                [
                    (store / "results" / f"{key}.json").read_document(SweepResult)
                    for key in row.results
                ]
            )
            for row in board.rows
        }
        if results:
            info = (store / "tables" / board.fingerprint / "dataset.json").read_document(
                DatasetInfo
            )
            splits = [fold.split for fold in next(iter(results.values())).folds]
            _fill(section, [PreparedDataset(store, info, split) for split in splits], results)
    return section


def _fill(section: Section, folds: list[PreparedDataset], results: dict[str, Combined]) -> None:
    board, dataset = section.board, folds[0]
    name, tuned_on = board.name.partition("/")[0], dataset.schema.metric
    section.commands = [prepare_command(dataset, name)]
    in_order = sorted(results.values(), key=lambda each: each.folds[0].finished)
    section.commands += [sweep_command(each.folds, name, board.split) for each in in_order]
    section.figures.append(_cost(board, results))
    shown = _most_telling(board, results)
    with section.unless_damaged():
        slicer = Slicer([HeldOut(fold, "test") for fold in folds], board.metric)
        key = [board.metric, [[name, [f.key for f in each.folds]] for name, each in shown.items()]]
        found = _once(dataset, key, partial(slicer.figures, shown))
        section.figures += _slice_figures(board, found, dataset.info.time_is_date)
    curves = {}
    for method, result in results.items():
        first = result.folds[0]
        figures = sweep_figures(first, tuned_on)
        with suppress(StoreError):  # a curve is no result
            if curve := _learning_curve(dataset.store, first, tuned_on):
                figures.append(_curves_figure({method: curve}, tuned_on))
                curves[method] = curve
        best = first.best.config if first.best else {}
        chosen = [(key, best.get(key)) for key in first.space.get("start", ())]
        words = [f"{key} {x:.3g}" if isinstance(x, float) else f"{key} {x}" for key, x in chosen]
        section.sweeps.append((method, ", ".join(words), figures))
    if curves := {method: curves[method] for method in shown if method in curves}:
        section.figures.append(_curves_figure(curves, tuned_on))
    with section.unless_damaged():
        _add_profile(section, _once(dataset, dataset.split, partial(profile.describe, dataset)))


def _once(dataset: PreparedDataset, key: Any, work: Callable[[], Any]) -> Any:
    if dataset.n_cells < WORTH_KEEPING:
        return work()
    return worked_out_once(kept_file(dataset, ["report", key]), work)


def _most_telling(board: Board, results: dict[str, Combined]) -> dict[str, Combined]:
    """As many as there are colours: the reference, the masked models, and the best."""
    first = [*([board.verdict.reference] if board.verdict else []), *_MASKED]
    chosen = list(dict.fromkeys(n for n in [*first, *results] if n in results))[: charts.N_COLOURS]
    # An ensemble has no learning curve. As the last, it shifts no other's colour in that chart.
    ordered = sorted(results, key=lambda name: results[name].folds[0].method == ENSEMBLE)
    return {name: results[name] for name in ordered if name in chosen}


def _cost(board: Board, results: dict[str, Combined]) -> Figure:
    frame = charts.Frame(
        title="Score against cost",
        caption="The time of one run with the chosen settings.",
        x_label="seconds",
        y_label=f"test {METRIC_NAMES[board.metric]}",
        log_x=True,
    )
    points = []
    for row in board.rows:
        runs = [final.record.seconds for fold in results[row.method].folds for final in fold.done]
        points.append((max(0.01, statistics.fmean(runs)), row.test, row.method, "c0"))
    return charts.scatter(frame, points, named=True)


def _slice_figures(board: Board, found: dict[str, Any], is_dated: bool | None) -> list[Figure]:
    figures = []
    for kind, title, label in (
        ("gaps", "By a row's gaps", "share of its features missing"),
        (
            "time",
            "Over time",
            "start of the span" + "; a date is days since 1970" * (is_dated is None),
        ),
    ):
        if kind not in found:
            continue
        spans = found[kind]["spans"]
        if kind == "gaps":
            names = ["-".join(dict.fromkeys(f"{x:.0%}" for x in span[:2])) for span in spans]
        else:
            names = [
                _moment(s[0], is_dated) * (len(spans) < 5 or i % 2 == 0)
                for i, s in enumerate(spans)
            ]
        frame = charts.Frame(
            title=title,
            caption=f"Test rows in each: {'; '.join(f'{span[2]:,}' for span in spans)}.",
            x_label=label,
            y_label=f"test {METRIC_NAMES[board.metric]}",
            x_ticks=charts.named_ticks(names),
        )
        curves = {
            name: [(float(at), Interval(x)) for at, x in enumerate(scores) if math.isfinite(x)]
            for name, scores in found[kind]["scores"].items()
        }
        figures.append(charts.lines(frame, curves))
    frame = charts.Frame(
        title="Calibration",
        caption="Of the first seed, in bins of equal size. With many classes, of the likeliest.",
        x_label="mean prediction",
        y_label="mean outcome",
        diagonal=True,
    )
    curves = {n: [(x, Interval(y)) for x, y in bins] for n, bins in found["calibration"].items()}
    return [*figures, charts.lines(frame, curves)]


def _moment(time: float, is_date: bool | None) -> str:
    return str(np.datetime64(math.floor(time), "D")) if is_date else f"{time:.6g}"


def _learning_curve(store: Location, result: SweepResult, metric: str) -> charts.Curve:
    record = result.finals[0].record
    history = (artifacts(store, record.spec, record.attempt) / "history.parquet").read_table()
    points = [
        (float(entry["step"]), Interval(entry[metric]))
        for entry in history.to_pylist()
        if entry.get("step") and entry.get(metric) is not None and math.isfinite(entry[metric])
    ]
    return points[:: math.ceil(len(points) / MOST_POINTS) or 1]


def _curves_figure(curves: dict[str, charts.Curve], metric: str) -> Figure:
    frame = charts.Frame(
        title="Learning curve" + "s" * (len(curves) > 1),
        caption="Of the chosen settings' first seed.",
        x_label="steps, or boosting rounds",
        y_label=f"validation {METRIC_NAMES[metric]}",
        log_x=True,
    )
    return charts.lines(frame, curves, dots=False)


def _add_profile(section: Section, description: dict[str, Any]) -> None:
    columns = sorted(description["columns"], key=lambda column: -column["missing"])
    rows, notes = description["rows"], list(description["warnings"])
    if len(columns) > MOST_COLUMNS:
        notes.append(f"The {MOST_COLUMNS} of {len(columns):,} columns with most gaps.")
    section.profile = TextTable(
        title="Data",
        subtitle=f"{description['task']} on {description['target']!r}. {rows['train']:,} rows "
        f"train, {rows['val']:,} validate and {rows['test']:,} test "
        f"(split: {description['split']}). "
        f"{description['missing']:.1%} of the training cells are missing.",
        header=["Column", "Kind", "Missing", "Mean", "Distinct"],
        rows=[
            [
                column["name"],
                column["kind"],
                f"{column['missing']:.1%}",
                "-" if column.get("mean") is None else score_text(column["mean"]),
                f"{column['distinct']:,}" if "distinct" in column else "-",
            ]
            for column in columns[:MOST_COLUMNS]
        ],
        notes=notes,
        words=("Column", "Kind"),
    )
    if gaps := {c["name"]: c["missing"] for c in columns[:MOST_BARS] if c["missing"]}:
        section.gaps = charts.bars("Columns with most gaps", "", gaps)
