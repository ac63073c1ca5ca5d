"""The commonest values of categorical columns, counted in bounded memory and always alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LEAST_TRACKED = 500_000  # values of a column. With no more than this, its counts are exact


@dataclass(frozen=True)
class Levels:
    words: tuple[str, ...]  # commonest first, and then by spelling
    counts: np.ndarray
    n_seen: int  # cells that are no gap, those of rarer values included


def commonest(shards: Iterable[pa.Table], names: Sequence[str], n_words: int) -> dict[str, Levels]:
    counters = {name: _Counter(max(LEAST_TRACKED, 2 * n_words)) for name in names}
    for shard in shards if names else ():
        for name, counter in counters.items():
            counter.add(shard[name])
    return {name: counter.top(n_words) for name, counter in counters.items()}


class _Counter:
    """When it tracks too many values it forgets the rarest, which start again if they return."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.n_seen = capacity, 0
        self.parts: list[pa.Table] = []

    def add(self, column: pa.ChunkedArray) -> None:
        words, counts = pc.value_counts(column).flatten()
        part = pa.table({"word": words.cast(pa.large_string()), "n": counts})
        self.parts.append(part.drop_null())
        self.n_seen += len(column) - column.null_count
        if sum(map(len, self.parts)) > 3 * self.capacity:
            merged = self._merged()
            if len(merged) > self.capacity:
                counts = merged["n"].to_numpy()
                merged = merged.filter(
                    counts > np.partition(counts, -self.capacity)[-self.capacity]
                )
            self.parts = [merged]

    def _merged(self) -> pa.Table:
        if len(self.parts) == 1:
            return self.parts[0]
        groups = pa.concat_tables(self.parts).group_by("word", use_threads=False)
        return (
            groups.aggregate([("n", "sum")]).select(["word", "n_sum"]).rename_columns(["word", "n"])
        )

    def top(self, n_words: int) -> Levels:
        merged = self._merged()
        if len(merged) > n_words:  # sort no more than is needed
            counts = merged["n"].to_numpy()
            merged = merged.filter(counts >= np.partition(counts, -n_words)[-n_words])
        top = merged.sort_by([("n", "descending"), ("word", "ascending")])[:n_words]
        return Levels(tuple(top["word"].to_pylist()), top["n"].to_numpy(), self.n_seen)
