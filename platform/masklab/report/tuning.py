"""What a sweep's trials show: its history, which settings mattered, and the papers' two grids."""

import itertools
from typing import Any

import numpy as np

from masklab.experiments.results import SweepResult, Trial
from masklab.metrics import merit
from masklab.report import charts
from masklab.report.numbers import METRIC_NAMES
from masklab.report.svg import Figure
from masklab.stats.bootstrap import spans

PAIRS = (("mask_prob", "mask_ratio"), ("epsilon", "adv_steps"))
FEWEST_TRIALS = 8  # for importances
N_BINS = 4


def sweep_figures(result: SweepResult, metric: str) -> list[Figure]:
    """`metric` is the one that it was tuned on."""
    trials = [trial for trial in result.trials if metric in (trial.validation or {})]
    if not trials:
        return []
    scores = np.array([(trial.validation or {})[metric] for trial in trials])
    merits = merit(metric, 1.0) * scores
    varied = [key for key in trials[0].config if len({str(t.config.get(key)) for t in trials}) > 1]
    figures = [_history(trials, scores, metric)]
    if len(trials) >= FEWEST_TRIALS and varied:
        shares = {key: importance([t.config.get(key) for t in trials], merits) for key in varied}
        caption = f"What each explains by itself of the order of {len(trials)} trials. It is rough."
        ordered = dict(sorted(shares.items(), key=lambda item: -item[1]))
        figures.append(charts.bars("Importance of settings", caption, ordered))
    return figures + [_map(trials, scores, metric, p) for p in PAIRS if set(p) <= set(varied)]


def _history(trials: list[Trial], scores: np.ndarray, metric: str) -> Figure:
    frame = charts.Frame(
        title="History",
        caption="Grey trials were pruned. The line is the best so far.",
        x_label="trial, as they ended",
        y_label=f"validation {METRIC_NAMES[metric]}",
        x_ticks={n: str(n) for n in range(1, len(trials) + 1)} if len(trials) < 8 else None,
    )
    points = [
        (float(n), float(score), f"trial {n}", "c0" if trial.status == "done" else "same")
        for n, (trial, score) in enumerate(zip(trials, scores, strict=True), start=1)
    ]
    done = [point[:2] for point in points if point[3] == "c0"]
    bests = itertools.accumulate(
        done, lambda a, b: (b[0], max(a[1], b[1], key=lambda x: merit(metric, x)))
    )
    return charts.scatter(frame, points, trace=list(bests))


def _bins(values: list[Any], n_bins: int) -> tuple[np.ndarray, list[str]]:
    """Each value's bin, and the bins' names. Choices keep one each."""
    if not all(type(value) in (int, float) for value in values):
        names, bins = np.unique(list(map(str, values)), return_inverse=True)
        return bins, names.tolist()
    numbers = np.array(values, np.float64)
    levels, bins = np.unique(numbers, return_inverse=True)
    bins = bins if len(levels) <= n_bins else spans(numbers, n_bins)
    own = (numbers[bins == index] for index in range(bins.max() + 1))
    return bins, ["-".join(dict.fromkeys(f"{end:.2g}" for end in (x.min(), x.max()))) for x in own]


def importance(values: list[Any], merits: np.ndarray) -> float:
    """Epsilon squared of the trials' ranks over the setting's bins: 0 for what chance explains."""
    bins, names = _bins(values, min(N_BINS, len(values) // 4))
    ordered = np.sort(merits)
    ranks = (ordered.searchsorted(merits, "left") + ordered.searchsorted(merits, "right")) / 2
    if len(names) == len(values) or not ranks.var():
        return 0.0
    within = np.square(ranks - (np.bincount(bins, ranks) / np.bincount(bins))[bins]).sum()
    return max(0.0, float(1 - within / (len(values) - len(names)) / ranks.var(ddof=1)))


def _map(trials: list[Trial], scores: np.ndarray, metric: str, pair: tuple[str, str]) -> Figure:
    (down, rows), (across, columns) = (_bins([t.config[k] for t in trials], N_BINS) for k in pair)
    sign = merit(metric, 1.0)
    cells = [
        [
            sign * float((sign * own).max())
            if len(own := scores[(down == i) & (across == j)])
            else None
            for j in range(len(columns))
        ]
        for i in range(len(rows))
    ]
    frame = charts.Frame(
        title=f"{pair[0]} by {pair[1]}",
        caption=f"Each cell's best validation {METRIC_NAMES[metric]}. Other settings vary too.",
        y_label=pair[0],
        x_label=pair[1],
    )
    return charts.heat(frame, rows, columns, cells, sign=sign)
