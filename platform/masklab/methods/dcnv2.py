"""DCN V2 (Wang et al., 2021), stacked: a cross network and then an MLP."""

import torch
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.methods.baseline import FlatConfig, FlatNetwork
from masklab.methods.neural import NeuralMethod
from masklab.nn.blocks import mlp
from masklab.training.stage import output_width


class DcnV2Config(FlatConfig):
    max_one_hot: int = Field(0, ge=0, description="A column with more categories is embedded")
    n_cross_layers: int = Field(2, ge=1, description="Each raises the degree of products by one")
    n_blocks: int = Field(2, ge=1, description="Hidden layers of the MLP")
    d_block: int = Field(256, ge=1, description="Their width")
    dropout: float = Field(0.1, ge=0, lt=1, description="After each of them")


class CrossNetwork(nn.Module):
    def __init__(self, width: int, n_layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(n_layers))

    def forward(self, first: Tensor) -> Tensor:
        crossed = first
        for layer in self.layers:
            crossed = torch.addcmul(crossed, first, layer(crossed))  # eq. 1
        return crossed


class DcnV2(NeuralMethod[DcnV2Config]):
    name = "dcnv2"
    Config = DcnV2Config

    def build(self, preprocessor: Preprocessor) -> FlatNetwork:
        config, inputs = self.config, self.config.inputs(preprocessor)
        hidden = [config.d_block] * config.n_blocks
        deep = mlp(
            [inputs.width, *hidden, output_width(preprocessor.schema)], dropout=config.dropout
        )
        cross = CrossNetwork(inputs.width, config.n_cross_layers)
        return FlatNetwork(preprocessor, inputs, nn.Sequential(cross, deep))
