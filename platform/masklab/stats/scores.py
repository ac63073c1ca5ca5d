"""Every metric as sums over rows and a formula on those sums.

Sums over blocks of rows add up, so a thousand resamples cost one matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LEAST_PROBABILITY = 1e-15  # for log loss, which one sure mistake would else make infinite

Finish = Callable[[np.ndarray], np.ndarray]  # from sums (R, n_sums) to scores (R,)


@dataclass(frozen=True)
class Terms:
    """What each row adds: an amount (B,) to a sum (B,), for each pair in `adds`."""

    adds: list[tuple[np.ndarray | int, np.ndarray]]
    n_sums: int
    finish: Finish

    def by_block(self, block: np.ndarray, n_blocks: int) -> np.ndarray:
        size = n_blocks * self.n_sums
        sums = [np.bincount(block * self.n_sums + at, amount, size) for at, amount in self.adds]
        return np.sum(sums, axis=0).reshape(n_blocks, self.n_sums)

    def scores(self, sums: np.ndarray) -> np.ndarray:
        """NaN where it is undefined, as AUC is without a positive row."""
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self.finish(sums)
        return np.where(np.isfinite(values), values, np.nan)


def score(metric: str, y: np.ndarray, values: np.ndarray, weight: np.ndarray) -> float:
    """`values` are probabilities (B, classes), or numbers (B,). A class of -1 is never right."""
    found = terms(metric, y, values, weight)
    return float(found.scores(found.by_block(np.zeros(len(y), np.intp), 1))[0])


def terms(
    metric: str, y: np.ndarray, values: np.ndarray, weight: np.ndarray, n_levels: int | None = None
) -> Terms:
    """With `n_levels`, a metric of order takes close scores for ties, and needs fewer sums."""
    values = values.astype(np.float64)
    if metric in _OF_ORDER:
        return _by_level(_OF_ORDER[metric], y == 1, values[:, 1], weight, n_levels)
    if metric == "macro_f1":
        return _macro_f1(y, values, weight)
    if metric == "r2":
        centred = y - y.mean()
        amounts = [(values - y) ** 2, centred**2, centred, np.ones(len(y))]
        adds = [(at, weight * amount) for at, amount in enumerate(amounts)]
        return Terms([*adds], 4, lambda s: 1 - s[:, 0] / (s[:, 1] - s[:, 2] ** 2 / s[:, 3]))
    power = 0.5 if metric == "rmse" else 1.0
    losses = _OF_ROWS[metric](y, values)
    return Terms([(0, weight * losses), (1, weight)], 2, lambda s: (s[:, 0] / s[:, 1]) ** power)


def _of_own_class(y: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(y >= 0, values[np.arange(len(y)), y], 0.0)


def _brier(y: np.ndarray, values: np.ndarray) -> np.ndarray:
    squares = np.square(values).sum(axis=1) - 2 * _of_own_class(y, values) + 1
    return squares / 2 if values.shape[1] == 2 else squares


_OF_ROWS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "accuracy": lambda y, values: values.argmax(axis=1) == y,
    "logloss": lambda y, values: -np.log(_of_own_class(y, values).clip(LEAST_PROBABILITY)),
    "brier": _brier,
    "rmse": lambda y, values: (values - y) ** 2,
    "mae": lambda y, values: np.abs(values - y),
}


def _macro_f1(y: np.ndarray, values: np.ndarray, weight: np.ndarray) -> Terms:
    n_classes, guess = values.shape[1] + 1, values.argmax(axis=1)

    def finish(sums: np.ndarray) -> np.ndarray:
        hits, mentions = sums[:, :n_classes], sums[:, n_classes:]
        return np.nansum(2 * hits / mentions, axis=1) / (mentions > 0).sum(axis=1)

    mentioned = [(n_classes + guess, weight), (n_classes + y % n_classes, weight)]
    return Terms([(guess, weight * (guess == y)), *mentioned], 2 * n_classes, finish)


# These take the weights of positive and of negative rows (R, levels), from the highest score down.


def _auc(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    above = positives.cumsum(axis=1) - positives / 2
    return (above * negatives).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))


def _ks(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    first, second = (x.cumsum(axis=1) / x.sum(axis=1)[:, None] for x in (positives, negatives))
    return np.abs(first - second).max(axis=1)


def _average_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    precision = positives.cumsum(axis=1) / (positives + negatives).cumsum(axis=1)
    return np.nansum(precision * positives, axis=1) / positives.sum(axis=1)


OfOrder = Callable[[np.ndarray, np.ndarray], np.ndarray]
_OF_ORDER: dict[str, OfOrder] = {
    "auc": _auc,
    "gini": lambda positives, negatives: 2 * _auc(positives, negatives) - 1,
    "ks": _ks,
    "pr_auc": _average_precision,
}


def _by_level(
    formula: OfOrder, positive: np.ndarray, values: np.ndarray, weight: np.ndarray, most: int | None
) -> Terms:
    levels, level = np.unique(-values, return_inverse=True)
    n_levels = len(levels)
    if most and n_levels > most:
        # Both classes get as many levels, so that a rare one is still told apart.
        sizes = np.where(positive, max(1, positive.sum()), max(1, (~positive).sum()))
        shares = np.bincount(level, 0.5 / sizes)
        level, n_levels = ((shares.cumsum() - shares) * most).astype(np.intp)[level], most
    return Terms(
        [(level + n_levels * ~positive, weight)],
        2 * n_levels,
        lambda sums: formula(sums[:, :n_levels], sums[:, n_levels:]),
    )
