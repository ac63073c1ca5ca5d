"""A moving average of the weights, which is what gets validated and kept."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """Its count is on the device, and all changes are in place, so a CUDA graph can replay it."""

    def __init__(self, weights: list[nn.Parameter], decay: float) -> None:
        self._weights, self._decay = weights, decay
        self._means = [weight.detach().clone() for weight in weights]
        self._n_steps = torch.zeros((), device=weights[0].device)

    def tensors(self) -> list[Tensor]:
        return [*self._means, self._n_steps]

    @torch.no_grad()
    def update(self) -> None:
        # A short memory at first, lest the untrained weights outlast a small table's training.
        share = (9 / (10 + self._n_steps.add_(1))).clamp_min(1 - self._decay)
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, share)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for mean, weight in zip(self._means, self._weights, strict=True):
            kept = weight.clone()
            weight.copy_(mean)
            mean.copy_(kept)
