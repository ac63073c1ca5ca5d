"""Test scores by a row's gaps and over time, and calibration. Folds are pooled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from masklab.experiments.folds import Combined
from masklab.experiments.heldout import HeldOut
from masklab.stats.bootstrap import spans
from masklab.stats.scores import score

GAP_SPANS, TIME_SPANS, CALIBRATION_BINS = 3, 8, 10
MOST_SEEDS = 5
FEWEST_ROWS = 20  # in a span, on average


@dataclass(frozen=True)
class Slicer:
    folds: list[HeldOut]
    metric: str

    def _pooled(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(rows, name) for rows in self.folds])

    @cached_property
    def _kinds(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each row's span, and the figure that it is cut by."""
        gaps, kinds = self._pooled("gap_share"), {}
        if gaps.any():
            kinds["gaps"] = (gap_spans(gaps), gaps)
        if self.folds[0].time is not None:
            time = self._pooled("time")
            kinds["time"] = (spans(time, np.clip(len(time) // FEWEST_ROWS, 1, TIME_SPANS)), time)
        return {kind: found for kind, found in kinds.items() if found[0].any()}

    def figures(self, results: dict[str, Combined]) -> dict[str, Any]:
        """As JSON. For each kind of slice, its spans, and each method's scores on them."""
        found: dict[str, Any] = {"calibration": {}}
        for kind, (span, by) in self._kinds.items():
            own = [by[span == index] for index in range(span.max() + 1)]
            ends = [[float(x.min()), float(x.max()), len(x)] for x in own]
            found[kind] = {"spans": ends, "scores": {}}
        y, weight = self._pooled("y"), self._pooled("weight")
        for name, result in results.items():
            runs = [self._predictions(result, seed) for seed in result.seeds[:MOST_SEEDS]]
            found["calibration"][name] = calibration(y, runs[0], weight)
            for kind, (span, _) in self._kinds.items():
                found[kind]["scores"][name] = [
                    float(np.mean([score(self.metric, y[at], x[at], weight[at]) for x in runs]))
                    for at in (span == index for index in range(span.max() + 1))
                ]
        return found

    def _predictions(self, result: Combined, seed: int) -> np.ndarray:
        pairs = zip(self.folds, result.folds, strict=True)
        return np.concatenate([rows.predictions(fold.finals[seed].record) for rows, fold in pairs])


def gap_spans(gaps: np.ndarray) -> np.ndarray:
    """Complete rows have a span of their own."""
    span, gappy = np.zeros(len(gaps), np.intp), gaps > 0
    own = spans(gaps[gappy], np.clip(gappy.sum() // FEWEST_ROWS, 1, GAP_SPANS))
    if own.max() and (own == own.max()).sum() < FEWEST_ROWS:  # ties have left it too few to score
        own = np.minimum(own, own.max() - 1)
    span[gappy] = own + (not gappy.all())
    return span


def calibration(y: np.ndarray, values: np.ndarray, weight: np.ndarray) -> list[list[float]]:
    """The mean prediction and the mean outcome, in bins of equal size."""
    if values.ndim == 1:
        said, happened = values, y
    elif values.shape[1] == 2:
        said, happened = values[:, 1], y == 1
    else:
        said, happened = values.max(axis=1), values.argmax(axis=1) == y
    bins = spans(said, np.clip(len(y) // FEWEST_ROWS, 1, CALIBRATION_BINS))
    totals = np.bincount(bins, weight)
    sums = np.stack([np.bincount(bins, weight * x) for x in (said, happened)], axis=1)
    return list((sums[totals > 0] / totals[totals > 0, None]).tolist())
