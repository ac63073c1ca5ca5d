"""TabNet (Arik and Pfister, 2021): the encoder of `pytorch-tabnet`, trained by our loop."""

import torch
from pydantic import Field
from pytorch_tabnet.tab_network import TabNetEncoder
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import FlatConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.norms import replace_batch_norms
from masklab.training.stage import Losses, Network


class TabNetConfig(FlatConfig):
    max_one_hot: int = Field(0, ge=0, description="A column with more categories is embedded")
    d_category: int = Field(2, ge=1, description="Width of those embeddings")
    n_steps: int = Field(3, ge=1, description="Decision steps; each picks its own columns")
    d_block: int = Field(16, ge=1, description="Width of a step's decision, and of its attention")
    n_shared: int = Field(2, ge=1, description="Gated layers that all steps share")
    n_independent: int = Field(2, ge=0, description="Gated layers of each step's own")
    relaxation: float = Field(1.3, ge=1, description="At 1, a column is used in one step only")
    sparsity: float = Field(1e-3, ge=0, description="Weight of the masks' entropy")
    ghost_batch_size: int = Field(128, ge=8, description="Rows that are normalised together")
    lr: float = Field(2e-2, gt=0, description="AdamW's rate")
    batch_size: int = Field(1024, ge=1, description="Rows per step, over all workers")


class _Finite(nn.Module):
    """The library's sparsemax indexes out of bounds on NaN, before divergence can be told."""

    def forward(self, scores: Tensor) -> Tensor:
        return scores.float().nan_to_num()


class TabNetNetwork(Network):
    def __init__(self, config: TabNetConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        self.sparsity, self.inputs = config.sparsity, config.inputs(preprocessor)
        # A mask takes or leaves all of a column's coordinates together.
        columns, lengths = torch.tensor(self.inputs.runs).T
        groups = nn.functional.one_hot(columns.repeat_interleave(lengths)).T.float()
        self.encoder = TabNetEncoder(
            self.inputs.width,
            self.d_output,
            n_d=config.d_block,
            n_a=config.d_block,
            n_steps=config.n_steps,
            gamma=config.relaxation,
            n_independent=config.n_independent,
            n_shared=config.n_shared,
            virtual_batch_size=config.ghost_batch_size,
            group_attention_matrix=groups,
        )
        del self.encoder.group_attention_matrix  # a plain attribute, which `.to` would leave behind
        self.encoder.register_buffer("group_attention_matrix", groups, persistent=False)
        replace_batch_norms(self.encoder)
        for attention in self.encoder.att_transformers:
            attention.selector = nn.Sequential(_Finite(), attention.selector)
        self.head = nn.Linear(config.d_block, self.d_output)

    def decide(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The output, and the mean entropy of the masks."""
        decisions, negative_entropy = self.encoder(self.inputs(batch))
        return self.head(torch.stack(decisions).sum(dim=0)), -negative_entropy

    def forward(self, batch: Batch) -> Tensor:
        return self.decide(batch)[0]

    def losses(self, batch: Batch) -> Losses:
        output, entropy = self.decide(batch)
        return Losses({"task": self.task_loss(output, batch), "sparsity": self.sparsity * entropy})


class TabNet(NeuralMethod[TabNetConfig]):
    name = "tabnet"
    Config = TabNetConfig
    rowwise = False  # batch norm

    def build(self, preprocessor: Preprocessor) -> TabNetNetwork:
        return TabNetNetwork(self.config, preprocessor)
