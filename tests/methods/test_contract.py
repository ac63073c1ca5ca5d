"""The contract, over every built-in method, and what the loop and the referee add to it."""

import time
from dataclasses import replace

import pytest

from masklab.errors import StoreError
from masklab.methods import METHODS, find_method
from masklab.runs.bundle import Bundle
from masklab.runs.fit import fit_here
from masklab.runs.spec import artifacts, model_folder
from masklab.testing.contract import Bench, MethodContract
from support import SMALL, fit_small, signal_frame, small_job, store_frame

NETS = [name for name in METHODS if find_method(name).distributed]


class TestEveryMethod(MethodContract):
    @pytest.fixture(params=METHODS)
    def bench(self, request, tmp_path):
        return Bench(request.param, SMALL[request.param], tmp_path)


def stored(dataset, record, file):
    return (artifacts(dataset.store, record.spec, record.attempt) / file).read_table()


def test_a_class_first_seen_after_the_cut_is_told(store, tmp_path):
    frame = signal_frame("multiclass").assign(day=range(800))
    frame.loc[600:719, "y"] = "new"
    notes = store_frame(store, frame, tmp_path, time="day").info.notes
    assert "No training row has the class 'new'" in notes[0]


@pytest.mark.parametrize("method", ["masktab", "met", "resnet", "tabr"])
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


def test_a_run_that_starts_too_late_gives_no_score(dataset):
    record = fit_here(replace(small_job(dataset, "masktab"), deadline=time.time() - 1))
    assert (record.status, record.stopped_by, record.validation) == ("pruned", "clock", {})


def test_a_distant_deadline_changes_nothing(dataset):
    job = small_job(dataset, "masktab", decay="cosine", epochs=3)
    timed = fit_here(replace(job, deadline=time.time() + 3600))
    assert (timed.stopped_by, timed.validation) == ("budget", fit_here(job).validation)


@pytest.mark.parametrize("method", NETS)
def test_divergence_is_a_failed_record_with_advice(dataset, method):
    record = fit_here(
        small_job(dataset, method, **{"head_lr" if method == "met-r" else "lr": 1e30})
    )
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
