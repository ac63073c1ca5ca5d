"""LightGBM, with its own handling of gaps and categories."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import torch

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.settings.trees import LightGBMConfig as LightGBMConfig
from masklab.methods.trees import Matrix, Referee, TreeConfig, TreeMethod, features, per_class

_METRICS = {"binary": "auc", "multiclass": "multi_error", "regression": "rmse"}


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
