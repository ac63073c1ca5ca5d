"""Runs a sweep's trials, reruns and scoring on Ray."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import ray

from masklab.cluster.placement import Placement
from masklab.cluster.slots import IDLE_SECONDS, Slots
from masklab.data.prepared import PreparedDataset
from masklab.errors import MaskLabError, RunError
from masklab.experiments.scoring import score_test_rows
from masklab.experiments.sweep import Sweep
from masklab.runs.fit import Job, explain
from masklab.runs.spec import RunRecord
from masklab.runs.tracking import MOST_ATTEMPTS
from masklab.storage import Location
from masklab.training.context import Progress
from masklab.training.world import World

T = TypeVar("T")
Running = dict[ray.ObjectRef, tuple[Any, Job]]  # each slot and its job, by its awaited answer

POLL_SECONDS = 0.5
START_SECONDS, TRAIN_START_SECONDS = 30.0, 90.0  # after which a sweep goes on with fewer slots


class RayRunner:
    """Its processes start once, and serve any number of sweeps until it is closed."""

    def __init__(
        self,
        placement: Placement,
        scratch: Location,
        *,
        methods: Sequence[str] = (),
        first: Job | None = None,
    ) -> None:
        """Each process imports `methods`, and reads the rows of `first`, as it starts."""
        self.placement, self.scratch = placement, scratch
        self.slots, self.threads = placement.slots, placement.threads
        self._slots = Slots(placement, scratch, list(methods), first)

    def warm_up(self) -> bool:
        """Wait a while for all the processes. Returns whether any is up."""
        from masklab.cluster import search  # noqa: F401 (while they import theirs)

        patience = TRAIN_START_SECONDS if self.placement.workers else START_SECONDS
        self._slots.fill()
        self._slots.wait(self.slots, max(POLL_SECONDS, self._slots.asked + patience - time.time()))
        return self._slots.n_free() > 0

    def wait_for_one(self, until: float) -> bool:
        return self._slots.wait(1, until - time.time())

    def close(self) -> None:
        self._slots.close()

    def search(self, sweep: Sweep) -> None:
        from masklab.cluster.search import search

        search(sweep, self._slots)

    def fit(
        self,
        jobs: list[Job],
        *,
        hard_stop: float = math.inf,
        report: Callable[[Progress], None] | None = None,
        on_end: Callable[[RunRecord], None] = lambda _: None,
    ) -> list[RunRecord]:
        """The jobs' records, in order. A job that has not ended by `hard_stop` is stopped."""
        slots, waiting, wanted = self._slots, list(jobs), time.monotonic()
        running: Running = {}
        try:
            while (waiting or running) and time.time() < hard_stop:
                if waiting:
                    wanted = time.monotonic()
                    slots.fill()
                elif time.monotonic() > wanted + IDLE_SECONDS:
                    slots.shed(keep=1)  # for scoring
                while slots.n_free() and waiting:
                    (slot := slots.take()).begin.remote(job := waiting.pop(0))
                    running[_follow(slot, job)] = (slot, job)
                for answer in ray.wait([*running, *slots.awaited], timeout=POLL_SECONDS)[0]:
                    if answer in running and (record := self._hear(answer, running, report)):
                        on_end(record)
        finally:
            for slot, _ in running.values():
                slots.give_back(slot)
        return [job.settle("pruned", stopped_by="clock") for job in jobs]

    def _hear(
        self, answer: ray.ObjectRef, running: Running, report: Callable[[Progress], None] | None
    ) -> RunRecord | None:
        """The run's record, if it has ended."""
        slot, job = running[answer]
        try:
            has_ended, progress = ray.get(answer)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), MaskLabError):
                raise cause from None
            has_ended, progress = True, None
        if report and progress:
            report(progress)
        del running[answer]
        if has_ended:
            self._slots.give_back(slot)
            return job.settle_failure()  # unless it has a record
        running[_follow(slot, job)] = (slot, job)
        return None

    def score(self, dataset: PreparedDataset, records: list[RunRecord]) -> list[dict[str, float]]:
        scorers = [partial(_score, dataset, record, self.threads) for record in records]
        for _ in range(MOST_ATTEMPTS - 1):
            with suppress(RunError):  # a process may have died, and is replaced by now
                return self.call(scorers, "Scoring the test rows")
        return self.call(scorers, "Scoring the test rows")

    def call_one(self, function: Callable[[World], T]) -> T:
        return self.call([function], "A worker")[0]

    def call(self, functions: Sequence[Callable[[World], T]], purpose: str) -> list[T]:
        """Each function on the workers of any one slot. The results are the first worker's."""
        slots = self._slots
        answers: list[ray.ObjectRef] = []
        for function in functions:
            slots.wait(1, math.inf, fills=False)
            answers.append((slot := slots.take()).call.remote(function))
            slots.give_back(slot)  # it is free again once it has answered
        try:
            return ray.get(answers)
        except ray.exceptions.RayError as error:
            cause = explain(getattr(error, "cause", None) or error)
            raise RunError(f"{purpose} failed: {cause}") from error


def _follow(slot: Any, job: Job) -> ray.ObjectRef:
    return slot.follow.options(name=job.title).remote(POLL_SECONDS)


def _score(
    dataset: PreparedDataset, record: RunRecord, threads: int, world: World
) -> dict[str, float]:
    return {} if world.rank else score_test_rows(dataset, record, str(world.device), threads)
