"""Differences between training and validation rows that are both large and beyond chance."""

import math
from dataclasses import dataclass

import numpy as np

from masklab.data.samples import Sampled, Samples, filled, strongest

FALSE_ALARMS = 0.001  # the chance that a random split warns of anything
MIN_DISTANCE = 0.1  # between two distributions: the share of rows that would have to move
MIN_GAP_SHIFT, MIN_CLASS_SHIFT = 0.2, 0.1  # between two shares, as Cohen's h
N_COMMON_LEVELS = 12


@dataclass(frozen=True)
class _Judge:
    """A tail bound says that chance gives evidence e with a probability of about exp(-e)."""

    evidence: float  # that is needed
    train_worth: float  # independent rows per row
    val_worth: float

    def distance(self, column: Sampled) -> float:
        """Kolmogorov-Smirnov for numbers and total variation for text, or 0 if it is too small."""
        train, val = filled(column.train), filled(column.val)
        if not (len(train) and len(val)):
            return 0.0
        if column.levels is None:
            distance, evidence = _kolmogorov_smirnov(train, val), self.evidence
        else:
            differences = _share_differences(train, val, len(column.levels))
            distance = float(np.abs(differences).sum() / 2)
            evidence = self.evidence + len(differences) * math.log(2)  # any set of levels may move
        spread = 1 / (len(train) * self.train_worth) + 1 / (len(val) * self.val_worth)
        return distance if distance >= max(MIN_DISTANCE, math.sqrt(evidence * spread / 2)) else 0.0

    def shift(self, train: np.ndarray, val: np.ndarray) -> float:
        """Cohen's h between the shares of rows that are true, or 0 if chance explains it."""
        shares = np.count_nonzero(train) / len(train), np.count_nonzero(val) / len(val)
        sizes = len(train) * self.train_worth, len(val) * self.val_worth
        return share_shift(shares, sizes, self.evidence)


def share_shift(shares: tuple[float, float], sizes: tuple[float, float], needed: float) -> float:
    """Cohen's h between two samples' shares, or 0 unless the evidence reaches `needed`."""
    pooled = (shares[0] * sizes[0] + shares[1] * sizes[1]) / sum(sizes)
    evidence = sum(
        size * own * math.log(own / common)
        for size, share in zip(sizes, shares, strict=True)
        for own, common in ((share, pooled), (1 - share, 1 - pooled))
        if own > 0
    )
    first, second = (2 * math.asin(math.sqrt(share)) for share in shares)
    return abs(first - second) if evidence >= needed else 0.0


def _kolmogorov_smirnov(train: np.ndarray, val: np.ndarray) -> float:
    train, val = np.sort(train), np.sort(val)
    # Between two validation values only one curve rises, so the widest gap is at one of them.
    gaps = (
        train.searchsorted(val, side) / len(train) - val.searchsorted(val, side) / len(val)
        for side in ("left", "right")
    )
    return max(float(np.abs(gap).max()) for gap in gaps)


def _share_differences(train: np.ndarray, val: np.ndarray, n_levels: int) -> np.ndarray:
    """For each common level, for levels that are new, and for all others together."""
    in_train, in_val = (np.bincount(part.astype(int), minlength=n_levels) for part in (train, val))
    common = np.argsort(-(in_train + in_val), kind="stable")[:N_COMMON_LEVELS]
    differences = in_train[common] / len(train) - in_val[common] / len(val)
    if n_levels <= N_COMMON_LEVELS:
        return differences
    in_train[common] = in_val[common] = 0
    # Without drift, as many rows have a new level as training rows have one to themselves.
    new = (in_train == 1).sum() / len(train) - in_val[in_train == 0].sum() / len(val)
    return np.append(differences, [new, -new - differences.sum()])


def _worth(groups: np.ndarray) -> float:
    """Rows of one entity change sides together, so at worst they count as one (Kish)."""
    sizes = np.unique(groups, return_counts=True, equal_nan=False)[1]
    return len(groups) / float(np.square(sizes).sum())


def _target_drift(judge: _Judge, target: Sampled) -> str | None:
    if target.levels is None:
        distance = judge.distance(target)
        medians = f"{np.median(target.train):,.6g} to {np.median(target.val):,.6g}"
        return (
            f"a distance of {distance:.2f}, its median going from {medians}" if distance else None
        )
    found = []
    for code, label in enumerate(target.levels.to_pylist()):
        train, val = target.train == code, target.val == code
        if (shift := judge.shift(train, val)) >= MIN_CLASS_SHIFT:
            found.append((shift, f"{label!r} ({train.mean():.1%} of rows to {val.mean():.1%})"))
    return strongest(found) or None


def drift_warnings(samples: Samples) -> list[str]:
    schema, worth = samples.schema, (1.0, 1.0)
    if schema.roles.group:
        groups = samples.column(schema.roles.group)
        worth = _worth(groups.train), _worth(groups.val)
    n_tests = 2 * len(schema.features) + max(1, len(schema.classes))
    judge = _Judge(math.log(2 * n_tests / FALSE_ALARMS), *worth)
    in_values, in_gaps = [], []
    for name in schema.features:
        column = samples.column(name)
        if distance := judge.distance(column):
            in_values.append((distance, f"{name!r} ({distance:.2f})"))
        train, val = np.isnan(column.train), np.isnan(column.val)
        if (shift := judge.shift(train, val)) >= MIN_GAP_SHIFT:
            in_gaps.append((shift, f"{name!r} ({train.mean():.1%} to {val.mean():.1%})"))

    warnings = []
    if in_values:
        warnings.append(
            "Values drift from training to validation, on a scale of 0 to 1: "
            f"{strongest(in_values)}. If a column only tracks time, leave it out with --drop."
        )
    if in_gaps:
        warnings.append(
            f"Gap rates drift from training to validation: {strongest(in_gaps)}. If a gap has "
            "another spelling in some rows, name it with --missing, or else try --drop."
        )
    if in_target := _target_drift(judge, samples.column(schema.target)):
        advice = (
            "Check that the latest outcomes are complete. If so, keep --time: later rows will "
            "differ too."
            if schema.roles.time
            else "Check that the split is the one you want (see --time and --group)."
        )
        warnings.append(
            f"The target {schema.target!r} drifts from training to validation: {in_target}. "
            + advice
        )
    return warnings
