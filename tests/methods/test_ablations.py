"""The settings that exist for the papers' ablations."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from masklab.data.rows import Batch
from masklab.runs.bundle import Bundle
from masklab.runs.spec import model_folder
from masklab.training.world import Draws, World
from support import fit_small, small_job, small_net, store_frame


@pytest.fixture
def linked(store, tmp_path):
    """`b` is a curve of `a`, and `kind` its sign. A fifth of both is missing."""
    random = np.random.default_rng(0)
    a = random.normal(size=800)
    b, kind = 10 + np.abs(a).round(1), np.where(a > 0.3, "up", "down")
    frame = pd.DataFrame({"a": a, "b": b, "kind": kind, "y": a + random.normal(size=800) > 0})
    for name in ("b", "kind"):
        frame[name] = frame[name].where(random.random(800) > 0.2)
    return store_frame(store, frame, tmp_path)


def fill(dataset, imputation, **settings):
    """The validation rows with gaps, and what the saved model fills in."""
    record = fit_small(dataset, "masktab", imputation=imputation, **{"epochs": 1} | settings)
    bundle = Bundle.load(model_folder(dataset.store, record))
    rows = pa.concat_tables(dataset.shards("val"))
    assert bundle.predict(rows).score(dataset.schema) == pytest.approx(record.validation)
    cells = bundle.model.network.filled(Batch.of(bundle.preprocessor.transform(rows))).numpy()
    words = np.array(["?", *bundle.preprocessor.fitted.vocabularies[0]])
    frame = rows.to_pandas()
    b, kind = bundle.preprocessor.unscale_column(1, cells[:, 1]), words[cells[:, 2].astype(int)]
    return (
        frame.a.to_numpy(),
        np.where(frame.b.isna(), b, np.nan),
        np.where(frame.kind.isna(), kind, ""),
    )


def test_constants_come_from_the_training_rows_in_their_own_units(linked):
    train = pa.concat_tables(linked.shards("train")).to_pandas()
    for imputation, number, word in (
        ("mean", train.b.mean(), "down"),
        ("mode", train.b.mode()[0], "down"),
        ("zero", train.b.min(), "?"),  # the scale is flat below the lowest value
    ):
        _, b, kind = fill(linked, imputation)
        assert b[~np.isnan(b)] == pytest.approx(number, abs=0.06)
        assert set(kind) == {"", word}


@pytest.mark.parametrize(
    ("imputation", "settings"),
    [("hyperimpute", {}), ("remasker", {"epochs": 40, "patience": 1, "remasker_blocks": 1})],
)
def test_a_learned_imputer_follows_the_other_columns(linked, imputation, settings):
    a, b, kind = fill(linked, imputation, **settings)
    assert np.nanmean((b - 10 - np.abs(a)) ** 2) < 0.5 * np.abs(a).var()
    assert np.mean((kind == np.where(a > 0.3, "up", "down"))[kind != ""]) > 0.85


def test_fewer_labels_are_a_subset_and_pretraining_keeps_every_row(dataset):
    few, more = (small_job(dataset, "met", label_fraction=share) for share in (0.1, 0.5))
    ids = [set(job.encoded.read(job.parts[0])["row_id"]) for job in (few, more)]
    assert (len(ids[0]), ids[0] < ids[1]) == (round(0.1 * dataset.rows["train"]), True)
    unlabelled = few.encoded.read(few.parts[2])
    assert (len(unlabelled["row_id"]), "y" in unlabelled) == (dataset.rows["train"], False)
    assert fit_small(dataset, "xgboost", label_fraction=0.1).sample == "had 51 of 512 labels"


def test_mets_averaged_representation_is_the_mean_of_the_flattened(dataset):
    (_, flat, batch), (_, mean, _) = (
        small_net(dataset, "met", pooling=p) for p in ("flatten", "mean")
    )
    assert torch.allclose(flat.features(batch).unflatten(1, (-1, 16)).mean(1), mean.features(batch))


@pytest.mark.parametrize("kind", ["shared", "per_column", "through_encoder"])
def test_mets_mask_token_goes_where_its_setting_says(dataset, kind):
    method, network, batch = small_net(dataset, "met-s", mask_token=kind, mask_ratio=0.5)
    n_columns, seen = batch.missing.shape[1], []
    network.autoencoder.encoder.register_forward_pre_hook(lambda _, x: seen.append(x[0].shape[1]))
    losses = method.reconstruction_loss(network, batch, Draws(World(), seed=0, n_rows=len(batch)))
    losses.terms["reconstruction"].backward()
    assert (seen == [n_columns]) == (kind == "through_encoder")
    n_tokens = network.autoencoder.mask_token.grad.count_nonzero()
    assert n_tokens == (n_columns if kind == "per_column" else 1)
