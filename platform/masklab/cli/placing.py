"""The placement of a method's runs, from a command's flags."""

from typing import Any

from masklab.cli.console import say
from masklab.cluster.placement import (
    Capacity,
    Placement,
    choose_gpus,
    gpu_share,
    gpus_are_given,
    place,
)
from masklab.data.prepared import PreparedDataset
from masklab.methods.base import Method
from masklab.methods.trees import TreeMethod
from masklab.runs.fit import cells_held


def place_method(
    method: type[Method[Any]],
    dataset: PreparedDataset,
    capacity: Capacity,
    *,
    pooled: bool,
    n_runs: int,
    workers: int | None,
    gpus: float | None,
) -> Placement:
    """`workers` and `gpus` are the flags as they were given."""
    n_cells = cells_held(dataset, pooled=pooled)
    trainer = method.trainer if issubclass(method, TreeMethod) else None
    if (workers or 1) > 1 and not (method.distributed or trainer):
        advice = " If the table does not fit, --set max_rows=N takes a sample." * (
            method.name == "catboost"
        )
        say(f"Note: {method.name} cannot share its rows, so each run has one machine.{advice}")
    share = choose_gpus(capacity, workers=workers, gpus=gpus)
    if share and not gpus_are_given(gpus):
        share = gpu_share(
            capacity,
            n_cells=n_cells,
            n_columns=len(dataset.schema.features),
            n_runs=n_runs,
            workers=workers if method.distributed or trainer else None,
        )
    boosts_on_gpu = False
    if share and issubclass(method, TreeMethod):
        boosts_on_gpu = method.can_use_gpu()
        if boosts_on_gpu and (caveat := method.gpu_caveat):
            say(f"Note: for {method.name} on a GPU, {caveat}. --gpus 0 avoids that.", "yellow")
    return place(
        capacity,
        distributed=method.distributed,
        n_cells=n_cells,
        n_runs=n_runs,
        workers=workers,
        gpus=share,
        boosts_on_gpu=boosts_on_gpu,
        trainer=trainer,
    )
