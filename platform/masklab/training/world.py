"""The workers that train one model together. Alone, every operation is the identity."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class World:
    """With more than one worker, every worker must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False)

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
        self._world = world
        self._n_rows = n_rows
        self._generator = torch.Generator().manual_seed(seed)

    def uniform(self, width: int) -> Tensor:
        n_rows = self._n_rows * self._world.size
        return self._own(torch.rand(n_rows, width, generator=self._generator))

    def normal(self, width: int) -> Tensor:
        n_rows = self._n_rows * self._world.size
        return self._own(torch.randn(n_rows, width, generator=self._generator))

    def _own(self, draws: Tensor) -> Tensor:
        return draws[self._world.rank :: self._world.size].to(self._world.device)
