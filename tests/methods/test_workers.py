"""Two processes under DDP must learn what one does, in whatever pieces they take a batch."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch.distributed as dist
import torch.multiprocessing

from masklab.data.rows import Batch, MemoryRows
from masklab.nn.kernels.build import built
from masklab.runs.fit import fit
from masklab.runs.spec import artifacts, new_attempt
from masklab.training import hardware
from masklab.training.world import World
from support import small_job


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
        if record:
            n_pieces = max(n for key, n in record.diagnostics.items() if key.endswith("_pieces"))
            assert (n_pieces > 1) == (size > 1)


def test_two_workers_match_one(dataset, tmp_path):
    settings = {"epochs": 1, "lr": 0.002, "dropout": 0.1 if built().library else 0}
    alone = [
        small_job(dataset, "masktab", mask_prob=0.5, **settings),
        small_job(dataset, "masktab", mask_prob=0, **settings),  # the heads still need gradients
        small_job(dataset, "met", **settings),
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
