"""Rows without a target reach the self-supervised stages, and nothing else."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from masklab.data import encoded, encoding, prepared
from masklab.data.encoded import POOLED, from_arrow
from masklab.data.preprocessing import Preprocessor
from masklab.data.schema import ROW_ID
from masklab.training.step import Stepper
from support import fit_small, signal_frame, small_job, store_frame

UNLABELLED = list(range(200, 500))
TWO_STAGES = {"objective": "pretrain_then_task"}


@pytest.fixture
def dataset(store, tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "CELLS_PER_SHARD", 700)
    monkeypatch.setattr(encoding, "CELLS_PER_SHARD", 700)
    frame = signal_frame(n_rows=500)
    frame.loc[200:, ["y", "colour", "amount"]] = None, "mauve", 1000
    return store_frame(store, frame, tmp_path)


def training_rows(dataset):
    return sorted(row for shard in dataset.shards("train") for row in shard[ROW_ID].to_pylist())


@pytest.mark.parametrize(
    ("method", "settings", "pooled_by_stage"),
    [
        ("met", {}, {"pretrain": True, "head": False}),
        ("met-s", {}, {"pretrain": True, "head": False}),
        ("met", {"use_unlabelled": False}, {"pretrain": False, "head": False}),
        ("masktab", TWO_STAGES, {"pretrain": True, "task": False}),
        ("masktab", TWO_STAGES | {"use_unlabelled": False}, {"pretrain": False, "task": False}),
        ("masktab", {}, {"joint": False}),
    ],
)
def test_an_epoch_of_each_stage_sees_exactly_its_rows(
    dataset, monkeypatch, method, settings, pooled_by_stage
):
    seen, update = defaultdict(list), Stepper.update

    def watched(stepper, batch, draws):
        assert (batch.y is None) == pooled_by_stage[stepper.stage.name]
        seen[stepper.stage.name] += batch.row_id.tolist()
        return update(stepper, batch, draws)

    monkeypatch.setattr(Stepper, "update", watched)
    fit_small(dataset, method, epochs=1, **settings)
    assert {stage: sorted(rows) for stage, rows in seen.items()} == {
        stage: training_rows(dataset) + UNLABELLED * pooled
        for stage, pooled in pooled_by_stage.items()
    }


def test_every_pooled_shard_is_a_fair_mix(dataset):
    files = small_job(dataset, "met").encoded.files(POOLED)
    assert len(files) > 2
    for file in files:
        lacks_target = from_arrow(file.read_table())["row_id"] >= 200
        assert lacks_target.mean() == pytest.approx(300 / 428, abs=0.02)
        assert np.count_nonzero(np.diff(lacks_target)) > 10


def test_preprocessing_and_methods_without_pretraining_do_not_get_them(dataset):
    preprocessor = Preprocessor.load(small_job(dataset, "met").encoded.folder)
    assert "mauve" not in preprocessor.fitted.vocabularies[0]
    assert abs(preprocessor.arrays["knots/0"][0].mean()) < 1
    for method in ("met-r", "xgboost"):
        assert small_job(dataset, method).parts == encoded.PARTS


def test_a_cache_without_the_pooled_part_is_not_taken_for_complete(dataset):
    split = dataset.info.splits["default"]
    splits = {"default": split.model_copy(update={"rows": split.rows | {"unlabelled": 0}})}
    earlier = replace(dataset, info=dataset.info.model_copy(update={"splits": splits}))
    assert not small_job(earlier, "met").encoded.files(POOLED)
    assert small_job(dataset, "met").encoded.files(POOLED)
