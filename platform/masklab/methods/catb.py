"""CatBoost, with its own handling of gaps and categories."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
import torch
from pydantic import Field

from masklab.data.preprocessing import GAP, Preprocessor
from masklab.data.rows import Batch
from masklab.methods.trees import Matrix, Referee, TreeConfig, TreeMethod, features

_OBJECTIVES = {
    "binary": ("Logloss", "AUC:use_weights=true"),
    "multiclass": ("MultiClass", "Accuracy:use_weights=true"),
    "regression": ("RMSE", "RMSE:use_weights=true"),
}


class CatBoostConfig(TreeConfig):
    depth: int = Field(6, ge=1, le=16, description="Of a tree")
    l2_leaf_reg: float = Field(3.0, ge=0, description="L2 penalty on leaves")
    random_strength: float = Field(1.0, ge=0, description="Noise in the score of a split")
    bagging_temperature: float = Field(1.0, ge=0, description="Spread of the rows' random weights")
    rsm: float = Field(1.0, gt=0, le=1, description="Share of columns for each split")
    leaf_estimation_iterations: int = Field(1, ge=1, description="Newton steps for a leaf's value")
    border_count: int = Field(254, ge=1, le=65_535, description="Histogram bins per column")
    one_hot_max_size: int = Field(2, ge=1, le=255, description="Above this, use target statistics")
    max_ctr_complexity: int = Field(4, ge=1, le=8, description="Columns in one target statistic")


@dataclass(frozen=True)
class CatBoostModel:
    booster: catboost.CatBoost
    preprocessor: Preprocessor
    threads: int

    def predict(self, batch: Batch) -> np.ndarray:
        kind = "Probability" if self.preprocessor.schema.classes else "RawFormulaVal"
        pool = _pool(features(batch), self.preprocessor)
        return np.asarray(
            self.booster.predict(pool, prediction_type=kind, thread_count=self.threads)
        )

    def to_bytes(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "model"
            self.booster.save_model(str(file))
            return file.read_bytes()


def _pool(x: np.ndarray, preprocessor: Preprocessor, labels: Matrix | None = None) -> catboost.Pool:
    n_numeric = len(preprocessor.schema.numeric)
    codes = np.nan_to_num(x[:, n_numeric:], nan=GAP).astype(np.int32)  # a gap is a level of its own
    frame = pd.concat(
        [pd.DataFrame(x[:, :n_numeric]), pd.DataFrame(codes)], axis=1, ignore_index=True
    )
    return catboost.Pool(
        frame,
        label=labels.y if labels else None,
        weight=labels.weight if labels else None,
        cat_features=list(range(n_numeric, x.shape[1])),
        thread_count=1,
    )


@dataclass(frozen=True)
class _Stop:
    referee: Referee

    def after_iteration(self, info: Any) -> bool:
        scores = info.metrics["validation"]
        watched = next(name for name in scores if name.startswith(("AUC", "Accuracy", "RMSE")))
        return not self.referee.stops_after(scores[watched][-1])


class CatBoost(TreeMethod[CatBoostConfig]):
    name = "catboost"
    Config = CatBoostConfig
    model_file = "catboost.cbm"

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> CatBoostModel:
        preprocessor, threads = referee.preprocessor, referee.context.threads
        objective, metric = _OBJECTIVES[preprocessor.schema.task]
        parameters = self.config.model_dump(exclude=set(TreeConfig.model_fields)) | {
            "loss_function": objective,
            "eval_metric": metric if val.weight is not None else metric.partition(":")[0],
            "iterations": self.config.rounds,
            "learning_rate": self.config.lr,
            "bootstrap_type": "Bayesian",
            "counter_calc_method": "SkipTest",  # validation rows are not counted into features
            "use_best_model": False,
            "random_seed": referee.context.seed,
            "thread_count": threads,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        if preprocessor.schema.task == "multiclass":  # a fold's training rows may lack a class
            parameters["classes_count"] = len(preprocessor.schema.classes)
        booster = catboost.CatBoost(parameters)
        booster.fit(
            _pool(train.x, preprocessor, train),
            eval_set=_pool(val.x, preprocessor, val),
            callbacks=[_Stop(referee)],
        )
        booster.shrink(referee.best_round)
        return CatBoostModel(booster, preprocessor, threads)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> CatBoostModel:
        return CatBoostModel(catboost.CatBoost().load_model(blob=content), preprocessor, threads)
