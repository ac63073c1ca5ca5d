"""Starting Ray Train's workers."""

from __future__ import annotations

import logging
import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any
from unittest import mock

import ray.train
import ray.train.torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.execution.controller.controller import TrainController
from ray.train.v2.api import data_parallel_trainer

from masklab.cluster.connect import session_folder
from masklab.cluster.placement import Placement
from masklab.config import slug
from masklab.runs.spec import new_attempt
from masklab.storage import Location

if TYPE_CHECKING:
    from masklab.data.rows import Rows
    from masklab.runs.fit import Job
    from masklab.training.world import World

_TREE_TRAINERS = {"xgboost": "XGBoost", "lightgbm": "LightGBM"}


def run_on_workers(
    work: Callable[[list[Rows], World], None], job: Job, placement: Placement, scratch: Location
) -> None:
    """On workers of its own. `work` gets its worker's share of each of the job's parts."""
    from masklab.cluster.crew import Crew

    with closing(Crew(placement, scratch, job.title)) as crew:
        crew.call_with_rows(work, job)


def run_trainer(
    serve: Callable[[World], None],
    placement: Placement,
    scratch: Location | None = None,
    title: str = "masklab",
) -> None:
    """Returns when `serve` has on every worker. Ray's own files stay out of the store."""

    gpu_share, kind = placement.gpus or 1, placement.trainer

    def start() -> None:
        from masklab.training.world import World

        context = ray.train.get_context()
        rank, size = context.get_world_rank(), context.get_world_size()
        device = ray.train.torch.get_device()
        host = ray.util.get_node_ip_address()
        serve(World(rank=rank, size=size, device=device, gpu_share=gpu_share, host=host))

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)  # a failure is told by its record
    on_loopback = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    torch_config = _LoopbackTorchConfig() if on_loopback else TorchConfig()
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    trainer, backend = _trainer(kind, torch_config)
    with mock.patch.object(data_parallel_trainer, "TrainController", _titled_controller(title)):
        trainer(
            start,
            **{f"{kind or 'torch'}_config": backend},
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpus > 0,
                resources_per_worker=resources,
            ),
            run_config=ray.train.RunConfig(
                name=f"{slug(title)}-{new_attempt()}", storage_path=session_folder()
            ),
        ).fit()


def _titled_controller(title: str) -> type:
    """The dashboard has no page for Train runs. It lists their controllers, with their repr."""
    return type(
        "TrainController", (TrainController,), {"__repr__": lambda _: f"Train run: {title}"}
    )


def _trainer(kind: str | None, torch_config: TorchConfig) -> tuple[Any, Any]:
    """With its config. A GBDT's workers form a torch group too, to agree and gather predictions."""
    if kind is None:
        return TorchTrainer, torch_config
    module = import_module(f"ray.train.{kind}")
    config: Any = getattr(module, f"{_TREE_TRAINERS[kind]}Config")
    backend: Any = config().backend_cls

    class Backend(backend):
        share_cuda_visible_devices = True

        def on_start(self, worker_group: Any, _: Any) -> None:
            torch_config.backend_cls().on_start(worker_group, torch_config)

    class Config(config):
        backend_cls = Backend

    return getattr(module, f"{_TREE_TRAINERS[kind]}Trainer"), Config()


class _LoopbackTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileRendezvous


class _FileRendezvous(_TorchBackend):
    """Workers on one machine meet in a file. Torch's TCP store would listen on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = os.path.join(tempfile.gettempdir(), f"masklab-rendezvous-{uuid.uuid4().hex}")
        has_gpus = worker_group.get_resources_per_worker().get("GPU", 0) > 0

        def join() -> None:
            context = ray.train.get_context()
            if context.get_world_size() > 1:
                dist.init_process_group(
                    backend_config.backend or ("nccl" if has_gpus else "gloo"),
                    init_method=f"file://{file}",
                    rank=context.get_world_rank(),
                    world_size=context.get_world_size(),
                    timeout=timedelta(seconds=backend_config.timeout_s),
                )

        worker_group.execute(join)
