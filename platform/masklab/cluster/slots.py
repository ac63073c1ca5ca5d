"""The slots of one placement. They are replaced as they die, and follow the cluster as it grows."""

import itertools
import time
from typing import Any, cast

import ray

from masklab.cluster.connect import live_nodes
from masklab.cluster.crew import CLOSING_SECONDS
from masklab.cluster.lender import Lender as Lender
from masklab.cluster.placement import Placement, live_capacity
from masklab.cluster.slot import Slot
from masklab.errors import MaskLabError, RunError
from masklab.runs.fit import PROCESS_DIED, Job, explain
from masklab.storage import Location

MAX_FALSE_STARTS = 3  # in a row, for each slot
SECONDS_PER_LOOK = 5.0  # at the cluster's nodes
IDLE_SECONDS = 120.0  # with nothing left to start, after which spare slots are ended


class Slots:
    """Only a slot that has answered is handed out, since a busy cluster may never start some.

    One that waits for room is what makes an autoscaler add a node.
    """

    def __init__(
        self, placement: Placement, scratch: Location, methods: list[str], first: Job | None
    ) -> None:
        self._placement, self._scratch = placement, scratch
        self._methods, self._first = methods, first
        self._free: list[Any] = []
        self._awaited: dict[ray.ObjectRef, Any] = {}
        self._all: dict[Any, int] = {}  # with their numbers
        self._n_deaths = 0
        self._looked = time.monotonic()
        self.asked = time.time()  # for the latest slot
        self.fill()

    @property
    def awaited(self) -> list[ray.ObjectRef]:
        """When one of these is done, another slot may be free."""
        return list(self._awaited)

    def fill(self) -> None:
        """Ask for the placement's slots, and for more if nodes have joined since it was made."""
        n_wanted = self._placement.slots
        if time.monotonic() > self._looked + SECONDS_PER_LOOK:
            self._looked = time.monotonic()
            n_wanted = max(n_wanted, self._placement.slots_on(live_capacity(live_nodes())))
        while len(self._all) < n_wanted:
            self._start()

    def shed(self, *, keep: int) -> None:
        """End those that are not at work, so that idle nodes can go. `fill` brings them back."""
        while len(self._all) > keep and (self._awaited or self._free):
            self._end(self._awaited.popitem()[1] if self._awaited else self._free.pop())

    def n_free(self) -> int:
        for answer in ray.wait(self.awaited, num_returns=len(self._awaited), timeout=0)[0]:
            slot = self._awaited.pop(answer)
            try:
                fault = ray.get(answer)
            except ray.exceptions.RayError as error:
                self._replace(slot, error)
                continue
            if isinstance(fault, MaskLabError):
                self._end(slot)
                raise fault
            self._free.append(slot)
            self._n_deaths = 0
        return len(self._free)

    def wait(self, n_slots: int, timeout: float, *, fills: bool = True) -> bool:
        """Until so many are free. Returns whether they are."""
        end = time.time() + timeout
        if fills or not self._all:
            self.fill()
        while self.n_free() < n_slots and time.time() < end:
            ray.wait(self.awaited, timeout=min(1.0, max(0.0, end - time.time())))
        return len(self._free) >= n_slots

    def take(self) -> Any:
        return self._free.pop()

    def give_back(self, slot: Any) -> None:
        """Whatever it is running is stopped."""
        self._awaited[slot.cleanup.remote()] = slot

    def close(self) -> None:
        answered = ray.wait(self.awaited, num_returns=len(self._awaited), timeout=0)[0]
        idle = [*self._free, *(self._awaited[answer] for answer in answered)]
        if self._placement.workers and idle:  # a trainer that ends frees its workers at once
            closing = [slot.close.remote() for slot in idle]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
        for slot in list(self._all):
            self._end(slot)

    def _start(self) -> None:
        placement = self._placement
        # A slot that leads Ray Train holds no CPU: its workers need them.
        cpus, gpus = (0, 0) if placement.workers else (placement.cpus, placement.gpus)
        memory = 1e8 if placement.workers else None
        actor = cast(Any, ray.remote(Slot)).options(num_cpus=cpus, num_gpus=gpus, memory=memory)
        number = next(n for n in itertools.count(1) if n not in self._all.values())
        where = f" on {self._first.dataset.info.name}" if self._first else ""
        title = f"{', '.join(self._methods) or 'masklab'}{where}, slot {number}"
        slot = actor.remote(placement, self._scratch, title)
        self._all[slot], self.asked = number, time.time()
        self._awaited[slot.warm_up.remote(self._methods, self._first)] = slot

    def _end(self, slot: Any) -> None:
        del self._all[slot]
        ray.kill(slot)

    def _replace(self, slot: Any, error: Exception) -> None:
        self._end(slot)
        self._start()
        while self._free:  # they may have been on the same node
            self.give_back(self._free.pop())
        self._n_deaths += 1
        if self._n_deaths > MAX_FALSE_STARTS * len(self._all):
            cause = getattr(error, "cause", None)
            raise RunError(f"A worker cannot start: {explain(cause) if cause else PROCESS_DIED}")
