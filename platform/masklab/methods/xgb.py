"""XGBoost, with its own handling of gaps and categories."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
import xgboost

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, TuningData
from masklab.methods.settings.trees import GapsConfig
from masklab.methods.settings.trees import XGBoostConfig as XGBoostConfig
from masklab.methods.trees import Matrix, Referee, TreeMethod, features, per_class
from masklab.training.context import Context
from masklab.training.estimate import Estimate

P = ParamSpec("P")
T = TypeVar("T")

_OBJECTIVES = {
    "binary": ("binary:logistic", "auc"),
    "multiclass": ("multi:softprob", "merror"),
    "regression": ("reg:squarederror", "rmse"),
}


def _alone(work: Callable[P, T]) -> Callable[P, T]:
    """In the thread that Ray Train has linked to other workers, every matrix waits for theirs."""

    @wraps(work)
    def unlinked(*arguments: P.args, **options: P.kwargs) -> T:
        if not xgboost.collective.is_distributed():
            return work(*arguments, **options)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work, *arguments, **options).result()

    return unlinked


@dataclass(frozen=True)
class XGBoostModel:
    booster: xgboost.Booster
    preprocessor: Preprocessor
    threads: int = 1

    @_alone
    def predict(self, batch: Batch) -> np.ndarray:
        matrix = _matrix(features(batch), self.preprocessor, self.threads)
        return per_class(self.booster.predict(matrix), self.preprocessor)

    @_alone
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
        if self.referee.stops_after(1 - scores[-1] if metric == "merror" else scores[-1]):
            return True
        self.referee.save_if_due(lambda: bytes(model.save_raw("ubj")))
        return False


class XGBoost(TreeMethod[XGBoostConfig]):
    name = "xgboost"
    Config = XGBoostConfig
    model_file = "xgboost.ubj"
    trainer = "xgboost"

    @classmethod
    def can_use_gpu(cls) -> bool:
        return bool(xgboost.build_info().get("USE_CUDA"))  # not in xgboost-cpu, nor on macOS

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> XGBoostModel:
        preprocessor, schema = referee.preprocessor, referee.preprocessor.schema
        threads, device = referee.context.threads, referee.context.world.device
        objective, metric = _OBJECTIVES[schema.task]
        parameters = self.config.model_dump(exclude=set(GapsConfig.model_fields)) | {
            "objective": objective,
            "eval_metric": metric,
            "num_class": len(schema.classes) if schema.task == "multiclass" else 0,
            "eta": self.config.lr,
            "seed": referee.context.seed,
            "nthread": threads,
            "device": str(device) if self.can_use_gpu() else "cpu",
        }
        saved = referee.resume()
        with xgboost.config_context(nthread=threads):  # for the work that no parameter reaches
            booster = xgboost.train(
                parameters,
                _matrix(train.x, preprocessor, threads, train),
                self.config.rounds - referee.n_rounds,
                xgb_model=bytearray(saved) if saved else None,
                evals=[(_matrix(val.x, preprocessor, threads, val), "val")],
                callbacks=[_Stop(referee)],
                verbose_eval=False,
            )
        best = booster[: referee.best_round]
        best.set_param({"device": "cpu", "nthread": threads})  # as it will be once it is loaded
        return XGBoostModel(best, preprocessor, threads)

    @_alone
    def estimate(self, data: TuningData, context: Context) -> Estimate:
        return super().estimate(data, context)

    @_alone
    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> XGBoostModel:
        booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(content))
        return XGBoostModel(booster, preprocessor, threads)
