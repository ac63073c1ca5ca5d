"""Scores of predictions: class probabilities (B, classes), or values (B,)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # a listing needs only the metrics' names
    import numpy as np

Task = Literal["binary", "multiclass", "regression"]

RANKING_METRIC: dict[Task, str] = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}


def merit(metric: str, value: float) -> float:
    """The value, signed so that higher is better."""
    return -value if metric == "rmse" else value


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
    """Every metric of the task, the ranking one first."""
    import numpy as np

    weight = np.ones(len(y)) if weight is None else weight.astype(np.float64)
    if task == "regression":
        squared = (predicted.astype(np.float64) - y) ** 2
        return {"rmse": float(np.sqrt(np.average(squared, weights=weight)))}
    accuracy = float(np.average(predicted.argmax(axis=1) == y, weights=weight))
    if task == "binary":
        return {"auc": auc(y == 1, predicted[:, 1], weight), "accuracy": accuracy}
    return {"accuracy": accuracy}
