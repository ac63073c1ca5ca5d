"""The actor in which a command's trials, reruns and scoring happen, one after another."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ray import tune

from masklab.cluster.crew import Crew
from masklab.cluster.placement import Placement
from masklab.cluster.sharing import check_this_node
from masklab.cluster.trial import Trial
from masklab.errors import MaskLabError
from masklab.methods import find_method
from masklab.nn.kernels.build import built
from masklab.runs.fit import Here, Job, warm_up
from masklab.runs.threads import limit_threads_with_torch
from masklab.storage import Location
from masklab.training.context import Progress
from masklab.training.world import World

T = TypeVar("T")

LISTENING_SECONDS = 1.0  # under a deadline, how soon an order to stop is heard
NEWS_SECONDS = 5.0  # without one, how often the driver hears how far a trial is
STOPPING_SECONDS = 1.5


def _import(methods: list[str], world: World) -> None:
    for name in methods:
        if find_method(name).distributed and world.device.type == "cpu":
            built()
    warm_up(world)


class Slot(tune.Trainable):
    """It trains by itself, or leads Ray Train workers. Each search borrows it as a trial actor.

    Whatever goes wrong with it, it exits, and a new one takes its place once there is room.
    """

    def __init__(self, placement: Placement, scratch: Location, title: str = "slot") -> None:
        limit_threads_with_torch(1 if placement.workers else placement.threads)
        self._host = Crew(placement, scratch, title) if placement.workers else Here(placement.gpus)
        self._scratch, self._title = scratch, title
        self._trial: Trial | None = None

    def __repr__(self) -> str:
        """For the dashboard."""
        return self._title

    def warm_up(self, methods: list[str], job: Job | None) -> MaskLabError | None:
        """Import what the methods need, and read the rows of the job that comes first.

        Returns the fault, if it is one that a new slot would meet as well.
        """
        try:
            check_this_node(self._scratch)
            if job:
                self._host.load(job)
            self._host.call(partial(_import, methods))
        except MaskLabError as error:
            if error.exit_status != 2:
                raise
            return error
        return None

    def begin(self, job: Job, *, is_judged: bool = False) -> None:
        self.cleanup()
        self._trial = Trial(job, self._host.fit, is_judged=is_judged)

    def follow(self, timeout: float) -> tuple[bool, Progress | None]:
        """Whether the run has ended, and how far it is."""
        assert self._trial is not None
        news = self._news(timeout)
        if isinstance(fault := news.get("fault"), MaskLabError):
            raise fault
        return "done" in news, self._trial.progress

    def call(self, function: Callable[[World], T]) -> T:
        return self._host.call(function)

    def close(self) -> None:
        self._host.close()

    def _news(self, timeout: float) -> dict[str, Any]:
        assert self._trial is not None
        news = self._trial.step(timeout)
        if "done" in news and not self._host.is_sound:
            os._exit(1)
        return news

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
        return self._news(LISTENING_SECONDS if self._trial.job.deadline else NEWS_SECONDS)

    def cleanup(self) -> None:
        trial, self._trial = self._trial, None
        if (trial and not trial.stop(STOPPING_SECONDS)) or not self._host.is_sound:
            os._exit(1)  # nothing else ends a thread
