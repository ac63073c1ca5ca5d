"""CM2 (Ye et al., 2024), with its masked table modelling run on the user's table alone.

Its authors pretrain on some two thousand tables. Those weights are not used here.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import PhraseConfig, PhraseMethod, PhraseNetwork
from masklab.training.stage import Losses, mean_over_rows
from masklab.training.world import Draws

NUMERIC_WEIGHT = 0.5  # of its loss, as in the authors' code
MOST = 0.7  # chance that a cell is hidden, so that a scarce kind of column is still seen as input


class Cm2Config(PhraseConfig):
    n_blocks: int = Field(3, ge=1, description="Transformer blocks")
    mask_ratio: float = Field(0.35, gt=0, lt=1, description="Chance that a cell is hidden")
    numeric_share: float = Field(0.3, gt=0, lt=1, description="Of hidden cells, in a mixed table")


def mask_chances(config: Cm2Config, n_numeric: int, n_categorical: int) -> Tensor:
    """For each column. A kind that has too few cells for its share leaves the rest to the other."""
    n_hidden, most = config.mask_ratio * (n_numeric + n_categorical), max(config.mask_ratio, MOST)
    numeric = max(config.numeric_share * n_hidden, n_hidden - most * n_categorical)
    numeric = min(numeric, most * n_numeric)
    chances = [numeric / max(1, n_numeric), (n_hidden - numeric) / max(1, n_categorical)]
    return torch.tensor([chances[0]] * n_numeric + [chances[1]] * n_categorical)


class Rebuilder(nn.Module):
    def __init__(self, d_token: int) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.empty(d_token).uniform_(-1, 1) / d_token**0.5)
        self.number, self.category = nn.Linear(d_token, 1), nn.Linear(d_token, d_token)


class Cm2Network(PhraseNetwork):
    chances: Tensor

    def __init__(self, config: Cm2Config, preprocessor: Preprocessor) -> None:
        super().__init__(config, preprocessor)
        chances = mask_chances(config, len(preprocessor.schema.numeric), len(preprocessor.n_codes))
        self.register_buffer("chances", chances, persistent=False)
        self.pretext = Rebuilder(config.d_token)
        self.phrases.fix_targets()

    def rebuild(self, batch: Batch, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Numbers (B, N), and categories' directions. A hidden cell is prompted by its name."""
        prompts = self.phrases.names.table() + self.pretext.mask
        cells = torch.where(hidden[..., None], prompts, self.phrases(batch))
        encoded, n_numeric = self.encoder(cells)[:, 1:], batch.num.shape[1]
        directions = F.normalize(self.pretext.category(encoded[:, n_numeric:]), dim=-1)
        return self.pretext.number(encoded[:, :n_numeric])[..., 0], directions


class Cm2(PhraseMethod[Cm2Config]):
    name = "cm2"
    Config = Cm2Config
    pretrains_rowwise = True

    def build(self, preprocessor: Preprocessor) -> Cm2Network:
        return Cm2Network(self.config, preprocessor)

    def pretext_loss(self, network: Cm2Network, batch: Batch, draws: Draws) -> Losses:
        hidden = (draws.uniform(len(network.chances)) < network.chances) & ~batch.missing
        numbers, directions = network.rebuild(batch, hidden)
        unlikeness = 1 - (directions * network.phrases.targets(batch.cat)).sum(dim=-1)

        def mean(errors: Tensor, columns: slice) -> Tensor:
            """Over as many cells as are hidden on average, which no other row has a say in."""
            expected = network.chances[columns].sum().clamp_min(1e-6)
            return mean_over_rows((errors * hidden[:, columns]).sum(dim=1), batch) / expected

        n_numeric = batch.num.shape[1]
        numeric = NUMERIC_WEIGHT * mean((numbers - batch.num).square(), slice(n_numeric))
        return Losses({"numeric": numeric, "categorical": mean(unlikeness, slice(n_numeric, None))})
