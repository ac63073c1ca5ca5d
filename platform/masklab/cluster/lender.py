"""The loan of slots to Ray Tune, which would else start new processes for every search."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ray.air.execution import AcquiredResources, ResourceManager, ResourceRequest

if TYPE_CHECKING:
    from masklab.cluster.slots import Slots


@dataclass
class _Loan(AcquiredResources):
    """Tune has this bind its actor class to resources, and then calls `remote` on the result."""

    slot: Any

    def annotate_remote_entities(self, entities: list[Any]) -> list[Any]:
        return [self]

    def remote(self, **arguments: Any) -> Any:
        self.slot.enrol.remote(**arguments)
        return _Titled(self.slot, arguments["config"]["job"].title)


class _Titled:
    """A slot's handle, whose tasks have their trial's title in the dashboard."""

    def __init__(self, slot: Any, title: str) -> None:
        self._slot, self._title = slot, title
        self.reset = self  # Tune calls `reset.remote` with each further trial

    def remote(self, config: dict[str, Any], **options: Any) -> Any:
        self._title = config["job"].title
        return self._slot.reset.remote(config, **options)

    @property
    def train(self) -> Any:
        return self._slot.train.options(name=self._title)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__ray_ready__":
            raise AttributeError(name)
        return getattr(self._slot, name)


class Lender(ResourceManager):
    """To Tune, a free slot is the resources for one trial."""

    def __init__(self, slots: "Slots") -> None:
        self.slots = slots
        self._loans: list[_Loan] = []

    @property
    def n_up(self) -> int:
        return self.slots.n_free() + len(self._loans)

    def request_resources(self, resource_request: ResourceRequest) -> None:
        """The slots have asked for theirs already."""

    def cancel_resource_request(self, resource_request: ResourceRequest) -> None:
        """They outlive any request."""

    def has_resources_ready(self, resource_request: ResourceRequest) -> bool:
        return self.slots.n_free() > 0

    def acquire_resources(self, resource_request: ResourceRequest) -> _Loan:
        self._loans.append(_Loan(resource_request, self.slots.take()))
        return self._loans[-1]

    def free_resources(self, acquired_resource: AcquiredResources) -> None:
        with suppress(StopIteration):
            index = next(i for i, loan in enumerate(self._loans) if loan is acquired_resource)
            self.slots.give_back(self._loans.pop(index).slot)

    def clear(self) -> None:
        while self._loans:
            self.slots.give_back(self._loans.pop().slot)

    close = clear
