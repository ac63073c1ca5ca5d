"""Where a command runs: the cluster that it was submitted to, or this machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from masklab.cluster.connect import cluster_address, joined_cluster, local_capacity, local_ray
from masklab.cluster.placement import Capacity, Placement
from masklab.cluster.pool import RayPool
from masklab.errors import StoreError
from masklab.runs.spec import new_attempt
from masklab.storage import Location


class Site:
    """A local Ray starts at most once, when it is first needed, and stops as the site closes."""

    def __init__(self, capacity: Capacity, address: str | None, *, trains: bool = True) -> None:
        self.capacity = capacity
        self.address = address  # of the cluster, if one was joined
        self._trains = trains
        self._is_up = address is not None
        self._dashboard: str | None = None
        self._ray, self._folders = ExitStack(), ExitStack()
        self._scratch: dict[Location, Location] = {}

    def __str__(self) -> str:
        place = f"the Ray cluster at {self.address}" if self.address else "this machine"
        return f"{place} ({self.capacity})"

    @cached_property
    def pool(self) -> RayPool:
        return RayPool(self, n_nodes=self.capacity.n_nodes)

    def start_ray(self, *, dashboard: bool | None = None) -> None:
        """Unless told, it takes a table that needs Ray for one that nets train on Ray Train."""
        if not self._is_up:
            # Without the dashboard, Ray Train never frees the workers of a killed trial.
            needed = self._trains if dashboard is None else dashboard
            self._dashboard = self._ray.enter_context(local_ray(self.capacity, dashboard=needed))
            self._is_up = True

    def remove_after_ray(self, folder: Location) -> None:
        def remove() -> None:
            with suppress(StoreError):  # `masklab storage --free` gets it later
                folder.with_patience(0).remove_folder()

        self._folders.callback(remove)

    def check_store(self, store: Location) -> Location:
        """Refuses a folder that the nodes do not share. Returns a scratch folder in it."""
        if store not in self._scratch:
            from masklab.cluster.sharing import check_nodes, mark

            self._scratch[store] = scratch = store / "scratch" / new_attempt()
            self.remove_after_ray(scratch)
            mark(scratch)
            if self.address:
                check_nodes(scratch)
        return self._scratch[store]

    @contextmanager
    def ray(
        self, store: Location, placements: list[Placement], *, dashboard: bool = True
    ) -> Iterator[tuple[Location, str | None]]:
        """With Ray up: a folder that all nodes must see, and the dashboard if one was started.

        A command that never kills a run can decline the dashboard, which is slow to start.
        """
        scratch = self.check_store(store)
        self.start_ray(dashboard=dashboard and any(placement.workers for placement in placements))
        yield scratch, self._dashboard

    def close(self) -> None:
        with self._folders:
            self._ray.close()
            self._scratch.clear()


@contextmanager
def open_site(*, trains: bool = True) -> Iterator[Site]:
    """Joins the cluster if there is one."""
    with ExitStack() as stack:
        address = cluster_address()
        if address:
            capacity = stack.enter_context(joined_cluster(address))
        else:
            capacity = local_capacity(with_gpus=trains)
        site = Site(capacity, address, trains=trains)
        stack.callback(site.close)
        yield site
