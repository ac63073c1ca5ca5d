"""The training and validation rows that warnings are judged on, a column at a time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from masklab.data.prepared import PreparedDataset
from masklab.data.schema import Schema
from masklab.errors import listed

SAMPLE_CELLS = 5_000_000  # of each part
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 1500, 40_000


@dataclass(frozen=True)
class Sampled:
    """One column, as floats. Text is numbered from 0, alike in both parts. A gap is NaN."""

    train: np.ndarray
    val: np.ndarray
    levels: pa.Array | None = None  # of text


@dataclass(frozen=True)
class Samples:
    schema: Schema
    train: pa.Table
    val: pa.Table

    @classmethod
    def of(cls, dataset: PreparedDataset) -> "Samples":
        n_rows = SAMPLE_CELLS // len(dataset.schema.features)
        n_rows = min(max(n_rows, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
        return cls(dataset.schema, dataset.sample("train", n_rows), dataset.sample("val", n_rows))

    def column(self, name: str) -> Sampled:
        chunks, levels = [*self.train[name].chunks, *self.val[name].chunks], None
        kind = self.train[name].type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            numbers = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
            values = np.concatenate(numbers, dtype=np.float64)
        else:
            text = pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in chunks])
            encoded = text.dictionary_encode()
            values = encoded.indices.to_numpy(zero_copy_only=False).astype(np.float64)
            levels = encoded.dictionary
        return Sampled(values[: len(self.train)], values[len(self.train) :], levels)


def filled(values: np.ndarray) -> np.ndarray:
    return values.compress(~np.isnan(values))


def strongest(found: list[tuple[float, str]]) -> str:
    """The words of the findings with the highest figures."""
    return listed([words for _, words in sorted(found, key=lambda finding: -finding[0])], 5)
