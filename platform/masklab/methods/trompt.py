"""Trompt (Chen et al., 2023): learned prompts weigh the columns anew for each row."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import BaselineConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import CellTokens
from masklab.training.stage import Losses, Network

N_GROUPS = 2  # of prompts, each normalised by itself


class TromptConfig(BaselineConfig):
    """The defaults are the paper's."""

    n_cells: int = Field(6, ge=1, description="Trompt cells; each gives a prediction")
    n_prompts: int = Field(128, ge=2, multiple_of=N_GROUPS, description="In a cell; an even number")
    d_token: int = Field(128, ge=2, description="Width of prompts and of columns' embeddings")
    lr: float = Field(3e-4, gt=0, description="AdamW's rate")


class Cell(nn.Module):
    """Figure 3. P counts the prompts."""

    def __init__(self, config: TromptConfig, preprocessor: Preprocessor) -> None:
        super().__init__()
        d_token, n_prompts = config.d_token, config.n_prompts
        self.tokens = CellTokens(preprocessor, d_token)
        self.prompts = nn.Parameter(0.01 * torch.randn(n_prompts, d_token))
        self.columns = nn.Parameter(0.01 * torch.randn(len(preprocessor.schema.features), d_token))
        self.token_norm, self.prompt_norm, self.column_norm = (
            nn.LayerNorm(d_token) for _ in range(3)
        )
        self.fuse = nn.Linear(2 * d_token, d_token)
        self.expand = nn.Parameter(torch.empty(n_prompts).uniform_(-1, 1))
        self.group_norm = nn.GroupNorm(N_GROUPS, n_prompts)

    def forward(self, batch: Batch, previous: Tensor) -> Tensor:
        """The next output (B, P, D)."""
        tokens, n_numeric = self.tokens(batch), batch.num.shape[1]
        tokens = torch.cat([tokens[:, :n_numeric].relu(), tokens[:, n_numeric:]], dim=1)
        return self.pool(self.importances(previous), self.token_norm(tokens))

    def importances(self, previous: Tensor) -> Tensor:
        """Eq. 1 and 2: each prompt's weights (B, P, C) for the columns."""
        prompts = self.prompt_norm(self.prompts).expand_as(previous)
        fused = self.fuse(torch.cat([prompts, previous], dim=-1)) + self.prompts + previous
        return (fused @ self.column_norm(self.columns).T).softmax(dim=-1)

    def pool(self, importances: Tensor, tokens: Tensor) -> Tensor:
        """Eq. 3: the weighted sum over columns of x + GroupNorm(ReLU(w x)), w being a prompt's.

        ReLU(w x) is w+ x+ plus w- x-. So both the sum and the norm's moments follow from the two
        signed parts of x, and the (B, P, C, D) tensor of the paper is never made.
        """
        parts = torch.stack([tokens.relu(), (-tokens).relu()], dim=2)  # (B, C, 2, D)
        w = torch.stack([self.expand.relu(), (-self.expand).relu()], dim=1)  # (P, 2)
        grouped = w.view(N_GROUPS, -1, 2)
        mean, square = (
            (x.mean(dim=(1, 3))[:, None] * weights.mean(dim=1)).sum(dim=-1, keepdim=True)
            for x, weights in ((parts, grouped), (parts.square(), grouped.square()))
        )  # each (B, groups, 1)
        norm = self.group_norm
        gain = norm.weight.view(N_GROUPS, -1) * (square - mean.square() + norm.eps).rsqrt()
        shift = norm.bias[:, None] - (gain * mean).view(tokens.shape[0], -1, 1)
        factors = gain.view(tokens.shape[0], -1, 1) * w
        factors = torch.stack([factors[..., 0] + 1, factors[..., 1] - 1], dim=-1)  # adds x itself
        return (importances[..., None] * factors[:, :, None]).flatten(2) @ parts.flatten(
            1, 2
        ) + shift


class TromptNetwork(Network):
    def __init__(self, config: TromptConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        d_token, n_prompts = config.d_token, config.n_prompts
        n_columns = len(preprocessor.schema.features)
        self.widest = 2 * max(d_token, n_prompts, n_prompts * d_token // n_columns)
        self.output_shape = (n_prompts, d_token)
        self.cells = nn.ModuleList(Cell(config, preprocessor) for _ in range(config.n_cells))
        # Figure 4, shared by the cells. A bias would not change the softmax.
        self.prompt_score = nn.Linear(d_token, 1, bias=False)
        self.head = nn.Sequential(
            nn.Linear(d_token, d_token),
            nn.ReLU(),
            nn.LayerNorm(d_token),
            nn.Linear(d_token, self.d_output),
        )

    def by_cell(self, batch: Batch) -> Tensor:
        """Each cell's prediction (B, cells, d_output)."""
        output, pooled = batch.num.new_zeros(batch.num.shape[0], *self.output_shape), []
        for cell in self.cells:
            output = cell(batch, output)
            pooled.append((F.softmax(self.prompt_score(output), dim=1) * output).sum(dim=1))
        return self.head(torch.stack(pooled, dim=1))

    def forward(self, batch: Batch) -> Tensor:
        return self.by_cell(batch).mean(dim=1)

    def losses(self, batch: Batch) -> Losses:
        return Losses({"task": self.members_loss(self.by_cell(batch), batch)})

    def repeated_blocks(self) -> list[nn.Module]:
        return list(self.cells)


class Trompt(NeuralMethod[TromptConfig]):
    name = "trompt"
    Config = TromptConfig

    def build(self, preprocessor: Preprocessor) -> TromptNetwork:
        return TromptNetwork(self.config, preprocessor)
