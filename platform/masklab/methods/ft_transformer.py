"""FT-Transformer (Gorishniy et al., 2021): its authors' backbone, on tokens that show gaps."""

from typing import Literal

import rtdl_revisiting_models as rtdl
import torch
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import AttentionConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import CellTokens
from masklab.training.stage import Network


class FtTransformerConfig(AttentionConfig):
    """The defaults are the paper's."""

    n_blocks: int = Field(3, ge=1, description="Transformer blocks")
    d_token: int = Field(192, ge=2, description="Width of a cell's token")
    hidden_factor: float = Field(4 / 3, ge=0.5, description="Feed-forward width over d_token")
    activation: Literal["ReGLU", "ReLU"] = Field("ReGLU", description="ReGLU or ReLU")
    dropout: float = Field(0.1, ge=0, lt=1, description="In the feed-forward layers")
    attention_dropout: float = Field(0.2, ge=0, lt=1, description="On attention weights")


class FtTransformerNetwork(Network):
    def __init__(self, config: FtTransformerConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        d_token, n_tokens = config.d_token, 1 + len(preprocessor.schema.features)
        # The library holds all attention weights.
        self.widest = max(round(2 * config.hidden_factor * d_token), config.n_heads * n_tokens)
        self.tokens = CellTokens(preprocessor, d_token)
        self.cls = nn.Parameter(torch.empty(d_token).uniform_(-1, 1) / d_token**0.5)
        self.backbone = rtdl.FTTransformerBackbone(
            d_out=self.d_output,
            n_blocks=config.n_blocks,
            d_block=d_token,
            attention_n_heads=config.n_heads,
            attention_dropout=config.attention_dropout,
            ffn_d_hidden_multiplier=config.hidden_factor,
            ffn_activation=config.activation,
            ffn_dropout=config.dropout,
            residual_dropout=0.0,
        )

    def forward(self, batch: Batch) -> Tensor:
        cls = self.cls.expand(batch.num.shape[0], 1, -1)
        return self.backbone(torch.cat([cls, self.tokens(batch)], dim=1))

    def repeated_blocks(self) -> list[nn.Module]:
        return [block[part] for block in self.backbone.blocks for part in ("attention", "ffn")]


class FtTransformer(NeuralMethod[FtTransformerConfig]):
    name = "ft-transformer"
    Config = FtTransformerConfig

    def build(self, preprocessor: Preprocessor) -> FtTransformerNetwork:
        return FtTransformerNetwork(self.config, preprocessor)
