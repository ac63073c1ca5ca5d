"""Forest cover types in UCI's or Kaggle's form, each one-hot group folded into one column."""

import numpy as np

from masklab.data.sources.copies import Copy, Layout
from masklab.data.sources.published import (
    Reading,
    as_partial,
    check_labels,
    drawn_split,
    hold_out,
    judged,
    make_table,
    read_numbers,
)
from masklab.data.splits import Split

N_TRAIN, N_VAL, N_TEST = 11_340, 3780, 565_892
N_CLASSES = 7
MEASURES = (
    *("Elevation", "Aspect", "Slope"),
    *("Horizontal_Distance_To_Hydrology", "Vertical_Distance_To_Hydrology"),
    *("Horizontal_Distance_To_Roadways", "Hillshade_9am", "Hillshade_Noon", "Hillshade_3pm"),
    "Horizontal_Distance_To_Fire_Points",
)
GROUPS = {"Wilderness_Area": slice(10, 14), "Soil_Type": slice(14, 54)}
TARGET = "Cover_Type"

COVTYPE = Layout(
    name="covtype",
    files=("covtype.data", "covtype.csv", "train.csv"),
    is_one_file=True,
    archives=("covertype.zip", "covtype.zip", "forest-cover-type-prediction.zip"),
    is_foreign=lambda file, opening: file == "train.csv" and b"elevation" not in opening.lower(),
)


def read_covtype(copy: Copy) -> Reading:
    rows = _rows(copy)
    labels = check_labels(copy, rows[:, -1], range(1, N_CLASSES + 1))
    groups = {name: _position(copy, name, rows[:, span]) for name, span in GROUPS.items()}
    measures = dict(zip(MEASURES, rows.T, strict=False))
    table = make_table(measures, TARGET, labels, categorical=groups)
    train, val, test = np.split(np.arange(len(rows)), [N_TRAIN, N_TRAIN + N_VAL])
    # UCI's first two parts are balanced and the whole is far from it, so this shows the order.
    if not (_is_balanced(labels[train], N_TRAIN) and _is_balanced(labels[val], N_VAL)):
        lack = (
            f"this copy's {len(rows):,} rows do not begin with UCI's training and validation rows"
        )
        return as_partial(table, lack), [drawn_split(labels)]
    recipe = "UCI's, by position"
    if len(test) < N_VAL // 2:
        val, test = hold_out(np.concatenate([val, test]), labels, (N_VAL + len(test)) // 2)
        recipe = "UCI's training rows, the rest halved"
    split = Split(parts={"train": train, "val": val, "test": test}, recipe=recipe)
    return judged(table, N_TRAIN + N_VAL + N_TEST), [split]


def _rows(copy: Copy) -> np.ndarray:
    text = copy.first
    header, _, body = text.partition(b"\n")
    names = header.decode("utf-8-sig", errors="replace").replace('"', "").lower().strip().split(",")
    if "elevation" not in names:
        return read_numbers(copy, text, n_fields=55)
    n_ids = int(names[0] == "id")
    if names[-1] != TARGET.lower():
        raise copy.broken(f"its last column is not {TARGET} (Kaggle's test.csv has no labels)")
    if names[n_ids : n_ids + len(MEASURES)] != [name.lower() for name in MEASURES]:
        raise copy.broken("its columns are not in UCI's order")
    rows = read_numbers(copy, body, n_fields=n_ids + 55)
    return rows[np.argsort(rows[:, 0], kind="stable"), 1:] if n_ids else rows


def _position(copy: Copy, name: str, flags: np.ndarray) -> np.ndarray:
    is_sound = ((flags == 1).sum(axis=1) == 1) & ((flags != 0).sum(axis=1) == 1)
    if not is_sound.all():
        raise copy.broken(f"row {is_sound.argmin() + 1:,} does not have exactly one {name}")
    return flags.argmax(axis=1) + 1


def _is_balanced(labels: np.ndarray, n_rows: int) -> bool:
    return bool((np.bincount(labels, minlength=N_CLASSES + 1)[1:] == n_rows // N_CLASSES).all())
