"""What TabR may retrieve, and that it uses what it finds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from masklab.methods import tabr
from masklab.runs.bundle import Bundle, Manifest
from masklab.runs.spec import model_folder
from support import fit_small, signal_frame, small_net, store_frame


def retrieved(network, batch):
    """For each training row, the places of the candidates that it may use."""
    nearest, usable = network.search(network.encode(batch)[1], network.all_keys(), batch)
    return [places[kept] for places, kept in zip(nearest, usable, strict=True)]


@pytest.mark.parametrize("floats_per_chunk", [2**23, 512 * 5])
def test_search_finds_the_nearest_other_rows_in_chunks_of_any_size(
    dataset, monkeypatch, floats_per_chunk
):
    monkeypatch.setattr(tabr, "FLOATS_PER_CHUNK", floats_per_chunk)
    _, network, batch = small_net(dataset, "tabr")
    keys = network.encode(batch)[1].detach().double()
    distances = torch.cdist(keys, keys).fill_diagonal_(np.inf)
    found = distances.gather(1, torch.stack(retrieved(network, batch))).sort().values
    torch.testing.assert_close(found, distances.sort().values[:, :8], atol=1e-4, rtol=0)


@pytest.mark.parametrize("context_size", [8, 9999])
def test_a_training_row_never_sees_its_own_label_but_sees_others(dataset, context_size):
    _, network, batch = small_net(dataset, "tabr", context_size=context_size)
    first = batch.take(slice(1))

    def loss():
        return network.losses(first).terms["task"].item()

    before, labels = loss(), network.candidates.y
    labels[0] = 1 - labels[0]
    assert loss() == before
    labels[1:] = 1 - labels[1:]
    assert loss() != pytest.approx(before, rel=1e-3)


@pytest.mark.parametrize("options", [{"time": "day"}, {}], ids=["by time", "by place"])
def test_a_causal_row_retrieves_only_earlier_rows(store, tmp_path, options):
    days = np.random.default_rng(0).permutation(800) // 4  # with ties, and not in the file's order
    dataset = store_frame(store, signal_frame().assign(day=days), tmp_path, **options)
    _, network, batch = small_net(dataset, "tabr", causal=True)
    when = days[batch.row_id.numpy()] if options else batch.row_id.numpy()
    for own, places in zip(when, retrieved(network, batch), strict=True):
        assert (when[places.numpy()] < own).all()
        assert len(places) == min(8, (when < own).sum())
    assert network.losses(batch).terms["task"].isfinite()  # the first row has no context


def test_a_new_row_is_not_mistaken_for_the_training_row_with_its_id(dataset):
    _, network, batch = small_net(dataset, "tabr", causal=True)
    renumbered = replace(batch, row_id=batch.row_id.flip(0))
    assert (network.eval().predict(batch) == network.predict(renumbered)).all()


def test_a_saved_model_holds_training_rows_alone_and_says_so(dataset):
    folder = model_folder(dataset.store, fit_small(dataset, "tabr", max_candidates=100, epochs=1))
    held = Bundle.load(folder).model.network.candidates.row_id.tolist()
    training = next(dataset.shards("train"))["masklab_row"].to_pylist()
    assert len(set(held)) == 100
    assert set(held) < set(training)
    assert (folder / "manifest.json").read_document(Manifest).holds_training_rows


def test_labels_that_are_noise_cannot_be_retrieved(store, tmp_path):
    frame = signal_frame(n_rows=2400).assign(y=np.random.default_rng(1).integers(0, 2, 2400))
    assert fit_small(store_frame(store, frame, tmp_path), "tabr").validation["auc"] < 0.6


def test_rows_to_predict_need_no_readable_time(store, tmp_path):
    frame = signal_frame().assign(day=pd.date_range("2020-01-01", periods=800))
    dataset = store_frame(store, frame, tmp_path, time="day")
    bundle = Bundle.load(model_folder(store, fit_small(dataset, "tabr", causal=True, epochs=1)))
    rows = next(dataset.shards("val"))
    as_text = rows.drop_columns("day").append_column("day", [["soon"] * len(rows)])
    assert (bundle.predict(as_text).values == bundle.predict(rows).values).all()


def test_a_row_adds_its_neighbours_labels_and_corrections_by_nearness_and_weight(store, tmp_path):
    frame = signal_frame(n_rows=100).assign(w=np.arange(100) % 3 + 1)
    dataset = store_frame(store, frame, tmp_path, weight="w")
    _, network, batch = small_net(dataset, "tabr", context_size=9999)
    x, keys = network.eval().encode(batch)
    differences = keys[:, None] - keys
    attention = batch.weight * (-differences.square().sum(dim=-1)).exp()
    values = network.label(torch.eye(2)[batch.y]) + network.correction(differences)
    x = x + (attention[..., None] * values).sum(dim=1) / attention.sum(dim=1, keepdim=True)
    (block,) = network.predictor
    torch.testing.assert_close(network(batch), network.head(x + block(x)))
