"""Dealing rows into consecutive shares: stratified, by entity or by time. Always the same draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.schema import TypedTable
from masklab.errors import DataError

CUTS = (0.64, 0.80)  # a fifth tests, and a fifth of the rest validates
ROWS_PER_STRATUM = 10  # at least, where a regression target is cut into deciles
ROWS_PER_DEAL = 4_000_000  # stratified together, which bounds the memory


def stratified(strata: np.ndarray, cuts: tuple[float, ...] = CUTS) -> np.ndarray:
    """A side for each row, so that every stratum is divided at the cuts."""
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    position = np.arange(len(strata)) - np.repeat(starts, sizes)
    side = np.empty(len(strata), dtype=np.int8)
    side[order] = np.searchsorted(cuts, (position + 0.5) / np.repeat(sizes, sizes))
    return side


def codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number per distinct value, in order of appearance; -1 for a gap."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return np.asarray(column.combine_chunks().dictionary_encode().indices.fill_null(-1))


@dataclass(frozen=True)
class Keys:
    """What a split is drawn from. `table` needs only the target and the columns with a role."""

    table: TypedTable

    def __len__(self) -> int:
        return len(self.table.rows)

    @property
    def basis(self) -> str:
        roles = self.table.schema.roles
        return f"by {name}" if (name := roles.time or roles.group) else "stratified"

    @cached_property
    def has_label(self) -> np.ndarray:
        return np.asarray(self.table.rows[self.table.schema.target].is_valid())

    @cached_property
    def time(self) -> np.ndarray | None:
        name = self.table.schema.roles.time
        return self.table.rows[name].to_numpy() if name else None

    @cached_property
    def groups(self) -> np.ndarray | None:
        if not (name := self.table.schema.roles.group):
            return None
        groups = codes(self.table.rows[name])
        if (groups >= 0).all():
            return groups
        alone = groups.max() + 1 + np.arange(len(groups))  # a row of no known entity is its own
        return np.where(groups < 0, alone, groups)

    def deal(self, among: np.ndarray, cuts: tuple[float, ...]) -> np.ndarray:
        """Each row's share, from 0. The cuts divide the rows `among`.

        Any other row follows its time or its entity, or else gets 0.
        """
        if self.time is not None:
            return _in_order(self.time, among, cuts)
        if self.groups is not None:
            places = np.random.default_rng(0).permutation(self.groups.max() + 1)
            return _in_order(places.astype(self.groups.dtype)[self.groups], among, cuts)
        schema, share = self.table.schema, np.zeros(len(self), dtype=np.int8)
        for start in range(0, len(self), ROWS_PER_DEAL):
            rows = slice(start, start + ROWS_PER_DEAL)
            target = pc.filter(self.table.rows[schema.target][rows], among[rows])
            if len(target):
                share[rows][among[rows]] = stratified(_strata(target, schema.task), cuts)
        return share


def _strata(target: pa.ChunkedArray, task: str) -> np.ndarray:
    if task != "regression":
        return codes(target)
    values = target.to_numpy()
    n_bins = max(1, min(10, len(values) // ROWS_PER_STRATUM))
    return np.searchsorted(np.quantile(values, np.arange(1, n_bins) / n_bins), values)


def _in_order(key: np.ndarray, among: np.ndarray, cuts: tuple[float, ...]) -> np.ndarray:
    """Cut between distinct values, as near the cuts as ties allow."""
    ordered = key[among]
    ordered.sort()
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(ordered) > 0))  # of each value
    if len(ends) <= len(cuts):
        raise DataError(
            f"The --time or --group column has {len(ends)} distinct values, and {len(cuts) + 1} "
            "parts need as many. Choose a finer column."
        )
    share, lowest = np.zeros(len(key), dtype=np.int8), 0
    for index, cut in enumerate(cuts):
        highest = len(ends) - 1 - len(cuts) + index
        near = np.searchsorted(ends, cut * len(ordered) - 1) + np.arange(-2, 2)
        near = near.clip(lowest, highest)
        last = near[np.abs((ends[near] + 1) / len(ordered) - cut).argmin()]
        share += key > ordered[ends[last]]
        lowest = last + 1
    return share
