"""MET's synthetic task (its equation 8): a chain of columns, labelled by the noise in it."""

import numpy as np
import pyarrow as pa

from masklab.data.schema import Schema, TypedTable
from masklab.data.splits import Split

N_COLUMNS = 10
CHI_SQUARE_9_MEDIAN = 8.3428
N_TRAIN, N_VAL, N_TEST = 9000, 1000, 5000


def make_toy() -> tuple[TypedTable, Split]:
    n_rows = N_TRAIN + N_VAL + N_TEST
    noise = np.random.default_rng(0).standard_normal((N_COLUMNS, n_rows))
    columns = {"x0": noise[0]}
    for j in range(1, N_COLUMNS):
        columns[f"x{j}"] = (columns[f"x{j - 1}"] + noise[j]) / np.sqrt(2)
    y = np.where((noise[1:] ** 2).sum(axis=0) >= CHI_SQUARE_9_MEDIAN, "1", "0")
    table = TypedTable(
        rows=pa.table({**columns, "y": y}),
        schema=Schema(numeric=tuple(columns), categorical=(), target="y", task="binary"),
        origin="synthetic",
    )
    train, val, test = np.split(np.arange(n_rows), [N_TRAIN, N_TRAIN + N_VAL])
    return table, Split(parts={"train": train, "val": val, "test": test}, recipe="random")
