"""What `describe` shows. Figures are of the training rows, and no test row is read."""

import operator
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

import masklab
from masklab.config import Document
from masklab.data.drift import drift_warnings
from masklab.data.ids import id_warnings
from masklab.data.leaks import leak_warnings
from masklab.data.prepared import PreparedDataset
from masklab.data.samples import Samples
from masklab.data.tally import FIGURES_FILE, ColumnFigures, Figures, Tally
from masklab.errors import StoreError, listed


def describe(dataset: PreparedDataset) -> dict[str, Any]:
    schema, figures, samples = dataset.schema, _figures(dataset), Samples.of(dataset)
    n_rows, columns = figures.n_rows, figures.columns
    return {
        "name": dataset.info.name,
        "origin": dataset.info.origin,
        "fingerprint": dataset.info.fingerprint,
        "target": schema.target,
        "log_target": schema.log_target,
        "task": schema.task,
        "metric": schema.metric,
        "classes": {label: figures.classes.get(label, 0) / n_rows for label in schema.classes},
        "target_range": figures.target and _target_range(figures.target, samples),
        "split": dataset.info.splits[dataset.split].recipe,
        "fold": dataset.split if len(dataset.folds) > 1 else None,
        "folds": len(dataset.folds),
        "rows": dataset.rows,
        "missing": sum(column.n_gaps for column in columns.values()) / (n_rows * len(columns)),
        "missing_by_row": {gaps: count / n_rows for gaps, count in figures.rows_by_gaps.items()},
        "warnings": [
            *dataset.info.notes,
            *_idle_warnings(figures),
            *id_warnings(samples, figures),
            *leak_warnings(samples),
            *drift_warnings(samples),
        ],
        "columns": [_column(name, columns[name], n_rows) for name in schema.features],
    }


class _Leaks(Document):
    version: str  # of masklab, as a later one may judge otherwise
    warnings: tuple[str, ...]


def find_leaks(dataset: PreparedDataset) -> list[str]:
    """Only the warnings of columns that give the target away. They are worked out once."""
    file = dataset.store / "cache" / dataset.info.fingerprint / f"leaks.{dataset.split}.json"
    with suppress(StoreError):
        if (kept := file.read_document(_Leaks)).version == masklab.__version__:
            return list(kept.warnings)
    warnings = leak_warnings(Samples.of(dataset))
    file.write_document(_Leaks(version=masklab.__version__, warnings=tuple(warnings)))
    return warnings


def _figures(dataset: PreparedDataset) -> Figures:
    if (stored := dataset.folder / FIGURES_FILE).exists():
        return stored.read_document(Figures)
    tallies = (Tally.of(dataset.schema, shard) for shard in dataset.shards("train"))
    return reduce(operator.add, tallies).finish()


def _column(name: str, column: ColumnFigures, n_rows: int) -> dict[str, Any]:
    shown = {"name": name, "missing": column.n_gaps / n_rows}
    if column.n_distinct is None:
        extremes = {"lowest": column.lowest, "highest": column.highest}
        return shown | {"kind": "numeric", "mean": column.mean, **extremes}
    distinct = {"distinct": column.n_distinct, "distinct_is_estimate": column.is_estimate}
    return shown | {"kind": "categorical", **distinct}


def _target_range(target: ColumnFigures, samples: Samples) -> dict[str, Any]:
    values = samples.column(samples.schema.target).train
    quartiles = np.quantile(values / 2, [0.25, 0.5, 0.75]) * 2  # halved, lest a difference overflow
    return {"lowest": target.lowest, "quartiles": quartiles.tolist(), "highest": target.highest}


def _idle_warnings(figures: Figures) -> list[str]:
    empty, constant = [], []
    for name, column in figures.columns.items():
        varies = column.lowest != column.highest or (column.n_distinct or 0) > 1
        if column.n_gaps == figures.n_rows:
            empty.append(repr(name))
        elif not varies and not column.n_gaps:
            constant.append(repr(name))
    findings = (
        ("Empty in every training row", empty),
        ("The same in every training row", constant),
    )
    return [f"{finding}: {listed(names)}." for finding, names in findings if names]
