"""What surrounds the rows in a file made for people: titles, an index, blank rows and totals."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.cells import is_text
from masklab.data.sources.pieces import Cells
from masklab.errors import DataError, some

BlankRows = Literal["skip", "tell", "keep"]  # to tell is to skip with a note

MAX_FOOTER_ROWS = 10
_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")  # as pandas names it
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|average|mean) ?(:|\(.*\))?")
_NOTE = re.compile(r"[^\W\d]{2}.* \S")  # several words


def find_header(rows: Sequence[Sequence[str]], width: int, target: str | None) -> int:
    """Among the first rows that are not blank: the first wide one, or one naming the target."""
    wanted = (target or "").strip().casefold()
    if width == 2 == len(rows[0]) and not rows[0][0]:  # one column after an index, from pandas
        return 0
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
        raise DataError(
            f"{source} has two columns named {repeated[0]!r}. "
            "Rename one of them or, if it has no header, pass --no-header."
        )
    return names


def _is_unnamed(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def tidy(
    rows: pa.Table, *, source: str, is_for_people: bool, blank_rows: BlankRows = "skip"
) -> Cells:
    """Name the columns plainly, and leave out those and the rows that are not data."""
    notes, names, columns = [], [], []
    for position, (name, column) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        if not _is_unnamed(name := name.strip()):
            names.append(name)
            columns.append(column)
        elif not _is_blank(column).all():
            if position and not name:
                raise DataError(
                    f"Column {position + 1} of {source} has values but no name. Name it."
                )
            notes.append("A column without a name is skipped as a row index.")
    rows = pa.table(columns, names)
    if not (is_for_people and len(rows)):
        return rows, notes
    skipped = _rows_where(rows, lambda _, column: _is_blank(column))
    if len(skipped) and blank_rows == "keep":
        skipped = skipped[:0]
        notes.append("Rows with no value at all are scored as all gaps.")
    elif len(skipped) and blank_rows == "tell":
        notes.append("Rows with no value at all are skipped.")
    if len(repeats := _rows_where(rows, _repeats_name)):
        notes.append("Rows that repeat the header are skipped.")
    if len(skipped) or len(repeats):
        rows = rows.take(np.setdiff1d(np.arange(len(rows)), np.append(skipped, repeats)))
    return rows, notes


def without_totals(rows: pa.Table, levels: Collection[str] = ()) -> Cells:
    """`rows` end a file, perhaps with totals and footnotes."""
    labels: list[str] = []
    while len(labels) < MAX_FOOTER_ROWS and len(rows) > 1 and (label := _footer_label(rows)):
        if label in levels:
            break
        rows, labels = rows[:-1], [label, *labels]
    return rows, [f"Skipped at the end, as totals or notes: {some(labels)}."] if labels else []


def _footer_label(rows: pa.Table) -> str | None:
    filled = (column for column in rows.columns if not _is_blank(column[-1:]).all())
    if (first := next(filled, None)) is None or not is_text(first):
        return None
    label: str = first[-1].as_py()
    is_note = rows.num_columns > 3 and _NOTE.search(label) and next(filled, None) is None
    # A level called Total would have other rows too.
    is_alone = (is_note or _TOTAL.fullmatch(label.strip())) and pc.sum(
        pc.equal(first, label)
    ).as_py() == 1
    return label.strip() if is_alone else None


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
