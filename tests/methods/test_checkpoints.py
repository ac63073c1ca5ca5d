"""A run that is cut off goes on from its last checkpoint."""

import itertools
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from masklab.data.rows import MemoryRows, StreamedRows
from masklab.errors import NewerFormat
from masklab.methods import METHODS
from masklab.runs.fit import Stopped, fit, fit_here
from masklab.runs.spec import artifacts, new_attempt
from masklab.runs.tracking import Restarts
from masklab.training import checkpoints
from masklab.training.world import World
from support import SMALL, small_job

NETS = [name for name in METHODS if "batch_size" in SMALL[name]]


@pytest.fixture(autouse=True)
def at_every_chance(monkeypatch):
    monkeypatch.setenv("MASKLAB_CHECKPOINT_SECONDS", "0")


def tracked(dataset, method, **settings):
    return small_job(dataset, method, **settings).tracked(name=method, role="seed 0", lineage="a")


def stop_at(n_reports):
    reports = iter(range(n_reports, 0, -1))

    def report(_):
        if next(reports) == 1:
            raise Stopped

    return report


def cut_off(job, n_reports):
    with pytest.raises(Stopped):
        fit_here(replace(job, attempt=new_attempt()), stop_at(n_reports))
    return job.tracking.checkpoints.files("")


def outcome(job):
    job = replace(job, attempt=new_attempt())
    record = fit_here(job)
    assert record.status == "done", record.error
    folder = artifacts(job.dataset.store, job.spec, job.attempt)
    tables = [(folder / f"{n}.parquet").read_table().to_pydict() for n in ("validation", "history")]
    return record, (record.steps, record.stopped_by, *tables)


def assert_same_after_a_cut(job, n_reports):
    _, whole = outcome(replace(job, tracking=None))
    assert len(cut_off(job, n_reports)) == 2
    record, resumed = outcome(job)
    assert 0 < record.resumed_step < record.steps
    assert resumed == whole
    assert not job.tracking.checkpoints.exists()
    return record


@pytest.mark.parametrize("method", NETS)
def test_a_net_that_is_cut_off_in_mid_epoch_ends_exactly_as_one_that_is_not(dataset, method):
    settings = {"epochs": 2, "check_every": 3}
    if "dropout" in SMALL[method]:
        settings["dropout"] = 0.2
    record = assert_same_after_a_cut(tracked(dataset, method, **settings), 5)
    assert record.resumed_step % 8  # an epoch's steps


@pytest.mark.parametrize("method", ["met", "vime"])
def test_so_does_one_that_is_cut_off_in_its_second_stage_between_checks(dataset, method):
    job = tracked(dataset, method, pretrain_epochs=1, epochs=2, batch_size=20)
    assert assert_same_after_a_cut(job, 6).resumed_step > 26


@pytest.mark.parametrize("n_reports", [6, 10, 11])
def test_so_does_one_on_a_stream_whose_shards_come_in_a_new_order_on_every_pass(dataset, n_reports):
    job = tracked(dataset, "met", pretrain_epochs=2, epochs=4, check_every=4)
    train, val = (job.encoded.read(part) for part in job.parts)

    def run(job, report=lambda _: None):
        orders = (np.random.default_rng(n).permutation(8) for n in itertools.count())

        def shards():
            return [{key: rows[n::8] for key, rows in train.items()} for n in next(orders)]

        job = replace(job, attempt=new_attempt())
        record = fit(job, StreamedRows(shards), MemoryRows(val), world=World(), report=report)
        history = artifacts(dataset.store, job.spec, job.attempt) / "history.parquet"
        return record.resumed_step, history.read_table().to_pydict()

    _, whole = run(replace(job, tracking=None))
    with pytest.raises(Stopped):
        run(job, stop_at(n_reports))
    step, resumed = run(job)
    assert (step, resumed) == (4 * (n_reports - 1), whole)


@pytest.mark.parametrize("method", ["xgboost", "lightgbm", "catboost"])
def test_boosting_goes_on_from_its_last_round(dataset, method):
    job = tracked(dataset, method, lr=0.02, rounds=60)
    whole, (*ending, validation, history) = outcome(replace(job, tracking=None))
    cut_off(job, 2)
    record, (*same_ending, resumed, same_history) = outcome(job)
    assert record.resumed_step > 0
    assert (same_ending, same_history["step"]) == (ending, history["step"])
    assert record.diagnostics == whole.diagnostics
    assert resumed["p_yes"] == pytest.approx(validation["p_yes"], abs=1e-6)


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_taken(dataset):
    job = tracked(dataset, "mlp", epochs=6)
    _, whole = outcome(replace(job, tracking=None))
    older, newer = cut_off(job, 4)
    content = bytearray(newer.read_bytes())
    content[-1] ^= 1
    newer.write_bytes(bytes(content))
    record, resumed = outcome(job)
    assert (resumed, record.resumed_step) == (whole, int(older.name.split(".")[0]))
    assert [f"{newer} is damaged" in note for note in record.notes] == [True]


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(dataset):
    job = tracked(dataset, "mlp", epochs=6)
    newest = cut_off(job, 3)[-1]
    tensors = safetensors.torch.load(newest.read_bytes())
    header = json.loads(checkpoints.as_bytes(tensors["header"])) | {"format": 2}
    content = safetensors.torch.save({"header": checkpoints.as_tensor(json.dumps(header).encode())})
    later = job.tracking.checkpoints / f"{99:012}.{checkpoints._checksum(content)}.safetensors"
    later.write_bytes(content)
    with pytest.raises(NewerFormat, match="Upgrade masklab"):
        fit_here(job)
    assert later.exists()


def test_a_schedule_that_a_deadline_compressed_never_stands_in_for_a_whole_one(dataset):
    settings = {"epochs": 10**5, "max_steps": 300, "patience": 10**5, "decay": "cosine"}
    job = tracked(dataset, "mlp", **settings)

    def slowly(progress):
        time.sleep(0.1)
        if progress.share_done > 0.6:
            raise Stopped

    with pytest.raises(Stopped):
        fit_here(replace(job, deadline=time.time() + 1.5, optional=False), slowly)
    assert job.tracking.checkpoints.files("")
    record = fit_here(job)
    assert (record.resumed_step, record.steps, record.stopped_by) == (None, 300, "budget")


def test_a_store_that_refuses_checkpoints_costs_only_them(dataset):
    job = tracked(dataset, "mlp", epochs=3)
    Path(dataset.store.path, "checkpoints").write_text("a file in the folder's place")
    record = fit_here(job)
    assert (record.status, "A checkpoint was left out" in record.notes[0]) == ("done", True)


def test_a_run_may_be_lost_any_number_of_times_if_it_gets_further(dataset):
    job, restarts = tracked(dataset, "mlp"), Restarts()
    lost = job.settle_failure()
    for n_reports in (2, 2, 2, 2):
        cut_off(job, n_reports)
        assert restarts.allow(job.tracking, lost)
    assert [restarts.allow(job.tracking, lost) for _ in range(2)] == [True, False]
    assert not Restarts().allow(job.tracking, fit_here(tracked(dataset, "masktab", lr=1e30)))
