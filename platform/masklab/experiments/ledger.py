"""The runs that a sweep has begun, so that the same command can continue it.

An entry is written before its run starts. Whether the run has ended, only its record can say.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any, TypeVar

from masklab.config import Document
from masklab.errors import NewerFormat, StoreError, StoreOutage
from masklab.experiments.lease import Bound, Driver
from masklab.runs.bundle import check_model
from masklab.runs.spec import RunRecord, model_folder
from masklab.storage import Location

D = TypeVar("D", bound=Document)

log = logging.getLogger("masklab")


class Entry(Document):
    name: str  # "trial-3", or "seed-1-RUN"
    number: int  # of the trial from 1, or the seed
    point: dict[str, Any] = {}
    run: str | None = None
    attempts: list[str] = []
    bound: Bound = Bound()  # under which the last one ran
    rungs: dict[int, float] = {}  # its merit at each validation where it was judged
    clash: str | None = None  # why it never started


def choose_ledger(earlier: list[Driver], bound: Bound) -> Driver | None:
    """The last driver of the ledger to continue, if there is one.

    Time that was spent counts against a bound. A ledger that has had more than a new bound allows
    would be unfair to the methods beside it, so it is left as it is.
    """
    limit = 60 * min(bound.minutes or math.inf, bound.search_minutes or math.inf)
    last = {driver.ledger: driver for driver in earlier if driver.ledger}
    fitting = [d for d in last.values() if d.bound == bound or d.seconds < limit]
    return max(fitting, key=lambda d: (d.bound == bound, d.seconds), default=None)


@dataclass(frozen=True)
class Ledger:
    store: Location
    folder: Location
    bound: Bound

    def write(self, entry: Entry) -> None:
        (self.folder / f"{entry.name}.json").write_document(entry)

    def trials(self, n_trials: int) -> list[Entry]:
        """The first so many: what a sweep of that length would have tried."""
        wanted = {f"trial-{number}.json" for number in range(1, n_trials + 1)}
        found = (_read(file, Entry) for file in self.folder.files(".json") if file.name in wanted)
        return sorted(filter(None, found), key=lambda entry: entry.number)

    def find(self, name: str) -> Entry | None:
        return _read(self.folder / f"{name}.json", Entry)

    def standing(self, entry: Entry) -> RunRecord | None:
        """Its record, unless it has to run again."""
        file = self.store / "records" / f"{entry.run}.{entry.attempts[-1]}.json"
        record = _read(file, RunRecord)
        if record is None or may_do_better(record.status, record.stopped_by):
            return None
        # One that the clock cut gives way once there is time to do better than before.
        has_time = (self.bound.minutes or math.inf) >= 2 * (entry.bound.minutes or math.inf)
        return None if record.stopped_by == "clock" and has_time else record


def may_do_better(status: str, stopped_by: str | None) -> bool:
    """The cause of a failure may be gone by the next command, unless it lay in the settings."""
    return status == "failed" and stopped_by != "divergence"


def has_its_model(store: Location, record: RunRecord) -> bool:
    try:
        check_model(model_folder(store, record))
    except (StoreOutage, NewerFormat):
        raise
    except StoreError as error:
        log.warning("A stored model cannot be used, so its run is done again. %s", error)
        return False
    return True


def _read(file: Location, kind: type[D]) -> D | None:
    if not file.exists():
        return None
    if (document := file.read_if_whole(kind)) is None:
        log.warning("%s is damaged, so its run is done again.", file)
    return document
