"""The self-normalising network (Klambauer et al., 2017)."""

import itertools

from pydantic import Field
from torch import nn

from masklab.data.preprocessing import Preprocessor
from masklab.methods.baseline import FlatConfig, FlatNetwork
from masklab.methods.neural import NeuralMethod
from masklab.training.stage import output_width


class SnnConfig(FlatConfig):
    n_blocks: int = Field(4, ge=1, description="Hidden layers")
    d_block: int = Field(256, ge=1, description="Their width")
    dropout: float = Field(0.05, ge=0, lt=1, description="Alpha dropout after each of them")
    lr: float = Field(3e-4, gt=0, description="AdamW's rate")


class Snn(NeuralMethod[SnnConfig]):
    name = "snn"
    Config = SnnConfig

    def build(self, preprocessor: Preprocessor) -> FlatNetwork:
        config, inputs = self.config, self.config.inputs(preprocessor)
        layers: list[nn.Module] = []
        for d_in, d_out in itertools.pairwise([inputs.width, *[config.d_block] * config.n_blocks]):
            # With these weights, SELU and alpha dropout keep a mean of 0 and a variance of 1.
            linear = nn.Linear(d_in, d_out)
            nn.init.normal_(linear.weight, std=d_in**-0.5)
            nn.init.zeros_(linear.bias)
            layers += [linear, nn.SELU(), nn.AlphaDropout(config.dropout)]
        output = nn.Linear(config.d_block, output_width(preprocessor.schema))
        return FlatNetwork(preprocessor, inputs, nn.Sequential(*layers, output))
