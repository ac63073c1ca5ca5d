"""One driver for a sweep, on a store that has no locks.

Each driver renews a file of its own, which also tells how its sweep goes. It writes that file
before it looks at the others, so of two that start together at least one sees the other.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from masklab.config import Document
from masklab.errors import ConfigError, MaskLabError, Replaced, StoreError
from masklab.runs.presence import SILENT_SECONDS, Process, every
from masklab.storage import Location

SECONDS_PER_RENEWAL = 3.0
LEASE_SECONDS = 15.0  # without a renewal, after which it passes on
POLL_SECONDS = 0.25


class Bound(Document):
    """The time that a sweep was given."""

    minutes: float | None = None
    search_minutes: float | None = None


class Driver(Document):
    sweep: str
    attempt: str
    name: str
    dataset: str  # as it is shown
    metric: str
    process: Process
    state: Literal["claiming", "running", "finished", "stopped"] = "claiming"
    time: float = 0.0  # of the last renewal
    serial: int = 0  # counts the sweep's drivers, whose clocks may differ
    ledger: str | None = None
    bound: Bound = Bound()
    ask: str = ""  # names the trials and seeds that were asked for
    seconds: float = 0.0  # spent on its ledger, by earlier drivers too
    phase: str = "starting"
    n_trials: int = 0
    n_ended: int = 0
    best: float | None = None
    running: list[str] = []
    error: str | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("claiming", "running")


def driver_file(store: Location, sweep: str, attempt: str, ending: str = "json") -> Location:
    return store / "drivers" / f"{sweep}.{attempt}.{ending}"


def drivers_of(store: Location, sweep: str) -> list[Driver]:
    """From old to new. A damaged file tells of no result, so it is passed over."""
    files = [f for f in (store / "drivers").files(".json") if f.name.startswith(f"{sweep}.")]
    drivers = [driver for file in files if (driver := file.read_if_whole(Driver))]
    return sorted(drivers, key=lambda driver: driver.serial)


def wait_until_free(store: Location, sweep: str, *, attempt: str = "") -> list[Driver]:
    """Refuses if the sweep has a live driver, and bars dead ones. Returns all but `attempt`."""
    seen: dict[str, tuple[float, float]] = {}  # each one's last renewal, and when it was noticed
    while True:
        others = [driver for driver in drivers_of(store, sweep) if driver.attempt != attempt]
        is_free = True
        for other in filter(lambda driver: driver.is_active, others):
            if (bar := driver_file(store, sweep, other.attempt, "replaced")).exists():
                continue
            has_renewed = other.attempt in seen and seen[other.attempt][0] != other.time
            if has_renewed or other.attempt not in seen:
                seen[other.attempt] = (other.time, time.monotonic())
            if (is_alive := other.process.is_alive) is None and has_renewed:
                is_alive = True
            elif is_alive is None:
                is_silent = time.monotonic() - seen[other.attempt][1] > LEASE_SECONDS
                is_alive = False if is_silent or time.time() - other.time > SILENT_SECONDS else None
            # Of two that are still claiming, the later one gives way.
            if is_alive and (other.state == "running" or not attempt or other.attempt < attempt):
                raise ConfigError(
                    f"{other.name} on {other.dataset} is being swept by process "
                    f"{other.process.pid} on {other.process.host}. See: masklab status. "
                    "Wait for it or stop it, or give this sweep a --name of its own."
                )
            if is_alive is False:
                bar.write_bytes(b"")
            else:
                is_free = False
        if is_free:
            return others
        time.sleep(POLL_SECONDS)


class Lease:
    def __init__(self, store: Location, driver: Driver) -> None:
        self._store, self._driver = store, driver
        self._file = driver_file(store, driver.sweep, driver.attempt)
        self._bar = driver_file(store, driver.sweep, driver.attempt, "replaced")
        self._writing = threading.Lock()
        self.news: Callable[[], dict[str, Any]] = dict  # for each renewal
        self.is_lost = False

    @contextmanager
    def held(self) -> Iterator[list[Driver]]:
        """Yields the sweep's earlier drivers."""
        self.write()
        try:
            with every(SECONDS_PER_RENEWAL, self._renew):
                earlier = wait_until_free(
                    self._store, self._driver.sweep, attempt=self._driver.attempt
                )
                self.write(state="running", serial=1 + max((d.serial for d in earlier), default=0))
                yield earlier
        except BaseException as error:
            with suppress(StoreError):  # then it runs out by itself
                self._give_up(error)
            raise
        self.write(state="finished")

    def write(self, *, waits: bool = True, **changes: Any) -> None:
        with self._writing:
            changes |= self.news() | {"time": time.time()}
            self._driver = self._driver.model_copy(update=changes)
            file = self._file if waits else self._file.with_patience(0)
            file.write_document(self._driver, durable=waits)

    def check(self) -> None:
        """Before each write: a driver that was cut off for a while may have been replaced."""
        if self.is_lost or self._bar.exists():
            raise Replaced(
                f"Another driver has taken over {self._driver.name} on {self._driver.dataset}, as "
                "this one was cut off from the store. See: masklab status"
            )

    def _renew(self) -> None:
        self.is_lost = self.is_lost or self._bar.with_patience(0).exists()
        if not self.is_lost:
            self.write(waits=False)

    def _give_up(self, error: BaseException) -> None:
        if self._driver.state == "claiming":
            self._file.with_patience(0).remove()
        else:
            told = str(error) if isinstance(error, MaskLabError) else None
            self.write(waits=False, state="stopped", error=told)
