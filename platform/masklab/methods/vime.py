"""VIME (Yoon et al., 2020): find the swapped cells and restore them, then train a steady head."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import ProbeConfig, ProbedNetwork, head_stage
from masklab.methods.neural import NeuralMethod
from masklab.nn.blocks import mlp
from masklab.nn.views import swap_cells
from masklab.training.stage import Losses, Stage, mean_over_rows
from masklab.training.world import Draws


class VimeConfig(ProbeConfig):
    # Differs from paper, whose encoder is as wide as the row: that starves a narrow table.
    d_block: int = Field(256, ge=1, description="Width of the encoder")
    n_blocks: int = Field(1, ge=1, description="Its layers")
    mask_ratio: float = Field(0.3, gt=0, lt=1, description="Chance that a cell is swapped")
    reconstruction_weight: float = Field(2.0, ge=0, description="The paper's alpha")
    consistency_weight: float = Field(1.0, ge=0, description="Its beta; 0 is VIME-self")
    n_views: int = Field(3, ge=2, description="Corrupted copies on which the head must agree")


class VimeNetwork(ProbedNetwork):
    def __init__(self, config: VimeConfig, preprocessor: Preprocessor) -> None:
        super().__init__(config, preprocessor, config.d_block)
        self.inputs = config.inputs(preprocessor, learned=False)
        widths = [self.inputs.width, *[config.d_block] * config.n_blocks]
        self.encoder = nn.Sequential(mlp(widths), nn.ReLU())
        self.find = nn.Linear(config.d_block, len(preprocessor.schema.features))
        self.restore = nn.Linear(config.d_block, self.inputs.width)

    def represent(self, batch: Batch) -> Tensor:
        return self.encoder(self.inputs(batch))


class Vime(NeuralMethod[VimeConfig]):
    name = "vime"
    Config = VimeConfig

    def build(self, preprocessor: Preprocessor) -> VimeNetwork:
        return VimeNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config = self.config
        rowwise = self.is_built_in and not config.consistency_weight  # a swap reads other rows
        return [
            *config.pretraining(self.pretext_loss, "encoder", "find", "restore"),
            head_stage(config, config.head_lr, loss=self.head_loss, rowwise=rowwise),
        ]

    def corrupt(self, batch: Batch, draws: Draws) -> Batch:
        """Eq. 3."""
        n_columns = batch.missing.shape[1]
        swapped = draws.uniform(n_columns) < self.config.mask_ratio
        return swap_cells(batch, swapped, draws.uniform(n_columns))

    def pretext_loss(self, network: VimeNetwork, batch: Batch, draws: Draws) -> Losses:
        """Eq. 4-6. As in the authors' code, a cell that got its own value back is not swapped."""
        corrupted = self.corrupt(batch, draws)
        differs = torch.cat([corrupted.num != batch.num, corrupted.cat != batch.cat], dim=1)
        changed = (differs | (corrupted.missing != batch.missing)).float()
        encoded = network.represent(corrupted)
        found = F.binary_cross_entropy_with_logits(network.find(encoded), changed, reduction="none")
        errors = (network.restore(encoded) - network.inputs(batch)).square()
        weight = self.config.reconstruction_weight
        return Losses(
            {
                "mask": mean_over_rows(found.mean(dim=1), batch),
                "reconstruction": weight * mean_over_rows(errors.mean(dim=1), batch),
            }
        )

    def head_loss(self, network: VimeNetwork, batch: Batch, draws: Draws) -> Losses:
        """Eq. 7-10."""
        config, terms = self.config, network.losses(batch).terms
        if config.consistency_weight:
            # Differs from paper: on the labelled batch. Unlabelled rows serve pretraining alone.
            views = [network.features(self.corrupt(batch, draws)) for _ in range(config.n_views)]
            spread = network.head(torch.stack(views)).var(dim=0, correction=0).mean(dim=1)
            terms["consistency"] = config.consistency_weight * mean_over_rows(spread, batch)
        return Losses(terms)
