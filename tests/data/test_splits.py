"""Splits that do not leak."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masklab.data.schema import ROW_ID, Roles, Schema, TableOptions, TypedTable
from masklab.data.splits import draw_splits
from masklab.errors import DataError
from support import contents, signal_frame, store_frame

PARTS = ("train", "val", "test")


def splits_by(options=None, unlabelled=(), **columns):
    n_rows = len(next(iter(columns.values()), range(100)))
    y = pa.array(np.arange(n_rows, dtype=float), mask=np.isin(np.arange(n_rows), unlabelled))
    rows = pa.table({"x": np.zeros(n_rows), "y": y, **columns})
    roles = Roles(**{name: name for name in columns})
    schema = Schema(numeric=("x",), categorical=(), target="y", task="regression", roles=roles)
    table = TypedTable(rows=rows, schema=schema)
    return [split.parts for split in draw_splits(table, TableOptions(**options or {}))]


def values(dataset, part, name=ROW_ID):
    return sorted(value for shard in dataset.shards(part) for value in shard[name].to_pylist())


keys = st.lists(st.integers(0, 12), min_size=10, max_size=80).filter(lambda v: len(set(v)) > 2)


@given(keys)
def test_no_moment_straddles_a_cut(moments):
    time = np.array(moments, dtype=float)
    train, val, test = (time[splits_by(time=time)[0][part]] for part in PARTS)
    assert train.max() < val.min() <= val.max() < test.min()
    assert len(train) + len(val) + len(test) == len(time)


@given(keys, st.booleans())
def test_no_entity_is_on_two_sides(entities, with_time):
    group = np.array([*entities, *range(100, 100 + len(entities))]).astype(str)
    (parts,) = splits_by(group=group, **({"time": np.arange(len(group))} if with_time else {}))
    assert sum(len(set(group[rows])) for rows in parts.values()) == len(set(group))


@given(st.integers(2, 10), st.booleans())
def test_every_row_tests_in_one_fold_and_no_fold_leaks(n_folds, by_group):
    group = (np.arange(100) % 37).astype(str) if by_group else np.arange(100)
    folds = splits_by({"folds": n_folds}, [0], **({"group": group} if by_group else {}))
    assert sorted(np.concatenate([parts["test"] for parts in folds])) == list(range(1, 100))
    for parts in folds:
        sides = [{*group[parts["train"]], *group[parts["unlabelled"]]}]
        sides += [set(group[parts["val"]]), set(group[parts["test"]])]
        assert sum(map(len, sides)) == len(set(group))
        assert len(parts["train"]) > 2 * len(parts["val"]) > 0


def test_folds_in_time_train_on_their_own_past_alone():
    folds = splits_by({"folds": 5, "gap": "2"}, time=np.arange(100.0))
    ends = [[(parts[part].min(), parts[part].max()) for part in PARTS] for parts in folds]
    assert (ends[0], ends[4]) == ([(0, 37), (40, 47), (50, 59)], [(0, 77), (80, 87), (90, 99)])


def test_a_gap_is_left_before_each_cut_and_no_later_unlabelled_row_is_kept(store, tmp_path):
    frame = signal_frame(n_rows=103).assign(day=pd.date_range("2024-01-01", periods=103))
    frame.loc[[3, 62, 99], "y"] = None
    dataset = store_frame(store, frame, tmp_path, time="day", gap="1w")
    found = [values(dataset, part) for part in PARTS]
    assert [(rows[0], rows[-1]) for rows in found] == [(0, 58), (66, 74), (82, 102)]
    assert values(dataset, "unlabelled") == [3]
    assert "14 rows are left out: they lie in the gap before a cut." in dataset.info.notes


def test_a_split_column_is_followed_and_is_no_feature(store, tmp_path):
    frame = signal_frame(n_rows=100).assign(part=["Train", "train", "valid", "TEST"] * 25)
    dataset = store_frame(store, frame, tmp_path, split_column="PART")
    assert [values(dataset, part)[:2] for part in PARTS] == [[0, 1], [2, 6], [3, 7]]
    assert "part" not in dataset.schema.features


def test_a_given_split_keeps_its_test_rows_and_tells_what_leaks(store, tmp_path):
    frame = signal_frame(n_rows=100).assign(part=["train"] * 80 + ["test"] * 20)
    frame = frame.assign(who=np.arange(100) % 90, day=np.arange(100) % 95)
    dataset = store_frame(store, frame, tmp_path, split_column="part", group="who", time="day")
    assert values(dataset, "test") == list(range(80, 100))
    assert values(dataset, "train") == list(range(10, 64))
    assert "overlap in time" in dataset.info.notes[0]
    assert "10 rows are left out: a later part has their 'who'." in dataset.info.notes


def test_a_test_file_tests_and_validation_comes_from_the_other(store, tmp_path, either_way):
    frame = signal_frame(n_rows=150)
    frame[100:][frame.columns[::-1]].to_parquet(test_file := str(tmp_path / "later.parquet"))
    dataset = store_frame(store, frame[:100], tmp_path, test_file=test_file)
    assert dataset.rows == {"train": 80, "val": 20, "test": 50, "unlabelled": 0}
    assert values(dataset, "test", "amount") == sorted(frame.amount[100:])
    frame[100:].drop(columns="y").to_parquet(test_file)
    with pytest.raises(DataError, match="Test rows need their target"):
        store_frame(store, frame[:100], tmp_path, test_file=test_file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "day"}, r"validation part .* only one outcome"),
        ({"gap": "3"}, "needs --time"),
        ({"time": "noise", "gap": "soon"}, "not a span"),
        ({"time": "noise", "gap": "3d"}, "unit is not known"),
        ({"time": "noise", "gap": "30"}, "with a gap of 30.* no rows"),
        ({"folds": 3, "split_column": "colour"}, "Give only one"),
        ({"folds": 60}, "too few for --folds"),
        ({"split_column": "colour"}, "Write train, val or test"),
        ({"split_column": "part"}, "No row is a test row"),
    ],
)
def test_a_split_that_cannot_work_is_refused_and_writes_nothing(store, tmp_path, options, message):
    frame = signal_frame(n_rows=100).assign(day=range(100), part="train")
    with pytest.raises(DataError, match=message):
        store_frame(store, frame.assign(y=["a", "b"] * 30 + ["a"] * 40), tmp_path, **options)
    assert not contents(store)
