"""What the readers of MET's datasets share: their rows, their splits and the mark "partial"."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from masklab.data.schema import Schema, TypedTable
from masklab.data.sources.copies import Copy
from masklab.data.splits import Split
from masklab.errors import first_line

Reading = tuple[TypedTable, Sequence[Split]]  # several splits are folds


def read_numbers(copy: Copy, text: bytes, *, n_fields: int, has_gaps: bool = False) -> np.ndarray:
    """Rows of numbers between commas or spaces. A gap is written "?", and becomes NaN."""
    text = text.removeprefix(b"\xef\xbb\xbf").strip()
    if not text:
        raise copy.broken("it has no rows")
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = np.loadtxt(
                io.BytesIO(text.replace(b"?", b"nan") if has_gaps else text),
                delimiter="," if b"," in text[:1000] else None,
                dtype=np.float32,
                comments=None,
                ndmin=2,
            )
    except ValueError as error:
        fault = first_line(error).partition(";")[0].rstrip(".")
        raise copy.broken(f"its rows are not {n_fields} numbers each ({fault})") from error
    if rows.shape[1] != n_fields:
        raise copy.broken(f"its rows have {rows.shape[1]:,} fields, not {n_fields}")
    if np.isinf(rows).any() or (not has_gaps and np.isnan(rows).any()):
        raise copy.broken("it holds a value that is not a finite number")
    return rows


def check_labels(copy: Copy, labels: np.ndarray, known: range) -> np.ndarray:
    if len(odd := labels[~np.isin(labels, known)]):
        raise copy.broken(f"it has the class {odd[0]:g}, outside {known[0]} to {known[-1]}")
    return labels.astype(np.int64)


def make_table(
    numeric: dict[str, np.ndarray],
    target: str,
    labels: np.ndarray,
    *,
    is_binary: bool = False,
    categorical: dict[str, np.ndarray] | None = None,
) -> TypedTable:
    """Values stay raw: each method scales them, on training rows alone."""
    words = {**(categorical or {}), target: labels}
    columns = {
        **{k: pa.array(v.astype(np.float32), from_pandas=True) for k, v in numeric.items()},
        **{name: pa.array(values).cast(pa.large_string()) for name, values in words.items()},
    }
    schema = Schema(
        numeric=tuple(numeric),
        categorical=tuple(categorical or ()),
        target=target,
        task="binary" if is_binary else "multiclass",
    )
    return TypedTable(rows=pa.table(columns), schema=schema)


def permuted(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns in one fixed, shuffled order."""
    names = list(columns)
    order = np.random.default_rng(0).permutation(len(names))
    return {names[index]: columns[names[index]] for index in order}


def hold_out(rows: np.ndarray, labels: np.ndarray, n_held: int) -> tuple[np.ndarray, np.ndarray]:
    """`rows` in two: the rest, and exactly `n_held` with the same class shares."""
    shuffled = np.random.default_rng(0).permutation(rows)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = by_class[(2 * np.arange(n_held) + 1) * len(rows) // max(1, 2 * n_held)]
    return np.setdiff1d(rows, held), np.sort(held)


def with_test_rows(labels: np.ndarray, test: np.ndarray, recipe: str) -> Split:
    """MET's usual split: a tenth of the other rows validates."""
    others = np.setdiff1d(np.arange(len(labels)), test)
    train, val = hold_out(others, labels, len(others) // 10)
    parts = {"train": train, "val": val, "test": test}
    return Split(parts=parts, recipe=f"{recipe}, stratified validation")


def drawn_split(labels: np.ndarray) -> Split:
    """For a copy that lacks too much for its publisher's split."""
    others, test = hold_out(np.arange(len(labels)), labels, len(labels) // 5)
    train, val = hold_out(others, labels, len(others) // 5)
    return Split(parts={"train": train, "val": val, "test": test}, recipe="stratified")


def as_partial(table: TypedTable, lack: str) -> TypedTable:
    note = f"Partial: {lack}. Do not compare with published scores."
    return replace(table, origin="partial", notes=(*table.notes, note))


def judged(table: TypedTable, n_rows: int) -> TypedTable:
    """The table, marked partial unless it has its publisher's number of rows."""
    if len(table.rows) == n_rows:
        return table
    return as_partial(table, f"this copy has {len(table.rows):,} rows, and a whole one {n_rows:,}")
