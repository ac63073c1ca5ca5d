"""Data frames and arrays as raw Arrow tables, like those that the file readers give."""

import numbers
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from masklab.data.cells import GAPS, is_moment, is_number, is_text
from masklab.data.column_types import has_clock
from masklab.data.dates import days
from masklab.data.schema import ParseRecipe, Schema
from masklab.data.sources.records import column_of
from masklab.errors import DataError


def has_names(rows: Any) -> bool:
    """Whether it is a frame of pandas, Polars or the like, and no bare array."""
    return isinstance(rows, pd.DataFrame) or (
        hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns")
    )


def to_table(rows: Any, decimal: str = ".") -> pa.Table:
    """An array's columns are named x0, x1 and so on. Numbers among text get the `decimal` mark."""
    if isinstance(rows, pd.Series) or (
        isinstance(rows, dict) and not any(map(pd.api.types.is_list_like, rows.values()))
    ):
        rows = [dict(rows)]
    if isinstance(rows, dict) or (isinstance(rows, list) and rows and isinstance(rows[0], dict)):
        rows = pd.DataFrame(rows)
    if not has_names(rows):
        cells = np.asarray(rows, dtype=None if isinstance(rows, np.ndarray) else object)
        if cells.ndim != 2:
            raise DataError(
                f"The rows are a {type(rows).__name__}, and no table. Give a data frame."
            )
        rows = pd.DataFrame(cells).add_prefix("x")
    if isinstance(rows, pd.DataFrame):
        names, columns = (
            list(rows.columns),
            [_of_series(column, decimal) for _, column in rows.items()],
        )
    else:
        names, columns = (table := pa.table(rows)).column_names, list(map(_plain, table.columns))
    names = [str(name).strip() for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Two columns are named {repeated[0]!r}. Rename one of them.")
    return pa.table(columns, names)


def _of_series(column: pd.Series, decimal: str) -> pa.Array:
    kind = column.cat.categories.dtype if column.dtype == "category" else column.dtype
    if isinstance(kind, pd.PeriodDtype):
        column = column.astype(kind).dt.to_timestamp()
    elif isinstance(kind, pd.IntervalDtype):
        column = column.astype(object).map(str, na_action="ignore")
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # cells of several types
        return column_of([_cell(cell) for cell in column], decimal)


def _cell(cell: Any) -> Any:
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, numbers.Real) and cell != cell:
        return None
    return cell.item() if isinstance(cell, np.generic) else cell


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars gives views of text, for which Arrow has few kernels."""
    kind = column.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        chunks = [
            pa.DictionaryArray.from_arrays(
                c.indices.cast(pa.int32()), c.dictionary.cast(pa.large_string())
            )
            for c in column.chunks
        ]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.large_string()))
    return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column


def schema_of(raw: pa.Table, task: Schema) -> Schema:
    """`task` with the features of a frame, whose types say what they are: text is a category."""
    dates = tuple(name for name in raw.column_names if is_moment(raw[name]))
    numeric = [
        name
        for name, column in zip(raw.column_names, raw.columns, strict=True)
        if is_number(column) or is_moment(column) or pa.types.is_duration(column.type)
    ]
    calendar = {
        feature: (name, unit)
        for name in dates
        for unit in ("month", "weekday", "hour")[: 2 + has_clock(days(raw[name]))]
        if (feature := f"{name}.{unit}") not in raw.column_names
    }
    # A frame has real gaps, so text such as NA is meant as it stands.
    words = (
        column.unique().to_pylist()
        for column in raw.columns
        if is_text(column) or pa.types.is_dictionary(column.type)
    )
    levels = tuple(sorted({word for own in words for word in own if word and word in GAPS}))
    changes = {
        "numeric": (*numeric, *calendar),
        "categorical": tuple(name for name in raw.column_names if name not in set(numeric)),
        "parsing": ParseRecipe(dates=dates, calendar=calendar, not_missing=levels),
    }
    return task.model_copy(update=changes)
