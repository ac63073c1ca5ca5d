"""Starting Ray Train's workers."""

from __future__ import annotations

import logging
import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import ray.train
import ray.train.torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend

from masklab.cluster.placement import Placement
from masklab.runs.spec import new_attempt
from masklab.storage import Location

if TYPE_CHECKING:
    from masklab.data.rows import Rows
    from masklab.runs.fit import Job
    from masklab.training.world import World


def run_on_workers(
    work: Callable[[list[Rows], World], None], job: Job, placement: Placement, scratch: Location
) -> None:
    """On workers of its own. `work` gets its worker's share of each of the job's parts."""
    from masklab.cluster.crew import Crew

    with closing(Crew(placement, scratch)) as crew:
        crew.call_with_rows(work, job)


def run_trainer(serve: Callable[[World], None], placement: Placement, scratch: Location) -> None:
    """Returns when `serve` has on every worker."""

    gpu_share = placement.gpus or 1

    def start() -> None:
        from masklab.training.world import World

        context = ray.train.get_context()
        rank, size = context.get_world_rank(), context.get_world_size()
        device = ray.train.torch.get_device()
        serve(World(rank=rank, size=size, device=device, gpu_share=gpu_share))

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)  # a failure is told by its record
    on_loopback = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    TorchTrainer(
        start,
        torch_config=_LoopbackTorchConfig() if on_loopback else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker=resources,
        ),
        run_config=ray.train.RunConfig(
            name=f"masklab-{new_attempt()}",
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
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
