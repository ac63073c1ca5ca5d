"""Where a command runs: the cluster that it was submitted to, or this machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from masklab.cluster.connect import cluster_address, joined_cluster, local_capacity, local_ray
from masklab.cluster.placement import Capacity, Placement
from masklab.runs.spec import new_attempt
from masklab.storage import Location


@dataclass(frozen=True)
class Site:
    capacity: Capacity
    address: str | None  # of the cluster, if one was joined

    def __str__(self) -> str:
        place = f"the Ray cluster at {self.address}" if self.address else "this machine"
        return f"{place} ({self.capacity})"

    @contextmanager
    def ray(
        self, store: Location, placements: list[Placement]
    ) -> Iterator[tuple[Location, str | None]]:
        """With Ray up: a folder for its own files, and the dashboard if one was started."""
        scratch = store / "scratch" / new_attempt()
        with ExitStack() as stack:
            stack.callback(scratch.remove_folder)
            dashboard = None
            if not self.address:
                # Without the dashboard, Ray Train never frees the workers of a pruned trial.
                needed = any(placement.workers for placement in placements)
                dashboard = stack.enter_context(local_ray(self.capacity, dashboard=needed))
            yield scratch, dashboard


@contextmanager
def open_site() -> Iterator[Site]:
    """Joins the cluster if there is one. A local Ray starts later, and only if it is needed."""
    if address := cluster_address():
        with joined_cluster(address) as capacity:
            yield Site(capacity, address)
    else:
        yield Site(local_capacity(), None)
