"""Each cell as a short vector: piecewise linear in a number, looked up for a category or a gap."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor

BIN_SCALE = 0.25  # slows the bins, whose steps add up over all those below a value
NEVER = 1e30


def bin_edges(quantiles: np.ndarray, n_bins: int) -> Tensor:
    """Spread over the distinct quantiles, or a mostly-zero column would have few for the rest."""
    if len(quantiles) < 2:
        return torch.tensor([0.0, 1.0])
    chosen = np.unique(np.linspace(0, len(quantiles) - 1, n_bins + 1).round().astype(int))
    return torch.tensor(quantiles[chosen], dtype=torch.float32)


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    """`F.embedding`, whose gradient takes many times as long on a CPU for vectors this short."""
    return table.index_select(0, positions.flatten()).view(*positions.shape, table.shape[1])


class BinnedCells(nn.Module):
    """A number's vector starts as a line, and each bin learns a bend of it."""

    starts: Tensor
    steepness: Tensor
    offsets: Tensor

    def __init__(self, preprocessor: Preprocessor, *, n_bins: int, d_cell: int) -> None:
        super().__init__()
        n_numeric, n_codes = len(preprocessor.schema.numeric), preprocessor.n_codes
        edges = [bin_edges(preprocessor.arrays[f"knots/{i}"][1], n_bins) for i in range(n_numeric)]
        self.n_bins = max((len(own) - 1 for own in edges), default=1)
        starts = torch.full((n_numeric, self.n_bins), NEVER)  # no number reaches a spare bin
        steepness = torch.zeros(n_numeric, self.n_bins)
        for index, own in enumerate(edges):
            starts[index, : len(own) - 1] = own[:-1]
            steepness[index, : len(own) - 1] = 1 / own.diff()
        offsets = torch.tensor([*itertools.accumulate(n_codes, initial=0)])[:-1]
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("steepness", steepness, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)
        self.bends = nn.Parameter(torch.zeros(n_numeric, self.n_bins, d_cell))
        self.slope = nn.Parameter(torch.empty(n_numeric, d_cell).uniform_(-1, 1) / d_cell**0.5)
        self.bias = nn.Parameter(torch.zeros(n_numeric, d_cell))
        self.table = nn.Parameter(torch.randn(sum(n_codes), d_cell) / (4 * d_cell**0.5))
        self.gap = nn.Parameter(torch.zeros(n_numeric + len(n_codes), d_cell))

    def forward(self, num: Tensor, cat: Tensor, missing: Tensor) -> Tensor:
        """Vectors (B, C, D)."""
        values = torch.cat([self._numbers(num), _rows(self.table, cat + self.offsets)], dim=1)
        return torch.where(missing[..., None], self.gap, values)

    def detail(self) -> Tensor:
        """The squared size of what few rows support: the bends and the categories."""
        return self.bends.square().sum() + self.table.square().sum()

    def _numbers(self, num: Tensor) -> Tensor:
        """Each cell looks up its own bin, so that more bins cost a row nothing."""
        bends = BIN_SCALE * self.bends
        at_centre = (-self.starts * self.steepness).clamp(0, 1)[:, None] @ bends
        heights = bends.cumsum(dim=1) - bends + (self.bias[:, None] - at_centre)
        bins = self._bins(num) + self.n_bins * torch.arange(len(bends), device=num.device)
        passed = (num - self.starts.flatten()[bins]) * self.steepness.flatten()[bins]
        line = torch.addcmul(_rows(heights.flatten(0, 1), bins), num[..., None], self.slope)
        return torch.addcmul(line, passed.clamp(0, 1)[..., None], _rows(bends.flatten(0, 1), bins))

    def _bins(self, num: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX has no binary search
            return (num[..., None] >= self.starts[:, 1:]).sum(dim=2)
        return (torch.searchsorted(self.starts, num.T.contiguous(), right=True).T - 1).clamp_min(0)
