"""Each cell as a short vector: piecewise linear in a number, looked up for a category or a gap."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor

BIN_SCALE = 0.25  # slows the bins, whose steps add up over all those below a value


def bin_edges(quantiles: np.ndarray, n_bins: int) -> Tensor:
    """Spread over the distinct quantiles, or a mostly-zero column would have few for the rest."""
    if len(quantiles) < 2:
        return torch.tensor([0.0, 1.0])
    chosen = np.unique(np.linspace(0, len(quantiles) - 1, n_bins + 1).round().astype(int))
    return torch.tensor(quantiles[chosen], dtype=torch.float32)


class BinnedCells(nn.Module):
    """A number's vector starts as a line, and each bin learns a bend of it."""

    steepness: Tensor
    intercept: Tensor
    offsets: Tensor

    def __init__(self, preprocessor: Preprocessor, *, n_bins: int, d_cell: int) -> None:
        super().__init__()
        n_numeric, n_codes = len(preprocessor.schema.numeric), preprocessor.n_codes
        edges = [bin_edges(preprocessor.arrays[f"knots/{i}"][1], n_bins) for i in range(n_numeric)]
        self.n_bins = max((len(own) - 1 for own in edges), default=1)
        steepness, intercept = torch.zeros(2, n_numeric, 1, self.n_bins)  # a spare bin stays at 0
        for index, own in enumerate(edges):
            steepness[index, 0, : len(own) - 1] = 1 / own.diff()
            intercept[index, 0, : len(own) - 1] = -own[:-1] / own.diff()
        offsets = torch.tensor([*itertools.accumulate(n_codes, initial=0)])[:-1]
        self.register_buffer("steepness", steepness.clone(), persistent=False)
        self.register_buffer("intercept", intercept.clone(), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)
        self.bends = nn.Parameter(torch.zeros(n_numeric, self.n_bins, d_cell))
        self.slope = nn.Parameter(torch.empty(n_numeric, d_cell).uniform_(-1, 1) / d_cell**0.5)
        self.bias = nn.Parameter(torch.zeros(n_numeric, d_cell))
        self.table = nn.Parameter(torch.randn(sum(n_codes), d_cell) / (4 * d_cell**0.5))
        self.gap = nn.Parameter(torch.zeros(n_numeric + len(n_codes), d_cell))

    def forward(self, num: Tensor, cat: Tensor, missing: Tensor) -> Tensor:
        """Vectors (B, C, D)."""
        # How far each value has passed each bin, counted from its column's centre.
        passed = torch.addcmul(self.intercept, num.T[..., None], self.steepness).clamp_(0, 1)
        passed = passed.sub_(self.intercept.clamp(0, 1))
        bent = torch.bmm(passed, BIN_SCALE * self.bends).transpose(0, 1)
        numbers = bent + torch.addcmul(self.bias, num[..., None], self.slope)
        values = torch.cat([numbers, F.embedding(cat + self.offsets, self.table)], dim=1)
        return torch.where(missing[..., None], self.gap, values)
