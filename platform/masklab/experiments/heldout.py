"""The validation or test rows as evidence: their labels, and what they are resampled by."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from masklab.config import Document, digest
from masklab.data.hashing import hash_cells
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import target_values
from masklab.data.schema import ROW_ID
from masklab.errors import StoreError
from masklab.runs.spec import RunRecord, artifacts
from masklab.stats.bootstrap import Blocks, Resampled, resample, schemes
from masklab.stats.scores import score
from masklab.storage import Location

EVIDENCE_VERSION = 1  # raise it when the same predictions would give other figures
THIRDS = ("low", "medium", "high")

Part = Literal["val", "test"]


@dataclass(frozen=True)
class HeldOut:
    """Every array is in the order of the rows' ids."""

    dataset: PreparedDataset
    part: Part

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.concat_tables(self.dataset.shards(self.part, [name]))[name].take(self.order)

    @cached_property
    def _stored_ids(self) -> np.ndarray:
        return pa.concat_tables(self.dataset.shards(self.part, [ROW_ID]))[ROW_ID].to_numpy()

    @cached_property
    def order(self) -> np.ndarray:
        """Brings rows from the order of the shards into this one."""
        return np.argsort(self._stored_ids)

    @cached_property
    def row_id(self) -> np.ndarray:
        return self._stored_ids[self.order]

    @cached_property
    def y(self) -> np.ndarray:
        schema, part = self.dataset.schema, "sealed" if self.part == "test" else self.part
        labels = pa.concat_tables(self.dataset.shards(part, [ROW_ID, schema.target]))
        return target_values(schema, labels)[np.argsort(labels[ROW_ID].to_numpy())]

    @cached_property
    def weight(self) -> np.ndarray:
        name = self.dataset.schema.roles.weight
        return self.column(name).to_numpy() if name else np.ones(len(self.row_id))

    @cached_property
    def time(self) -> np.ndarray | None:
        name = self.dataset.schema.roles.time
        return self.column(name).to_numpy().astype(np.float64) if name else None

    @cached_property
    def gap_share(self) -> np.ndarray:
        """Of each row's features."""
        features = self.dataset.schema.features
        counts = [
            sum(column.is_null().to_numpy().astype(np.int32) for column in shard.columns)
            for shard in self.dataset.shards(self.part, features)
        ]
        return np.concatenate(counts)[self.order] / len(features)

    @cached_property
    def third(self) -> np.ndarray:
        """Each row's place in `THIRDS` by its gaps. They are equal in size, so lots part ties."""
        lots = np.random.default_rng(0).random(len(self.row_id))
        return np.lexsort([lots, self.gap_share]).argsort() * len(THIRDS) // len(lots)

    @cached_property
    def ways(self) -> list[Blocks]:
        group = None
        if name := self.dataset.schema.roles.group:
            cells = self.column(name)  # a row without an entity is one of its own
            group = np.where(cells.is_null(), self.row_id.astype(np.uint64), hash_cells(cells))
        fold = list(self.dataset.info.splits).index(self.dataset.split)
        return schemes(len(self.row_id), group, self.time, fold)

    def predictions_file(self, record: RunRecord) -> Location:
        store = self.dataset.store
        if self.part == "test":
            return store / "scores" / f"{record.key}.parquet"
        return artifacts(store, record.spec, record.attempt) / "validation.parquet"

    def predictions(self, record: RunRecord) -> np.ndarray:
        table = (file := self.predictions_file(record)).read_table()
        order = np.argsort(row_id := table[ROW_ID].to_numpy())
        if not np.array_equal(row_id[order], self.row_id):
            raise StoreError(f"{file} is of other rows. Restore it, or sweep again with --fresh.")
        values = np.stack([column.to_numpy() for column in table.columns[1:]], axis=1)[order]
        return values if self.dataset.schema.classes else values[:, 0]

    def score(self, metric: str, values: np.ndarray, among: np.ndarray | None = None) -> float:
        rows = slice(None) if among is None else among
        return score(metric, self.y[rows], values[rows], self.weight[rows])

    def resample(
        self, metric: str, values: np.ndarray, among: np.ndarray | None = None
    ) -> Resampled:
        weight = self.weight if among is None else self.weight * among
        return resample(metric, self.y, values, weight, self.ways)


class _Kept(Document):
    figures: str  # as JSON of their own, since they may hold NaN


def kept_file(dataset: PreparedDataset, key: Any) -> Location:
    name = digest([EVIDENCE_VERSION, key])
    return dataset.store / "cache" / dataset.info.fingerprint / "evidence" / f"{name}.json"


def recall(file: Location) -> Any:
    """None unless `keep` has written it."""
    found = file.read_if_whole(_Kept) if file.exists() else None
    return found and json.loads(found.figures)


def keep(file: Location, figures: Any) -> None:
    with suppress(StoreError):  # a store that cannot be written can still be read
        file.with_patience(0).write_document(_Kept(figures=json.dumps(figures)), durable=False)


def worked_out_once(file: Location, work: Callable[[], Any]) -> Any:
    if (figures := recall(file)) is None:
        keep(file, figures := work())
    return figures
