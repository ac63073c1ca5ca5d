"""The MLP of Gorishniy et al. (2021), from its authors' library."""

import rtdl_revisiting_models as rtdl
from pydantic import Field

from masklab.data.preprocessing import Preprocessor
from masklab.methods.baseline import FlatConfig, FlatNetwork
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import FlatInputs
from masklab.training.stage import output_width


class MlpConfig(FlatConfig):
    n_blocks: int = Field(3, ge=1, description="Hidden layers")
    d_block: int = Field(256, ge=1, description="Their width")
    dropout: float = Field(0.1, ge=0, lt=1, description="After each of them")

    def network(self, preprocessor: Preprocessor, inputs: FlatInputs) -> FlatNetwork:
        body = rtdl.MLP(
            d_in=inputs.width,
            d_out=output_width(preprocessor.schema),
            n_blocks=self.n_blocks,
            d_block=self.d_block,
            dropout=self.dropout,
        )
        return FlatNetwork(preprocessor, inputs, body)


class Mlp(NeuralMethod[MlpConfig]):
    name = "mlp"
    Config = MlpConfig

    def build(self, preprocessor: Preprocessor) -> FlatNetwork:
        return self.config.network(preprocessor, self.config.inputs(preprocessor))
