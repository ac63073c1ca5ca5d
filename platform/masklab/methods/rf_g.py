"""RF-G, a control of MET's paper (section 5.1): its head on random Gaussian features."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from masklab.config import Scaling
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import HeadConfig, ProbedNetwork, head_stage
from masklab.methods.met_presets import PRESETS
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import scalar_cells
from masklab.training.stage import Stage


class RfGConfig(HeadConfig):
    scaling: Scaling = Field(
        "standard", description="Of numeric columns: quantile, standard or none"
    )
    d_token: int = Field(64, ge=1, description="Features for each column, as in MET")
    features: Literal["linear", "cosine"] = Field(
        "linear", description="linear, as the paper writes, or cosine: those of an RBF kernel"
    )
    bandwidth: float = Field(1.0, gt=0, description="Of that kernel, for a row of average length")


class RfGNetwork(ProbedNetwork):
    code_moments: Tensor
    projection: Tensor
    phases: Tensor

    def __init__(self, config: RfGConfig, preprocessor: Preprocessor) -> None:
        n_columns = len(preprocessor.schema.features)
        d_features = n_columns * config.d_token
        super().__init__(config, preprocessor, d_features)
        self.is_cosine, self.widest = config.features == "cosine", 2 * config.d_token
        code_moments = torch.tensor(preprocessor.arrays["code_moments"], dtype=torch.float32)
        self.register_buffer("code_moments", code_moments, persistent=False)
        scale = config.bandwidth * n_columns**0.5
        self.register_buffer("projection", torch.randn(n_columns, d_features) / scale)
        self.register_buffer("phases", 2 * math.pi * torch.rand(d_features))

    def represent(self, batch: Batch) -> Tensor:
        projected = scalar_cells(batch, self.code_moments) @ self.projection
        return (projected + self.phases).cos() if self.is_cosine else projected


class RfG(NeuralMethod[RfGConfig]):
    name = "rf-g"
    Config = RfGConfig
    presets = {name: {"d_token": row.get("d_token", 64)} for name, row in PRESETS.items()}

    def build(self, preprocessor: Preprocessor) -> RfGNetwork:
        return RfGNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        return [head_stage(self.config, self.config.lr, rowwise=self.is_built_in)]
