"""Fitting, saving and loading for every net. A new one writes `build`, and perhaps `stages`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
import safetensors.torch
import torch

from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.rows import Batch, TuningData
from masklab.errors import ConfigError
from masklab.methods.base import Method, Model
from masklab.methods.settings.nets import NetConfig as NetConfig
from masklab.training.context import Context, Outcome
from masklab.training.estimate import Estimate, estimate
from masklab.training.hardware import keep_freed_memory
from masklab.training.loop import train, train_without_labels
from masklab.training.stage import Network, Stage, task_losses


@dataclass(frozen=True)
class NeuralModel:
    network: Network

    def predict(self, batch: Batch) -> np.ndarray:
        return self.network.predict(batch)

    def to_bytes(self) -> bytes:
        # Copies, as safetensors refuses a weight that two layers share.
        weights = {
            key: t.cpu().contiguous().clone() for key, t in self.network.state_dict().items()
        }
        return safetensors.torch.save(weights)


NetConfigT = TypeVar("NetConfigT", bound=NetConfig)


class NeuralMethod(Method[NetConfigT]):
    model_file = "weights.safetensors"
    distributed = True
    rowwise: ClassVar[bool] = True  # of the stage below, in a built-in method
    task_parts: ClassVar[
        tuple[str, ...]
    ] = ()  # that fine-tuning makes anew; without, it is refused

    @abstractmethod
    def build(self, preprocessor: Preprocessor) -> Network: ...

    def stages(self) -> list[Stage]:
        """Unless overridden, one stage that trains the whole net on its `losses`."""
        schedule, rowwise = self.config.schedule(), self.rowwise and self.is_built_in
        return [
            Stage(name="task", loss=task_losses, trains=("",), schedule=schedule, rowwise=rowwise)
        ]

    def fine_tuning(self) -> list[Stage]:
        """The stages that teach a trained net new labels."""
        return self.stages()

    @property
    def is_built_in(self) -> bool:
        """A user's subclass may change a loss, so it inherits no stage's claim to a fast path."""
        return type(self).__module__.startswith("masklab.methods.")

    @property
    def uses_unlabelled(self) -> bool:
        return any(stage.with_unlabelled for stage in self.stages())

    def encoding(self) -> Encoding:
        config = self.config
        return Encoding(
            scaling=config.scaling, min_count=config.min_count, max_categories=config.max_categories
        )

    def fit(self, data: TuningData, context: Context) -> tuple[Model, Outcome]:
        network = self._untrained(data, context)
        return NeuralModel(network), train(network, self.stages(), data, context)

    def fine_tune(
        self, trained: Network, data: TuningData, context: Context
    ) -> tuple[Model, Outcome]:
        """`data` must be scaled and coded as the rows of `trained` were."""
        network = self._untrained(data, context)
        new = tuple(f"{part}." for part in self.task_parts)
        kept = {key: x for key, x in trained.state_dict().items() if not key.startswith(new)}
        own = {key: x for key, x in network.state_dict().items() if key.startswith(new)}
        try:
            network.load_state_dict(kept | own)
        except RuntimeError as error:
            raise ConfigError(
                "These settings change the shape of the pretrained net. Leave its sizes alone."
            ) from error
        return NeuralModel(network), train(network, self.fine_tuning(), data, context)

    def pretrain(self, data: TuningData, context: Context) -> NeuralModel:
        """Without labels: the stages before the last, and what that one prepares."""
        network, (*stages, last) = self._untrained(data, context), self.stages()
        train_without_labels(network, stages, data, context)
        if last.before:
            last.before(network, data.train, context.world)
        return NeuralModel(network)

    def estimate(self, data: TuningData, context: Context) -> Estimate:
        return estimate(self._untrained(data, context), self.stages(), data, context)

    def _untrained(self, data: TuningData, context: Context) -> Network:
        keep_freed_memory()
        torch.set_num_threads(context.threads)
        torch.manual_seed(context.seed)  # alike on all workers
        network = self.build(data.preprocessor)
        network.n_train = data.n_train
        return network

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> Model:
        keep_freed_memory()
        torch.set_num_threads(threads)
        network = self.build(preprocessor)
        network.load_state_dict(safetensors.torch.load(content))
        return NeuralModel(network.to(device).eval())
