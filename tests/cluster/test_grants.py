"""What a worker does with the CPUs and the GPU that it was granted. No Ray starts here."""

import json
import sys
import time
from dataclasses import replace

import pytest
import torch

from masklab.experiments.scoring import score_test_rows
from masklab.methods import catb, find_method
from masklab.runs.fit import Here, Stopped, fit_here
from masklab.training.world import World
from support import ROOT, environment, fit_small, run_process, signal_frame, small_job, store_frame

TREES = ["xgboost", "lightgbm", "catboost"]


def test_every_library_keeps_to_the_threads_granted(dataset):
    script = (
        "import json, sys, numpy, pyarrow, threadpoolctl, torch, support\n"
        "from masklab.data.prepared import find_dataset; from masklab.storage import Location\n"
        "from masklab.runs.threads import limit_threads_with_torch\n"
        "pools = lambda: {pool['num_threads'] for pool in threadpoolctl.threadpool_info()}\n"
        "before = max(pools()); limit_threads_with_torch(1)\n"
        "dataset = find_dataset(Location(sys.argv[1]), 'signal')\n"
        f"[support.fit_small(dataset, name, rounds=3) for name in {TREES}]\n"
        "after = [torch.get_num_threads(), torch.get_num_interop_threads(), pyarrow.cpu_count()]\n"
        "print(json.dumps([before, sorted({*after, *pools()})]))"
    )
    env = environment(PYTHONPATH=f"{ROOT / 'platform'}:{ROOT / 'tests'}", OMP_NUM_THREADS="4")
    ended = run_process([sys.executable, "-c", script, dataset.store.uri], env=env)
    before, after = json.loads(ended.out)
    assert (before > 1, after) == (True, [1])


@pytest.mark.parametrize("method", TREES)
def test_trees_that_are_stopped_leave_the_record_to_whoever_stopped_them(dataset, method):
    def stop(_):
        raise Stopped

    with pytest.raises(Stopped):
        fit_here(small_job(dataset, method), stop)
    assert not (dataset.store / "records").files(".json")


def test_catboost_without_a_callback_stops_as_it_does_with_one(dataset, monkeypatch):
    watched = fit_small(dataset, "catboost", rounds=2000, patience=10)
    monkeypatch.setattr(catb, "_boost_watched", catb._boost_unwatched)
    alone = fit_small(dataset, "catboost", rounds=2000, patience=10)
    assert (alone.stopped_by, alone.steps) == ("patience", watched.steps)
    assert (alone.validation, alone.diagnostics) == (watched.validation, watched.diagnostics)
    assert fit_small(dataset, "catboost", rounds=5).stopped_by == "budget"

    job = small_job(dataset, "catboost", rounds=10**5, patience=10**6)
    timed = fit_here(replace(job, deadline=time.time() + 1, optional=False))
    assert (timed.status, timed.stopped_by) == ("done", "clock")


def test_catboost_is_asked_nothing_that_a_gpu_refuses():
    world = World(device=torch.device("cuda"), gpu_share=0.25)
    asked = catb._for_gpu({"rsm": 0.5, "border_count": 1024}, world)
    assert ("rsm" in asked, asked["border_count"], asked["devices"]) == (False, 255, "0")
    assert asked["gpu_ram_part"] < 0.25


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("method", ["xgboost", "catboost"])
def test_trees_train_on_a_gpu_and_predict_on_a_cpu(store, tmp_path, method, task):
    if not find_method(method).can_use_gpu():
        pytest.skip(f"this build of {method} has no CUDA")
    dataset = store_frame(store, signal_frame(task), tmp_path)
    sampling = {"rsm": 0.5, "border_count": 1024} if method == "catboost" else {}
    record = Here(0.5).fit(small_job(dataset, method, **sampling), lambda _: None)
    assert (record.error, record.environment.get("device")) == (None, "cuda")
    metric = dataset.schema.metric
    on_cpu = score_test_rows(dataset, fit_small(dataset, method), "cpu", 1)[metric]
    assert score_test_rows(dataset, record, "cpu", 1)[metric] == pytest.approx(on_cpu, rel=0.2)
