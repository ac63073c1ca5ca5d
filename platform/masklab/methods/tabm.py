"""TabM (Gorishniy et al., 2025): many MLPs that share most weights, from its authors' library."""

import warnings
from typing import Literal, Self

import tabm
from pydantic import Field, model_validator
from rtdl_num_embeddings import PiecewiseLinearEmbeddings
from torch import Tensor

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.mlp_plr import PeriodicConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.binned import bin_edges
from masklab.nn.inputs import EmbeddedNumbers
from masklab.training.stage import Losses, Network


class TabMConfig(PeriodicConfig):
    """The defaults are the library's."""

    n_members: int = Field(32, ge=1, description="MLPs in the ensemble")
    n_blocks: int = Field(2, ge=1, description="Their hidden layers")
    d_block: int = Field(512, ge=1, description="Their width")
    dropout: float = Field(0.1, ge=0, lt=1, description="After each of them")
    variant: Literal["tabm", "tabm-mini"] = Field(
        "tabm", description="tabm, or tabm-mini, whose members differ in first and last layer alone"
    )
    embedding: Literal["piecewise", "periodic", "none"] = Field(
        "piecewise", description="Of numbers: piecewise (linear), periodic or none"
    )
    n_bins: int = Field(48, ge=2, description="Of a piecewise embedding")
    d_embedding: int = Field(16, ge=1, description="Width of a number's embedding")
    lr: float = Field(2e-3, gt=0, description="AdamW's rate")
    weight_decay: float = Field(3e-4, ge=0, description="AdamW's weight decay")

    @model_validator(mode="after")
    def _bins_have_quantiles(self) -> Self:
        if self.embedding == "piecewise" and self.scaling != "quantile":
            raise ValueError(f"embedding (piecewise) needs scaling (now {self.scaling}) = quantile")
        return self

    def numbers(self, preprocessor: Preprocessor) -> EmbeddedNumbers | None:
        n_numeric = len(preprocessor.schema.numeric)
        if self.embedding != "piecewise" or not n_numeric:
            return self.periodic(preprocessor, lite=False) if self.embedding == "periodic" else None
        levels = (preprocessor.arrays[f"knots/{index}"][1] for index in range(n_numeric))
        with warnings.catch_warnings(action="ignore"):  # that a column of two values has one bin
            # Differs from paper: bins are spread over the distinct quantiles.
            bins = [bin_edges(quantiles, self.n_bins) for quantiles in levels]
            embedding = PiecewiseLinearEmbeddings(
                bins, self.d_embedding, activation=False, version="B"
            )
        return EmbeddedNumbers(embedding, n_numeric, self.d_embedding)


class TabMNetwork(Network):
    def __init__(self, config: TabMConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        numbers, self.n_members = config.numbers(preprocessor), config.n_members
        self.inputs = config.inputs(preprocessor, numbers)
        per_row = self.n_members * max(self.inputs.width, config.d_block)
        self.widest = max(self.widest, 2 * per_row // len(preprocessor.schema.features))
        self.backbone = tabm.make_tabm_backbone(
            d_in=self.inputs.width,
            n_blocks=config.n_blocks,
            d_block=config.d_block,
            dropout=config.dropout,
            k=self.n_members,
            arch_type=config.variant,
            start_scaling_init="normal" if numbers else "random-signs",
            start_scaling_init_chunks=[length for _, length in self.inputs.runs],
        )
        self.heads = tabm.LinearEnsemble(config.d_block, self.d_output, k=self.n_members)

    def by_member(self, batch: Batch) -> Tensor:
        """Each member's prediction (B, members, d_output)."""
        return self.heads(self.backbone(self.inputs(batch)[:, None].expand(-1, self.n_members, -1)))

    def forward(self, batch: Batch) -> Tensor:
        return self.members_mean(self.by_member(batch))

    def losses(self, batch: Batch) -> Losses:
        return Losses({"task": self.members_loss(self.by_member(batch), batch)})


class TabM(NeuralMethod[TabMConfig]):
    name = "tabm"
    Config = TabMConfig

    def build(self, preprocessor: Preprocessor) -> TabMNetwork:
        return TabMNetwork(self.config, preprocessor)
