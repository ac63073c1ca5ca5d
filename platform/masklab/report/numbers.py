"""Figures as text, alike wherever they are shown."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from masklab.metrics import METRICS

if TYPE_CHECKING:
    from masklab.stats.intervals import Interval

METRIC_NAMES = {key: metric.title for key, metric in METRICS.items()}


def score_text(value: float) -> str:
    size = abs(value)
    return (
        f"{value:,.0f}"
        if size >= 1e4
        else f"{value:.4f}"
        if size == 0 or 1e-4 <= size < 10
        else f"{value:.5g}"
    )


def scores_text(scores: dict[str, float]) -> str:
    return ", ".join(
        f"{METRIC_NAMES[metric]} {score_text(value)}" for metric, value in scores.items()
    )


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds >= 2 * 86_400:
        return f"{seconds / 86_400:,.1f} days"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def spread_text(std: float | None) -> str:
    return "-" if std is None else f"± {score_text(std)}"


def signed_text(value: float) -> str:
    return ("-" if math.copysign(1, value) < 0 else "+") + score_text(abs(value))


def interval_text(found: Interval | None, *, signed: bool = False) -> str:
    text = signed_text if signed else score_text
    if found is None:
        return "-"
    if found.low is None or found.high is None:
        return text(found.value)
    figures = [found.value, found.low, found.high]
    if found.high - found.low >= 1e-3:  # beside such a range, smaller digits mean nothing
        figures = [x if abs(x) >= 1e-4 else round(x, 4) for x in figures]
    value, low, high = map(text, figures)
    return f"{value} ({low} to {high})"


def difference_text(found: Interval | None) -> str:
    return interval_text(found, signed=True)


def metric_text(metric: str, log_target: bool) -> str:
    return METRIC_NAMES[metric] + (" of the log" if log_target else "")


def direction_text(metric: str) -> str:
    return f"{'lower' if METRICS[metric].is_error else 'higher'} is better"
