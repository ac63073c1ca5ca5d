"""A random forest, grown by scikit-learn and kept as plain arrays, since it saves only pickles."""

import time
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
import torch
from pydantic import Field
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from masklab.data.arrays import Arrays
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.settings.trees import RoundsConfig
from masklab.methods.trees import SECONDS_PER_REPORT, Matrix, Referee, TreeMethod, features
from masklab.metrics import evaluate

PRIOR_ROWS = 10  # that draw a category's mean target towards the table's


class RandomForestConfig(RoundsConfig):
    stage: ClassVar[str] = "growing"

    rounds: int = Field(300, ge=1, description="Trees. More never hurt, so all are kept")
    max_features: float = Field(0.3, gt=0, le=1, description="Share of columns for each split")
    min_samples_leaf: int = Field(1, ge=1, description="Least rows in a leaf")
    max_depth: int | None = Field(None, ge=1, description="Of a tree")
    max_rows: int = Field(1_000_000, ge=1, description="Cap on the rows drawn for a tree")
    order_categories: bool = Field(True, description="By their mean target; else by their counts")


def rank_categories(codes: np.ndarray, n_codes: int, target: np.ndarray, weight: np.ndarray) -> Any:
    """Each code's place, the gap's last, in an order in which one cut can part unlike targets.

    `target` is (rows, outputs). With several, the order is along their first principal component.
    """
    totals = np.bincount(codes, weight, n_codes + 1)
    centred = target - np.average(target, axis=0, weights=weight)
    sums = np.stack([np.bincount(codes, weight * y, n_codes + 1) for y in centred.T], axis=1)
    means = sums / (totals + PRIOR_ROWS)[:, None]
    direction = np.linalg.eigh((means.T * totals) @ means)[1][:, -1]
    return (means @ direction).argsort(kind="stable").argsort().astype(np.float32)


def _codes(column: np.ndarray, n_codes: int) -> np.ndarray:
    return np.where(np.isnan(column), n_codes, column).astype(np.intp)


def _ranked(x: np.ndarray, arrays: Arrays, preprocessor: Preprocessor) -> np.ndarray:
    x, first = x.copy(), len(preprocessor.schema.numeric)
    for index, n_codes in enumerate(preprocessor.n_codes):
        x[:, first + index] = arrays[f"ranks/{index}"][_codes(x[:, first + index], n_codes)]
    return x


@dataclass(frozen=True)
class ForestModel:
    # Of all trees' inner nodes: "feature", "threshold", "gap_goes_left" and "children" (nodes, 2).
    # There and in "roots", -1 - i stands for row i of "leaves". "ranks/j" is of category column j.
    arrays: Arrays
    preprocessor: Preprocessor

    def predict(self, batch: Batch) -> np.ndarray:
        arrays, x = self.arrays, _ranked(features(batch), self.arrays, self.preprocessor)
        total = np.zeros((len(x), arrays["leaves"].shape[1]))
        for root in arrays["roots"]:
            rows, nodes = np.arange(len(x)), np.full(len(x), root)
            while len(rows):
                if (ended := nodes < 0).any():
                    total[rows[ended]] += arrays["leaves"][-1 - nodes[ended]]
                    rows, nodes = rows[~ended], nodes[~ended]
                values = x[rows, arrays["feature"][nodes]]
                goes_left = values <= arrays["threshold"][nodes]
                goes_left |= np.isnan(values) & arrays["gap_goes_left"][nodes]
                nodes = arrays["children"][nodes, 1 - goes_left]
        mean = total / len(arrays["roots"])
        return mean if self.preprocessor.schema.classes else mean[:, 0]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.arrays)


def export(trees: list[Any], outputs: np.ndarray, n_outputs: int) -> Arrays:
    """`outputs` are the classes that the trees have seen, or [0] for a value."""
    parts: list[Arrays] = []
    n_inner = n_leaves = 0
    for tree in trees:
        inner = tree.children_left >= 0
        names = np.where(inner, n_inner + inner.cumsum() - 1, -n_leaves - (~inner).cumsum())
        leaves = np.zeros(((~inner).sum(), n_outputs), np.float32)
        leaves[:, outputs] = tree.value[~inner, 0]
        children = np.stack([tree.children_left[inner], tree.children_right[inner]], axis=1)
        parts.append(
            {
                "roots": names[:1],
                "children": names[children].astype(np.int32),
                "feature": tree.feature[inner].astype(np.int32),
                "threshold": tree.threshold[inner],
                "gap_goes_left": tree.missing_go_to_left[inner].astype(bool),
                "leaves": leaves,
            }
        )
        n_inner, n_leaves = n_inner + inner.sum(), n_leaves + len(leaves)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


class RandomForest(TreeMethod[RandomForestConfig]):
    name = "random-forest"
    Config = RandomForestConfig
    model_file = "forest.safetensors"

    def sample_note(self, n_train: int) -> str | None:
        most = self.config.max_rows
        return f"each tree has a sample of {most:,} of {n_train:,} rows" if most < n_train else None

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> ForestModel:
        config, preprocessor, context = self.config, referee.preprocessor, referee.context
        schema, ranks = preprocessor.schema, self._ranks(train, preprocessor)
        x, x_val = (_ranked(rows.x, ranks, preprocessor) for rows in (train, val))
        forest = (RandomForestClassifier if schema.classes else RandomForestRegressor)(
            max_features=config.max_features,
            min_samples_leaf=config.min_samples_leaf,
            max_depth=config.max_depth,
            max_samples=config.max_rows if config.max_rows < len(x) else None,
            n_jobs=context.threads,
            random_state=context.seed,
            warm_start=True,  # which grows the same trees however many come at a time
        )
        n_outputs, n_at_once, goes_on = max(1, len(schema.classes)), context.threads, True
        total = np.zeros((len(x_val), n_outputs))
        while goes_on and referee.n_rounds < config.rounds:
            started = time.time()
            forest.set_params(n_estimators=min(config.rounds, referee.n_rounds + n_at_once))
            forest.fit(x, train.y, sample_weight=train.weight)
            n_at_once *= 2 if time.time() - started < SECONDS_PER_REPORT else 1
            outputs = forest.classes_ if schema.classes else np.array([0])
            for estimator in forest.estimators_[referee.n_rounds :]:
                total[:, outputs] += estimator.tree_.predict(x_val).reshape(len(x_val), -1)
                mean = (total if schema.classes else total[:, 0]) / (referee.n_rounds + 1)
                score = evaluate(schema.task, val.y, mean, val.weight)[schema.metric]
                goes_on &= not referee.stops_after(score)
        referee.best_round = referee.n_rounds
        trees = [estimator.tree_ for estimator in forest.estimators_]
        return ForestModel(export(trees, outputs, n_outputs) | ranks, preprocessor)

    def _ranks(self, train: Matrix, preprocessor: Preprocessor) -> Arrays:
        schema, ranks = preprocessor.schema, {}
        target = np.eye(len(schema.classes))[train.y] if schema.classes else train.y[:, None]
        weight = np.ones(len(target)) if train.weight is None else train.weight
        for index, n_codes in enumerate(preprocessor.n_codes):
            codes = _codes(train.x[:, len(schema.numeric) + index], n_codes)
            ranks[f"ranks/{index}"] = (
                rank_categories(codes, n_codes, target, weight)
                if self.config.order_categories
                else np.arange(n_codes + 1, dtype=np.float32)
            )
        return ranks

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> ForestModel:
        return ForestModel(safetensors.numpy.load(content), preprocessor)
