"""Two processes under DDP must learn what one does, in whatever pieces they take a batch."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch.distributed as dist
import torch.multiprocessing
import xgboost
from sklearn.metrics import roc_auc_score

from masklab.data.rows import Batch, MemoryRows
from masklab.experiments.scoring import score_test_rows
from masklab.methods import METHODS
from masklab.nn.kernels.build import built
from masklab.runs.bundle import Bundle
from masklab.runs.fit import fit
from masklab.runs.spec import artifacts, new_attempt
from masklab.training import hardware
from masklab.training.world import World
from support import SMALL, fit_small, signal_frame, small_job, store_frame

# Their losses or norms read other rows of a worker's batch.
BY_WORKER = ["resnet", "tabnet", "transtab", "vime", "dacl", "subtab"]
BASELINES = [m for m in METHODS if "batch_size" in SMALL[m] and m != "masktab" and m[:3] != "met"]


@dataclass
class Dealt:
    """One worker's rows of each global batch."""

    rows: MemoryRows
    world: World

    def batches(self, size, *, shuffle_seed=None):
        own = slice(self.world.rank, None, self.world.size)
        for batch in self.rows.batches(size * self.world.size, shuffle_seed=shuffle_seed):
            yield Batch(**{key: t[own] for key, t in vars(batch).items() if t is not None})


def work(rank, size, jobs, rendezvous):
    world = World(rank=rank, size=size)
    if size > 1:
        hardware.PIECE_BYTES = 40_000 * (rank + 1)  # each splits its rows in its own way
        dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=size)
    for job in jobs:
        rows = (Dealt(MemoryRows(job.encoded.read(part)), world) for part in ("train", "val"))
        record = fit(job, *rows, world=world, report=lambda _: None)
        if record and job.spec.method in ("masktab", "met"):
            n_pieces = max(n for key, n in record.diagnostics.items() if key.endswith("_pieces"))
            assert (n_pieces > 1) == (size > 1)


def test_two_workers_match_one(dataset, tmp_path):
    settings = {"epochs": 1, "lr": 0.002, "dropout": 0.1 if built().library else 0}
    alone = [
        small_job(dataset, "masktab", mask_prob=0.5, **settings),
        small_job(dataset, "masktab", mask_prob=0, **settings),  # the heads still need gradients
        small_job(dataset, "met", **settings),
        *(small_job(dataset, name, epochs=1) for name in BASELINES if name not in BY_WORKER),
    ]
    together = [replace(job, attempt=new_attempt()) for job in alone]
    work(0, 1, alone, None)
    torch.multiprocessing.spawn(work, (2, together, tmp_path / "rendezvous"), nprocs=2)
    for pair in zip(alone, together, strict=True):
        one, two = (
            (artifacts(dataset.store, job.spec, job.attempt) / "validation.parquet").read_table()
            for job in pair
        )
        assert np.std(one["p_yes"].to_numpy()) > 0.005
        assert two["masklab_row"] == one["masklab_row"]
        assert two["p_yes"].to_numpy() == pytest.approx(one["p_yes"].to_numpy(), abs=2e-4)


def boost(rank, size, jobs, rendezvous, tracker):
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=size)
    world = World(rank=rank, size=size)
    with xgboost.collective.CommunicatorContext(**tracker, dmlc_task_id=str(rank)):
        for job in jobs:
            rows = (Dealt(MemoryRows(job.encoded.read(part)), world) for part in ("train", "val"))
            fit(job, *rows, world=world, report=lambda _: None)
        if rank == 0:  # as in scoring, which must not wait for the other
            score_test_rows(job.dataset, job.settle_failure(), "cpu", 1)


def test_two_workers_boost_on_all_rows_as_one_does(store, tmp_path):
    dataset = store_frame(store, signal_frame("regression").round(1), tmp_path)
    # Dealt gives every other row to each worker, so each validates on one class.
    frame = signal_frame().assign(part=["train"] * 600 + ["val"] * 100 + ["test"] * 100)
    by_class = [frame[frame.y == label][:50].to_numpy()[:, :-1] for label in ("no", "yes")]
    frame.iloc[600:700:2, :-1], frame.iloc[601:700:2, :-1] = by_class
    parted = store_frame(store, frame, tmp_path, "parted", split_column="part")
    names = ("lightgbm", "xgboost")
    jobs = [small_job(table, name, rounds=8) for table in (dataset, parted) for name in names]
    tracker = xgboost.RabitTracker(2, "127.0.0.1", sortby="task")
    tracker.start()
    links = (tmp_path / "rendezvous", tracker.worker_args())
    torch.multiprocessing.spawn(boost, (2, jobs, *links), nprocs=2)
    tracker.wait_for(30)
    assert all(job.settle_failure().diagnostics["best_round"] > 1 for job in jobs[2:])
    for job in jobs[:2]:
        two, one = job.settle_failure(), fit_small(dataset, job.spec.method, rounds=8)
        assert (two.environment["workers"], two.steps) == ("2", 8)
        # LightGBM takes a column's bins from one worker's rows.
        tolerance = {"lightgbm": 0.06, "xgboost": 1e-6}[job.spec.method]
        assert two.validation["rmse"] == pytest.approx(one.validation["rmse"], rel=tolerance)
        model = Bundle.load(artifacts(store, job.spec, job.attempt) / "model").model
        if job.spec.method == "lightgbm":
            root = model.booster.dump_model()["tree_info"][0]["tree_structure"]["internal_count"]
        else:
            root = model.booster.trees_to_dataframe()["Cover"][0]
        assert root == dataset.rows["train"]


def test_the_other_nets_learn_on_two_workers_and_predict_alike_on_one(dataset, tmp_path):
    jobs = [small_job(dataset, name, epochs=5) for name in BY_WORKER]
    torch.multiprocessing.spawn(work, (2, jobs, tmp_path / "rendezvous"), nprocs=2)
    val = next(dataset.shards("val"))
    for job in jobs:
        folder = artifacts(dataset.store, job.spec, job.attempt)
        on_two = (folder / "validation.parquet").read_table()["p_yes"].to_numpy()
        on_one = Bundle.load(folder / "model").predict(val).values[:, 1]
        assert on_one == pytest.approx(on_two, abs=1e-5), job.spec.method
        assert roc_auc_score(val["y"].to_numpy() == "yes", on_two) > 0.9, job.spec.method
