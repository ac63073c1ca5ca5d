"""Weights for an ensemble, and the calibration of its probabilities."""

from collections.abc import Sequence

import numpy as np

from masklab.metrics import merit
from masklab.stats.scores import score

LEAST_PROBABILITY = 1e-7  # float32 cannot tell less from 0 next to 1


def greedy_weights(
    metric: str, y: np.ndarray, members: Sequence[np.ndarray], weight: np.ndarray, n_steps: int
) -> np.ndarray:
    """Caruana et al. (2004): each step adds the member that helps most. The best step is kept."""
    counts, total = np.zeros(len(members)), np.zeros(members[0].shape)
    best = (-np.inf, counts)
    for step in range(1, n_steps + 1):
        merits = [merit(metric, score(metric, y, (total + x) / step, weight)) for x in members]
        chosen = int(np.argmax(merits))
        counts, total = counts + (np.arange(len(members)) == chosen), total + members[chosen]
        if step == 1 or merits[chosen] > best[0] + 1e-12 * abs(best[0]):
            best = (merits[chosen], counts)
    return best[1] / best[1].sum()


def calibrated(values: np.ndarray, calibration: Sequence[float]) -> np.ndarray:
    """`calibration` is a factor of the log probabilities, and then a shift for each class."""
    logits = calibration[0] * np.log(values.clip(LEAST_PROBABILITY)) + np.array(calibration[1:])
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fit_calibration(y: np.ndarray, values: np.ndarray, weight: np.ndarray) -> list[float]:
    """By log loss. For two classes this is Platt's scaling, which keeps the rows' order."""
    from scipy.optimize import minimize

    known = y >= 0
    y, values, weight = y[known], values[known], weight[known] / weight[known].mean()
    logs, truth = np.log(values.clip(LEAST_PROBABILITY)), np.eye(values.shape[1])[y]
    plain = np.append(1.0, np.zeros(values.shape[1]))

    def loss(calibration: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, away = calibrated(values, calibration.tolist()), calibration - plain
        errors = weight[:, None] * (fitted - truth)
        gradient = np.append((errors * logs).sum(), errors.sum(axis=0))
        # The pull towards no change keeps it finite where the classes can be parted.
        surprise = -weight @ np.log(fitted[np.arange(len(y)), y].clip(1e-300))
        return surprise + away @ away / 2, gradient + away

    bounds = [(0.01, None), *[(None, None)] * values.shape[1]]
    return list(minimize(loss, plain, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist())
