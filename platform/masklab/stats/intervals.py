"""Intervals that cover the luck of the rows and of the seeds, and the verdict that they give."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from masklab.metrics import merit
from masklab.stats.bootstrap import Resampled

LEVEL = 0.95
LEAST_WORTH = 3.0  # in independent blocks, below which there is no interval

Outcome = Literal["better", "worse", "no detectable difference"]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None = None  # None if the rows are too few to tell
    high: float | None = None

    def within(self, lowest: float, highest: float) -> "Interval":
        if self.low is None or self.high is None:
            return self
        return Interval(self.value, max(self.low, lowest), min(self.high, highest))

    def outcome(self, metric: str) -> Outcome:
        """Of a difference."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "no detectable difference"
        return "better" if merit(metric, self.value) > 0 else "worse"


def interval(
    own: Resampled, against: Resampled | None = None, *, n_comparisons: int = 1
) -> Interval | None:
    """Of a score or of a difference. All `n_comparisons` hold together at `LEVEL` (Bonferroni).

    None if the score is undefined.
    """
    sides = [own, against] if against else [own]
    value = own.mean - (against.mean if against else 0.0)
    if not math.isfinite(value):
        return None
    draws = own.draws - against.draws if against else own.draws
    is_thin = np.isfinite(draws).mean(axis=1).min() < 0.5
    if is_thin or own.worth.min() < LEAST_WORTH:
        return Interval(value)
    of_seeds = [_of_mean(side.seeds) for side in sides if len(side.seeds) > 1]
    reach = max(
        _reach([(np.nanvar(each, ddof=1) * n / (n - 1), n - 1), *of_seeds], n_comparisons)
        for each, n in zip(draws, own.worth, strict=True)
    )
    return Interval(value, value - reach, value + reach)


def over_seeds(values: np.ndarray) -> Interval | None:
    """Of a cosine or a correlation, which no sample of rows is behind."""
    if not math.isfinite(mean := float(values.mean())):
        return None
    if len(values) < 2:
        return Interval(mean)
    reach = _reach([_of_mean(values)], 1)
    return Interval(mean, mean - reach, mean + reach).within(-1.0, 1.0)


def _of_mean(values: np.ndarray) -> tuple[float, float]:
    return float(values.var(ddof=1)) / len(values), len(values) - 1


def _reach(variances: list[tuple[float, float]], n_comparisons: int) -> float:
    """Half of a t interval, from variances with their degrees of freedom (Welch-Satterthwaite)."""
    from scipy.special import stdtrit

    if not (total := sum(variance for variance, _ in variances)):
        return 0.0
    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in variances)
    return float(stdtrit(freedom, 1 - (1 - LEVEL) / 2 / n_comparisons) * math.sqrt(total))
