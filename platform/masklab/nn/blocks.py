"""Transformer blocks and a plain MLP."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from masklab.nn import kernels
from masklab.nn.attention import SelfAttention, readable_cells
from masklab.nn.kernels.stack import Design, run_stack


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
        self.design = Design(
            is_swiglu=True,
            d_token=d_token,
            n_heads=n_heads,
            d_head=d_token // n_heads,
            d_hidden=d_hidden,
            eps=1e-5,
        )
        self.as_built = _outline(self)

    def feed_forward_layers(self) -> Iterable[nn.Module]:
        return self.widen, self.narrow

    def forward(
        self, tokens: Tensor, readable: Tensor | None = None, *, missing: Tensor | None = None
    ) -> Tensor:
        gaps = {} if missing is None else {"missing": missing}
        tokens = tokens + self.attention(self.attention_norm(tokens), readable, **gaps)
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
        self.design = Design(
            is_swiglu=False,
            d_token=d_token,
            n_heads=n_heads,
            d_head=d_head,
            d_hidden=d_hidden,
            eps=1e-6,
        )
        self.as_built = _outline(self)

    def feed_forward_layers(self) -> Iterable[nn.Module]:
        first, *_, last = self.hidden
        return first, last

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.dropout(self.attention(tokens)))
        return self.hidden_norm(tokens + self.dropout(self.hidden(tokens)))


def run_blocks(
    blocks: Iterable[Any],
    tokens: Tensor,
    missing: Tensor | None = None,
    masked: Collection[int] = (),
) -> Tensor:
    """The blocks in turn. In those numbered `masked`, missing cells cannot be read."""
    blocks = list(blocks)
    if kernels.can_take(tokens) and _are_alike(blocks, tokens):
        return run_stack(
            blocks[0].design,
            tokens,
            [weight for block in blocks for weight in _weights(block)],
            dropout=blocks[0].dropout.p * blocks[0].training,
            missing=missing,
            masked=[index in masked for index in range(len(blocks))],
        )
    for index, block in enumerate(blocks):
        if missing is None:
            tokens = block(tokens)
        elif _is_as_built(block):
            tokens = block(tokens, missing=missing if index in masked else None)
        else:
            tokens = block(tokens, readable_cells(missing) if index in masked else None)
    return tokens


def _are_alike(blocks: list[Any], tokens: Tensor) -> bool:
    if not blocks or not all(map(_is_as_built, blocks)):
        return False
    kinds = {(block.design, block.dropout.p * block.training) for block in blocks}
    return len(kinds) == 1 and tokens.shape[2:] == (blocks[0].design.d_token,)


def _is_as_built(block: Any) -> bool:
    """The kernels check no sizes, and know nothing of a subclass, a changed layer or a hook."""
    return type(block) in (SwiGLUBlock, PostNormBlock) and _outline(block) == block.as_built


def _outline(module: nn.Module) -> list[Any]:
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
    weights = [
        w if w is None else (w.shape, w.stride(), w.dtype) for w in module._parameters.values()
    ]
    layers = [_outline(layer) for layer in module._modules.values() if layer is not None]
    return [type(module), any(hooks), weights, layers]


def _weights(block: Any) -> list[Tensor]:
    attention, norms = block.attention, (block.attention_norm, block.hidden_norm)
    layers = (attention.qkv, attention.out, *block.feed_forward_layers(), *norms)
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]


class Blocks(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return run_blocks(self, input)


def mlp(widths: list[int], *, dropout: float = 0.0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for d_in, d_out in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(d_in, d_out), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
