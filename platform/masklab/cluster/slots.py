"""The slots of one placement, and their loan to Ray Tune, which would else start new processes."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import ray
from ray.air.execution import AcquiredResources, ResourceManager, ResourceRequest

from masklab.cluster.crew import CLOSING_SECONDS
from masklab.cluster.placement import Placement
from masklab.cluster.slot import Slot
from masklab.errors import RunError
from masklab.runs.fit import PROCESS_DIED, Job, explain
from masklab.storage import Location

MAX_FALSE_STARTS = 3  # in a row, for each slot


class Slots:
    """Only a slot that has answered is handed out, since a busy cluster may never start some."""

    def __init__(
        self, placement: Placement, scratch: Location, methods: list[str], first: Job | None
    ) -> None:
        self._placement, self._scratch = placement, scratch
        self._methods, self._first = methods, first
        self._free: list[Any] = []
        self._awaited: dict[ray.ObjectRef, Any] = {}
        self._all: list[Any] = []
        self._n_deaths = 0
        for _ in range(placement.slots):
            self._start()

    @property
    def awaited(self) -> list[ray.ObjectRef]:
        """When one of these is done, another slot may be free."""
        return list(self._awaited)

    def n_free(self) -> int:
        for answer in ray.wait(self.awaited, num_returns=len(self._awaited), timeout=0)[0]:
            slot = self._awaited.pop(answer)
            try:
                ray.get(answer)
            except ray.exceptions.RayError as error:
                self._replace(slot, error)
            else:
                self._free.append(slot)
                self._n_deaths = 0
        return len(self._free)

    def wait(self, n_slots: int, timeout: float) -> bool:
        """Until so many are free. Returns whether they are."""
        end = time.time() + timeout
        while self.n_free() < n_slots and time.time() < end:
            ray.wait(self.awaited, timeout=min(1.0, max(0.0, end - time.time())))
        return len(self._free) >= n_slots

    def take(self) -> Any:
        return self._free.pop()

    def give_back(self, slot: Any) -> None:
        """Whatever it is running is stopped."""
        self._awaited[slot.cleanup.remote()] = slot

    def close(self) -> None:
        self.n_free()
        if self._placement.workers and self._free:  # a trainer that ends frees its workers at once
            closing = [slot.close.remote() for slot in self._free]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
        for slot in self._all:
            ray.kill(slot)

    def _start(self) -> None:
        placement = self._placement
        # A slot that leads Ray Train holds no CPU: its workers and Ray Data need them all.
        cpus, gpus = (0, 0) if placement.workers else (placement.cpus, placement.gpus)
        memory = 1e8 if placement.workers else None
        actor = cast(Any, ray.remote(Slot)).options(num_cpus=cpus, num_gpus=gpus, memory=memory)
        slot = actor.remote(placement, self._scratch)
        self._all.append(slot)
        self._awaited[slot.warm_up.remote(self._methods, self._first)] = slot

    def _replace(self, slot: Any, error: Exception) -> None:
        self._all.remove(slot)
        ray.kill(slot)
        self._start()
        self._n_deaths += 1
        if self._n_deaths > MAX_FALSE_STARTS * self._placement.slots:
            cause = getattr(error, "cause", None)
            raise RunError(f"A worker cannot start: {explain(cause) if cause else PROCESS_DIED}")


@dataclass
class _Loan(AcquiredResources):
    """Tune has this bind its actor class to resources, and then calls `remote` on the result."""

    slot: Any

    def annotate_remote_entities(self, entities: list[Any]) -> list[Any]:
        return [self]

    def remote(self, **arguments: Any) -> Any:
        self.slot.enrol.remote(**arguments)
        return self.slot


class Lender(ResourceManager):
    """To Tune, a free slot is the resources for one trial."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._loans: list[_Loan] = []

    def request_resources(self, resource_request: ResourceRequest) -> None:
        """The slots have asked for theirs already."""

    def cancel_resource_request(self, resource_request: ResourceRequest) -> None:
        """They outlive any request."""

    def has_resources_ready(self, resource_request: ResourceRequest) -> bool:
        return self._slots.n_free() > 0

    def acquire_resources(self, resource_request: ResourceRequest) -> _Loan:
        self._loans.append(_Loan(resource_request, self._slots.take()))
        return self._loans[-1]

    def free_resources(self, acquired_resource: AcquiredResources) -> None:
        with suppress(StopIteration):
            index = next(i for i, loan in enumerate(self._loans) if loan is acquired_resource)
            self._slots.give_back(self._loans.pop(index).slot)

    def clear(self) -> None:
        while self._loans:
            self._slots.give_back(self._loans.pop().slot)

    close = clear
