"""Splits, shards, fingerprints and the built-in datasets."""

import json
import tarfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from masklab.data import prepared
from masklab.data.catalog import check_available, open_dataset, prepare
from masklab.data.profile import describe
from masklab.data.schema import ROW_ID, TableOptions
from masklab.data.sources import tabred
from masklab.errors import DataError, StoreError
from support import contents, signal_frame, store_frame, write_tabred


def rows_of(dataset, part):
    return pa.concat_tables(dataset.shards(part)).sort_by(ROW_ID)


def test_a_stratified_split_keeps_class_shares_and_every_row(store, tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "CELLS_PER_SHARD", 700)
    frame = signal_frame(n_rows=1000).assign(y=["rare"] * 50 + ["common"] * 950)
    dataset = store_frame(store, frame, tmp_path)
    assert dataset.rows == {"train": 640, "val": 160, "test": 200, "unlabelled": 0}
    assert len(list(dataset.shards("train"))) == 7
    parts = [rows_of(dataset, part) for part in ("train", "val", "sealed")]
    assert [part["y"].to_pylist().count("rare") for part in parts] == [32, 8, 10]
    assert sorted(np.concatenate([part[ROW_ID] for part in parts])) == list(range(1000))
    assert "y" not in rows_of(dataset, "test").column_names


def test_the_fingerprint_follows_the_values_and_options_not_the_file(store, tmp_path):
    frame = signal_frame()
    frame.to_parquet(tmp_path / "copy.parquet")
    first = store_frame(store, frame, tmp_path).info.fingerprint
    copy = prepare(store, "copy", str(tmp_path / "copy.parquet"), TableOptions(target="y"))
    assert copy.info.fingerprint == first
    assert store_frame(store, frame, tmp_path, drop=("noise",)).info.fingerprint != first
    frame.loc[5, "amount"] += 0.001
    assert store_frame(store, frame, tmp_path).info.fingerprint != first


def test_describe_uses_training_rows_only(dataset):
    train = rows_of(dataset, "train").to_pandas()
    columns = {column["name"]: column for column in describe(dataset)["columns"]}
    assert columns["gappy"]["mean"] == pytest.approx(train.gappy.mean())
    assert columns["gappy"]["missing"] == train.gappy.isna().mean()
    assert (columns["shape"]["kind"], columns["shape"]["distinct"]) == ("categorical", 2)


def test_a_newer_or_damaged_dataset_is_named(dataset):
    file = dataset.store / "datasets" / "signal.json"
    file.write_bytes(json.dumps(json.loads(file.read_bytes()) | {"format": 99}).encode())
    with pytest.raises(StoreError, match="Upgrade masklab"):
        open_dataset(dataset.store, "signal")
    (dataset.folder / "train" / "00000.parquet").write_bytes(b"PAR1")
    with pytest.raises(StoreError, match=r"00000\.parquet is damaged"):
        describe(dataset)


def test_adult_is_whole_with_ucis_test_file(store):
    adult = open_dataset(store, "adult")
    assert adult.rows == {"train": 26_049, "val": 6512, "test": 16_281, "unlabelled": 0}
    assert (adult.label, adult.schema.classes) == ("adult", ("<=50K", ">50K"))
    assert rows_of(adult, "sealed")["income"].to_pylist().count(">50K") == 3846
    assert describe(adult)["missing"] == pytest.approx(0.009, abs=0.001)


def test_toy_follows_mets_equation_8(store):
    toy = open_dataset(store, "toy")
    rows = rows_of(toy, "train").to_pandas()
    x = rows[[f"x{j}" for j in range(10)]].to_numpy()
    noise = np.sqrt(2) * x[:, 1:] - x[:, :-1]
    assert np.array_equal((noise**2).sum(axis=1) >= 8.3428, rows.y == "1")
    assert np.allclose(np.cov(noise.T), np.eye(9), atol=0.05)
    assert toy.label == "toy (synthetic)"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", ["current", "legacy", "tabm"])
def test_tabred_reads_alike_in_every_layout(store, tmp_path, monkeypatch, layout, packed):
    folder = tmp_path / ("elsewhere" if packed else "data") / "homecredit-default"
    arrays = write_tabred(folder, layout)
    if packed:
        (tmp_path / "data").mkdir()
        with tarfile.open(tmp_path / "data" / "homecredit-default.tabred", "w:gz") as archive:
            archive.add(folder, folder.name)
    monkeypatch.chdir(tmp_path)
    dataset = open_dataset(store, "homecredit-default")
    assert dataset.label == "homecredit (partial)"
    assert dataset.rows == {"train": 401, "val": 101, "test": 98, "unlabelled": 0}
    assert dataset.schema.categorical == ("bin_0", "cat_0", "cat_1")
    val = rows_of(dataset, "val")
    np.testing.assert_array_equal(val["num_2"].to_numpy(), arrays["X_num"][401:502, 2])
    assert val["cat_1"].to_pylist() == [str(code) for code in arrays["X_cat"][401:502, 1]]
    assert set(val["bin_0"].to_pylist()) == {"0", "1", None}
    assert val["target"].to_pylist() == [str(y) for y in arrays["Y"][401:502]]


@pytest.mark.parametrize("name", tabred.TABRED)
def test_each_tabred_dataset_is_whole_only_at_its_published_size(
    store, tmp_path, monkeypatch, name
):
    published = tabred.TABRED[name]
    write_tabred(tmp_path / "copy", task="binclass" if published.task == "binary" else "regression")
    assert prepare(store, published.long_name, str(tmp_path / "copy")).info.origin == "partial"
    monkeypatch.setitem(tabred.TABRED, name, replace(published, rows=(401, 101, 98), n_columns=7))
    assert prepare(store, name, str(tmp_path / "copy")).info.origin == "whole"


@pytest.mark.parametrize("layout", ["current", "legacy"])
def test_split_picks_among_tabreds_splits(store, tmp_path, monkeypatch, layout):
    write_tabred(tmp_path / "ecom", layout)
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    whole = replace(tabred.TABRED["ecom"], rows=(401, 101, 98), n_columns=7)
    monkeypatch.setitem(tabred.TABRED, "ecom", whole)
    sliding = open_dataset(store, "ecom-offers", split="sliding-window-2")
    assert sliding.label == "ecom/sliding-window-2"
    assert rows_of(sliding, "val")[ROW_ID].to_pylist() == list(range(400, 500))
    shuffled = rows_of(open_dataset(store, "ecom", split="random-2"), "val")[ROW_ID].to_numpy()
    assert (len(shuffled), 100 <= shuffled.min() < 400) == (100, True)
    assert open_dataset(store, "ecom", split="time") == open_dataset(store, "ecom")


def test_a_name_changes_its_split_only_by_prepare(store, tmp_path, monkeypatch):
    write_tabred(tmp_path / "ecom")
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    first = open_dataset(store, "ecom", split="random-0")
    assert prepared.find_dataset(store, "ecom") is None
    prepare(store, "ecom", options=TableOptions(split="random-1"))
    assert open_dataset(store, "ecom", split="default").rows["train"] == 401
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path / "nowhere"))
    assert open_dataset(store, "ecom").split == "random-1"
    assert open_dataset(store, "ecom", split="random-0") == first
    check_available(store, "ecom", "time")
    with pytest.raises(DataError, match="uvx tabred download"):
        check_available(store, "ecom", "random-2")


def test_a_split_that_is_not_there_is_refused_with_the_choices(dataset, tmp_path):
    store, before = dataset.store, contents(dataset.store)
    write_tabred(tmp_path / "tabm", "tabm")
    write_tabred(tmp_path / "cut")
    (tmp_path / "cut/splits/random-0/train.npy").unlink()
    for name, source, message in (
        ("ecom", "tabm", "TabM's layout, which has only the default"),
        ("ecom", "cut", "has only default, sliding-window-0"),
        ("mine", "signal.csv", "only one split, default"),
    ):
        with pytest.raises(DataError, match=message):
            prepare(store, name, str(tmp_path / source), TableOptions(split="random-0"))
    for name, message in (("ecom", "random-2"), ("adult", "only one"), ("signal", "only one")):
        for ask in (check_available, open_dataset):
            with pytest.raises(DataError, match=message):
                ask(store, name, split="random")
    assert open_dataset(store, "signal", split="default") == dataset
    assert contents(store) == before


def test_legacy_previews_name_the_columns(store, tmp_path):
    write_tabred(tmp_path / "copy", "legacy")
    (tmp_path / "copy" / "csv").mkdir()
    (tmp_path / "copy" / "csv" / "X_num.csv").write_text("income,target,age,debt\n1,2,3,4\n")
    schema = prepare(store, "ecom", str(tmp_path / "copy")).schema
    assert (schema.numeric, schema.target) == (("income", "target", "age", "debt"), "target_")


@pytest.mark.parametrize(
    ("file", "array", "message"),
    [
        ("splits/default/val.npy", np.arange(50), "repeats rows"),
        ("splits/default/test.npy", None, r"test\.npy is absent"),
        ("x_num.npy", np.zeros((5, 2)), "has shape"),
        ("x_cat.npy", np.array([{}], dtype=object), "unreadable"),
    ],
)
def test_a_broken_tabred_copy_is_refused(store, tmp_path, file, array, message):
    write_tabred(tmp_path / "copy")
    (tmp_path / "copy" / file).unlink()
    if array is not None:
        np.save(tmp_path / "copy" / file, array)
    with pytest.raises(DataError, match=message):
        prepare(store, "homecredit", str(tmp_path / "copy"))


def test_an_absent_dataset_says_how_to_get_it_and_where_to_put_it(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    with pytest.raises(DataError) as error:
        open_dataset(store, "sberbank")
    assert f"uvx tabred download sberbank-housing --output-path {tmp_path}" in str(error.value)
    assert "competition rules" in str(error.value)
