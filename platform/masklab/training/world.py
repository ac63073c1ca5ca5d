"""The workers that train one model together. Alone, every operation is the identity."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from masklab.data.rows import send

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class World:
    """With more than one worker, every worker must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    gpu_share: float = 1.0  # of that device, if it is a GPU
    host: str = "127.0.0.1"  # where the other workers reach this one

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False)

    def share_running_figures(self, module: nn.Module) -> None:
        """Batch norm's, averaged: all workers must validate the model that the first one saves."""
        for name, figures in module.named_buffers() if self.size > 1 else ():
            if name.endswith(("running_mean", "running_var")):
                figures.copy_(self.sum(figures) / self.size)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            tensor = tensor.clone()
            dist.all_reduce(tensor)
        return tensor

    def mean(self, value: float) -> float:
        if self.size == 1:
            return value
        return float(self.sum(torch.tensor(value, device=self.device))) / self.size


class Draws:
    """A step's random numbers, drawn for the global batch so that no worker count matters."""

    def __init__(self, world: World, *, seed: int, n_rows: int) -> None:
        self.seed = seed
        self._world = world
        self._n_rows = n_rows
        self._generator = torch.Generator().manual_seed(seed)
        self._drawn: list[tuple[Callable[..., Tensor], Tensor]] = []  # shared with its pieces
        self._rows, self._n_given = slice(None), 0

    def uniform(self, width: int) -> Tensor:
        return self._next(torch.rand, width)

    def normal(self, width: int) -> Tensor:
        return self._next(torch.randn, width)

    def piece(self, rows: slice) -> "Draws":
        """What these rows get when the batch is taken whole."""
        piece = copy.copy(self)
        piece._rows, piece._n_given = rows, 0
        return piece

    def draw_again(self, seed: int) -> None:
        """Another seed's numbers, in the same memory: a CUDA graph reads them there."""
        self.seed = seed
        self._generator.manual_seed(seed)
        for sampler, numbers in self._drawn:
            numbers.copy_(self._draw(sampler, numbers.shape[1]))

    def _next(self, sampler: Callable[..., Tensor], width: int) -> Tensor:
        if self._n_given == len(self._drawn):
            self._drawn.append((sampler, self._draw(sampler, width)))
        self._n_given += 1
        return self._drawn[self._n_given - 1][1][self._rows]

    def _draw(self, sampler: Callable[..., Tensor], width: int) -> Tensor:
        world = self._world
        numbers = sampler(self._n_rows * world.size, width, generator=self._generator)
        return send(numbers[world.rank :: world.size], world.device)
