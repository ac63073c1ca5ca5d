"""Batch norm that takes any batch, and standardised features."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.rows import Batch, Rows
from masklab.training.world import World

FEWEST_ROWS = 8  # whose statistics are used
BATCHES_FOR_MOMENTS = 32  # of 128 rows


class BatchNorm(nn.BatchNorm1d):
    """An epoch's last batch may be one row, which has no spread. It uses the running figures."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) >= FEWEST_ROWS:
            return super().forward(input)
        assert self.running_mean is not None
        assert self.running_var is not None
        # Copies, as another part of the batch may yet update them before the backward pass.
        mean, variance = self.running_mean.clone(), self.running_var.clone()
        return F.batch_norm(input, mean, variance, self.weight, self.bias, eps=self.eps)


def replace_batch_norms(module: nn.Module) -> None:
    """In a library's untrained net.

    All get PyTorch's momentum of 0.1. At TabNet's 0.01, the running figures would lag by many
    epochs of a small table, and mislead early stopping.
    """
    for name, child in module.named_children():
        if type(child) is nn.BatchNorm1d:
            setattr(module, name, BatchNorm(child.num_features))
        else:
            replace_batch_norms(child)


def measure_moments(encode: Callable[[Batch], Tensor], train: Rows, world: World) -> Tensor:
    """The mean and the deviation (2, width) of features, on the first training rows."""
    sums = torch.zeros((), dtype=torch.float64, device=world.device)
    for batch in itertools.islice(train.batches(128), BATCHES_FOR_MOMENTS):
        features = encode(batch.to(world.device)).double()
        count = torch.full_like(features[0], len(features))
        sums = sums + torch.stack([count, features.sum(dim=0), features.square().sum(dim=0)])
    count, total, squares = world.sum(sums)
    variance = (squares / count - (total / count).square()).clamp_min(0)
    # The floor keeps a feature that hardly moved in these rows from dwarfing the others later.
    deviation = (variance + 1e-3 * variance.mean() + 1e-12).sqrt()
    return torch.stack([total / count, deviation])
