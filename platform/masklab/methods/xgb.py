"""XGBoost, with its own handling of gaps and categories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xgboost

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.settings.trees import XGBoostConfig as XGBoostConfig
from masklab.methods.trees import Matrix, Referee, TreeConfig, TreeMethod, features, per_class

_OBJECTIVES = {
    "binary": ("binary:logistic", "auc"),
    "multiclass": ("multi:softprob", "merror"),
    "regression": ("reg:squarederror", "rmse"),
}


@dataclass(frozen=True)
class XGBoostModel:
    booster: xgboost.Booster
    preprocessor: Preprocessor
    threads: int = 1

    def predict(self, batch: Batch) -> np.ndarray:
        matrix = _matrix(features(batch), self.preprocessor, self.threads)
        return per_class(self.booster.predict(matrix), self.preprocessor)

    def to_bytes(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))


def _matrix(
    x: np.ndarray, preprocessor: Preprocessor, threads: int, labels: Matrix | None = None
) -> xgboost.DMatrix:
    schema = preprocessor.schema
    return xgboost.DMatrix(
        x,
        label=labels.y if labels else None,
        weight=labels.weight if labels else None,
        feature_types=["q"] * len(schema.numeric) + ["c"] * len(schema.categorical),
        enable_categorical=True,
        nthread=threads,
    )


class _Stop(xgboost.callback.TrainingCallback):
    def __init__(self, referee: Referee) -> None:
        super().__init__()
        self.referee = referee

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        ((metric, scores),) = evals_log["val"].items()
        return self.referee.stops_after(1 - scores[-1] if metric == "merror" else scores[-1])


class XGBoost(TreeMethod[XGBoostConfig]):
    name = "xgboost"
    Config = XGBoostConfig
    model_file = "xgboost.ubj"

    @classmethod
    def can_use_gpu(cls) -> bool:
        return bool(xgboost.build_info().get("USE_CUDA"))  # not in xgboost-cpu, nor on macOS

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> XGBoostModel:
        preprocessor, schema = referee.preprocessor, referee.preprocessor.schema
        threads, device = referee.context.threads, referee.context.world.device
        objective, metric = _OBJECTIVES[schema.task]
        parameters = self.config.model_dump(exclude=set(TreeConfig.model_fields)) | {
            "objective": objective,
            "eval_metric": metric,
            "num_class": len(schema.classes) if schema.task == "multiclass" else 0,
            "eta": self.config.lr,
            "seed": referee.context.seed,
            "nthread": threads,
            "device": str(device) if self.can_use_gpu() else "cpu",
        }
        with xgboost.config_context(nthread=threads):  # for the work that no parameter reaches
            booster = xgboost.train(
                parameters,
                _matrix(train.x, preprocessor, threads, train),
                self.config.rounds,
                evals=[(_matrix(val.x, preprocessor, threads, val), "val")],
                callbacks=[_Stop(referee)],
                verbose_eval=False,
            )
        best = booster[: referee.best_round]
        best.set_param({"device": "cpu", "nthread": threads})  # as it will be once it is loaded
        return XGBoostModel(best, preprocessor, threads)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> XGBoostModel:
        booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(content))
        return XGBoostModel(booster, preprocessor, threads)
