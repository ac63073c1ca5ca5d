"""Transformer blocks and a plain MLP."""

import itertools

import torch.nn.functional as F
from torch import Tensor, nn

from masklab.nn.attention import SelfAttention


class SwiGLUBlock(nn.Module):
    """MaskTab's block: pre-norm, a gated feed-forward layer, and dropout in that layer only."""

    def __init__(self, *, d_token: int, n_heads: int, d_hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(d_token)
        self.attention = SelfAttention(d_token=d_token, n_heads=n_heads, d_head=d_token // n_heads)
        self.hidden_norm = nn.LayerNorm(d_token)
        self.widen = nn.Linear(d_token, 2 * d_hidden)
        self.dropout = nn.Dropout(dropout)
        self.narrow = nn.Linear(d_hidden, d_token)

    def forward(self, tokens: Tensor, readable: Tensor | None = None) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens), readable)
        gate, value = self.widen(self.hidden_norm(tokens)).chunk(2, dim=-1)
        return tokens + self.narrow(self.dropout(F.silu(gate) * value))


class PostNormBlock(nn.Module):
    """MET's block. The paper does not describe it, so it is that of the authors' code."""

    def __init__(
        self, *, d_token: int, n_heads: int, d_head: int, d_hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.attention = SelfAttention(d_token=d_token, n_heads=n_heads, d_head=d_head)
        self.attention_norm = nn.LayerNorm(d_token, eps=1e-6)
        self.hidden = mlp([d_token, d_hidden, d_token])
        self.hidden_norm = nn.LayerNorm(d_token, eps=1e-6)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.dropout(self.attention(tokens)))
        return self.hidden_norm(tokens + self.dropout(self.hidden(tokens)))


def mlp(widths: list[int], *, dropout: float = 0.0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for d_in, d_out in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(d_in, d_out), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
