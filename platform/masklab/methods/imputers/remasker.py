"""ReMasker (Du et al., 2024): an autoencoder that hides observed cells to learn to fill gaps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.imputers.constant import Imputer, cells
from masklab.nn.blocks import SwiGLUBlock, run_blocks
from masklab.nn.inputs import CellTokens
from masklab.nn.masking import simulate_missing
from masklab.training.stage import Losses, in_pieces, mean_over_rows
from masklab.training.world import Draws

D_TOKEN, N_HEADS, MASK_RATIO = 32, 4, 0.5
MAX_CODES = 64  # of a categorical column, that it can predict


class ReMasker(Imputer):
    """Its decoder has half as many blocks as its encoder."""

    impossible: Tensor

    def __init__(self, preprocessor: Preprocessor, n_blocks: int) -> None:
        super().__init__()
        n_codes = torch.tensor(preprocessor.n_codes, dtype=torch.long).clamp_max(MAX_CODES)
        width = int(max(n_codes, default=1))
        self.tokens = CellTokens(preprocessor, D_TOKEN)
        self.encoder, self.decoder = _blocks(n_blocks), _blocks(max(1, n_blocks // 2))
        self.mask = nn.Parameter(torch.zeros(D_TOKEN))
        self.norm, self.number = nn.LayerNorm(D_TOKEN), nn.Linear(D_TOKEN, 1)
        # Differs from paper: categories are embedded and predicted as classes, not as numbers.
        self.classes = nn.Parameter(torch.zeros(len(n_codes), D_TOKEN, width))
        impossible = torch.arange(width) >= n_codes[:, None]
        self.register_buffer("impossible", impossible, persistent=False)

    def rebuild(self, batch: Batch, unseen: Tensor) -> tuple[Tensor, Tensor]:
        """Numbers (B, numeric columns), and logits (B, categorical columns, codes)."""
        # No token can read an unseen one, which is as if the encoder had not been given those.
        encoded = run_blocks(self.encoder, self.tokens(batch), unseen, range(len(self.encoder)))
        tokens = torch.where(unseen[..., None], self.mask, encoded) + self.tokens.bias
        decoded, n_numeric = self.norm(run_blocks(self.decoder, tokens)), batch.num.shape[1]
        logits = torch.einsum("bcd,cdk->bck", decoded[:, n_numeric:], self.classes)
        numbers = self.number(decoded[:, :n_numeric])[..., 0]
        return numbers, logits.masked_fill(self.impossible, -1e4)

    def loss(self, batch: Batch, draws: Draws) -> Losses:
        """The mean error of the re-masked cells, plus that of the cells that stayed visible."""
        chances = draws.uniform(batch.missing.shape[1] + 1)
        hidden = simulate_missing(batch.missing, chances, mask_prob=1.0, mask_ratio=MASK_RATIO)
        numbers, logits = self.rebuild(batch, batch.missing | hidden)
        codes = batch.cat.masked_fill(batch.cat >= MAX_CODES, 0)
        surprise = -F.log_softmax(logits, dim=-1).gather(2, codes[..., None])[..., 0]
        errors = torch.cat([(numbers - batch.num).square(), surprise], dim=1)
        kinds = {"remasked": hidden, "visible": ~(hidden | batch.missing)}
        return Losses(
            {
                name: mean_over_rows((errors * own).sum(dim=1) / own.sum(dim=1).clamp_min(1), batch)
                for name, own in kinds.items()
            }
        )

    def forward(self, batch: Batch) -> Tensor:
        def fill(rows: Batch) -> Tensor:
            numbers, logits = self.rebuild(rows, rows.missing)
            guesses = torch.cat([numbers, logits.argmax(dim=-1).float()], dim=1)
            return torch.where(rows.missing, guesses, cells(rows))

        return in_pieces(fill, batch, widest=4 * D_TOKEN)


def _blocks(n_blocks: int) -> nn.ModuleList:
    # Differs from paper: MaskTab's blocks, and learned codes of the columns for sinusoidal ones.
    return nn.ModuleList(
        SwiGLUBlock(d_token=D_TOKEN, n_heads=N_HEADS, d_hidden=2 * D_TOKEN, dropout=0.0)
        for _ in range(n_blocks)
    )
