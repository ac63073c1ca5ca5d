"""UCI's Arrhythmia and Thyroid, as MET turns them into inliers against outliers."""

import numpy as np

from masklab.data.sources.copies import Copy, Layout
from masklab.data.sources.published import (
    Reading,
    as_partial,
    check_labels,
    hold_out,
    judged,
    make_table,
    read_numbers,
    with_test_rows,
)

ARRHYTHMIA = Layout(
    name="arrhythmia", files=("arrhythmia.data",), is_one_file=True, archives=("arrhythmia.zip",)
)
THYROID = Layout(
    name="thyroid",
    files=("ann-train.data", "ann-test.data"),
    archives=("thyroid+disease.zip", "thyroid.zip"),
)

_LEADS = ("DI", "DII", "DIII", "AVR", "AVL", "AVF", "V1", "V2", "V3", "V4", "V5", "V6")
_SHAPES = (
    *(f"{wave}_width" for wave in ("Q", "R", "S", "R_prime", "S_prime")),
    "intrinsic_deflections",
    *(f"{wave}_{shape}" for wave in "RPT" for shape in ("ragged", "diphasic")),
)
_HEIGHTS = (
    *(f"{wave}_amplitude" for wave in ("JJ", "Q", "R", "S", "R_prime", "S_prime", "P", "T")),
    *("QRSA", "QRSTA"),
)
ARRHYTHMIA_COLUMNS = (
    *("age", "sex", "height", "weight", "QRS_duration"),
    *(f"{span}_interval" for span in ("PR", "QT", "T", "P")),
    *(f"{wave}_angle" for wave in ("QRS", "T", "P", "QRST", "J")),
    "heart_rate",
    *(f"{lead}_{name}" for names in (_SHAPES, _HEIGHTS) for lead in _LEADS for name in names),
)
THYROID_COLUMNS = (
    *("age", "sex", "on_thyroxine", "query_on_thyroxine", "on_antithyroid_medication", "sick"),
    *("pregnant", "thyroid_surgery", "I131_treatment", "query_hypothyroid", "query_hyperthyroid"),
    *("lithium", "goitre", "tumor", "hypopituitary", "psych", "TSH", "T3", "TT4", "T4U", "FTI"),
)


def read_arrhythmia(copy: Copy) -> Reading:
    rows = read_numbers(copy, copy.first, n_fields=len(ARRHYTHMIA_COLUMNS) + 1, has_gaps=True)
    is_outlier = np.isin(check_labels(copy, rows[:, -1], range(1, 17)), (3, 4, 5, 7, 8, 9, 14, 15))
    return _against_outliers(rows, ARRHYTHMIA_COLUMNS, is_outlier, n_rows=452, n_outliers=66)


def read_thyroid(copy: Copy) -> Reading:
    n_fields = len(THYROID_COLUMNS) + 1
    rows = np.concatenate([read_numbers(copy, t, n_fields=n_fields) for t in copy.files.values()])
    is_outlier = check_labels(copy, rows[:, -1], range(1, 4)) != 3
    return _against_outliers(rows, THYROID_COLUMNS, is_outlier, n_rows=7200, n_outliers=534)


def _against_outliers(
    rows: np.ndarray, names: tuple[str, ...], is_outlier: np.ndarray, n_rows: int, n_outliers: int
) -> Reading:
    """Half of the outliers test, with as many inliers."""
    labels = np.where(is_outlier, "outlier", "inlier")
    table = make_table(dict(zip(names, rows.T, strict=False)), "label", labels, is_binary=True)
    table, n_found = judged(table, n_rows), int(is_outlier.sum())
    if table.origin == "whole" and n_found != n_outliers:
        table = as_partial(table, f"this copy has {n_found} outliers, and a whole one {n_outliers}")
    n_each = min(n_found, len(rows) - n_found) // 2
    sides = (np.flatnonzero(is_outlier), np.flatnonzero(~is_outlier))
    test = np.sort(np.concatenate([hold_out(side, labels, n_each)[1] for side in sides]))
    return table, [with_test_rows(labels, test, "half of the outliers and as many inliers test")]
