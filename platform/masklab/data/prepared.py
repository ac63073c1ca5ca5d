"""Datasets in the store: raw Parquet shards, fixed splits and a fingerprint.

NumPy and Arrow are imported where rows are handled, so that listing datasets needs neither.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from masklab.config import Document, slug
from masklab.data.schema import DEFAULT_SPLIT, ROW_ID, Origin, Schema, TypedTable, labelled
from masklab.errors import StoreError
from masklab.storage import Location

if TYPE_CHECKING:
    import pyarrow as pa

    from masklab.data.splits import Split

PREPARATION_VERSION = 1  # part of the fingerprint; raise it when the shards would differ
CELLS_PER_SHARD = 8_000_000
SAMPLE_ROWS = 200_000
PARTS = ("train", "val", "test", "unlabelled")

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
    time_is_date: bool | None = None  # if so, it holds days since 1970; None in an earlier store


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
        return labelled(self.title, self.info.origin)

    @property
    def title(self) -> str:
        """Its name, with the split if that is one of its publisher's other ones."""
        is_plain = self.split == DEFAULT_SPLIT or len(self.info.splits) > 1
        return self.info.name if is_plain else f"{self.info.name}/{self.split}"

    @property
    def folds(self) -> list[PreparedDataset]:
        """All that one result is made of: each fold, or else this split alone."""
        return [replace(self, split=split) for split in self.info.splits]

    @property
    def n_cells(self) -> int:
        """The size of the training part."""
        return self.rows["train"] * len(self.schema.features)

    @property
    def folder(self) -> Location:
        return self.store / "tables" / self.info.fingerprint / self.split

    @property
    def is_shuffled(self) -> bool:
        """Whether training rows are shuffled across shards. In a large table's, only within."""
        return not (self.folder / "sample").exists()

    def files(self, part: str) -> list[Location]:
        files = (self.folder / part).files(".parquet")
        if not files and self.rows["test" if part == "sealed" else part]:
            raise StoreError(f"{self.folder / part} is empty. Prepare {self.info.name} again.")
        return files

    def shards(self, part: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows of "train", "val", "unlabelled", "test" (no target) or "sealed" (its target)."""
        for file in self.files(part):
            yield _with_large_text(file.read_table(columns))

    def sample(self, part: str, n_rows: int = SAMPLE_ROWS) -> pa.Table:
        """Up to `n_rows` of "train" or "val", spread fairly over the part and always the same."""
        import numpy as np
        import pyarrow as pa

        if not self.is_shuffled:
            return (self.folder / "sample" / f"{part}.parquet").read_table()[:n_rows]
        if part == "train":
            return first_rows(self.shards(part), n_rows)
        share, random = n_rows / self.rows[part], np.random.default_rng(0)
        return pa.concat_tables(
            shard.filter(random.random(len(shard)) < share) for shard in self.shards(part)
        )[:n_rows]


def _with_large_text(rows: pa.Table) -> pa.Table:
    """So that all shards of a table have the same types."""
    import pyarrow as pa

    if pa.string() not in (kinds := rows.schema.types):
        return rows
    kinds = [pa.large_string() if kind == pa.string() else kind for kind in kinds]
    return rows.cast(pa.schema(zip(rows.column_names, kinds, strict=True)))


def first_rows(shards: Iterable[pa.Table], n_rows: int) -> pa.Table:
    import pyarrow as pa

    taken: list[pa.Table] = []
    for shard in shards:
        taken.append(shard)
        if sum(map(len, taken)) >= n_rows:
            break
    return pa.concat_tables(taken)[:n_rows]


def _first_split(store: Location, info: DatasetInfo) -> PreparedDataset:
    return PreparedDataset(store, info, next(iter(info.splits)))


def find_dataset(store: Location, name: str, split: str | None = None) -> PreparedDataset | None:
    """Without `split`: the split that it was last prepared with, or its first fold."""
    if name != slug(name) or (split and split != slug(split)):
        return None
    files = [f"{name}.json", *([f"{name}/{split}.json"] if split else [])]
    for file in (store / "datasets" / file for file in files):
        if file.exists():
            dataset = _first_split(store, file.read_document(DatasetInfo))
            if split in (None, *dataset.info.splits):
                return replace(dataset, split=split or dataset.split)
    return None


def stored_splits(store: Location, name: str) -> list[PreparedDataset]:
    """Each of its publisher's splits that a dataset has been prepared with."""
    infos, _ = (store / "datasets" / name).read_documents(DatasetInfo)
    return [_first_split(store, info) for info in infos]


def stored_datasets(store: Location) -> list[PreparedDataset]:
    """Those that can be read. Asking for another by name says what is wrong with it."""
    infos, _ = (store / "datasets").read_documents(DatasetInfo)
    return [_first_split(store, info) for info in infos]


@dataclass(frozen=True)
class Draft:
    """A table that has been read and checked, but not yet stored."""

    name: str
    table: TypedTable
    split: Split
    other_folds: tuple[Split, ...] = ()
    takes_name: bool = True  # if not, only --split finds it

    @property
    def splits(self) -> tuple[Split, ...]:
        return (self.split, *self.other_folds)


def write_dataset(store: Location, draft: Draft, on_rows: OnRows | None = None) -> PreparedDataset:
    """Shard a table under a name. Whatever had that name stays in the store, unnamed."""
    import numpy as np
    import pyarrow as pa

    table = draft.table
    schema, notes = table.schema, table.notes + draft.split.notes
    if schema.task != "regression":
        target = table.rows[schema.target]
        trained = np.concatenate([split.parts["train"] for split in draft.splits])
        schema, unseen = with_classes(
            schema,
            target.take(trained).unique().to_pylist(),
            target.drop_null().unique().to_pylist(),
        )
        notes += unseen
    info = DatasetInfo(
        name=draft.name,
        fingerprint=_fingerprint(table, schema, draft.splits),
        origin=table.origin,
        table=schema,
        splits={
            split.name: SplitInfo(
                recipe=split.recipe, rows={part: len(split.parts.get(part, ())) for part in PARTS}
            )
            for split in draft.splits
        },
        notes=notes,
        time_is_date=table.time_is_date,
    )
    rows = table.rows.append_column(ROW_ID, pa.array(np.arange(len(table.rows))))
    rows_per_shard = max(1, CELLS_PER_SHARD // rows.num_columns)
    n_written, n_rows = 0, sum(sum(split.rows.values()) for split in info.splits.values())
    for split in draft.splits:
        folder = PreparedDataset(store, info, split.name).folder
        for part, positions in split.parts.items():
            if part in ("train", "unlabelled"):  # so that any run of rows is a fair sample
                positions = np.random.default_rng(0).permutation(positions)
            for index, start in enumerate(range(0, len(positions), rows_per_shard)):
                shard = rows.take(positions[start : start + rows_per_shard])
                write_shard(folder, part, index, shard, schema.target)
                n_written += len(shard)
                if on_rows:
                    on_rows(n_written, n_rows)
    return commit(store, info, takes_name=draft.takes_name)


def write_shard(folder: Location, part: str, index: int, shard: pa.Table, target: str) -> None:
    file = f"{index:05}.parquet"
    if part == "test":
        (folder / "sealed" / file).write_table(shard.select([ROW_ID, target]))
        shard = shard.drop_columns(target)
    (folder / part / file).write_table(shard)


def commit(store: Location, info: DatasetInfo, *, takes_name: bool = True) -> PreparedDataset:
    """Point a name to shards that are all in place."""
    (store / "tables" / info.fingerprint / "dataset.json").write_document(info)
    dataset = _first_split(store, info)
    with suppress(StoreError):  # a damaged file is mended by preparing again
        earlier = find_dataset(store, info.name)
        if earlier and earlier.split != dataset.split and len(earlier.folds + dataset.folds) == 2:
            _keep_for_split(earlier)
    if dataset.title != info.name or not takes_name:
        _keep_for_split(dataset)
    if takes_name:
        (store / "datasets" / f"{info.name}.json").write_document(info)
    return dataset


def _keep_for_split(dataset: PreparedDataset) -> None:
    file = dataset.store / "datasets" / dataset.info.name / f"{dataset.split}.json"
    file.write_document(dataset.info)


def with_classes(
    schema: Schema, trained: list[str], labels: list[str]
) -> tuple[Schema, tuple[str, ...]]:
    """The schema with the classes that training sees, and a note on any other."""
    schema = schema.model_copy(update={"classes": _in_order(trained)})
    if unseen := sorted(set(labels) - set(trained)):
        return schema, (
            f"No training row has the class {', '.join(map(repr, unseen[:5]))}, "
            "so every method gets those rows wrong.",
        )
    return schema, ()


def _in_order(labels: list[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(labels, key=lambda label: (float(label), label)))
    except ValueError:
        return tuple(sorted(labels))


def _fingerprint(table: TypedTable, schema: Schema, splits: Iterable[Split]) -> str:
    """A hash of the values, not of a file: CSV and Parquet copies of a table agree."""
    import pyarrow as pa
    import pyarrow.compute as pc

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
    for split in splits:
        for part, positions in sorted(split.parts.items()):
            state.update(part.encode() + positions.astype("<i8").tobytes())
    return state.hexdigest()[:16]
