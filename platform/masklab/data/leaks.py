"""Columns that give the target away, by their values or by where they are empty.

Each is judged by the share of variance that it explains in rows that it has not seen. Unlike
accuracy or AUC, that share is high for a rare class only if the class is nearly singled out.
"""

import numpy as np

from masklab.data.samples import Sampled, Samples, strongest

LEAK_OF_CLASS, LEAK_OF_AMOUNT, LEAK_BY_GAPS = 0.8, 0.95, 0.7  # shares of variance
MIN_ON_VALIDATION = 0.5
MIN_ROWS, MIN_UNUSUAL_ROWS = 20, 8  # with fewer, one of many columns would fit by chance
MAX_CLASSES = 8  # the commonest ones are looked at
MIN_TIES, N_NEIGHBOURS = 3, 2


class _Peers:
    """For each row, the training rows with its value, and for a rare number the next ones too."""

    def __init__(self, column: Sampled) -> None:
        self.is_ordered = column.levels is None
        seen = np.flatnonzero(~np.isnan(column.train))
        self.train_rows = seen[np.argsort(column.train[seen])]
        self.values = column.train[self.train_rows]
        seen = np.flatnonzero(~np.isnan(column.val))
        self.val_rows = seen[np.argsort(column.val[seen])]  # a search is quicker in order
        self.val_spans = self._spans(column.val[self.val_rows], MIN_TIES)

    def _spans(self, wanted: np.ndarray, min_ties: int) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = (self.values.searchsorted(wanted, side) for side in ("left", "right"))
        reach = (stops - starts < min_ties) * (N_NEIGHBOURS * self.is_ordered)
        return np.maximum(starts - reach, 0), np.minimum(stops + reach, len(self.values))

    def explained(self, outcome: Sampled) -> float:
        """The share of the outcome's variance that the mean of each row's peers explains."""
        train, val = outcome.train[self.train_rows], outcome.val[self.val_rows]
        if len(train) < MIN_ROWS:
            return 0.0
        mean = train.mean()
        train, val = train - mean, val - mean
        sums = np.concatenate([[0.0], train.cumsum()])
        starts, stops = self.val_spans
        error = _squared(val - (sums[stops] - sums[starts]) / np.maximum(stops - starts, 1))
        if error > (1 - MIN_ON_VALIDATION) * _squared(val):
            return 0.0
        if np.count_nonzero(train != np.median(train)) < MIN_UNUSUAL_ROWS:
            return 0.0
        # Validation rows may be few, so each training row is also predicted from the others.
        starts, stops = self._spans(self.values, MIN_TIES + 1)
        others = (sums[stops] - sums[starts] - train) / np.maximum(stops - starts - 1, 1)
        return 1 - (error + _squared(train - others)) / (_squared(val) + _squared(train))


def _squared(values: np.ndarray) -> float:
    return float(np.square(values).sum())


def _outcomes(target: Sampled) -> dict[str, Sampled]:
    """What a column might give away, under the words that follow its figure."""
    if target.levels is None:  # ranks, so that no outlier decides
        known = np.sort(target.train)
        train, val = (
            (known.searchsorted(part, "left") + known.searchsorted(part, "right")) / len(known)
            for part in (target.train, target.val)
        )
        return {"": Sampled(train, val)}
    commonest = np.argsort(-np.bincount(target.train.astype(int)), kind="stable")
    is_binary = len(target.levels) <= 2
    return {
        "" if is_binary else f" for the class {target.levels[int(code)].as_py()!r}": Sampled(
            (target.train == code).astype(float), (target.val == code).astype(float)
        )
        for code in commonest[: 1 if is_binary else MAX_CLASSES]
    }


def leak_warnings(samples: Samples) -> list[str]:
    schema = samples.schema
    target = samples.column(schema.target)
    outcomes, target_peers = _outcomes(target), _Peers(target)
    threshold = LEAK_OF_AMOUNT if schema.task == "regression" else LEAK_OF_CLASS
    by_values, by_gaps = [], []
    for name in schema.features:
        column = samples.column(name)
        peers = _Peers(column)
        share, words = max((peers.explained(outcome), words) for words, outcome in outcomes.items())
        has_gaps = len(peers.values) < len(column.train)
        if share >= threshold:
            where = " where it is filled" if has_gaps else ""
            by_values.append((share, f"{name!r} ({share:.0%}{words}{where})"))
        elif has_gaps:
            # This way round, as a gap can split an amount or many classes only in two.
            gaps = Sampled(np.isnan(column.train).astype(float), np.isnan(column.val).astype(float))
            if (share := target_peers.explained(gaps)) >= LEAK_BY_GAPS:
                by_gaps.append((share, f"{name!r} ({share:.0%})"))
    findings = (
        (f"May give the target away, as it alone explains most of {schema.target!r}", by_values),
        (f"May give the target away, as {schema.target!r} explains where it is empty", by_gaps),
    )
    return [
        f"{finding}: {strongest(found)}. If a column is not known before the outcome, leave it "
        "out with --drop."
        for finding, found in findings
        if found
    ]
