"""LightGBM, with its own handling of gaps and categories."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import torch
from pydantic import Field

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.trees import Matrix, Referee, TreeConfig, TreeMethod, features, per_class

_METRICS = {"binary": "auc", "multiclass": "multi_error", "regression": "rmse"}


class LightGBMConfig(TreeConfig):
    num_leaves: int = Field(31, ge=2, le=131_072, description="Of a tree")
    min_data_in_leaf: int = Field(20, ge=1, description="Least rows in a leaf")
    bagging_fraction: float = Field(1.0, gt=0, le=1, description="Share of rows for each tree")
    feature_fraction: float = Field(1.0, gt=0, le=1, description="Share of columns for each tree")
    lambda_l2: float = Field(0.0, ge=0, description="L2 penalty on leaves")
    lambda_l1: float = Field(0.0, ge=0, description="L1 penalty on leaves")
    max_bin: int = Field(255, ge=2, description="Histogram bins per column")
    cat_smooth: float = Field(10.0, ge=0, description="Smoothing of small categories")
    min_data_per_group: int = Field(100, ge=1, description="Least rows in a group of categories")
    max_cat_to_onehot: int = Field(
        4, ge=1, description="Up to this, split off one category at a time"
    )


@dataclass(frozen=True)
class LightGBMModel:
    booster: lightgbm.Booster
    preprocessor: Preprocessor
    threads: int

    def predict(self, batch: Batch) -> np.ndarray:
        predicted = self.booster.predict(features(batch), num_threads=self.threads)
        return per_class(np.asarray(predicted), self.preprocessor)

    def to_bytes(self) -> bytes:
        return self.booster.model_to_string().encode()


class LightGBM(TreeMethod[LightGBMConfig]):
    name = "lightgbm"
    Config = LightGBMConfig
    model_file = "lightgbm.txt"

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> LightGBMModel:
        schema, threads = referee.preprocessor.schema, referee.context.threads
        parameters = self.config.model_dump(exclude=set(TreeConfig.model_fields)) | {
            "objective": schema.task,
            "metric": _METRICS[schema.task],
            "num_class": len(schema.classes) if schema.task == "multiclass" else 1,
            "learning_rate": self.config.lr,
            "bagging_freq": 1,
            "seed": referee.context.seed,
            "num_threads": threads,
            "deterministic": True,
            "force_col_wise": True,  # else it picks a layout by timing both
            "verbosity": -1,
        }
        categorical = list(range(len(schema.numeric), len(schema.features)))
        rows = lightgbm.Dataset(
            train.x,
            train.y,
            weight=train.weight,
            categorical_feature=categorical,
            params=parameters,
        )
        booster = lightgbm.Booster(parameters, rows)
        booster.add_valid(
            rows.create_valid(val.x, val.y, weight=val.weight, params=parameters), "val"
        )
        for _ in range(self.config.rounds):
            booster.update()
            _, metric, score, *_ = booster.eval_valid()[0]
            if referee.stops_after(1 - score if metric == "multi_error" else score):
                break
        best = booster.model_to_string(num_iteration=referee.best_round)
        return LightGBMModel(lightgbm.Booster(model_str=best), referee.preprocessor, threads)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> LightGBMModel:
        return LightGBMModel(lightgbm.Booster(model_str=content.decode()), preprocessor, threads)
