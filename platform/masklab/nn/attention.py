"""Multi-head self-attention on PyTorch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SelfAttention(nn.Module):
    """Head width is free of token width, as MET's three heads of 64 need.

    There is no dropout on the weights: neither paper has any, and it would lose the fused kernel.
    """

    def __init__(self, *, d_token: int, n_heads: int, d_head: int) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.qkv = nn.Linear(d_token, 3 * n_heads * d_head)
        self.out = nn.Linear(n_heads * d_head, d_token)

    def forward(self, tokens: Tensor, readable: Tensor | None = None) -> Tensor:
        """Map tokens (B, C, D) to new ones. `readable` (B, 1, C, C) is true where j may read k."""
        qkv = self.qkv(tokens).unflatten(-1, (3, self.n_heads, -1))  # (B, C, 3, H, head width)
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=readable)
        return self.out(mixed.transpose(1, 2).flatten(2))


def readable_cells(missing: Tensor) -> Tensor:
    """MaskTab, eq. 6: only a missing cell reads itself. (B, C) to (B, 1, C, C)."""
    # The open diagonal leaves every softmax one key, even in a row with no values.
    itself = torch.eye(missing.shape[1], dtype=torch.bool, device=missing.device)
    return ~missing[:, None, None, :] | itself
