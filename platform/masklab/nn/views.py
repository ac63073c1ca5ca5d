"""Altered views of rows, and the loss that draws a row's views together."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from masklab.data.rows import Batch


def pick_rows(uniform: Tensor) -> Tensor:
    """Row numbers of the batch, from draws (B, ...)."""
    return (uniform * len(uniform)).long().clamp_max(len(uniform) - 1)


def swap_cells(batch: Batch, swapped: Tensor, uniform: Tensor) -> Batch:
    """Each cell in `swapped` (B, C) is taken from another row's, gap or not. Draws are (B, C)."""
    own = torch.arange(len(batch), device=swapped.device)[:, None]
    donors, n_numeric = torch.where(swapped, pick_rows(uniform), own), batch.num.shape[1]
    return replace(
        batch,
        num=batch.num.gather(0, donors[:, :n_numeric]),
        cat=batch.cat.gather(0, donors[:, n_numeric:]),
        missing=batch.missing.gather(0, donors),
    )


def overlapping_windows(n_columns: int, n_windows: int, overlap: float) -> Tensor:
    """Columns (windows, width) that cover all: an equal share each, widened by `overlap` of it."""
    width = min(n_columns, math.ceil(n_columns / n_windows * (1 + overlap)))
    starts = torch.linspace(0, n_columns - width, n_windows).round().long()
    return starts[:, None] + torch.arange(width)


def contrast(views: Tensor, temperature: float) -> Tensor:
    """Each row's NT-Xent loss (B,): its views (B, V, D) must find each other among all views."""
    n_rows, n_views, _ = views.shape
    unit = F.normalize(views.float(), dim=-1)
    flat = unit.flatten(0, 1)
    scores = (flat / temperature) @ flat.T
    scores.diagonal().fill_(-math.inf)
    others = unit.sum(dim=1, keepdim=True) - unit
    own = (unit * others).sum(dim=-1) / (temperature * (n_views - 1))
    return (scores.logsumexp(dim=1).view(n_rows, n_views) - own).mean(dim=1)
