"""Each paper in straightforward eager PyTorch: the speed to beat, and the tests' reference.

It reads a network's weights and none of its code. It uses PyTorch's own fused attention, so it is
not slow on purpose.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.rows import Batch
from masklab.methods.masktab import MaskTabConfig
from masklab.methods.met import MetConfig


@dataclass
class Plain:
    weights: dict[str, Tensor]
    dropout: Callable[[Tensor], Tensor] = lambda x: x

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, weight.shape, weight, bias, eps)

    def attention(self, name: str, x: Tensor, n_heads: int, mask: Tensor | None = None) -> Tensor:
        parts = self.linear(f"{name}.qkv", x).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (n_heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        return self.linear(f"{name}.out", mixed.transpose(1, 2).flatten(2))


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def masktab_tokens(net: Plain, config: MaskTabConfig, batch: Batch, missing: Tensor) -> Tensor:
    w = {key.removeprefix("embedding."): weight for key, weight in net.weights.items()}
    names, categories = (
        net.linear(f"embedding.{text}.project", w[f"{text}.vectors"]) + w[f"{text}.own"]
        for text in ("names", "categories")
    )
    numbers = batch.num[..., None] * w["weight"] + w["bias"]
    values = torch.cat([numbers, F.embedding(batch.cat + w["offsets"], categories)], dim=1)
    x = names + torch.where(missing[..., None], w["mask"], values)
    itself = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
    for index in range(config.n_blocks):
        block = f"blocks.{index}"
        mask = ~missing[:, None, None, :] | itself if index == config.n_blocks - 1 else None
        normed = net.norm(f"{block}.attention_norm", x)
        x = x + net.attention(f"{block}.attention", normed, config.n_heads, mask)
        gate, value = net.linear(f"{block}.widen", net.norm(f"{block}.hidden_norm", x)).chunk(2, -1)
        x = x + net.linear(f"{block}.narrow", net.dropout(F.silu(gate) * value))
    return net.norm("norm", x)


def masktab_logits(net: Plain, config: MaskTabConfig, batch: Batch) -> Tensor:
    return net.linear("task_head", masktab_tokens(net, config, batch, batch.missing).mean(dim=1))


def masktab_loss(net: Plain, config: MaskTabConfig, batch: Batch, hidden: Tensor) -> Tensor:
    assert batch.y is not None
    x, n_numeric = masktab_tokens(net, config, batch, batch.missing | hidden), batch.num.shape[1]
    targets = net.weights["embedding.category_targets"][
        batch.cat + net.weights["embedding.offsets"]
    ]
    numeric = (net.linear("numeric_head", x[:, :n_numeric])[..., 0] - batch.num).square()
    cosines = F.cosine_similarity(net.linear("categorical_head", x[:, n_numeric:]), targets, -1)
    reconstruction = (torch.cat([numeric, 1 - cosines], dim=1) * hidden).sum(dim=1).mean()
    return reconstruction + F.cross_entropy(net.linear("task_head", x.mean(dim=1)), batch.y)


def _met_values(net: Plain, batch: Batch) -> Tensor:
    mean, deviation = net.weights["code_moments"]
    return torch.cat([batch.num, (batch.cat - mean) / deviation], dim=1) * ~batch.missing


def _met_tokens(net: Plain, values: Tensor, columns: Tensor) -> Tensor:
    codes = F.embedding(columns, net.weights["autoencoder.positions"])
    return torch.cat([values[..., None], codes], dim=-1)


def _met_blocks(net: Plain, config: MetConfig, part: str, x: Tensor) -> Tensor:
    for index in range(getattr(config, f"n_{part}_blocks")):
        block = f"autoencoder.{part}.{index}"
        x = x + net.dropout(net.attention(f"{block}.attention", x, config.n_heads))
        x = net.norm(f"{block}.attention_norm", x, 1e-6)
        hidden = net.linear(f"{block}.hidden.3", net.linear(f"{block}.hidden.0", x).relu())
        x = net.norm(f"{block}.hidden_norm", x + net.dropout(hidden), 1e-6)
    return x


def met_logits(net: Plain, config: MetConfig, batch: Batch) -> Tensor:
    values = _met_values(net, batch)
    columns = torch.arange(values.shape[1], device=values.device).expand_as(values)
    x = _met_blocks(net, config, "encoder", _met_tokens(net, values, columns)).flatten(1)
    mean, deviation = net.weights["feature_moments"]
    x = (x - mean) / deviation
    for index in range(config.head_depth):
        x = net.linear(f"head.{3 * index}", x).relu()
    return net.linear(f"head.{3 * config.head_depth}", x)


def met_loss(net: Plain, config: MetConfig, batch: Batch, order: Tensor, noise: Tensor) -> Tensor:
    """`order` (B, C) starts with each row's visible columns, and `noise` has one for each."""
    assert isinstance(config.adv_lr, float)
    n_visible = noise.shape[1]
    x, observed = _met_values(net, batch).gather(1, order), ~batch.missing.gather(1, order)

    def error(delta: Tensor | float) -> Tensor:
        shown = _met_tokens(net, x[:, :n_visible] + delta, order[:, :n_visible])
        masked = order[:, n_visible:]
        blanks = _met_tokens(
            net, net.weights["autoencoder.mask_token"].expand(masked.shape), masked
        )
        tokens = torch.cat([_met_blocks(net, config, "encoder", shown), blanks], dim=1)
        guess = net.linear("autoencoder.project", _met_blocks(net, config, "decoder", tokens))
        return ((guess[..., 0] - x).square() * observed).sum(dim=1).mean()

    clean, delta = error(0.0), noise / math.sqrt(x.shape[1])
    for _ in range(config.adv_steps):
        (gradient,) = torch.autograd.grad(error(delta.requires_grad_()), delta)
        delta = delta.detach() + config.adv_lr * F.normalize(gradient, dim=1)
        delta = delta * (config.epsilon / delta.norm(dim=1, keepdim=True)).clamp_max(1)
    return clean + config.adv_weight * error(delta)
