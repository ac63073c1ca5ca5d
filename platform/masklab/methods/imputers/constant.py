"""One value for each column: zero, the mean or the mode."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from masklab.data.preprocessing import RARE, Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.training.world import World

SAMPLE_ROWS = 20_000  # that an imputer is fitted on


def cells(batch: Batch) -> Tensor:
    """Numbers and then category codes (B, C)."""
    return torch.cat([batch.num, batch.cat.float()], dim=1)


def sample_cells(train: Rows, world: World) -> np.ndarray:
    """The first rows, which are a fair sample as they are shuffled. NaN is a gap."""
    rows = next(train.batches(math.ceil(SAMPLE_ROWS / world.size)))
    return np.concatenate(world.gather(cells(rows).masked_fill(rows.missing, np.nan).numpy()))


class Imputer(nn.Module):
    """`forward(batch)` gives `cells(batch)` with every gap filled."""

    def fit(self, train: Rows, world: World) -> None:
        """Before any stage of training."""


class ConstantImputer(Imputer):
    """Zero and the mean are in a column's own units. A category has no mean, and gets its mode."""

    values: Tensor

    def __init__(self, preprocessor: Preprocessor, kind: str) -> None:
        super().__init__()
        self.preprocessor, self.kind = preprocessor, kind
        self.register_buffer("values", torch.zeros(len(preprocessor.schema.features)))

    def fit(self, train: Rows, world: World) -> None:
        self.fit_cells(sample_cells(train, world))

    def fit_cells(self, x: np.ndarray) -> None:
        values = [self._value(index, column[~np.isnan(column)]) for index, column in enumerate(x.T)]
        self.values.copy_(torch.tensor(values))

    def _value(self, index: int, seen: np.ndarray) -> float:
        is_numeric = index < len(self.preprocessor.schema.numeric)
        if not len(seen) or (self.kind == "zero" and not is_numeric):
            return RARE
        if self.kind == "mode" or not is_numeric:
            values, counts = np.unique(seen, return_counts=True)
            return float(values[counts.argmax()])
        own = 0.0 if self.kind == "zero" else self.preprocessor.unscale_column(index, seen).mean()
        return float(self.preprocessor.scale_column(index, np.array(own)))

    def forward(self, batch: Batch) -> Tensor:
        return torch.where(batch.missing, self.values, cells(batch))
