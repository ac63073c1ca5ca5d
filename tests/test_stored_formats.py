"""Stores written by releases, on synthetic rows. They are never regenerated."""

import shutil

import numpy as np
import pytest

from masklab.data.catalog import open_dataset
from masklab.experiments.leaderboard import build_leaderboard
from masklab.runs.bundle import Bundle
from masklab.runs.spec import RunRecord, model_folder
from masklab.storage import Location
from support import ROOT, fit_small, small_job


@pytest.fixture(params=sorted((ROOT / "tests" / "stores").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    return open_dataset(
        Location(str(shutil.copytree(request.param, tmp_path / "old"))), "synthetic"
    )


def test_its_results_rank_and_its_models_predict_the_same(released):
    store = released.store
    assert len(build_leaderboard(store).datasets["synthetic"].rows) == 5
    records, faults = (store / "records").read_documents(RunRecord)
    assert (len(records), faults) == (5, [])
    for record in records:
        now = Bundle.load(model_folder(store, record)).predict(next(released.shards("test")))
        then = (store / "scores" / f"{record.key}.parquet").read_table()
        np.testing.assert_allclose(now.values[:, 1], then["p_yes"], atol=1e-5)


def test_its_dataset_still_trains_and_its_runs_keep_their_ids(released):
    assert fit_small(released, "lightgbm").validation["auc"] > 0.8
    run_id = small_job(released, "xgboost", rounds=10).spec.run_id
    assert (released.store / "artifacts" / run_id).exists()
