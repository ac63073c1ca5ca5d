"""HyperImpute (Jarrett et al., 2022): iterative imputation that picks a learner for each column."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.methods.imputers.constant import ConstantImputer, sample_cells
from masklab.training.checkpoints import as_bytes, as_tensor
from masklab.training.world import World

MAX_ROUNDS, TOLERANCE = 3, 1e-3  # of the filled cells' mean squared change
FEWEST_ROWS = 20  # with a value, for a column to get a learner
MAX_LEVELS = 16  # of a categorical column, that are told apart
HELD_OUT = 0.25  # of the rows, to choose between learners
_TREES: dict[str, dict[str, Any]] = {
    "forest": {"boosting": "rf", "bagging_fraction": 0.63, "bagging_freq": 1, "num_leaves": 63},
    "boosting": {"learning_rate": 0.15, "num_leaves": 15},
}
_COMMON = {"feature_fraction_bynode": 0.5, "min_data_in_leaf": 5, "max_bin": 63}
_QUIET = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}


@dataclass
class Learner:
    """Predicts one column from the others."""

    column: int
    kind: str  # "linear", or one of the trees
    levels: list[float]  # the codes that it can predict; none for a number
    state: Any  # LightGBM's text, or a matrix of weights whose last row is the intercept

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.state)

    def predict(self, x: np.ndarray, n_numeric: int) -> np.ndarray:
        if self.kind == "linear":
            output = _design(x, self.column, n_numeric) @ np.array(self.state)
        else:
            output = self._booster.predict(_without(x, self.column), num_threads=1)
        output = np.reshape(output, (len(x), -1))
        return np.array(self.levels)[output.argmax(axis=1)] if self.levels else output[:, 0]


def _without(x: np.ndarray, column: int) -> np.ndarray:
    return np.where(np.arange(x.shape[1]) == column, 0, x)


def _design(x: np.ndarray, column: int, n_numeric: int) -> np.ndarray:
    """Numbers, one-hot codes of each column's commonest categories, and a constant."""
    x = _without(x, column).astype(np.float64)
    one_hot = x[:, n_numeric:, None] == np.arange(1, MAX_LEVELS + 1)
    return np.hstack([x[:, :n_numeric], one_hot.reshape(len(x), -1), np.ones((len(x), 1))])


def _fit(kind: str, x: np.ndarray, column: int, n_numeric: int) -> Learner:
    y, levels = x[:, column].copy(), np.empty(0)
    if column >= n_numeric:
        codes, counts = np.unique(y, return_counts=True)
        levels = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_LEVELS]])
        x = x[np.isin(y, levels)]
        y = np.searchsorted(levels, x[:, column])
    if kind == "linear" or len(levels) == 1:  # ridge regression, of a category on its one-hot code
        design = _design(x, column, n_numeric)
        target = np.eye(len(levels))[y] if len(levels) else y[:, None]
        used, weights = design.any(axis=0), np.zeros((design.shape[1], target.shape[1]))
        gram = design[:, used].T @ design[:, used] + 10 * np.eye(used.sum())
        weights[used] = np.linalg.solve(gram, design[:, used].T @ target)
        return Learner(column, "linear", levels.tolist(), weights.tolist())
    task = {"objective": "multiclass", "num_class": len(levels)} if len(levels) else {}
    parameters = _TREES[kind] | _COMMON | _QUIET | task
    categorical = list(range(n_numeric, x.shape[1]))
    rows = lightgbm.Dataset(
        _without(x, column), y, categorical_feature=categorical, params=parameters
    )
    booster = lightgbm.train(parameters, rows, 20 if len(levels) else 50)
    return Learner(column, kind, levels.tolist(), booster.model_to_string())


def _choose(x: np.ndarray, column: int, n_numeric: int) -> Learner:
    """The kind that does best on held-out rows, fitted again on all."""
    held_out, rest = np.split(x, [int(HELD_OUT * len(x))])

    def error(kind: str) -> float:
        misses = _fit(kind, rest, column, n_numeric).predict(held_out, n_numeric)
        misses = misses - held_out[:, column]
        return float(np.mean(misses**2 if column < n_numeric else misses != 0))

    return _fit(min(["linear", *_TREES], key=error), x, column, n_numeric)


def fit_learners(x: np.ndarray, gaps: np.ndarray, n_numeric: int) -> list[Learner]:
    """In the order in which they apply. `x` comes with a first filling, and ends with the last."""
    n_gaps, learners = gaps.sum(axis=0), []
    columns = [int(c) for c in np.argsort(n_gaps) if 0 < n_gaps[c] <= len(x) - FEWEST_ROWS]
    for _ in range(MAX_ROUNDS if columns else 0):
        before = x[gaps]
        for column in columns:
            rows = gaps[:, column]
            learners.append(learner := _choose(x[~rows], column, n_numeric))
            x[rows, column] = learner.predict(x[rows], n_numeric)
        if np.mean((x[gaps] - before) ** 2) < TOLERANCE:
            break
    return learners


class HyperImpute(ConstantImputer):
    # Differs from paper: the learners are kept and replayed on new rows. The authors' code refits
    # on the rows that it fills, so test rows would teach it.

    packed: Tensor

    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor, "mean")
        self.n_numeric = len(preprocessor.schema.numeric)
        self.learners: list[Learner] = []
        self.register_buffer("packed", torch.empty(0, dtype=torch.uint8))

    def fit(self, train: Rows, world: World) -> None:
        self.fit_cells(x := sample_cells(train, world))
        filled = np.where(np.isnan(x), self.values.cpu().numpy(), x)
        learners = [] if world.rank else fit_learners(filled, np.isnan(x), self.n_numeric)
        fields = [[each.column, each.kind, each.levels, each.state] for each in learners]
        self._unpack(as_tensor(world.gather(zlib.compress(json.dumps(fields).encode(), 1))[0]))

    def _unpack(self, packed: Tensor) -> None:
        if not self.packed.equal(packed := packed.to(self.packed.device)):
            self.packed = packed.clone()
            fields = json.loads(zlib.decompress(as_bytes(packed.cpu())))
            self.learners = [Learner(*each) for each in fields]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        self._unpack(state[f"{prefix}packed"])  # only the saved tensor knows its size
        super()._load_from_state_dict(state, prefix, *others)

    def forward(self, batch: Batch) -> Tensor:
        x, gaps = super().forward(batch).cpu().numpy(), batch.missing.cpu().numpy()
        for learner in self.learners:
            if (rows := gaps[:, learner.column]).any():
                x[rows, learner.column] = learner.predict(x[rows], self.n_numeric)
        return torch.from_numpy(x).to(batch.num.device)
