"""Scores of predictions: class probabilities (B, classes), or values (B,)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from masklab.errors import ConfigError, suggest

if TYPE_CHECKING:  # a listing needs only the metrics' names
    import numpy as np

Task = Literal["binary", "multiclass", "regression"]

RANKING_METRIC: dict[Task, str] = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}


@dataclass(frozen=True)
class Metric:
    title: str
    tasks: tuple[Task, ...]
    is_error: bool = False  # so that lower is better
    needs_order_alone: bool = False  # of the rows' scores, which then need not be probabilities


_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
METRICS = {
    "auc": Metric("AUC", ("binary",), needs_order_alone=True),
    "accuracy": Metric("accuracy", _CLASSES),
    "rmse": Metric("RMSE", ("regression",), is_error=True),
    "logloss": Metric("log loss", _CLASSES, is_error=True),
    "pr_auc": Metric("PR-AUC", ("binary",), needs_order_alone=True),
    "gini": Metric("Gini", ("binary",), needs_order_alone=True),
    "ks": Metric("KS", ("binary",), needs_order_alone=True),
    "brier": Metric("Brier score", _CLASSES, is_error=True),
    "macro_f1": Metric("macro F1", _CLASSES),
    "mae": Metric("MAE", ("regression",), is_error=True),
    "r2": Metric("R²", ("regression",)),
}
_ALIASES = {"rocauc": "auc", "averageprecision": "pr_auc", "f1macro": "macro_f1"}


def find_metric(text: str) -> str:
    """By its key or its title, in any case, with any marks between the words."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.lower())

    known = {plain(name): key for key, each in METRICS.items() for name in (key, each.title)}
    if found := (known | _ALIASES).get(plain(text)):
        return found
    raise ConfigError(f"--metric: there is no metric {text!r}. {suggest(text, METRICS)}")


def unfit_metric(metric: str, task: Task, dataset: str) -> ConfigError:
    fitting = [key for key, each in METRICS.items() if task in each.tasks]
    return ConfigError(
        f"--metric: {METRICS[metric].title} does not apply to {dataset}, whose task is {task}. "
        f"Choose from: {', '.join(fitting)}."
    )


def merit(metric: str, value: float) -> float:
    """The value, signed so that higher is better."""
    return -value if metric in METRICS and METRICS[metric].is_error else value


def auc(positive: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one, ties counting half."""
    import numpy as np

    # Not scikit-learn's, whose import would cost every worker a second.
    _, level = np.unique(score, return_inverse=True)
    positives = np.bincount(level, weights=weight * positive)
    negatives = np.bincount(level, weights=weight * ~positive)
    beaten = np.cumsum(negatives) - negatives / 2
    return float(positives @ beaten / (positives.sum() * negatives.sum()))


def evaluate(
    task: Task, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
) -> dict[str, float]:
    """The metrics that a run records, the ranking one first. `stats.scores` has them all."""
    import numpy as np

    weight = np.ones(len(y)) if weight is None else weight.astype(np.float64)
    if task == "regression":
        squared = (predicted.astype(np.float64) - y) ** 2
        return {"rmse": float(np.sqrt(np.average(squared, weights=weight)))}
    accuracy = float(np.average(predicted.argmax(axis=1) == y, weights=weight))
    if task == "binary":
        return {"auc": auc(y == 1, predicted[:, 1], weight), "accuracy": accuracy}
    return {"accuracy": accuracy}
