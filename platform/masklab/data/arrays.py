"""Encoded rows as arrays, and as the Arrow table that stores and streams them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

Arrays = dict[str, np.ndarray]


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
