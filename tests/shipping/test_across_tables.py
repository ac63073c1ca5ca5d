"""Pretraining on tables with different columns, and fine-tuning on one more."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch

from masklab import load
from masklab.data.prepared import find_dataset
from masklab.shipping.pretrained import Pretrained
from masklab.storage import Location
from support import ROOT, SMALL, set_flags, store_frame

NET = {key: value for key, value in SMALL["masktab"].items() if key != "epochs"}
SIZE = set_flags(NET | {"mask_prob": 0.5, "n_blocks": 2})


def table(seed, names, *, n_rows=600):
    """Whatever stands beside them, `dose` raises the target and `age` lowers it."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(n_rows, len(names))), columns=names)
    rows[f"ward{seed}"] = random.choice(["north", "south"], n_rows)
    rows["echo"] = rows.dose + random.normal(size=n_rows) / 4
    return rows.assign(y=rows.dose - rows.age + random.normal(size=n_rows) / 4)


@pytest.fixture
def shared(store, masklab, tmp_path):
    first = table(0, ["dose", "age", "a", "b"])
    store_frame(store, first.assign(y=np.where(first.y > 0, "up", "down")), tmp_path, "first")
    store_frame(store, table(1, ["c", "age", "d", "e", "dose"]), tmp_path, "second")
    store_frame(store, table(2, ["age", "f", "g", "dose"]), tmp_path, "new")
    for part in ("test", "val"):  # pretraining must not need them
        for name in ("first", "second"):
            for file in find_dataset(store, name).files(part):
                file.remove()
    file = tmp_path / "shared.safetensors"
    ended = masklab("pretrain", "first", "second", "--out", file, "--steps", 600, *SIZE, "--json")
    assert ended.json["datasets"] == ["first", "second"]
    return file


@pytest.mark.filterwarnings("ignore::masklab.errors.DataWarning")
def test_what_was_learned_reaches_a_new_table_through_its_names(shared, masklab, tmp_path):
    words = ["finetune", shared, "new", "--out", tmp_path / "model", "--json"]
    assert masklab(*words, "--set=epochs=12").json["validation"]["rmse"] < 0.4
    rows = table(2, ["age", "f", "g", "dose"])
    assert np.corrcoef(load(tmp_path / "model").predict(rows).prediction, rows.y)[0, 1] > 0.95

    ended = masklab(*words, "--set=lr=1e-12", "--set=epochs=1")
    assert "pretrained on the training rows of first, second" in " ".join(ended.json["limits"])
    network = load(tmp_path / "model").model.members[0].model.network
    weights = Pretrained.load(Location(str(shared))).weights
    for key in ("blocks.0.attention.qkv.weight", "embedding.names.project.weight"):
        torch.testing.assert_close(network.get_parameter(key), weights[key])
    slopes = weights["slope"] + network.embedding.names.vectors[:5] @ weights["slope_by_name"]
    torch.testing.assert_close(network.embedding.weight, slopes)
    # Untaught, it knows what an echo is from the other tables alone.
    filled = load(tmp_path / "model").impute(rows.assign(dose=np.nan))
    assert np.corrcoef(filled.dose, rows.dose)[0, 1] > 0.85


def test_mistakes_are_named_and_no_file_is_lost(shared, masklab, tmp_path):
    tune = ["finetune", shared, "new", "--out", tmp_path / "model"]
    for setting in ("d_token=32", "n_blocks=1", "n_blocks=3"):
        assert "change the shape" in masklab(*tune, "--set", setting).err
    assert "needs objective=joint" in masklab(*tune, "--set=objective=task").err
    again = ["pretrain", "first", "second", *SIZE, "--out"]
    assert "must end in .safetensors" in masklab(*again, tmp_path / "folder").err
    assert "Pass --steps 2" in masklab(*again, shared, "--steps", 1).err
    assert "Give it to finetune" in masklab(*again, shared, "--set=label_fraction=0.1").err
    assert "ran out of memory" in masklab(*again, shared, f"--set=d_token={2**40}").err
    assert "first run: masklab finetune" in masklab("embed", shared, "a.csv", "--out=b.csv").err
    (mine := tmp_path / "mine.safetensors").write_text("mine")
    assert "Choose another --out" in masklab(*again, mine).err
    assert mine.read_text() == "mine"
    assert "no pretrained model" in masklab("finetune", mine, *tune[2:]).err
    content = bytearray(shared.read_bytes())
    content[len(content) // 2] ^= 1
    shared.write_bytes(content)
    assert "is damaged" in masklab(*tune).err
    assert not (tmp_path / "model").exists()


def test_the_benchmark_scores_each_table_that_it_leaves_out(store, tmp_path):
    for seed, name in enumerate(["one", "two"]):
        store_frame(store, table(seed, ["dose", "age", name]), tmp_path, name)
    measure = runpy.run_path(str(ROOT / "benchmarks" / "transfer.py"))["measure"]
    measure.__globals__.update(DRAWS=1, STEPS=2, SIZE=SMALL["masktab"])
    found = measure(store, ["one", "two"])
    assert [len(errors) for errors in found.values()] == [4, 4]
    assert all(0.2 < error < 1 for errors in found.values() for (error,) in errors.values())
