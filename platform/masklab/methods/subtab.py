"""SubTab (Ucar et al., 2021): rebuild the whole row from each of several subsets of its columns."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import ProbeConfig, ProbedNetwork, head_stage
from masklab.methods.neural import NeuralMethod
from masklab.nn.views import contrast, overlapping_windows, pick_rows
from masklab.training.stage import Losses, Stage, mean_over_rows
from masklab.training.world import Draws

NOISE_DEVIATION = 0.1  # of Gaussian noise


class SubTabConfig(ProbeConfig):
    d_block: int = Field(256, ge=1, description="Width of the encoder and of its output")
    n_subsets: int = Field(4, ge=2, description="Of the encoded row's coordinates")
    overlap: float = Field(0.75, ge=0, le=1, description="Share by which each is widened")
    noise: Literal["swap", "gaussian", "zero"] = Field("swap", description="swap, gaussian or zero")
    mask_ratio: float = Field(0.2, ge=0, lt=1, description="Share of a subset that gets the noise")
    contrast_weight: float = Field(1.0, ge=0, description="Of the contrastive and distance losses")
    temperature: float = Field(0.1, gt=0, description="Of the contrastive loss")
    aggregation: Literal["mean", "concat"] = Field(
        "mean", description="Of the subsets, for the head"
    )


class SubTabNetwork(ProbedNetwork):
    subsets: Tensor

    def __init__(self, config: SubTabConfig, preprocessor: Preprocessor) -> None:
        d, averages = config.d_block, config.aggregation == "mean"
        super().__init__(config, preprocessor, d if averages else d * config.n_subsets)
        self.inputs, self.averages = config.inputs(preprocessor, learned=False), averages
        subsets = overlapping_windows(self.inputs.width, config.n_subsets, config.overlap)
        self.register_buffer("subsets", subsets, persistent=False)
        self.encoder = nn.Sequential(
            nn.Linear(subsets.shape[1], d), nn.LeakyReLU(), nn.Linear(d, d)
        )
        self.decoder = nn.Linear(d, self.inputs.width)
        self.project = nn.Sequential(nn.Linear(d, d), nn.LeakyReLU(), nn.Linear(d, d))

    def represent(self, batch: Batch) -> Tensor:
        encoded = self.encoder(self.inputs(batch)[:, self.subsets])  # one encoder for all subsets
        return encoded.mean(dim=1) if self.averages else encoded.flatten(1)


class SubTab(NeuralMethod[SubTabConfig]):
    name = "subtab"
    Config = SubTabConfig

    def build(self, preprocessor: Preprocessor) -> SubTabNetwork:
        return SubTabNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config = self.config
        trains = ["encoder", "decoder", *["project"] * bool(config.contrast_weight)]
        return [
            *config.pretraining(self.pretext_loss, *trains),
            head_stage(config, config.head_lr, rowwise=self.is_built_in),
        ]

    def corrupt(self, x: Tensor, draws: Draws) -> Tensor:
        width, noise = x.shape[1], self.config.noise
        noisy = torch.zeros_like(x)
        if noise == "swap":
            noisy = x.gather(0, pick_rows(draws.uniform(width)))
        elif noise == "gaussian":
            noisy = x + NOISE_DEVIATION * draws.normal(width)
        return torch.where(draws.uniform(width) < self.config.mask_ratio, noisy, x)

    def pretext_loss(self, network: SubTabNetwork, batch: Batch, draws: Draws) -> Losses:
        """Eq. 1-5."""
        config, x = self.config, network.inputs(batch)
        subsets = self.corrupt(x[:, network.subsets.flatten()], draws)
        encoded = network.encoder(subsets.view(len(x), *network.subsets.shape))
        errors = (network.decoder(encoded) - x[:, None]).square().sum(dim=-1).mean(dim=1)
        terms = {"reconstruction": errors}
        if config.contrast_weight:
            views = F.normalize(network.project(encoded), dim=-1)
            # Differs from paper: all subsets are contrasted at once, not one pair at a time.
            terms["contrast"] = config.contrast_weight * contrast(views, config.temperature)
            # Twice the variance is the mean squared distance over pairs of subsets.
            terms["distance"] = config.contrast_weight * 2 * views.var(dim=1).sum(dim=-1)
        return Losses({name: mean_over_rows(losses, batch) for name, losses in terms.items()})
