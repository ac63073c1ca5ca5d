"""The built-in example: UCI Adult, all 48,842 rows. Its credit is in adult.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from masklab.data.inference import infer
from masklab.data.schema import TableOptions, TypedTable
from masklab.data.sources.published import with_test_rows
from masklab.data.splits import TRAIN, VAL, Split, codes, stratified

N_TRAINING_FILE_ROWS = 32_561  # adult.data; the rows after them are adult.test


def read_adult() -> tuple[TypedTable, Split]:
    raw = pq.ParquetFile(Path(__file__).with_name("adult.parquet")).read()
    table = infer(raw, TableOptions(target="income"))
    side = stratified(codes(table.rows["income"][:N_TRAINING_FILE_ROWS]), cuts=(0.8,))
    parts = {
        "train": np.flatnonzero(side == TRAIN),
        "val": np.flatnonzero(side == VAL),
        "test": np.arange(N_TRAINING_FILE_ROWS, len(raw)),
    }
    return table, Split(parts=parts, recipe="UCI's test file, stratified validation")


def read_income() -> tuple[TypedTable, Split]:
    """MET's form of Adult: the rows without a gap."""
    table = read_adult()[0]
    n_training_rows = len(table.rows[:N_TRAINING_FILE_ROWS].drop_null())
    rows = table.rows.drop_null()
    test = np.arange(n_training_rows, len(rows))
    return replace(table, rows=rows), with_test_rows(codes(rows["income"]), test, "UCI's test file")
