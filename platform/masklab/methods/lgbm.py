"""LightGBM, with its own handling of gaps and categories."""

import socket
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import torch

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.settings.trees import GapsConfig
from masklab.methods.settings.trees import LightGBMConfig as LightGBMConfig
from masklab.methods.trees import Matrix, Referee, TreeMethod, features, per_class
from masklab.training.world import World

_IN_ROWS = ("min_data_in_leaf", "min_data_per_group")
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


def _network(world: World) -> dict[str, Any]:
    """New ports for each run, as LightGBM cannot bind those of the last one for a minute."""
    with socket.socket() as probe:
        probe.bind((world.host, 0))
        port = probe.getsockname()[1]
        machines = ",".join(world.gather(f"{world.host}:{port}"))
    return {"num_machines": world.size, "local_listen_port": port, "machines": machines}


def _after_round(referee: Referee, round_: lightgbm.callback.CallbackEnv) -> None:
    assert round_.evaluation_result_list
    _, metric, score, *_ = round_.evaluation_result_list[0]
    if referee.stops_after(1 - score if metric == "multi_error" else score):
        raise lightgbm.EarlyStopException(round_.iteration, [])
    referee.save_if_due(lambda: str(round_.model.model_to_string()).encode())


class LightGBM(TreeMethod[LightGBMConfig]):
    name = "lightgbm"
    Config = LightGBMConfig
    model_file = "lightgbm.txt"
    trainer = "lightgbm"

    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> LightGBMModel:
        schema, threads = referee.preprocessor.schema, referee.context.threads
        own = self.config.model_dump(exclude=set(GapsConfig.model_fields))
        # These count rows, whatever their weight.
        own |= {key: own[key] * self.config.n_copies for key in _IN_ROWS}
        parameters = own | {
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
        if (world := referee.context.world).size > 1:
            parameters |= {"tree_learner": "data", "pre_partition": True, **_network(world)}
        categorical = list(range(len(schema.numeric), len(schema.features)))
        rows = lightgbm.Dataset(
            train.x,
            train.y,
            weight=train.weight,
            categorical_feature=categorical,
            params=parameters,
        )
        saved = referee.resume()
        booster = lightgbm.train(
            parameters,
            rows,
            self.config.rounds - referee.n_rounds,
            valid_sets=[rows.create_valid(val.x, val.y, weight=val.weight, params=parameters)],
            init_model=lightgbm.Booster(model_str=saved.decode()) if saved else None,
            keep_training_booster=True,
            callbacks=[partial(_after_round, referee)],
        )
        booster.free_network()
        best = booster.model_to_string(num_iteration=referee.best_round)
        return LightGBMModel(lightgbm.Booster(model_str=best), referee.preprocessor, threads)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> LightGBMModel:
        return LightGBMModel(lightgbm.Booster(model_str=content.decode()), preprocessor, threads)
