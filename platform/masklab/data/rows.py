"""Batches, and the sources that models draw them from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from masklab.data.arrays import Arrays, join
from masklab.data.preprocessing import GAP, Preprocessor

MOST_PINNED = 2**26  # bytes: PyTorch never frees pinned memory, so a whole table goes without


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy to a GPU does not wait for its work in hand."""
    if tensor.is_cpu and torch.device(device).type == "cuda" and 0 < tensor.nbytes <= MOST_PINNED:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Columns run numeric first, then categorical. `num` and `cat` are 0 where `missing`."""

    num: Tensor  # (B, numeric columns)
    cat: Tensor  # (B, categorical columns)
    missing: Tensor  # (B, C)
    row_id: Tensor
    y: Tensor | None = None
    weight: Tensor | None = None  # of mean 1 over the training rows
    time: Tensor | None = None  # orders the rows, and is no feature
    features: Tensor | None = None  # what the frozen part of a net made of these rows

    @classmethod
    def of(cls, arrays: Arrays) -> "Batch":
        num_gaps, cat_gaps = np.isnan(arrays["num"]), arrays["cat"] == GAP
        return cls(
            num=torch.from_numpy(np.where(num_gaps, np.float32(0), arrays["num"])),
            cat=torch.from_numpy(np.where(cat_gaps, 0, arrays["cat"]).astype(np.int64)),
            missing=torch.from_numpy(np.concatenate([num_gaps, cat_gaps], axis=1)),
            **{
                key: torch.tensor(arrays[key])
                for key in ("row_id", "y", "weight", "time")
                if key in arrays
            },
        )

    def __len__(self) -> int:
        return len(self.row_id)

    def tensors(self) -> dict[str, Tensor]:
        return {key: tensor for key, tensor in vars(self).items() if tensor is not None}

    def take(self, rows: slice | Tensor) -> "Batch":
        return Batch(**{key: tensor[rows] for key, tensor in self.tensors().items()})

    def to(self, device: torch.device) -> "Batch":
        return Batch(**{key: send(tensor, device) for key, tensor in self.tensors().items()})


class Rows(Protocol):
    """This worker's share of one part of a dataset."""

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        """Every row once. Only the last batch may be short."""


def _take(arrays: Arrays, positions: np.ndarray | slice) -> Arrays:
    return {key: array[positions] for key, array in arrays.items()}


@dataclass(frozen=True)
class MemoryRows:
    arrays: Arrays

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        return StreamedRows(lambda: [self.arrays]).batches(size, shuffle_seed=shuffle_seed)


@dataclass(frozen=True)
class StreamedRows:
    """Rows that arrive in blocks of any size. Each block is shuffled within itself."""

    blocks: Callable[[], Iterable[Arrays]]

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        random = None if shuffle_seed is None else np.random.default_rng(shuffle_seed)
        rest: Arrays | None = None
        for arrived in self.blocks():
            # A short batch in mid-stream would give workers unequal step counts, and hang them.
            block = join([rest, arrived]) if rest else arrived
            n_rows = len(block["row_id"])
            order = random.permutation(n_rows) if random else np.arange(n_rows)
            n_whole = n_rows - n_rows % size
            for start in range(0, n_whole, size):
                yield Batch.of(_take(block, order[start : start + size]))
            rest = _take(block, order[n_whole:]) if n_whole < n_rows else None
        if rest:
            yield Batch.of(rest)


@dataclass(frozen=True, kw_only=True)
class TuningData:
    """All that a method may see. It has no test member."""

    preprocessor: Preprocessor
    train: Rows
    val: Rows
    n_train: int  # over all workers
    n_val: int
    unlabelled: Rows | None = None  # rows without a target and training rows, mixed; it has no y
    n_unlabelled: int = 0  # both kinds
