"""The encoder of TransTab and CM2: cells as phrases of name and value, under gated blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.nn.attention import flash_attention
from masklab.nn.embeddings import ColumnText


class Phrases(ColumnText):
    """Tokens (B, C, D): a name times its number, or the mean of a name and its category."""

    def __init__(self, preprocessor: Preprocessor, d_token: int) -> None:
        super().__init__(preprocessor, d_token, category_divisor=1)
        self.bias = nn.Parameter(torch.empty(d_token).uniform_(-1, 1) / d_token**0.5)
        self.gap = nn.Parameter(torch.empty(d_token).uniform_(-1, 1) / d_token**0.5)

    def forward(self, batch: Batch) -> Tensor:
        names, n_numeric = self.names.table(), batch.num.shape[1]
        numeric = torch.addcmul(self.bias, batch.num[..., None], names[:n_numeric])
        # Differs from paper: TransTab has a token for each word piece, and CM2 one for each cell.
        categorical = (names[n_numeric:] + self.categories(batch.cat + self.offsets)) / 2
        # Differs from paper: both read a missing number as 0, which hides that it is missing.
        cells = torch.cat([numeric, categorical], dim=1)
        return torch.where(batch.missing[..., None], names + self.gap, cells)


class GatedBlock(nn.Module):
    """Post-norm. One gate for each token scales its feed-forward layer (TransTab, eq. 3)."""

    def __init__(self, *, d_token: int, n_heads: int, d_hidden: int, dropout: float) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.query, self.key_value = nn.Linear(d_token, d_token), nn.Linear(d_token, 2 * d_token)
        self.out = nn.Linear(d_token, d_token)
        self.gate = nn.Linear(d_token, 1, bias=False)
        self.widen, self.narrow = nn.Linear(d_token, d_hidden), nn.Linear(d_hidden, d_token)
        self.attention_norm, self.hidden_norm = nn.LayerNorm(d_token), nn.LayerNorm(d_token)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, n_wanted: int | None = None) -> Tensor:
        """The first `n_wanted` tokens, or all."""
        wanted = tokens[:, :n_wanted]
        query, key, value = (
            part.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)
            for part in (self.query(wanted), *self.key_value(tokens).chunk(2, dim=-1))
        )
        mixed = self.out(flash_attention(query, key, value).transpose(1, 2).flatten(2))
        wanted = self.attention_norm(wanted + self.dropout(mixed))
        hidden = F.relu(self.widen(wanted) * self.gate(wanted).sigmoid())
        return self.hidden_norm(wanted + self.dropout(self.narrow(hidden)))


class GatedEncoder(nn.Module):
    def __init__(
        self, *, n_blocks: int, d_token: int, n_heads: int, d_hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.cls = nn.Parameter(torch.empty(d_token).uniform_(-1, 1) / d_token**0.5)
        self.blocks = nn.ModuleList(
            GatedBlock(d_token=d_token, n_heads=n_heads, d_hidden=d_hidden, dropout=dropout)
            for _ in range(n_blocks)
        )

    def forward(self, cells: Tensor, n_wanted: int | None = None) -> Tensor:
        """[CLS] and then the cells' tokens, or the first `n_wanted` of those."""
        tokens = torch.cat([self.cls.expand(len(cells), 1, -1), cells], dim=1)
        *earlier, last = self.blocks
        for block in earlier:
            tokens = block(tokens)
        return last(tokens, n_wanted)

    def summary(self, cells: Tensor) -> Tensor:
        return self(cells, 1)[:, 0]
