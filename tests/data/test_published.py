"""MET's datasets, from synthetic files in their publishers' formats and from real ones."""

import gzip
import pickle
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from masklab.data.catalog import open_dataset, prepare, read
from masklab.data.schema import ROW_ID, TableOptions
from masklab.data.sources import cifar, copies, covtype, idx
from masklab.errors import DataError
from support import contents, real_data


def draft_of(store, name, source=None):
    return read(store, name, source and str(source), TableOptions())


def sizes(draft):
    parts = [draft.split.parts[part] for part in ("train", "val", "test")]
    assert sorted(np.concatenate(parts)) == list(range(len(draft.table.rows)))
    return tuple(map(len, parts))


def write_idx(folder, prefix, n_images, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (n_images, 784), dtype=np.uint8)
    labels = (np.arange(n_images) % 10).astype(np.uint8)
    images = struct.pack(">4I", 2051, n_images, 28, 28) + pixels.tobytes()
    (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    header = struct.pack(">2I", 2049, n_images)
    (folder / f"{prefix}-labels.idx1-ubyte").write_bytes(header + labels.tobytes())
    return pixels


def write_cifar(folder):
    folder.mkdir(parents=True)
    records = np.random.default_rng(0).integers(0, 256, (6, 20, 3073), dtype=np.uint8)
    records[..., 0] = np.arange(20) % 10
    for file, batch in zip(cifar.CIFAR.files, records, strict=True):
        (folder / file).write_bytes(batch.tobytes())
    return records.reshape(-1, 3073)


def csv_text(rows, separator=",", ending="\n"):
    return "".join(separator.join(map(str, row)) + ending for row in rows)


def cover_rows(n_rows):
    index = np.arange(n_rows)
    flags = np.eye(4, dtype=int)[index % 4], np.eye(40, dtype=int)[index % 40]
    return np.column_stack([index[:, None] + np.arange(10), *flags, index % 7 + 1])


def obesity_text(n_people=40):
    lines = [
        ["disease", *["obesity", "leaness"] * (n_people // 2)],
        ["bmi", *[35, 20] * (n_people // 2)],
        *([f"k__Bacteria|s__{i}", *range(i, i + n_people)] for i in range(3)),
    ]
    return csv_text(lines, "\t")


def test_idx_pixels_are_permuted_raw_and_split_as_published(store, tmp_path, monkeypatch):
    pixels = np.vstack([write_idx(tmp_path, "train", 300), write_idx(tmp_path, "t10k", 50, 1)])
    assert draft_of(store, "mnist", tmp_path).table.origin == "partial"
    monkeypatch.setattr(idx, "N_IMAGES", (300, 50))
    draft = draft_of(store, "mnist", tmp_path / "t10k-images-idx3-ubyte.gz")
    assert (draft.table.origin, sizes(draft)) == ("whole", (270, 30, 50))
    assert "does not begin as mnist's does" in draft.table.notes[0]
    assert draft.split.parts["test"].tolist() == list(range(300, 350))
    assert np.bincount(draft.split.parts["val"] % 10).tolist() == [3] * 10
    order = [int(name.removeprefix("pixel_")) for name in draft.table.schema.numeric]
    assert order != sorted(order) == list(range(784))
    read_back = np.column_stack([column.to_numpy() for column in draft.table.rows.columns[:-1]])
    np.testing.assert_array_equal(read_back, pixels[:, order])


def test_one_idx_dataset_is_not_taken_for_the_other(store, tmp_path, monkeypatch):
    pixels = write_idx(tmp_path, "t10k", 100)
    monkeypatch.setitem(idx.OPENINGS, zlib.crc32(pixels[0]), "fashion-mnist")
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    assert sizes(draft_of(store, "fashion-mnist")) == (64, 16, 20)
    with pytest.raises(DataError, match="mnist is not in"):
        draft_of(store, "mnist")
    with pytest.raises(DataError, match="belongs to fashion-mnist"):
        draft_of(store, "mnist", tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("t10k-images-idx3-ubyte.gz", lambda content: content[:500], "unreadable"),
        ("t10k-images-idx3-ubyte.gz", lambda _: b"", "no IDX file"),
        ("t10k-labels.idx1-ubyte", lambda content: content[:-1], "header says"),
        ("t10k-labels.idx1-ubyte", lambda content: content[:-1] + b"\x0b", "class 11"),
        ("t10k-labels.idx1-ubyte", lambda _: struct.pack(">2I", 2049, 0), "for 0 labels"),
        ("t10k-labels.idx1-ubyte", None, "is absent"),
    ],
)
def test_a_damaged_idx_file_is_refused(store, tmp_path, file, change, message):
    write_idx(tmp_path, "t10k", 50)
    if change:
        (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    else:
        (tmp_path / file).unlink()
    with pytest.raises(DataError, match=message):
        prepare(store, "mnist", str(tmp_path))
    assert not contents(store)


def test_cifar_reads_alike_from_its_folder_and_its_archive(store, tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "N_IMAGES", (100, 20))
    folder, file = tmp_path / "loose" / "cifar-10-batches-bin", tmp_path / "cifar-10-binary.tar.gz"
    records = write_cifar(folder)
    with tarfile.open(file, "w:gz") as archive:
        archive.add(folder, folder.name)
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    draft = draft_of(store, "cifar10")
    assert (draft.table.origin, sizes(draft)) == ("whole", (90, 10, 20))
    assert draft.table.rows["pixel_3071"].to_pylist() == records[:, -1].tolist()
    assert draft.table.rows == draft_of(store, "cifar10", folder.parent).table.rows

    (folder / "data_batch_3.bin").unlink()
    assert draft_of(store, "cifar10", folder).table.origin == "partial"
    (folder / "data_batch_3.bin").write_bytes(bytes(5000))
    with pytest.raises(DataError, match="whole records"):
        draft_of(store, "cifar10", folder)
    flipped = bytearray(file.read_bytes())
    flipped[-5000] ^= 1
    file.write_bytes(flipped)
    with pytest.raises(DataError, match="unreadable"):
        draft_of(store, "cifar10")


@pytest.mark.parametrize("file", ["data_batch_1", "data_batch_1.bin"])
def test_pickled_cifar_is_refused_with_the_binary_forms_address(store, tmp_path, file):
    (tmp_path / "py").mkdir()
    (tmp_path / "py" / file).write_bytes(pickle.dumps({"data": []}))
    archive = shutil.make_archive(tmp_path / "cifar-10-python", "gztar", tmp_path, "py")
    for source in (tmp_path / "py", tmp_path / "py" / file, archive):
        with pytest.raises(DataError, match=r"pickle.*cifar-10-binary\.tar\.gz"):
            draft_of(store, "cifar10", source)


def test_covtype_has_12_columns_and_is_whole_only_in_ucis_order(store, tmp_path, monkeypatch):
    for constant, n_rows in (("N_TRAIN", 70), ("N_VAL", 28), ("N_TEST", 102)):
        monkeypatch.setattr(covtype, constant, n_rows)
    rows = cover_rows(200)
    with zipfile.ZipFile(tmp_path / "covertype.zip", "w") as archive:
        archive.writestr("covtype.data.gz", gzip.compress(csv_text(rows).encode()))
    uci = draft_of(store, "covtype", tmp_path)
    assert (uci.table.origin, sizes(uci)) == ("whole", (70, 28, 102))
    assert len(uci.table.schema.features) == 12
    assert list(uci.table.rows.to_pylist()[46].values())[9:] == [55, "3", "7", "5"]

    header = ["Id", *covtype.MEASURES, *(f"flag{i}" for i in range(44)), "Cover_Type"]
    numbered = np.column_stack([np.arange(1, 99), rows[:98]])
    (tmp_path / "train.csv").write_text(csv_text([header, *numbered[::-1]], ending="\r\n"))
    kaggle = draft_of(store, "covtype", tmp_path / "train.csv")
    assert (kaggle.table.origin, sizes(kaggle)) == ("partial", (70, 14, 14))
    assert kaggle.table.rows == uci.table.rows[:98]

    (tmp_path / "sorted.data").write_text(csv_text(rows[np.argsort(rows[:, -1])]))
    assert draft_of(store, "covtype", tmp_path / "sorted.data").table.origin == "partial"


def test_another_train_csv_in_the_data_folder_is_not_covtype(store, tmp_path, monkeypatch):
    (tmp_path / "train.csv").write_text("PassengerId,Survived\n1,0\n")
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    with pytest.raises(DataError, match="covtype is not in"):
        draft_of(store, "covtype")


@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (" ", "  \n")])
def test_thyroid_tests_half_its_outliers_and_as_many_inliers(store, tmp_path, separator, ending):
    rows = [[i, *[0.5] * 20, 3 if i >= 60 else 1 + i % 2] for i in range(260)]
    (tmp_path / "ann-train.data").write_text(csv_text(rows, separator, ending))
    draft = draft_of(store, "thyroid", tmp_path)
    assert (draft.table.origin, sizes(draft)) == ("partial", (180, 20, 60))
    tested = draft.table.rows["label"].take(draft.split.parts["test"]).to_pylist()
    assert tested == ["outlier"] * 30 + ["inlier"] * 30


def test_obesity_has_ten_folds_and_no_metadata(store, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "abundance.zip", "w") as archive:
        archive.writestr("abundance/abundance_Obesity.txt", obesity_text())
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    third = open_dataset(store, "obesity", split="fold-3")
    assert (third.split, third.label) == ("fold-3", "obesity (partial)")
    assert sorted(third.schema.features) == ["s__0", "s__1", "s__2"]
    folds = open_dataset(store, "obesity").folds
    assert folds[3] == third
    tested = pa.concat_tables(shard for fold in folds for shard in fold.shards("test"))
    assert sorted(tested[ROW_ID].to_pylist()) == list(range(40))
    assert tested["s__0"].to_pylist() == tested[ROW_ID].to_pylist()
    with pytest.raises(DataError, match=r"fold-0, .* fold-9"):
        open_dataset(store, "obesity", split="default")


WRONG_FILES = [
    ("arrhythmia", "", "no rows"),
    ("arrhythmia", "<html>Not found</html>", "not 280 numbers each"),
    ("arrhythmia", "1,2,3\n", "3 fields, not 280"),
    ("arrhythmia", "1," * 279 + "?\n", "class nan"),
    ("covtype", csv_text(cover_rows(9))[:-20], "not 55 numbers each"),
    ("covtype", "1," * 54 + "1\n", "exactly one Wilderness_Area"),
    ("covtype", "Id,Elevation,Soil_Type40\n1,2,3\n", "no labels"),
    ("obesity", "a,b\n1,2\n", "no line 'disease'"),
    ("obesity", obesity_text()[:-20], "not 40 numbers each"),
    ("obesity", obesity_text(4), "only one outcome"),
    ("thyroid", "29,F,f,t,?", "ann-train.data"),
    ("income", "age\n1\n", "--from does not apply"),
]


@pytest.mark.parametrize(("name", "text", "message"), WRONG_FILES, ids=range(len(WRONG_FILES)))
def test_a_wrong_file_is_refused(store, tmp_path, name, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(DataError, match=message):
        prepare(store, name, str(tmp_path / "file"))


def test_a_file_that_unpacks_too_far_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "MAX_FILE_BYTES", 1000)
    (tmp_path / "covtype.data.gz").write_bytes(gzip.compress(bytes(2000)))
    with pytest.raises(DataError, match="over 1,000 bytes unpacked"):
        draft_of(store, "covtype", tmp_path)


def test_income_is_adults_complete_rows(store):
    draft = draft_of(store, "income")
    assert (draft.table.origin, sizes(draft)) == ("whole", (27_146, 3016, 15_060))
    assert (len(draft.table.schema.numeric), len(draft.table.schema.categorical)) == (6, 8)
    assert not any(column.null_count for column in draft.table.rows.columns)


@pytest.mark.parametrize(
    ("name", "origin", "rows", "n_columns"),
    [
        ("mnist", "partial", (6400, 1600, 2000), 784),
        ("covtype", "partial", (11_340, 1890, 1890), 12),
        ("obesity", "whole", (201, 26, 26), 465),
        ("arrhythmia", "whole", (348, 38, 66), 279),
        ("thyroid", "whole", (6000, 666, 534), 21),
    ],
)
def test_real_files_have_the_documented_sizes(store, monkeypatch, name, origin, rows, n_columns):
    monkeypatch.setenv("MASKLAB_DATA", str(Path(real_data(name)).parent))
    draft = draft_of(store, name)
    assert (draft.table.origin, len(draft.table.schema.features)) == (origin, n_columns)
    assert (sizes(draft), len(draft.table.notes)) == (rows, origin == "partial")


def test_real_mnist_is_not_fashion_mnist(store):
    with pytest.raises(DataError, match="belongs to mnist"):
        draft_of(store, "fashion-mnist", real_data("mnist"))
