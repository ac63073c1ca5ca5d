"""The actor in which a command's trials, reruns and scoring happen, one after another."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ray import tune

from masklab.cluster.crew import Crew
from masklab.cluster.placement import Placement
from masklab.cluster.trial import Trial
from masklab.methods import find_method
from masklab.nn.kernels.build import built
from masklab.runs.fit import Here, Job
from masklab.runs.threads import limit_threads_with_torch
from masklab.storage import Location
from masklab.training.context import Progress
from masklab.training.world import World

T = TypeVar("T")

LISTENING_SECONDS = 1.0  # under a deadline, how soon an order to stop is heard
STOPPING_SECONDS = 1.5


def _import(methods: list[str], world: World) -> None:
    for name in methods:
        if find_method(name).distributed and world.device.type == "cpu":
            built()


class Slot(tune.Trainable):
    """It trains by itself, or leads Ray Train workers. Each search borrows it as a trial actor."""

    def __init__(self, placement: Placement, scratch: Location) -> None:
        limit_threads_with_torch(1 if placement.workers else placement.threads)
        self._host = Crew(placement, scratch) if placement.workers else Here(placement.gpus)
        self._trial: Trial | None = None

    def warm_up(self, methods: list[str], job: Job | None) -> None:
        """Import what the methods need, and read the rows of the job that comes first."""
        if job:
            self._host.load(job)
        self._host.call(partial(_import, methods))

    def begin(self, job: Job, *, is_judged: bool = False) -> None:
        self.cleanup()
        self._trial = Trial(job, self._host.fit, is_judged=is_judged)

    def follow(self, timeout: float) -> tuple[bool, Progress | None]:
        """Whether the run has ended, and how far it is."""
        assert self._trial is not None
        return "done" in self._trial.step(timeout), self._trial.progress

    def call(self, function: Callable[[World], T]) -> T:
        return self._host.call(function)

    def close(self) -> None:
        self._host.close()

    # What Ray Tune calls.

    def enrol(self, **arguments: Any) -> None:
        """In place of the constructor that Tune would call on an actor of its own."""
        tune.Trainable.__init__(self, **arguments)

    def setup(self, config: dict[str, Any]) -> None:
        self.begin(config["job"], is_judged=True)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        assert self._trial is not None
        return self._trial.step(LISTENING_SECONDS if self._trial.job.deadline else None)

    def cleanup(self) -> None:
        trial, self._trial = self._trial, None
        if trial and not trial.stop(STOPPING_SECONDS):
            os._exit(1)  # nothing else ends a thread. Another slot takes this one's place
