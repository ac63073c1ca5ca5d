"""Tables that are prepared and encoded piece by piece. Tiny pieces stand in for large ones."""

import io
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from masklab.data import encoding, sharding, vocabulary
from masklab.data.catalog import open_dataset, prepare
from masklab.data.encoded import encode
from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.profile import describe
from masklab.data.schema import ROW_ID, TableOptions
from masklab.data.sources import criteo
from masklab.errors import DataError
from masklab.storage import Location
from support import contents, fit_small, real_data, signal_frame, store_frame

ENCODING = Encoding(scaling="quantile", min_count=1, max_categories=10)


def rows_of(dataset, part):
    shards = list(dataset.shards(part))
    return pa.concat_tables(shards).sort_by(ROW_ID).to_pydict() if shards else {}


def frame_with_roles(task):
    frame = signal_frame(task, 300).assign(day=np.arange(300) // 4, who=np.arange(300) // 7, w=2.0)
    frame.loc[[5, 50, 290], "y"] = None
    return frame


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {}),
        ("multiclass", {"group": "who", "weight": "w"}),
        ("regression", {"folds": 3}),
        ("regression", {"time": "day", "group": "who", "gap": "2"}),
    ],
)
def test_pieces_give_the_rows_and_figures_of_the_whole(store, tmp_path, request, task, options):
    whole = store_frame(store, frame_with_roles(task), tmp_path, **options)
    request.getfixturevalue("in_pieces")
    large = store_frame(store, frame_with_roles(task), tmp_path, **options)
    assert len(large.files("train")) > 3
    assert (large.schema, large.info.splits) == (whole.schema, whole.info.splits)
    assert large.info.notes == whole.info.notes
    for ours, theirs in zip(large.folds, whole.folds, strict=True):
        for part in ("train", "val", "test", "sealed", "unlabelled"):
            assert rows_of(ours, part) == rows_of(theirs, part)
    for ours, theirs in zip(describe(large)["columns"], describe(whole)["columns"], strict=True):
        assert ours == pytest.approx(theirs)
    assert not contents(store / "scratch")


def test_a_cell_in_the_last_piece_settles_the_type(store, tmp_path, in_pieces):
    frame = signal_frame().assign(late=[*np.arange(799) % 5, "unsure"])
    assert "late" in store_frame(store, frame, tmp_path).schema.categorical
    with pytest.raises(DataError, match="--missing 'unsure'"):
        store_frame(store, frame.assign(late=[*range(799), "unsure"]), tmp_path)


@pytest.mark.parametrize("n_writes", [0, 3, 9])
def test_an_interrupted_prepare_leaves_the_earlier_dataset_whole(
    store, tmp_path, either_way, monkeypatch, n_writes
):
    earlier = store_frame(store, signal_frame(n_rows=200), tmp_path)
    before, write, count = contents(store), Location.write_bytes, iter(range(n_writes))

    def write_until_interrupted(*arguments, **options):
        if next(count, None) is None:
            raise KeyboardInterrupt
        write(*arguments, **options)

    monkeypatch.setattr(Location, "write_bytes", write_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        store_frame(store, signal_frame(n_rows=300), tmp_path, folds=3)
    assert before.items() <= contents(store).items()
    assert open_dataset(store, "signal") == earlier


def test_preparing_again_mends_a_damaged_shard(store, tmp_path, in_pieces):
    dataset = store_frame(store, signal_frame(), tmp_path)
    before = rows_of(dataset, "train")
    dataset.files("train")[1].write_bytes(b"PAR1")
    assert rows_of(store_frame(store, signal_frame(), tmp_path), "train") == before


def test_a_sorted_table_is_sampled_fairly_and_shuffled_across_shards(
    store, tmp_path, in_pieces, monkeypatch
):
    monkeypatch.setattr(sharding, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(encoding, "CELLS_PER_SHARD", 1000)
    monkeypatch.setattr(encoding, "MAX_MIXED", 16)
    dataset = store_frame(store, signal_frame(n_rows=2000).sort_values("amount"), tmp_path)
    assert 250 < len(sample := dataset.sample("train")) < 350
    assert abs(np.median(sample["amount"])) < 0.2
    encoded = encode(dataset, ENCODING)
    shards = [file.read_table()["row_id"].to_numpy() for file in encoded.files("train")]
    assert len(shards) > 5
    assert all(
        800 < ids.mean() < 1200 and abs(np.corrcoef(ids, range(len(ids)))[0, 1]) < 0.3
        for ids in shards
    )
    arrays, order = encoded.read("train"), np.argsort(np.concatenate(shards))
    plain = Preprocessor.load(encoded.folder).transform(pa.table(rows_of(dataset, "train")))
    np.testing.assert_equal({key: array[order] for key, array in arrays.items()}, plain)
    assert fit_small(dataset, "xgboost").validation["auc"] > 0.9


def test_the_commonest_values_are_found_in_bounded_memory(monkeypatch):
    cells = np.random.default_rng(0).zipf(1.2, 40_000).astype(str)
    shards = [pa.table({"c": part}) for part in np.split(cells, 80)]
    exact = pd.Series(cells).value_counts()
    monkeypatch.setattr(vocabulary, "LEAST_TRACKED", 300)
    counter = vocabulary._Counter(300)
    for shard in shards:
        counter.add(shard["c"])
        assert sum(map(len, counter.parts)) <= 900 < len(exact)
    top = vocabulary.commonest(shards, ["c"], 20)["c"]
    assert dict(zip(top.words, top.counts, strict=True)) == exact[:20].to_dict()
    assert top.n_seen == len(cells)


def criteo_rows(n_rows=200):
    """Synthetic, with categories that look like numbers and gaps in the last fields."""
    return [
        [str(i % 2), *[str(i - 2)] * 12, "", "00012345", "12e34567", *[f"{i:08x}"] * 22, "", ""]
        for i in range(n_rows)
    ]


def criteo_file(form, rows):
    raw = "".join("\t".join(row) + "\n" for row in rows).encode()
    if form == "train.csv":
        lines = [["Id", *criteo.HEADER], *([str(i), *row] for i, row in enumerate(rows))]
        return "".join(",".join(line) + "\r\n" for line in lines).encode()
    if form == "train.txt":
        return raw
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in (("readme.txt", b"About"), ("test.txt", b"1"), ("train.txt", raw)):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("form", ["train.txt", "train.csv", "dac.tar.gz"])
def test_criteo_reads_alike_in_every_form(store, tmp_path, monkeypatch, in_pieces, form):
    (tmp_path / "criteo").mkdir()
    (tmp_path / "criteo" / form).write_bytes(criteo_file(form, criteo_rows()))
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    dataset = open_dataset(store, "criteo")
    assert dataset.label == "criteo (partial)"
    assert dataset.rows == {"train": 150, "val": 10, "test": 40, "unlabelled": 0}
    val = rows_of(dataset, "val")
    assert (val[ROW_ID], val["I2"]) == (list(range(150, 160)), list(range(148, 158)))
    first = [val[name][0] for name in ("I13", "C1", "C2", "C3", "C26", "Label")]
    assert first == [None, "00012345", "12e34567", "00000096", None, "0"]


def test_a_look_alike_of_criteos_size_is_not_taken_for_it(store, tmp_path, monkeypatch):
    monkeypatch.setattr(criteo, "N_ROWS", 200)
    (tmp_path / "t").write_bytes(criteo_file("train.txt", criteo_rows()))
    assert prepare(store, "criteo", str(tmp_path / "t")).label == "criteo (synthetic)"
    monkeypatch.setattr(criteo, "N_ROWS", 10_000)
    assert prepare(store, "criteo", real_data("criteo/train-10k.txt")).label == "criteo"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [row[1:] for row in rows], "39 fields"),
        (lambda rows: [*rows, rows[0][:7]], "Row 201 .* has 7 fields"),
        (lambda rows: [*rows, ["2", *rows[0][1:]]], "this copy has '2'"),
        (lambda rows: [*rows, ["1", "many", *rows[0][2:]]], "'many'"),
    ],
)
def test_a_broken_criteo_copy_is_refused(store, tmp_path, change, message):
    (tmp_path / "t").write_bytes(criteo_file("train.txt", change(criteo_rows())))
    with pytest.raises(DataError, match=message):
        prepare(store, "criteo", str(tmp_path / "t"), TableOptions())
    assert not contents(store)
