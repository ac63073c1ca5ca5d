"""Runs a sweep's trials, reruns and scoring on Ray."""

import math
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

import ray
from ray.util.queue import Queue

from masklab.cluster.connect import workers_stay_warm
from masklab.cluster.placement import Placement
from masklab.data.prepared import PreparedDataset
from masklab.errors import RunError
from masklab.experiments.scoring import score_test_rows
from masklab.experiments.sweep import Sweep
from masklab.methods import find_method
from masklab.runs.fit import PROCESS_DIED, Job, explain, fit_here
from masklab.runs.spec import RunRecord
from masklab.storage import Location
from masklab.training.context import Progress

POLL_SECONDS = 0.2


class RayRunner:
    def __init__(self, placement: Placement, scratch: Location, cold_start: float = 0.0) -> None:
        self.placement, self.scratch, self.cold_start = placement, scratch, cold_start
        self.slots, self.threads = placement.slots, placement.threads
        self.stays_warm = workers_stay_warm()
        self.starts_anew = placement.workers > 0

    def search(self, sweep: Sweep) -> None:
        from masklab.cluster.search import search  # rerun workers import this module, but not Tune

        search(sweep, self.placement, self.scratch)

    def fit(
        self,
        jobs: list[Job],
        *,
        hard_stop: float = math.inf,
        report: Callable[[Progress], None] | None = None,
    ) -> list[RunRecord]:
        """The jobs' records, in order. A job that has not ended by `hard_stop` is killed."""
        queue = Queue(actor_options={"num_cpus": 0}) if report else None
        cpus = 0 if self.starts_anew else self.placement.cpus
        task = _task(_fit, num_cpus=cpus, max_retries=0)
        waiting = list(jobs)
        running: list[ray.ObjectRef] = []
        while (waiting or running) and time.time() < hard_stop:
            while waiting and len(running) < self.slots:
                running.append(task.remote(waiting.pop(0), self.placement, self.scratch, queue))
            _, running = ray.wait(running, timeout=POLL_SECONDS)
            while report and queue is not None and not queue.empty():
                report(queue.get())
        for reference in running:
            ray.cancel(reference, force=True)
        if waiting or running:
            return [job.settle("pruned", stopped_by="clock") for job in jobs]
        return [job.settle("failed", error=PROCESS_DIED) for job in jobs]

    def score(self, dataset: PreparedDataset, records: list[RunRecord]) -> list[dict[str, float]]:
        placement = self.placement
        task = _task(score_test_rows, num_cpus=placement.cpus, num_gpus=placement.gpus)
        device = "cuda" if placement.gpus else "cpu"
        try:
            return ray.get([task.remote(dataset, r, device, self.threads) for r in records])
        except ray.exceptions.RayError as error:
            cause = explain(getattr(error, "cause", error))
            raise RunError(f"Scoring the test rows failed: {cause}") from error


def warm_up(methods: list[str], n_workers: int) -> float:
    """Have the workers that rerun and score import their libraries. Returns the seconds it took.

    This belongs to starting Ray, and tells a sweep what a new process costs on this cluster.
    """
    import_module("masklab.cluster.search")
    started = time.time()
    task = _task(_import_libraries, num_cpus=0)
    ray.wait([task.remote(methods) for _ in range(n_workers)], num_returns=n_workers, timeout=30)
    return time.time() - started


def _task(function: Callable[..., Any], **options: float) -> Any:
    return cast(Any, ray.remote(function)).options(**options)


def _import_libraries(methods: list[str]) -> None:
    for name in methods:
        if find_method(name).distributed:
            import_module("torch._dynamo")  # or the first optimiser would


def _fit(job: Job, placement: Placement, scratch: Location, queue: Queue | None) -> None:
    sent = [0.0]

    def report(progress: Progress) -> None:
        if queue is not None and time.time() - sent[0] > POLL_SECONDS:
            sent[0] = time.time()
            queue.put(progress)

    if placement.workers:
        from masklab.cluster.train import fit_on_workers

        fit_on_workers(job, placement, scratch, report=report)
    else:
        fit_here(job, report)
