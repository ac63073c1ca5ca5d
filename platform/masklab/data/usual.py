"""What a model's training rows were like, column by column. It holds no row of them."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.config import Document
from masklab.data.drift import (
    FALSE_ALARMS,
    MIN_DISTANCE,
    MIN_GAP_SHIFT,
    N_COMMON_LEVELS,
    share_shift,
)
from masklab.data.samples import strongest
from masklab.data.schema import ROW_ID, Schema

N_TYPICAL = 16
N_EDGES = 19


class UsualColumn(Document):
    edges: list[float] = []  # of a numeric column's bins
    levels: list[str] = []  # a categorical one's commonest. All others share a last bin
    counts: list[int] = []  # of gaps, and then of each bin
    typical: list[float | str | None] = []  # evenly spread over its cells, gaps included

    def count(self, cells: pa.ChunkedArray) -> np.ndarray:
        seen = cells.drop_null()
        if pa.types.is_floating(cells.type):
            bins = np.searchsorted(self.edges, seen.to_numpy())
        else:
            found = pc.index_in(seen, value_set=pa.array(self.levels, seen.type))
            bins = found.fill_null(len(self.levels)).to_numpy()
        n_bins = len(self.edges) + len(self.levels) + 1
        return np.append(cells.null_count, np.bincount(bins, minlength=n_bins))


def _usual(cells: pa.ChunkedArray) -> UsualColumn:
    ordered = cells.take(pc.sort_indices(cells))  # with the gaps last
    typical = ordered.take(((np.arange(N_TYPICAL) + 0.5) * len(cells) / N_TYPICAL).astype(int))
    column, seen = UsualColumn(typical=typical.to_pylist()), ordered.drop_null()
    if len(seen) and pa.types.is_floating(cells.type):
        places = np.arange(1, N_EDGES + 1) * len(seen) // (N_EDGES + 1)
        column = column.model_copy(update={"edges": seen.take(places).unique().to_pylist()})
    elif len(seen):
        words, counts = pc.value_counts(seen).flatten()
        common = np.argsort(-counts.to_numpy(), kind="stable")[:N_COMMON_LEVELS]
        column = column.model_copy(update={"levels": words.take(common).to_pylist()})
    return column.model_copy(update={"counts": column.count(cells).tolist()})


class Usual(Document):
    columns: dict[str, UsualColumn]

    @classmethod
    def of(cls, schema: Schema, train: pa.Table) -> "Usual":
        return cls(
            columns={name: _usual(as_typed(schema, name, train[name])) for name in schema.features}
        )

    def count(self, rows: pa.Table) -> "Counts":
        return Counts({name: column.count(rows[name]) for name, column in self.columns.items()})

    def typical_rows(self, schema: Schema) -> pa.Table:
        """Made up: each column's typical cells, in an order of its own."""
        random = np.random.default_rng(0)
        columns = {
            name: as_typed(schema, name, pa.array(own.typical)).take(random.permutation(N_TYPICAL))
            for name, own in self.columns.items()
        }
        return pa.table(columns | {ROW_ID: np.arange(N_TYPICAL)})

    def drift_warnings(self, counts: "Counts", gaps_only: Collection[str] = ()) -> list[str]:
        """Of differences that are both large and beyond chance, by the rules of `describe`."""
        evidence = math.log(4 * len(self.columns) / FALSE_ALARMS)
        in_values, in_gaps = [], []
        for name, new in counts.by_column.items():
            old = np.array(self.columns[name].counts)
            shares = (old[0] / old.sum(), new[0] / max(1, new.sum()))
            if new.any() and share_shift(shares, (old.sum(), new.sum()), evidence) >= MIN_GAP_SHIFT:
                shift = abs(shares[1] - shares[0])
                in_gaps.append((shift, f"{name!r} ({shares[0]:.1%} to {shares[1]:.1%})"))
            is_ordered = bool(self.columns[name].edges)
            if name not in gaps_only and (
                distance := _distance(old[1:], new[1:], is_ordered, evidence)
            ):
                in_values.append((distance, f"{name!r} ({distance:.2f})"))
        found = (
            ("Gap rates have drifted from the training rows", in_gaps),
            ("Values have drifted from the training rows, on a scale of 0 to 1", in_values),
        )
        return [f"{finding}: {strongest(columns)}." for finding, columns in found if columns]


def as_typed(schema: Schema, name: str, cells: pa.Array) -> pa.Array:
    return cells.cast(pa.float64() if name in schema.numeric else pa.large_string())


def _distance(old: np.ndarray, new: np.ndarray, is_ordered: bool, evidence: float) -> float:
    if not (old.any() and new.any()):
        return 0.0
    moved = old / old.sum() - new / new.sum()
    distance = float(np.abs(moved.cumsum()).max() if is_ordered else np.abs(moved).sum() / 2)
    evidence += 0 if is_ordered else len(moved) * math.log(2)
    by_chance = math.sqrt(evidence * (1 / old.sum() + 1 / new.sum()) / 2)
    return distance if distance >= max(MIN_DISTANCE, by_chance) else 0.0


@dataclass(frozen=True)
class Counts:
    by_column: dict[str, np.ndarray]

    def __add__(self, other: "Counts") -> "Counts":
        own = self.by_column
        return Counts(own | {name: own.get(name, 0) + x for name, x in other.by_column.items()})
