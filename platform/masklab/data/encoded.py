"""The preprocessed copy that training reads: made once, shared by all trials, safe to delete."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from masklab.config import digest
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.text import load_text_model, with_text
from masklab.storage import Location

ENCODING_VERSION = 1  # raise it when the same settings would give other arrays
PARTS = ("train", "val")
POOLED = "pooled"  # a further part, if rows lack a target: those and the training rows, without y

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Encoded:
    folder: Location

    def files(self, part: str) -> list[Location]:
        return (self.folder / part).files(".parquet")

    def read(self, part: str) -> Arrays:
        return join(from_arrow(file.read_table()) for file in self.files(part))


def encode(dataset: PreparedDataset, encoding: Encoding) -> Encoded:
    """Fit preprocessing and write the arrays, unless that was done before."""
    text_revision = load_text_model(encoding.text_model)[1] if encoding.text_model else None
    pooled = [POOLED] if dataset.rows["unlabelled"] else []
    # It is in the key, so that a folder that was committed without that part is not taken.
    key = digest([ENCODING_VERSION, dataset.split, encoding.model_dump(), text_revision, *pooled])
    folder = dataset.store / "cache" / dataset.info.fingerprint / key
    if not (folder / "preprocessing.json").exists():
        preprocessor = Preprocessor.fit(dataset.schema, lambda: dataset.shards("train"), encoding)
        if encoding.text_model:
            preprocessor = with_text(preprocessor, encoding.text_model)
        for part in (*PARTS, *pooled):
            shards = _pooled_shards(dataset) if part == POOLED else dataset.shards(part)
            for index, shard in enumerate(shards):
                table = to_arrow(preprocessor.transform(shard))
                (folder / part / f"{index:05}.parquet").write_table(table)
        preprocessor.save(folder)  # last: this is the commit
    return Encoded(folder)


def _pooled_shards(dataset: PreparedDataset) -> Iterator[pa.Table]:
    """Both parts are shuffled already, so each shard takes the next share of each, and mixes."""
    parts, random = ("train", "unlabelled"), np.random.default_rng(0)
    n_shards = sum(len((dataset.folder / part).files(".parquet")) for part in parts)
    n_shards = max(1, n_shards - 1)  # each part's last may be nearly empty
    for shares in zip(*(_shares(dataset, part, n_shards) for part in parts), strict=True):
        shard = pa.concat_tables(shares).drop_columns(dataset.schema.target)
        yield shard.take(random.permutation(len(shard)))


def _shares(dataset: PreparedDataset, part: str, n_shares: int) -> Iterator[pa.Table]:
    shards = dataset.shards(part)
    held, (size, n_longer) = next(shards), divmod(dataset.rows[part], n_shares)
    for index in range(n_shares):
        n_rows = size + (index < n_longer)
        while len(held) < n_rows:
            held = pa.concat_tables([held, next(shards)])
        yield held.slice(0, n_rows)
        held = held.slice(n_rows)


def to_arrow(arrays: Arrays) -> pa.Table:
    """A matrix becomes one list column, which Ray Data moves far faster than many columns."""
    return pa.table(
        {
            key: pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
            if array.ndim == 2
            else array
            for key, array in arrays.items()
            if array.shape[1:] != (0,)  # Arrow has no lists of length 0
        }
    )


def from_arrow(table: pa.Table) -> Arrays:
    arrays = {
        "num": np.empty((len(table), 0), np.float32),
        "cat": np.empty((len(table), 0), np.int32),
    }
    for key in table.column_names:
        column = table[key].combine_chunks()
        if pa.types.is_fixed_size_list(column.type):
            arrays[key] = column.flatten().to_numpy().reshape(-1, column.type.list_size)
        else:
            arrays[key] = column.to_numpy()
    return arrays


def join(pieces: Iterable[Arrays]) -> Arrays:
    pieces = list(pieces)
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
