"""How Ray Data waits for a net that takes its rows more slowly than they can be read."""

import time
from typing import Any

import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

READ_AHEAD_BYTES = 2**29  # for each worker. Else Ray fills its object store
PAUSE_SECONDS = 0.02


class _Pause(ExecutionCallback):
    """With no task to wait for, Ray's scheduling loop would spin and take a whole core."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(PAUSE_SECONDS)


def wait_for_workers(context: ray.data.DataContext, n_workers: int) -> None:
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=READ_AHEAD_BYTES * n_workers
    )
    context.custom_execution_callback_classes = [_Pause]
    # By default it fails after half an hour, and a net on a CPU can spend longer on one block.
    context.execution_no_progress_timeout_s = -1
