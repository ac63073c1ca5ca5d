"""How much a model leans on each column: what it loses when that column is shuffled."""

from collections.abc import Callable

import numpy as np

from masklab.data.arrays import Arrays
from masklab.stats.scores import score

MOST_CELLS = 20_000_000  # that are predicted, over all columns
MOST_ROWS, FEWEST_ROWS = 2000, 100


def n_rows_to_shuffle(n_columns: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_CELLS // n_columns**2))


def with_column(arrays: Arrays, column: int, source: Arrays) -> Arrays:
    """A copy, in which that column has the cells of `source`."""
    n_numeric = arrays["num"].shape[1]
    key, index = ("num", column) if column < n_numeric else ("cat", column - n_numeric)
    cells = arrays[key].copy()
    cells[:, index] = source[key][:, index]
    return arrays | {key: cells}


def permutation_importance(
    predict: Callable[[Arrays], np.ndarray], arrays: Arrays, y: np.ndarray
) -> np.ndarray:
    """For each column, the rise in Brier score or RMSE: unlike accuracy, they feel any change."""
    weight = arrays.get("weight", np.ones(len(y)))

    def error(rows: Arrays) -> float:
        values = predict(rows)
        return score("rmse" if values.ndim == 1 else "brier", y, values, weight)

    order = np.random.default_rng(0).permutation(len(y))
    shuffled = {key: arrays[key][order] for key in ("num", "cat")}
    columns = range(arrays["num"].shape[1] + arrays["cat"].shape[1])
    return np.array([error(with_column(arrays, c, shuffled)) for c in columns]) - error(arrays)
