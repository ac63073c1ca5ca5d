"""DACL+ (Verma et al., 2021): contrastive learning on rows that are mixed with other rows."""

import itertools

import torch
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import ProbeConfig, ProbedNetwork, head_stage
from masklab.methods.neural import NeuralMethod
from masklab.nn.blocks import mlp
from masklab.nn.norms import BatchNorm
from masklab.nn.views import contrast, pick_rows
from masklab.training.stage import Losses, Stage, mean_over_rows
from masklab.training.world import Draws


class DaclConfig(ProbeConfig):
    d_block: int = Field(256, ge=1, description="Width of the encoder and the projection")
    n_blocks: int = Field(3, ge=1, description="Layers of the encoder")
    least_own: float = Field(0.7, ge=0, le=1, description="Least share of a row in its mix: alpha")
    mask_ratio: float = Field(0.1, ge=0, lt=1, description="Share that a binary mix swaps: rho")
    temperature: float = Field(0.5, gt=0, description="Of the contrastive loss")


def mix(x: Tensor, config: DaclConfig, draws: Draws) -> Tensor:
    """Each row (B, width) with another, in one of three ways: linear, geometric or binary."""
    partner, share, way = draws.uniform(3).T[..., None]
    other, own = x[pick_rows(partner[:, 0])], config.least_own + share * (1 - config.least_own)
    # Differs from paper, whose pixels are not negative: each coordinate is raised to 1 or more.
    low = x.amin(dim=0)
    geometric = torch.lerp((other - low).log1p(), (x - low).log1p(), own).expm1() + low
    binary = torch.where(draws.uniform(x.shape[1]) < config.mask_ratio, other, x)
    return torch.where(way < 1 / 3, torch.lerp(other, x, own), geometric.where(way < 2 / 3, binary))


class DaclNetwork(ProbedNetwork):
    def __init__(self, config: DaclConfig, preprocessor: Preprocessor) -> None:
        super().__init__(config, preprocessor, config.d_block)
        self.inputs, self.encoder = config.inputs(preprocessor, learned=False), nn.Sequential()
        widths = [self.inputs.width, *[config.d_block] * config.n_blocks]
        for d_in, d_out in itertools.pairwise(widths):
            self.encoder.extend([nn.Linear(d_in, d_out, bias=False), BatchNorm(d_out), nn.ReLU()])
        self.project = mlp([config.d_block] * 4)

    def represent(self, batch: Batch) -> Tensor:
        return self.encoder(self.inputs(batch))


class Dacl(NeuralMethod[DaclConfig]):
    name = "dacl"
    Config = DaclConfig

    def build(self, preprocessor: Preprocessor) -> DaclNetwork:
        return DaclNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config = self.config
        return [
            *config.pretraining(self.pretext_loss, "encoder", "project"),
            head_stage(config, config.head_lr, rowwise=self.is_built_in),
        ]

    def pretext_loss(self, network: DaclNetwork, batch: Batch, draws: Draws) -> Losses:
        """Algorithm 1."""
        x = network.inputs(batch)
        views = torch.stack([mix(x, self.config, draws) for _ in range(2)], dim=1)
        projected = network.project(network.encoder(views.flatten(0, 1))).unflatten(0, (-1, 2))
        losses = contrast(projected, self.config.temperature)
        return Losses({"contrast": mean_over_rows(losses, batch)})
