"""One run on Ray Train workers."""

import os
import tempfile
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import ray.train
import ray.train.torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend

from masklab.cluster.data import ExactValidation, read_datasets, worker_rows
from masklab.cluster.placement import Placement
from masklab.data.rows import Rows
from masklab.runs.fit import Job, explain, fit
from masklab.runs.spec import RunRecord
from masklab.storage import Location
from masklab.training.context import Progress
from masklab.training.world import World

Report = Callable[[Progress], None]


def fit_on_workers(
    job: Job,
    placement: Placement,
    scratch: Location,
    *,
    report: Report,
    callbacks: list[Any] | None = None,
) -> RunRecord:
    """`report` is called on every worker. A failure is a record too."""

    def work(rows: list[Rows], world: World) -> None:
        fit(job, *rows, world=world, report=report)

    try:
        run_on_workers(work, job, placement, scratch, callbacks)
    except Exception as error:
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        return job.settle("failed", error=explain(getattr(cause, "_base_exc", cause)))
    return job.settle("failed", error="the workers ended without a result")


def run_on_workers(
    work: Callable[[list[Rows], World], None],
    job: Job,
    placement: Placement,
    scratch: Location,
    callbacks: list[Any] | None = None,
) -> None:
    """`work` gets its worker's share of each of the job's parts."""

    def start() -> None:
        context = ray.train.get_context()
        world = World(
            rank=context.get_world_rank(),
            size=context.get_world_size(),
            device=ray.train.torch.get_device(),
        )
        n_val_cells = job.dataset.rows["val"] * len(job.dataset.schema.features)
        keeps = dict.fromkeys(job.parts, placement.keeps_rows)
        keeps["val"] = placement.can_keep(n_val_cells)  # they are read many times an epoch
        work([worker_rows(job, part, keep=keep) for part, keep in keeps.items()], world)

    on_loopback = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    TorchTrainer(
        start,
        datasets={**read_datasets(job)},
        dataset_config=ExactValidation(),
        torch_config=_LoopbackTorchConfig() if on_loopback else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker=resources,
        ),
        run_config=ray.train.RunConfig(
            name=f"{job.spec.method}-{job.dataset.info.name}-{job.attempt}",
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            callbacks=callbacks,
        ),
    ).fit()


class _LoopbackTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileRendezvous


class _FileRendezvous(_TorchBackend):
    """Workers on one machine meet in a file. Torch's TCP store would listen on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = os.path.join(tempfile.gettempdir(), f"masklab-rendezvous-{uuid.uuid4().hex}")

        def join() -> None:
            context = ray.train.get_context()
            if context.get_world_size() > 1:
                dist.init_process_group(
                    backend_config.backend,
                    init_method=f"file://{file}",
                    rank=context.get_world_rank(),
                    world_size=context.get_world_size(),
                    timeout=timedelta(seconds=backend_config.timeout_s),
                )

        worker_group.execute(join)
