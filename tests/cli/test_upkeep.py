"""`status`, `storage`, `grid`, curves, and what a command does with a store that is away."""

import errno
import os
import struct
import time
from dataclasses import replace
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

from masklab import outages, storage
from masklab.errors import StoreError, StoreOutage
from masklab.experiments import grids
from masklab.experiments.spaces import Space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.fit import Stopped, fit_here
from masklab.runs.presence import using
from support import SMALL, InlineRunner, contents, free_port, set_flags, small_job

TRAIN = ["train", "mlp", "signal", "--json", *set_flags(SMALL["mlp"])]


def request(dataset, method="lightgbm", **fixed):
    space = Space(trials=2, fixed=fixed, dimensions={"lr": [0.1, 0.2]}, start={"lr": 0.1})
    return Request(method=find_method(method), dataset=dataset, space=space, trials=2, seeds=1)


def test_status_follows_a_sweep_from_running_through_interrupted_to_finished(masklab, dataset):
    assert "No sweep is running" in masklab("status").out
    seen = []

    def look_and_end(sweep):
        sweep._lease.write()
        seen.extend(masklab("status", "--json").json)
        assert "1 of 2" in masklab("status").out
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Sweep(request(dataset, rounds=5), InlineRunner(), look_and_end).run()
    assert [(s["state"], s["ended"], s["pid"]) for s in seen] == [("running", 1, os.getpid())]
    assert seen[0]["best"] > 0.8
    assert "interrupted" in masklab("status").out
    Sweep(request(dataset, rounds=5), InlineRunner()).run()
    assert masklab("status", "--json").json == []
    assert [s["state"] for s in masklab("status", "--all", "--json").json] == ["finished"]


def leave_a_checkpoint(dataset, monkeypatch, seed=0):
    monkeypatch.setenv("MASKLAB_CHECKPOINT_SECONDS", "0")
    job = small_job(dataset, "mlp", seed).tracked(name="mlp", role="seed 0", lineage="train")

    def stop(_):
        if job.tracking.checkpoints.files(""):
            raise Stopped

    with pytest.raises(Stopped):
        fit_here(job, stop)
    return job


def test_train_goes_on_from_a_checkpoint_and_then_keeps_its_run(masklab, dataset, monkeypatch):
    leave_a_checkpoint(dataset, monkeypatch)
    resumed = masklab(*TRAIN).json
    assert resumed["resumed_step"] == 8
    assert {"torch", "ray", "cpu", "memory", "threads", "device"} < set(resumed["environment"])
    again = masklab(*TRAIN)
    assert (again.json, "finished earlier" in again.err) == (resumed, True)
    anew = masklab(*TRAIN, "--fresh").json
    assert (anew["validation"], anew["resumed_step"]) == (resumed["validation"], None)
    assert anew["model"] != resumed["model"]


def test_storage_frees_no_result_and_nothing_in_use(masklab, dataset, monkeypatch):
    store = dataset.store
    Sweep(request(dataset, rounds=5), InlineRunner()).run()
    fit_here(small_job(dataset, "mlp"))  # the same run, but before the one that is interrupted
    time.sleep(0.02)
    unfinished, finished = (leave_a_checkpoint(dataset, monkeypatch, seed) for seed in (0, 1))
    fit_here(replace(finished, tracking=None))
    for name in ("scratch/old/a", "scratch/new/a", "records/.old.tmp", "my notes/.a.tmp"):
        (store / name).write_bytes(b"x")
        if "new" not in name:
            os.utime((store / name).path, (0, 0))
    before = contents(store)
    shown = masklab("storage", "--json").json["kinds"]
    assert sum(kind["bytes"] for kind in shown.values()) == sum(map(len, before.values()))
    assert "--free deletes" in masklab("storage").out
    assert contents(store) == before

    def freed(*flags):
        had = contents(store)
        n_bytes, has = masklab("storage", "--free", "--json", *flags).json["freed"], contents(store)
        gone = had.keys() - has.keys()
        assert n_bytes == sum(len(had[file]) for file in gone)
        return {"/".join(file.relative_to(store.path).parts[:2]) for file in gone}

    with using(store, dataset.info.fingerprint):
        assert freed("--unfinished") == {"records/.old.tmp"}
    cache, ended = f"cache/{dataset.info.fingerprint}", finished.tracking.checkpoints.name
    assert freed() == {cache, f"checkpoints/{ended}", "scratch/old"}
    assert freed("--unfinished") == {f"checkpoints/{unfinished.tracking.checkpoints.name}"}
    assert masklab("leaderboard", "--json").json["datasets"]["signal"]["rows"][0]["test"] > 0.8


def scalars(folder):
    for file in sorted(Path(folder).rglob("events.out.tfevents.*")):
        content = file.read_bytes()
        while content:
            (size,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            yield from ((each.tag, event.step, each.simple_value) for each in event.summary.value)


def test_curves_go_to_tensorboard_and_to_mlflow(masklab, dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MASKLAB_MLFLOW", uri := f"sqlite:///{tmp_path}/mlflow.db")
    result = masklab(*TRAIN).json
    written = list(scalars(f"{dataset.store}/tensorboard/signal/mlp/seed-0-{result['run']}"))
    aucs = {step: value for tag, step, value in written if tag == "task/auc"}
    assert list(aucs) == list(range(8, result["steps"] + 1, 8))
    assert max(aucs.values()) == pytest.approx(result["validation"]["auc"])
    assert {"task/loss", "task/rows_per_second", "task/wait_seconds"} < {w[0] for w in written}
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("masklab-signal").experiment_id])
    assert (run.info.status, run.data.params["d_block"]) == ("FINISHED", "32")
    logged = client.get_metric_history(run.info.run_id, "task/auc")
    assert {metric.step: metric.value for metric in logged} == pytest.approx(aucs)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MASKLAB_CHECKPOINT_SECONDS", "often"),
        ("MASKLAB_STORE_PATIENCE", "-1"),
        ("MASKLAB_MLFLOW", "nonsense://"),
    ],
)
def test_a_wrong_variable_is_refused_before_any_work(masklab, dataset, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    ended = masklab(*TRAIN)
    assert (ended.status, name in ended.err) == (2, True)
    assert not (dataset.store / "records").exists()


def test_a_full_disk_is_waited_for_but_no_lasting_fault(store, monkeypatch):
    faults, replace_file = [errno.ENOSPC] * 2, storage._replace

    def failing(*arguments):
        if faults:
            raise OSError(faults.pop(), "")
        replace_file(*arguments)

    monkeypatch.setattr(storage, "_replace", failing)
    (file := store.with_patience(60) / "a").write_bytes(b"1")
    assert (file.read_bytes(), faults) == (b"1", [])
    faults += [errno.EACCES, errno.EACCES]
    with pytest.raises(StoreError, match="Check its permissions"):
        file.write_bytes(b"2")
    faults[:] = [errno.ENOSPC] * 100
    monkeypatch.setattr(outages.time, "sleep", lambda _, wait=time.sleep: wait(0.02))
    with pytest.raises(StoreOutage, match="run the same command again"):
        file.with_patience(0.05).write_bytes(b"3")
    assert file.read_bytes() == b"1"


def test_a_folder_that_is_away_does_not_pass_for_an_empty_one(store, monkeypatch):
    (file := store.with_patience(60) / "a").write_bytes(b"1")
    faults, stat = [errno.ESTALE], os.stat

    def failing(path, **options):
        if faults and path == file.path:
            raise OSError(faults.pop(), "")
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", failing)
    assert (file.exists(), faults, (file / "b").exists()) == (True, [], False)


def test_the_leaderboard_says_which_method_had_only_a_sample(masklab, dataset):
    space = Space(trials=1, fixed={"rounds": 5, "max_rows": 100}, dimensions={}, start={})
    for method in ("catboost", "random-forest"):
        Sweep(replace(request(dataset, method), space=space), InlineRunner()).run()
    Sweep(request(dataset, rounds=5), InlineRunner()).run()
    rows = masklab("leaderboard", "--json").json["datasets"]["signal"]["rows"]
    assert {row["method"]: row["remarks"] for row in rows} == {
        "catboost": ["trained on a sample of 100 of 512 rows"],
        "random-forest": ["each tree has a sample of 100 of 512 rows"],
        "lightgbm": [],
    }
    job = small_job(dataset, "catboost", max_rows=100)
    assert len(job.encoded.read("train", job.max_rows)["row_id"]) == 100


def test_grid_estimates_before_it_submits_and_refuses_what_is_not_in_the_table(masklab):
    words = ["grid", "masktab", "--datasets", "maps-routing,ecom", "--methods", "masktab,lightgbm"]
    plan = masklab(*words, "--dry-run", "--json").json
    maps, ecom = plan["jobs"]
    assert maps["command"][:3] == ["python", "jobs/compare.py", "maps"]
    assert maps["hours"]["masktab"] > 10 * ecom["hours"]["masktab"] > ecom["hours"]["lightgbm"] == 0
    fewer = masklab(*words, "--dry-run", "--json", "--trials", 10, "--seeds", 4).json
    assert fewer["gpu_hours"] == pytest.approx(plan["gpu_hours"] * (10 + 3) / (25 + 14))
    wrong = masklab("grid", "met", "--methods", "masktab", "--dry-run")
    assert (wrong.status, "has no 'masktab'" in wrong.err) == (2, True)


def test_grid_names_the_fix_when_no_cluster_answers(masklab, monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://127.0.0.1:{free_port()}")
    ended = masklab("grid", "met")
    assert (ended.status, "ray dashboard cluster.yaml" in ended.err) == (2, True)


@pytest.mark.parametrize("name", ["masktab", "met"])
def test_arithmetic_counted_on_narrow_tables_holds_for_a_wider_one(name):
    method = find_method(name).configure(SMALL[name])
    assert grids.flops_per_row(method, 100) == pytest.approx(
        grids.count_flops(method, 100), rel=0.2
    )
