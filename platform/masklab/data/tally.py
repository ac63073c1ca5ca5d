"""Figures of training rows that can be counted shard by shard, in any order, and added up."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.config import Document
from masklab.data.hashing import hash_cells
from masklab.data.schema import Schema

FIGURES_FILE = "figures.json"  # in a split's folder, where preparing it tallied the rows
# By the percentage of a row's features that are missing. The last three are MaskTab's Table 1.
GAP_BINS = {"0%": 0, "(0%, 33%]": 33, "(33%, 66%]": 66, "(66%, 100%]": 100}


class ColumnFigures(Document):
    n_gaps: int
    mean: float | None = None  # these three: of a numeric column that has a value
    lowest: float | None = None
    highest: float | None = None
    n_distinct: int | None = None  # of a categorical column
    is_estimate: bool = False  # whether n_distinct is


class Figures(Document):
    n_rows: int
    columns: dict[str, ColumnFigures]  # the features
    rows_by_gaps: dict[str, int]  # by the keys of GAP_BINS
    classes: dict[str, int] = {}
    target: ColumnFigures | None = None  # in regression


@dataclass(frozen=True)
class _Numbers:
    n_seen: int = 0
    mean: float = 0.0  # not the sum, which can overflow
    lowest: float = np.inf
    highest: float = -np.inf

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> tuple["_Numbers", np.ndarray]:
        """The figures, and which rows have a value."""
        values = column.to_numpy().astype(np.float64, copy=False)
        is_seen = np.isfinite(values)
        seen = values if is_seen.all() else values.compress(is_seen)
        if not len(seen):
            return cls(), is_seen
        lowest, highest = float(seen.min()), float(seen.max())
        mean = (seen / len(seen)).sum() if max(-lowest, highest) > 1e290 else seen.mean()
        return cls(len(seen), float(mean), lowest, highest), is_seen

    def __add__(self, other: "_Numbers") -> "_Numbers":
        n_seen = self.n_seen + other.n_seen
        mean = sum(part.n_seen / n_seen * part.mean for part in (self, other) if part.n_seen)
        return _Numbers(
            n_seen, mean, min(self.lowest, other.lowest), max(self.highest, other.highest)
        )

    def finish(self, n_rows: int) -> ColumnFigures:
        if not self.n_seen:
            return ColumnFigures(n_gaps=n_rows)
        return ColumnFigures(
            n_gaps=n_rows - self.n_seen,
            mean=min(max(self.mean, self.lowest), self.highest),  # rounding can leave the range
            lowest=self.lowest,
            highest=self.highest,
        )


@dataclass(frozen=True)
class _Levels:
    n_seen: int
    hashes: np.ndarray  # distinct and ascending: the smallest `sketch_size`, or all
    sketch_size: int | None

    @classmethod
    def of(cls, column: pa.ChunkedArray, sketch_size: int | None) -> tuple["_Levels", np.ndarray]:
        """The figures, and which rows have a value."""
        is_seen = column.is_valid().to_numpy()
        if pa.types.is_dictionary(column.type):
            levels = [_used_entries(chunk) for chunk in column.chunks]
        else:
            levels = [column.unique()]
        hashes = [hash_cells(part.drop_null()) for part in levels]
        return cls(int(is_seen.sum()), _smallest(hashes, sketch_size), sketch_size), is_seen

    def __add__(self, other: "_Levels") -> "_Levels":
        size = min(filter(None, (self.sketch_size, other.sketch_size)), default=None)
        hashes = _smallest([self.hashes, other.hashes], size)
        return _Levels(self.n_seen + other.n_seen, hashes, size)

    def finish(self, n_rows: int) -> ColumnFigures:
        n_distinct = len(self.hashes)
        if is_estimate := n_distinct == self.sketch_size:
            # Hashes spread evenly, so the k-th smallest of n lies about k / n along their range.
            estimate = round((n_distinct - 1) * 2**64 / (int(self.hashes[-1]) + 1))
            n_distinct = min(max(estimate, n_distinct), self.n_seen)
        return ColumnFigures(
            n_gaps=n_rows - self.n_seen, n_distinct=n_distinct, is_estimate=is_estimate
        )


def _used_entries(chunk: pa.DictionaryArray) -> pa.Array:
    is_used = np.zeros(len(chunk.dictionary), dtype=bool)
    is_used[chunk.indices.drop_null().to_numpy()] = True
    return chunk.dictionary if is_used.all() else chunk.dictionary.take(np.flatnonzero(is_used))


def _smallest(parts: list[np.ndarray], size: int | None) -> np.ndarray:
    hashes = np.sort(np.concatenate([np.empty(0, np.uint64), *parts]))
    is_first = np.ones(len(hashes), dtype=bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[np.flatnonzero(is_first)[:size]]


@dataclass(frozen=True, kw_only=True)
class Tally:
    n_rows: int
    numeric: dict[str, _Numbers]
    categorical: dict[str, _Levels]
    rows_by_gaps: np.ndarray
    classes: Counter[str]
    target: _Numbers | None

    @classmethod
    def of(cls, schema: Schema, shard: pa.Table, *, sketch_size: int | None = None) -> "Tally":
        """Distinct counts are exact below `sketch_size`, and else off by about 1 / its root."""
        numeric, categorical = {}, {}
        n_gaps = np.full(len(shard), len(schema.features), dtype=np.int32)
        for name in schema.numeric:
            numeric[name], is_seen = _Numbers.of(shard[name])
            n_gaps -= is_seen
        for name in schema.categorical:
            categorical[name], is_seen = _Levels.of(shard[name], sketch_size)
            n_gaps -= is_seen
        most_gaps = [percent * len(schema.features) // 100 for percent in GAP_BINS.values()]
        labels, is_regression = shard[schema.target], schema.task == "regression"
        return cls(
            n_rows=len(shard),
            numeric=numeric,
            categorical=categorical,
            rows_by_gaps=np.bincount(np.searchsorted(most_gaps, n_gaps), minlength=len(GAP_BINS)),
            classes=Counter() if is_regression else _count_classes(labels),
            target=_Numbers.of(labels)[0] if is_regression else None,
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            n_rows=self.n_rows + other.n_rows,
            numeric={name: own + other.numeric[name] for name, own in self.numeric.items()},
            categorical={
                name: own + other.categorical[name] for name, own in self.categorical.items()
            },
            rows_by_gaps=self.rows_by_gaps + other.rows_by_gaps,
            classes=self.classes + other.classes,
            target=self.target + other.target if self.target and other.target else None,
        )

    def finish(self) -> Figures:
        columns: dict[str, _Numbers | _Levels] = {**self.numeric, **self.categorical}
        return Figures(
            n_rows=self.n_rows,
            columns={name: column.finish(self.n_rows) for name, column in columns.items()},
            rows_by_gaps=dict(zip(GAP_BINS, self.rows_by_gaps.tolist(), strict=True)),
            classes=dict(sorted(self.classes.items())),
            target=self.target.finish(self.n_rows) if self.target else None,
        )


def _count_classes(labels: pa.ChunkedArray) -> Counter[str]:
    values, counts = pc.value_counts(labels.cast(pa.large_string()).drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
