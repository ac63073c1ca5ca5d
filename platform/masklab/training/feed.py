"""A stage's batches, on the device and with the features of its frozen part."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from masklab.data.rows import Batch, MemoryRows, Rows
from masklab.training.hardware import spare_bytes
from masklab.training.stage import Network, Stage
from masklab.training.world import World

SHARE_FOR_ROWS = 0.4  # of the spare memory, for each of the training and the validation rows

Features = Callable[[Batch], Tensor]


def feed(rows: Rows, network: Network, stage: Stage, world: World) -> Rows:
    """The same batches in the same order, whether the table fits the device or not."""
    features = partial(stage.frozen, network) if stage.frozen else None
    sent = SentRows(rows, world.device, features)
    if not isinstance(rows, MemoryRows) or not (n_rows := len(rows.arrays["row_id"])):
        return sent
    row = Batch.of({key: array[:1] for key, array in rows.arrays.items()}).to(world.device)
    room = spare_bytes(world) * SHARE_FOR_ROWS / n_rows
    room -= sum(tensor.nbytes for tensor in row.tensors().values())
    if features and (example := features(row)).nbytes < room:
        kept = example.new_empty(n_rows, *example.shape[1:])
        return ResidentRows(Batch.of(rows.arrays).to(world.device), features, kept)
    if world.device.type == "cpu" or room < 0:
        return sent
    return SentRows(ResidentRows(Batch.of(rows.arrays).to(world.device)), world.device, features)


@dataclass(frozen=True)
class SentRows:
    """Copies to a GPU do not wait, so the next batches travel while it works on this one."""

    rows: Rows
    device: torch.device
    features: Features | None

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        for arrived in self.rows.batches(size, shuffle_seed=shuffle_seed):
            batch = arrived.to(self.device)
            yield replace(batch, features=self.features(batch)) if self.features else batch


@dataclass
class ResidentRows:
    """A whole table on the device. Its first pass fills `kept`, so a short run wastes nothing."""

    table: Batch
    features: Features | None = None
    kept: Tensor | None = None
    is_filled: bool = False

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        n_rows = len(self.table)
        order = np.arange(n_rows)
        if shuffle_seed is not None:
            order = np.random.default_rng(shuffle_seed).permutation(n_rows)
        for positions in torch.from_numpy(order).to(self.table.row_id.device).split(size):
            batch = self.table.take(positions)
            if self.features is None or self.kept is None:
                yield batch
            elif self.is_filled:
                yield replace(batch, features=self.kept.index_select(0, positions))
            else:
                features = self.features(batch)
                self.kept.index_copy_(0, positions, features)
                yield replace(batch, features=features)
        self.is_filled = True
