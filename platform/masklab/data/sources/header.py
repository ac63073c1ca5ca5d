"""What surrounds the rows in a file made for people: titles, an index, blank rows and totals."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.cells import is_text
from masklab.data.sources.pieces import Cells
from masklab.errors import DataError

_INDEX_NAMES = ("", "Unnamed: 0")
_TOTAL = r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt)\s*:?\s*$"


def find_header(rows: Sequence[Sequence[str]], width: int, target: str | None) -> int:
    """Among the first rows that are not blank: the first wide one, or one naming the target."""
    wanted = (target or "").strip().casefold()
    wide = [i for i, row in enumerate(rows) if sum(map(bool, row)) > max(1, width // 2)] or [0]
    naming = [i for i in wide[:10] if wanted and wanted in map(str.casefold, rows[i])]
    return (naming or wide)[0]


def title_notes(n_lines: int) -> list[str]:
    lines = "line above the header is" if n_lines == 1 else f"{n_lines} lines above the header are"
    return [f"The {lines} skipped."] if n_lines else []


def column_names(header: Sequence[str], source: str) -> list[str]:
    """Those of the columns that `tidy` keeps."""
    names = [name.strip() for name in header if not _is_unnamed(name.strip())]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{source} has two columns named {repeated[0]!r}. Rename one of them.")
    return names


def _is_unnamed(name: str) -> bool:
    return name in _INDEX_NAMES or name.startswith("__index_level_")


def tidy(rows: pa.Table, *, source: str, is_for_people: bool) -> Cells:
    """Name the columns plainly, and leave out those and the rows that are not data."""
    notes, names, columns = [], [], []
    for position, (name, column) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        if not _is_unnamed(name := name.strip()):
            names.append(name)
            columns.append(column)
        elif name in _INDEX_NAMES and not _is_blank(column).all():
            if position and not name:
                raise DataError(
                    f"Column {position + 1} of {source} has values but no name. Name it."
                )
            notes.append("The first column has no name, so it is skipped as a row index.")
    rows = pa.table(columns, names)
    if not (is_for_people and len(rows)):
        return rows, notes
    skipped = _rows_where(rows, lambda _, column: _is_blank(column))
    if len(repeats := _rows_where(rows, _repeats_name)):
        notes.append("Rows that repeat the header are skipped.")
    if len(skipped) or len(repeats):
        rows = rows.take(np.setdiff1d(np.arange(len(rows)), np.append(skipped, repeats)))
    return rows, notes


def without_totals(rows: pa.Table) -> Cells:
    """`rows` end a file. A level called Total would have other rows too."""
    for column in rows.columns if len(rows) > 1 else ():
        if _is_blank(column[-1:]).all():
            continue
        if is_text(column) and pc.match_substring_regex(column[-1:], _TOTAL)[0].as_py():
            label = column[-1].as_py()
            if pc.sum(pc.equal(column, label)).as_py() == 1:
                return rows[:-1], [f"The last row, {label.strip()!r}, is skipped as a totals row."]
        break
    return rows, []


def _rows_where(rows: pa.Table, test: Callable[[str, pa.ChunkedArray], np.ndarray]) -> np.ndarray:
    """The rows in which every cell passes. Most fail in their first column."""
    positions = np.arange(len(rows))
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        positions = positions[
            test(name, column.take(positions) if len(positions) < len(rows) else column)
        ]
        if not len(positions):
            break
    return positions


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    if not is_text(column):
        return np.asarray(column.is_null())
    return np.asarray(pc.equal(pc.utf8_trim(column, " \t\x1a\xa0"), "").fill_null(True))


def _repeats_name(name: str, column: pa.ChunkedArray) -> np.ndarray:
    if not is_text(column):
        return np.zeros(len(column), dtype=bool)
    return np.asarray(pc.equal(pc.utf8_trim(column, " \t\ufeff"), name).fill_null(False))
