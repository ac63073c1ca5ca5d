"""Multi-head self-attention on PyTorch's fused kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHUT = -(2.0**20)  # a score whose weight is exactly 0, and that bfloat16 can hold


class SelfAttention(nn.Module):
    """Head width is free of token width, as MET's three heads of 64 need.

    There is no dropout on the weights: neither paper has any, and it would lose the fused kernels.
    """

    def __init__(self, *, d_token: int, n_heads: int, d_head: int) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.qkv = nn.Linear(d_token, 3 * n_heads * d_head)
        self.out = nn.Linear(n_heads * d_head, d_token)

    def forward(
        self, tokens: Tensor, readable: Tensor | None = None, *, missing: Tensor | None = None
    ) -> Tensor:
        """Map tokens (B, C, D) to new ones. `readable` (B, 1, C, C) is true where j may read k.

        `missing` (B, C) stands for `readable_cells(missing)`, and is cheaper.
        """
        qkv = self.qkv(tokens).unflatten(-1, (3, self.n_heads, -1))  # (B, C, 3, H, head width)
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        if missing is None:
            mixed = flash_attention(query, key, value, readable)
        elif tokens.is_cpu:  # where the mask is the quicker form
            mixed = flash_attention(query, key, value, readable_cells(missing))
        else:
            mixed = attend_around_gaps(query, key, value, missing)
        return self.out(mixed.transpose(1, 2).flatten(2))


def readable_cells(missing: Tensor) -> Tensor:
    """MaskTab, eq. 6: only a missing cell reads itself. (B, C) to (B, 1, C, C)."""
    # The open diagonal leaves every softmax one key, even in a row with no values.
    itself = torch.eye(missing.shape[1], dtype=torch.bool, device=missing.device)
    return ~missing[:, None, None, :] | itself


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    readable: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """On (B, H, C, width). A GPU's fused kernels need a multiple of 8, so zeros fill it up."""
    width = query.shape[-1]
    if fill := 0 if query.is_cpu else -width % 8:
        query, key, value = (F.pad(part, (0, fill)) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(query, key, value, readable, scale=scale or width**-0.5)
    return mixed[..., :width] if fill else mixed


def attend_around_gaps(query: Tensor, key: Tensor, value: Tensor, missing: Tensor) -> Tensor:
    """Attention under `readable_cells(missing)` with no mask, which flash attention would refuse.

    One more coordinate shuts the missing keys. A second lets one more key stand for "myself":
    a missing cell gives it its score with itself, and learns from its value how much it weighed.
    """
    width = query.shape[-1]
    gap = missing[:, None, :, None].expand(*query.shape[:3], 1)
    own_score = (query * key).sum(dim=-1, keepdim=True).masked_fill(~gap, SHUT).to(query.dtype)
    myself = query.new_zeros(*query.shape[:2], 1, width + 2)
    myself[..., -1].fill_(1)
    mixed = flash_attention(
        torch.cat([query, torch.ones_like(own_score), own_score], dim=-1),
        torch.cat([F.pad(torch.cat([key, gap.to(key.dtype) * SHUT], dim=-1), (0, 1)), myself], 2),
        torch.cat([F.pad(value, (0, 2)), myself], dim=2),
        scale=width**-0.5,
    )
    return mixed[..., :width] + mixed[..., -1:] * value
