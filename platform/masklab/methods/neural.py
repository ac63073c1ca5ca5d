"""Fitting, saving and loading for every net. A new one writes `build` and `stages`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import safetensors.torch
import torch
from pydantic import Field

from masklab.data.preprocessing import Encoding, Preprocessor, Scaling
from masklab.data.rows import Batch, TuningData
from masklab.methods.base import Method, MethodConfig, Model
from masklab.training.context import Context, Outcome
from masklab.training.estimate import Estimate, estimate
from masklab.training.hardware import Precision, keep_freed_memory
from masklab.training.loop import train
from masklab.training.stage import Decay, Network, Schedule, Stage


class NetConfig(MethodConfig):
    scaling: Scaling = Field(
        "quantile", description="Of numeric columns: quantile, standard or none"
    )
    lr: float = Field(1e-4, gt=0, description="AdamW's rate in the first stage")
    decay: Decay = Field("constant", description="Of the rate: constant, or cosine after a warm-up")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay")
    batch_size: int = Field(128, ge=1, description="Rows per step, over all workers")
    epochs: int = Field(100, ge=1, description="Cap on each stage's passes over the training rows")
    max_steps: int | None = Field(None, ge=1, description="Cap on each stage's steps")
    check_every: int = Field(5000, ge=1, description="Steps between validations, if under an epoch")
    patience: int = Field(16, ge=1, description="Validations without a new best before stopping")
    precision: Precision = Field(
        "auto", description="Of training: fp32, bf16, or auto: bf16 where the device has it"
    )

    def schedule(self, *, lr: float | None = None, epochs: int | None = None) -> Schedule:
        """A stage's schedule, with a rate or a lower cap of its own."""
        return Schedule(
            lr=lr or self.lr,
            decay=self.decay,
            weight_decay=self.weight_decay,
            batch_size=self.batch_size,
            epochs=min(self.epochs, epochs or self.epochs),
            max_steps=self.max_steps,
            check_every=self.check_every,
            patience=self.patience,
            precision=self.precision,
        )


@dataclass(frozen=True)
class NeuralModel:
    network: Network

    def predict(self, batch: Batch) -> np.ndarray:
        return self.network.predict(batch)

    def to_bytes(self) -> bytes:
        weights = self.network.state_dict()
        return safetensors.torch.save({key: t.cpu().contiguous() for key, t in weights.items()})


NetConfigT = TypeVar("NetConfigT", bound=NetConfig)


class NeuralMethod(Method[NetConfigT]):
    model_file = "weights.safetensors"
    distributed = True

    @abstractmethod
    def build(self, preprocessor: Preprocessor) -> Network: ...

    @abstractmethod
    def stages(self) -> list[Stage]: ...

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
        network = self._untrained(data.preprocessor, context)
        return NeuralModel(network), train(network, self.stages(), data, context)

    def estimate(self, data: TuningData, context: Context) -> Estimate:
        return estimate(self._untrained(data.preprocessor, context), self.stages(), data, context)

    def _untrained(self, preprocessor: Preprocessor, context: Context) -> Network:
        keep_freed_memory()
        torch.set_num_threads(context.threads)
        torch.manual_seed(context.seed)  # alike on all workers
        return self.build(preprocessor)

    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> Model:
        keep_freed_memory()
        torch.set_num_threads(threads)
        network = self.build(preprocessor)
        network.load_state_dict(safetensors.torch.load(content))
        return NeuralModel(network.to(device).eval())
