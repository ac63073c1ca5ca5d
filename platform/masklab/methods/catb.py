"""CatBoost, with its own handling of gaps and categories."""

import math
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
import torch

from masklab.data.preprocessing import GAP, Preprocessor
from masklab.data.rows import Batch
from masklab.methods.settings.trees import CatBoostConfig as CatBoostConfig
from masklab.methods.trees import Matrix, Referee, TreeConfig, TreeMethod, features
from masklab.training.world import World

GPU_BORDERS = 255
PROBE_ROUNDS = 30
SNAPSHOT_CELLS = 500_000  # snapshots bring logs, which cost a smaller table a tenth of its time
_OBJECTIVES = {
    "binary": ("Logloss", "AUC:use_weights=true"),
    "multiclass": ("MultiClass", "Accuracy:use_weights=true"),
    "regression": ("RMSE", "RMSE:use_weights=true"),
}


@dataclass(frozen=True)
class CatBoostModel:
    booster: catboost.CatBoost
    preprocessor: Preprocessor
    threads: int

    def predict(self, batch: Batch) -> np.ndarray:
        kind = "Probability" if self.preprocessor.schema.classes else "RawFormulaVal"
        pool = _pool(features(batch), self.preprocessor, self.threads)
        return np.asarray(
            self.booster.predict(pool, prediction_type=kind, thread_count=self.threads)
        )

    def to_bytes(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "model"
            self.booster.save_model(str(file))
            return file.read_bytes()


def _pool(
    x: np.ndarray, preprocessor: Preprocessor, threads: int, labels: Matrix | None = None
) -> catboost.Pool:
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
        thread_count=threads,
    )


def _watched(metrics: dict[str, dict[str, list[float]]]) -> list[float]:
    scores = metrics["validation"]
    return next(scores[name] for name in scores if name.startswith(("AUC", "Accuracy", "RMSE")))


@dataclass
class _Stop:
    referee: Referee
    snapshot: Path  # which CatBoost writes between rounds, and goes on from exactly
    interruption: BaseException | None = None  # CatBoost would pass it on as an error of its own
    _written: tuple[int, int] | None = None  # the snapshot's time of change, and its rounds

    def after_iteration(self, info: Any) -> bool:
        referee = self.referee
        try:
            if self.snapshot.exists():
                changed = self.snapshot.stat().st_mtime_ns
                if not self._written or self._written[0] != changed:
                    self._written = (changed, referee.n_rounds)
            if any(map(referee.stops_after, _watched(info.metrics)[referee.n_rounds :])):
                return False
            if self._written:
                referee.save_if_due(self.snapshot.read_bytes, self._written[1])
            return True
        except BaseException as interruption:
            self.interruption = interruption
            return False


def _boost_watched(
    parameters: dict[str, Any], train: catboost.Pool, val: catboost.Pool, referee: Referee
) -> catboost.CatBoost:
    with tempfile.TemporaryDirectory(prefix="masklab-") as folder:
        stop = _Stop(referee, Path(folder, "snapshot"))
        checkpoints, is_large = referee.context.checkpoints, math.prod(train.shape) > SNAPSHOT_CELLS
        if checkpoints and (is_large or checkpoints.has_fixed_interval):
            if saved := referee.resume():
                stop.snapshot.write_bytes(saved)
            parameters = parameters | {
                "allow_writing_files": True,
                "train_dir": folder,
                "save_snapshot": True,
                "snapshot_file": stop.snapshot.name,
                "snapshot_interval": int(checkpoints.seconds / 2),
            }
        booster = catboost.CatBoost(parameters)
        booster.fit(train, eval_set=val, callbacks=[stop])
    if stop.interruption:
        raise stop.interruption
    return booster


def _boost_unwatched(
    parameters: dict[str, Any], train: catboost.Pool, val: catboost.Pool, referee: Referee
) -> catboost.CatBoost:
    """A GPU allows no callback. CatBoost stops by itself, and the referee then hears each round."""
    config = referee.config
    assert isinstance(config, TreeConfig)
    # On a GPU it would else work out AUC only every fifth round.
    parameters = parameters | {"od_type": "Iter", "od_wait": config.patience, "metric_period": 1}

    def boost(n_rounds: int) -> tuple[catboost.CatBoost, list[float]]:
        booster = catboost.CatBoost(parameters | {"iterations": n_rounds})
        booster.fit(train, eval_set=val)
        return booster, _watched(booster.get_evals_result())

    # Nor can it go on from a model. So under a deadline, ever longer runs show how many rounds fit.
    n_rounds = min(config.rounds, PROBE_ROUNDS if math.isfinite(referee.seconds_left) else math.inf)
    while True:
        started = time.time()
        booster, scores = boost(int(n_rounds))
        if len(scores) < n_rounds or n_rounds == config.rounds:
            break
        n_fitting = 0.9 * n_rounds * referee.seconds_left / (time.time() - started)
        if n_fitting < min(config.rounds, 1.5 * n_rounds):
            break
        n_rounds = int(min(config.rounds, n_fitting))
    stopped = any(referee.stops_after(score, by_clock=False) for score in scores)
    if not stopped and len(scores) < config.rounds:
        referee.stopped_by = "clock" if len(scores) == n_rounds else "patience"
    return booster


def _for_gpu(parameters: dict[str, Any], world: World) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key != "rsm"} | {
        "task_type": "GPU",
        "devices": str(world.device.index or 0),  # else it takes all that it sees
        "gpu_ram_part": 0.85 * world.gpu_share,  # it claims this much at the start
        "border_count": min(parameters["border_count"], GPU_BORDERS),
    }


class CatBoost(TreeMethod[CatBoostConfig]):
    name = "catboost"
    Config = CatBoostConfig
    model_file = "catboost.cbm"
    gpu_caveat = f"rsm has no effect, and border_count is at most {GPU_BORDERS}"

    @classmethod
    def can_use_gpu(cls) -> bool:
        return sys.platform != "darwin"  # its other wheels all have CUDA

    @property
    def max_rows(self) -> int | None:
        return self.config.max_rows

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> CatBoostModel:
        preprocessor, threads = referee.preprocessor, referee.context.threads
        objective, metric = _OBJECTIVES[preprocessor.schema.task]
        parameters = self.config.model_dump(exclude={*TreeConfig.model_fields, "max_rows"}) | {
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
        pools = [_pool(rows.x, preprocessor, threads, rows) for rows in (train, val)]
        if (world := referee.context.world).device.type == "cuda":
            booster = _boost_unwatched(_for_gpu(parameters, world), pools[0], pools[1], referee)
        else:
            booster = _boost_watched(parameters, pools[0], pools[1], referee)
        booster.shrink(referee.best_round)
        return CatBoostModel(booster, preprocessor, threads)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> CatBoostModel:
        return CatBoostModel(catboost.CatBoost().load_model(blob=content), preprocessor, threads)
