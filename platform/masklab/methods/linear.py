"""Logistic regression, or ridge regression, on numbers, marks of gaps and one-hot categories."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import BaselineConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import Levels
from masklab.training.stage import Losses, Network


class LinearConfig(BaselineConfig):
    lr: float = Field(1e-2, gt=0, description="AdamW's rate")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's weight decay")
    l2: float = Field(1e-4, ge=0, description="Of the squared weights, beside the mean loss")


class LinearNetwork(Network):
    def __init__(self, config: LinearConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        self.l2, self.levels = config.l2, Levels(preprocessor)
        self.slopes = nn.Parameter(torch.zeros(2 * len(preprocessor.schema.numeric), self.d_output))
        self.effects = nn.Parameter(torch.zeros(self.levels.n_levels, self.d_output))
        self.intercept = nn.Parameter(torch.zeros(self.d_output))

    def forward(self, batch: Batch) -> Tensor:
        numbers = torch.cat([batch.num, batch.missing[:, : batch.num.shape[1]].float()], dim=1)
        effects = F.embedding(self.levels(batch), self.effects).sum(dim=1)
        return numbers @ self.slopes + effects + self.intercept

    def losses(self, batch: Batch) -> Losses:
        penalty = self.l2 * (self.slopes.square().sum() + self.effects.square().sum())
        return Losses(super().losses(batch).terms | {"penalty": penalty})


class Linear(NeuralMethod[LinearConfig]):
    name = "linear"
    Config = LinearConfig

    def build(self, preprocessor: Preprocessor) -> LinearNetwork:
        return LinearNetwork(self.config, preprocessor)
