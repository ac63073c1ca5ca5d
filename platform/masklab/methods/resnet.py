"""The ResNet of Gorishniy et al. (2021), from its authors' library."""

import rtdl_revisiting_models as rtdl
from pydantic import Field

from masklab.data.preprocessing import Preprocessor
from masklab.methods.baseline import FlatConfig, FlatNetwork
from masklab.methods.neural import NeuralMethod
from masklab.nn.norms import replace_batch_norms
from masklab.training.stage import output_width


class ResNetConfig(FlatConfig):
    n_blocks: int = Field(2, ge=1, description="Residual blocks")
    d_block: int = Field(192, ge=1, description="Their width")
    hidden_factor: float = Field(2.0, ge=1, description="Their inner width over d_block")
    dropout: float = Field(0.15, ge=0, lt=1, description="Inside a block")
    residual_dropout: float = Field(0.0, ge=0, lt=1, description="On what a block adds")


class ResNet(NeuralMethod[ResNetConfig]):
    name = "resnet"
    Config = ResNetConfig
    rowwise = False  # batch norm

    def build(self, preprocessor: Preprocessor) -> FlatNetwork:
        config, inputs = self.config, self.config.inputs(preprocessor)
        body = rtdl.ResNet(
            d_in=inputs.width,
            d_out=output_width(preprocessor.schema),
            n_blocks=config.n_blocks,
            d_block=config.d_block,
            d_hidden_multiplier=config.hidden_factor,
            dropout1=config.dropout,
            dropout2=config.residual_dropout,
        )
        replace_batch_norms(body)
        return FlatNetwork(preprocessor, inputs, body)
