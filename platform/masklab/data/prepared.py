"""Datasets in the store: raw Parquet shards, fixed splits and a fingerprint."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.config import Document, slug
from masklab.data.schema import ROW_ID, Origin, Schema, TypedTable, labelled
from masklab.data.splits import Split
from masklab.errors import StoreError
from masklab.storage import Location

PREPARATION_VERSION = 1  # part of the fingerprint; raise it when the shards would differ
CELLS_PER_SHARD = 8_000_000
DEFAULT_SPLIT = "default"

OnRows = Callable[[int, int], None]  # rows written so far, rows in all


class SplitInfo(Document):
    recipe: str
    rows: dict[str, int]  # by part


class DatasetInfo(Document):
    name: str
    fingerprint: str
    origin: Origin
    table: Schema
    splits: dict[str, SplitInfo]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PreparedDataset:
    """One split of a stored dataset."""

    store: Location
    info: DatasetInfo
    split: str = DEFAULT_SPLIT

    @property
    def schema(self) -> Schema:
        return self.info.table

    @property
    def rows(self) -> dict[str, int]:
        return self.info.splits[self.split].rows

    @property
    def label(self) -> str:
        return labelled(self.info.name, self.info.origin)

    @property
    def n_cells(self) -> int:
        """The size of the training part."""
        return self.rows["train"] * len(self.schema.features)

    @property
    def folder(self) -> Location:
        return self.store / "tables" / self.info.fingerprint / self.split

    def shards(self, part: str) -> Iterator[pa.Table]:
        """The rows of "train", "val", "unlabelled", "test" (no target) or "sealed" (its target)."""
        files = (self.folder / part).files(".parquet")
        if not files and self.rows["test" if part == "sealed" else part]:
            raise StoreError(f"{self.folder / part} is empty. Prepare {self.info.name} again.")
        for file in files:
            yield file.read_table()


def find_dataset(store: Location, name: str) -> PreparedDataset | None:
    file = store / "datasets" / f"{name}.json"
    if name != slug(name) or not file.exists():
        return None
    return PreparedDataset(store, file.read_document(DatasetInfo))


def stored_datasets(store: Location) -> list[PreparedDataset]:
    """Those that can be read. Asking for another by name says what is wrong with it."""
    infos, _ = (store / "datasets").read_documents(DatasetInfo)
    return [PreparedDataset(store, info) for info in infos]


@dataclass(frozen=True)
class Draft:
    """A table that has been read and checked, but not yet stored."""

    name: str
    table: TypedTable
    split: Split


def write_dataset(store: Location, draft: Draft, on_rows: OnRows | None = None) -> PreparedDataset:
    """Shard a table under a name. Whatever had that name stays in the store, unnamed."""
    name, table, split = draft.name, draft.table, draft.split
    schema, notes = table.schema, table.notes + split.notes
    if schema.task != "regression":
        seen = table.rows[schema.target].take(split.parts["train"]).unique().to_pylist()
        schema = schema.model_copy(update={"classes": _in_order(seen)})
        labels = table.rows[schema.target].drop_null().unique().to_pylist()
        if unseen := sorted(set(labels) - set(seen)):
            notes += (
                f"No training row has the class {', '.join(map(repr, unseen[:5]))}, "
                "so every method gets those rows wrong.",
            )
    sizes = {
        part: len(split.parts.get(part, ())) for part in ("train", "val", "test", "unlabelled")
    }
    info = DatasetInfo(
        name=name,
        fingerprint=_fingerprint(table, schema, split),
        origin=table.origin,
        table=schema,
        splits={DEFAULT_SPLIT: SplitInfo(recipe=split.recipe, rows=sizes)},
        notes=notes,
    )
    dataset = PreparedDataset(store, info)
    rows = table.rows.append_column(ROW_ID, pa.array(np.arange(len(table.rows))))
    rows_per_shard = max(1, CELLS_PER_SHARD // rows.num_columns)
    n_written = 0
    for part, positions in split.parts.items():
        if part in ("train", "unlabelled"):  # so that any run of rows is a fair sample
            positions = np.random.default_rng(0).permutation(positions)
        for index, start in enumerate(range(0, len(positions), rows_per_shard)):
            shard = rows.take(positions[start : start + rows_per_shard])
            file = f"{index:05}.parquet"
            if part == "test":
                (dataset.folder / "sealed" / file).write_table(
                    shard.select([ROW_ID, schema.target])
                )
                shard = shard.drop_columns(schema.target)
            (dataset.folder / part / file).write_table(shard)
            n_written += len(shard)
            if on_rows:
                on_rows(n_written, sum(sizes.values()))
    (store / "tables" / info.fingerprint / "dataset.json").write_document(info)
    (store / "datasets" / f"{name}.json").write_document(info)  # last: this is the commit
    return dataset


def _in_order(labels: list[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(labels, key=lambda label: (float(label), label)))
    except ValueError:
        return tuple(sorted(labels))


def _fingerprint(table: TypedTable, schema: Schema, split: Split) -> str:
    """A hash of the values, not of a file: CSV and Parquet copies of a table agree."""
    header = f"{PREPARATION_VERSION} {table.origin} {schema.model_dump_json(exclude_defaults=True)}"
    state = hashlib.sha256(header.encode())
    for column in table.rows.columns:
        state.update(column.is_valid().to_numpy().tobytes())
        values = column.drop_null()
        if pa.types.is_floating(values.type):
            state.update(values.to_numpy().astype("<f8").tobytes())
        else:
            encoded = pc.dictionary_encode(values.combine_chunks())
            state.update("\0".join(encoded.dictionary.to_pylist()).encode())
            state.update(encoded.indices.to_numpy().astype("<i8").tobytes())
    for part, positions in sorted(split.parts.items()):
        state.update(part.encode() + positions.astype("<i8").tobytes())
    return state.hexdigest()[:16]
