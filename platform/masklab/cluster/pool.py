"""Ray Data spreads the work on a large table over the cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import pyarrow as pa

from masklab.data.pool import Item, Pool, Result
from masklab.errors import MaskLabError, RunError, first_line
from masklab.runs.threads import limit_threads, limit_threads_with_torch
from masklab.storage import Location


class Host(Protocol):
    def start_ray(self) -> None: ...

    def remove_after_ray(self, folder: Location) -> None: ...

    def check_store(self, store: Location) -> Location: ...


class RayPool(Pool):
    """Ray starts with the first task that is worth it."""

    def __init__(self, host: Host, *, n_nodes: int) -> None:
        super().__init__()
        self._host = host
        self.sees_local_files = n_nodes == 1

    @contextmanager
    def scratch(self, store: Location) -> Iterator[Location]:
        if not self.sees_local_files:
            self._host.check_store(store)
        with super().scratch(store) as folder:
            self._host.remove_after_ray(folder)  # after an error, tasks may still be writing
            yield folder

    def _run(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        if len(items) < 2:
            yield from map(function, items)
            return
        self._host.start_ray()

        def work(batch: pa.Table) -> Iterator[pa.Table]:
            limit_threads(1)  # the task has one CPU
            yield from _outcomes(lambda item: [function(item)], batch)

        yield from _on_ray_data(work, items)

    def stream(
        self,
        function: Callable[[Item], Iterable[Result]],
        items: Sequence[Item],
        *,
        n_workers: int,
        gpus: float,
    ) -> Iterator[Result]:
        """Each item's results, in order. A worker keeps its `function`, and so its model."""
        self._host.start_ray()
        import ray.data

        class Worker:
            def __init__(self) -> None:
                limit_threads_with_torch(1)

            def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
                yield from _outcomes(function, batch)

        pool = ray.data.ActorPoolStrategy(size=n_workers, max_tasks_in_flight_per_actor=1)
        return _on_ray_data(Worker, items, compute=pool, num_gpus=gpus)


def _outcomes(function: Callable[[Any], Iterable[Any]], batch: pa.Table) -> Iterator[pa.Table]:
    from ray import cloudpickle

    def block(outcome: Any) -> pa.Table:
        return pa.table({"outcome": pa.array([cloudpickle.dumps(outcome)], pa.large_binary())})

    try:
        yield from map(block, function(cloudpickle.loads(batch["item"][0].as_py())))
    except MaskLabError as error:  # the user's to hear, without Ray's traceback
        yield block(error)


def _on_ray_data(work: Any, items: Sequence[Any], **resources: Any) -> Iterator[Any]:
    import ray.data
    from ray import cloudpickle

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    blocks = [pa.table({"item": [cloudpickle.dumps(item)]}) for item in items]
    tasks = ray.data.from_arrow(blocks)
    tasks.context.execution_options.preserve_order = True
    tasks.context.execution_no_progress_timeout_s = -1  # a task may count a whole column
    outcomes = tasks.map_batches(
        work, batch_size=None, batch_format="pyarrow", num_cpus=1, **resources
    )
    try:
        for batch in outcomes.iter_batches(batch_size=1, batch_format="pyarrow"):
            outcome = cloudpickle.loads(batch["outcome"][0].as_py())
            if isinstance(outcome, MaskLabError):
                raise outcome
            yield outcome
    except ray.exceptions.RayError as error:
        cause = first_line(getattr(error, "cause", error))
        raise RunError(f"A worker failed: {cause}") from error
