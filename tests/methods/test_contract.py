"""What every method must do."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from masklab.data.schema import ROW_ID
from masklab.errors import StoreError
from masklab.experiments.scoring import score_test_rows
from masklab.methods import METHODS
from masklab.runs.bundle import Bundle
from masklab.runs.fit import fit_here
from masklab.runs.spec import artifacts, model_folder
from support import fit_small, signal_frame, small_job, store_frame

every_method = pytest.mark.parametrize("method", METHODS)
NETS = ["masktab", "met"]


def stored(dataset, record, file):
    return (artifacts(dataset.store, record.spec, record.attempt) / file).read_table()


@every_method
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_learns_and_its_saved_model_predicts_the_same(store, tmp_path, method, task):
    dataset = store_frame(store, signal_frame(task), tmp_path)
    record = fit_small(dataset, method)
    for scores in (record.validation, score_test_rows(dataset, record, "cpu", 1)):
        if task == "regression":
            assert scores["rmse"] < 4.5  # the target's deviation is 12
        else:
            assert scores[dataset.schema.metric] > (0.95 if task == "binary" else 0.75)
    bundle, val = Bundle.load(model_folder(store, record)), next(dataset.shards("val"))
    kept = stored(dataset, record, "validation.parquet").to_pandas()
    again = bundle.predict(val).to_arrow(dataset.schema).to_pandas()
    np.testing.assert_allclose(again, kept, rtol=1e-5, atol=1e-6)
    alone = bundle.predict(val[:1]).to_arrow(dataset.schema).to_pandas()
    np.testing.assert_allclose(alone, kept[:1], rtol=1e-4, atol=1e-5)


@every_method
def test_a_seed_repeats_and_another_differs(dataset, method):
    randomness = {
        "xgboost": {"subsample": 0.7},
        "lightgbm": {"bagging_fraction": 0.7},
        "catboost": {},
    }
    settings = randomness.get(method, {"epochs": 2, "dropout": 0.1})
    first, same, other = (
        stored(dataset, fit_small(dataset, method, seed, **settings), "validation.parquet")
        for seed in (0, 0, 1)
    )
    assert first == same
    assert first != other


@every_method
@pytest.mark.parametrize(
    "columns", [["amount"], ["colour", "shape"], ["amount", "empty", "constant", "id"]]
)
def test_odd_tables_and_odd_rows_give_finite_predictions(store, tmp_path, method, columns):
    frame = signal_frame(n_rows=201).assign(
        empty=None, constant=1, id=[f"r{i}" for i in range(201)]
    )
    dataset = store_frame(store, frame[[*columns, "y"]], tmp_path)
    assert dataset.rows["train"] % 64 == 1  # a last batch of one row
    bundle = Bundle.load(model_folder(store, fit_small(dataset, method)))
    rows = {name: [None, np.inf, 1e30] for name in dataset.schema.numeric}
    rows |= {name: [None, "unseen", ""] for name in dataset.schema.categorical}
    assert np.isfinite(bundle.predict(pa.table({**rows, ROW_ID: [0, 1, 2]})).values).all()


@every_method
def test_rows_of_no_weight_teach_nothing_and_count_for_nothing(store, tmp_path, method):
    frame = signal_frame(n_rows=1600)
    lying = np.arange(1600) % 2 == 0
    frame["y"] = np.where(lying, frame.y.map({"yes": "no", "no": "yes"}), frame.y)
    dataset = store_frame(store, frame.assign(w=np.where(lying, 0, 2.5)), tmp_path, weight="w")
    record = fit_small(dataset, method)
    assert record.validation["auc"] > 0.93
    assert score_test_rows(dataset, record, "cpu", 1)["auc"] > 0.93


@pytest.mark.parametrize("method", [*NETS, "xgboost", "lightgbm", "catboost"])
def test_a_class_first_seen_after_the_cut_counts_as_wrong(store, tmp_path, method):
    frame = signal_frame("multiclass").assign(day=range(800))
    frame.loc[600:719, "y"] = "new"  # a third of validation, half of test
    dataset = store_frame(store, frame, tmp_path, time="day")
    record = fit_small(dataset, method)
    assert "No training row has the class 'new'" in dataset.info.notes[0]
    assert 0.45 < record.validation["accuracy"] < 0.7
    assert 0.3 < score_test_rows(dataset, record, "cpu", 1)["accuracy"] <= 0.5


@pytest.mark.parametrize("method", NETS)
def test_patience_stops_a_net_and_its_best_weights_are_kept(dataset, method):
    record = fit_small(dataset, method, epochs=200, patience=3)
    curve = stored(dataset, record, "history.parquet")["auc"].drop_null().to_pylist()
    assert record.stopped_by == "patience"
    assert record.validation["auc"] == max(curve) == curve[-4] > curve[-1]


@pytest.mark.parametrize("method", ["xgboost", "lightgbm", "catboost"])
def test_patience_stops_trees_and_later_rounds_are_dropped(dataset, method):
    record = fit_small(dataset, method, rounds=5000, patience=10)
    best_round = int(record.diagnostics["best_round"])
    assert (record.stopped_by, record.steps) == ("patience", best_round + 10)
    shorter = fit_small(dataset, method, rounds=best_round)
    assert shorter.validation["auc"] == pytest.approx(
        record.validation["auc"], abs=0.01 * (method == "catboost")
    )


@every_method
def test_a_deadline_ends_a_long_run_with_a_model_that_says_so(dataset, method):
    endless = {"epochs": 10**6} if method.startswith("m") else {"rounds": 10**5}
    job = small_job(dataset, method, patience=10**6, **endless)
    record = fit_here(replace(job, deadline=time.time() + 1, optional=False))
    assert (record.status, record.stopped_by) == ("done", "clock")


def test_a_run_that_starts_too_late_gives_no_score(dataset):
    record = fit_here(replace(small_job(dataset, "masktab"), deadline=time.time() - 1))
    assert (record.status, record.stopped_by, record.validation) == ("pruned", "clock", {})


def test_a_distant_deadline_changes_nothing(dataset):
    job = small_job(dataset, "masktab", decay="cosine", epochs=3)
    timed = fit_here(replace(job, deadline=time.time() + 3600))
    assert (timed.stopped_by, timed.validation) == ("budget", fit_here(job).validation)


@pytest.mark.parametrize("method", NETS)
def test_divergence_is_a_failed_record_with_advice(dataset, method):
    record = fit_here(small_job(dataset, method, lr=1e30))
    assert record.status == "failed"
    assert "Lower its learning rate" in record.error


def test_a_damaged_model_is_named(dataset):
    folder = model_folder(dataset.store, fit_small(dataset, "xgboost"))
    (folder / "xgboost.ubj").write_bytes(b"")
    with pytest.raises(StoreError, match=r"xgboost\.ubj is damaged"):
        Bundle.load(folder)


def test_a_run_id_ignores_spelling_and_restated_defaults(dataset):
    def run_id(**settings):
        return small_job(dataset, "xgboost", **settings).spec.run_id

    assert run_id(gamma="1") == run_id(gamma=1.0, max_depth=6) != run_id(gamma=1, seed=1)


@pytest.mark.gpu
@pytest.mark.parametrize("method", NETS)
def test_a_net_trains_on_a_gpu_and_predicts_alike_on_a_cpu(dataset, method):
    from masklab.data.rows import MemoryRows
    from masklab.runs.fit import fit
    from masklab.training.world import World

    job = small_job(dataset, method)
    rows = (MemoryRows(job.encoded.read(part)) for part in ("train", "val"))
    record = fit(job, *rows, world=World(device=torch.device("cuda")), report=lambda _: None)
    on_gpu, on_cpu = (score_test_rows(dataset, record, device, 1) for device in ("cuda", "cpu"))
    assert on_gpu["auc"] > 0.95
    assert on_gpu["auc"] == pytest.approx(on_cpu["auc"], abs=1e-3)
