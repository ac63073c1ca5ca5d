"""Which cells to hide. The randomness is passed in, as uniform draws."""

import math

from torch import Tensor


def simulate_missing(
    missing: Tensor, draws: Tensor, *, mask_prob: float, mask_ratio: float
) -> Tensor:
    """MaskTab, section 3.2: in a share of the rows, hide a share of the observed cells.

    `missing` is (B, C) and `draws` (B, C + 1). A chosen row hides the nearest whole number of
    cells, at least one, and keeps at least one.
    """
    chosen = (draws[:, 0] < mask_prob) & (mask_ratio > 0)
    n_observed = (~missing).sum(dim=1)
    n_hidden = (mask_ratio * n_observed).round().clamp_min(1).minimum(n_observed - 1) * chosen
    rank = (draws[:, 1:] + 2 * missing).argsort(dim=1).argsort(dim=1)  # real gaps rank last
    return rank < n_hidden[:, None]


def hide_at_mixed_rates(draws: Tensor, *, mask_prob: float, mask_ratio: float) -> Tensor:
    """A chosen row hides each cell at a rate of its own, from 0 to twice `mask_ratio`.

    `draws` is (B, C + 1). So a net meets whole rows and ruined ones, and all between.
    """
    row = draws[:, :1]
    return (row < mask_prob) & (draws[:, 1:] * mask_prob < 2 * mask_ratio * row)


def count_visible(n_columns: int, mask_ratio: float) -> int:
    """MET hides floor(ratio x columns) of them; here at least one, and never all."""
    n_masked = math.floor(mask_ratio * n_columns + 1e-9)  # 0.7 * 90 is just under 63
    return max(1, n_columns - max(1, n_masked))
