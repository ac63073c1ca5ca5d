"""What a store holds, and which of it can go without the loss of any result."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from masklab.errors import StoreError
from masklab.runs.presence import SILENT_SECONDS, fingerprints_in_use
from masklab.runs.spec import RunRecord
from masklab.storage import Location

# A command that is still writing something has touched it more recently than this.
ABANDONED_SECONDS = 6 * 3600.0
_KINDS = {
    "datasets": "datasets",
    "tables": "datasets",
    "artifacts": "models",
    "tensorboard": "curves",
    "checkpoints": "checkpoints",
    "cache": "cache",
    "scratch": "leftovers",
    "active": "leftovers",
    **dict.fromkeys(("records", "results", "scores", "sweeps", "drivers"), "results"),
}
KINDS = ("datasets", "results", "models", "curves", "checkpoints", "cache", "leftovers", "other")
_DEPTHS = {"cache": 3, "checkpoints": 2, "scratch": 2, "active": 2}


@dataclass
class Holding:
    """A folder or a file that is kept or freed as a whole."""

    path: tuple[str, ...]
    kind: str
    n_files: int = 0
    n_bytes: int = 0
    changed: float = 0.0
    is_file: bool = False
    can_go: bool = False


def survey(store: Location, *, unfinished: bool = False) -> list[Holding]:
    """With `unfinished`, the checkpoints of runs that nothing is training can go too."""
    holdings, in_use = _list(store), fingerprints_in_use(store)
    records = {e.base_name: e.mtime_ns / 1e9 for e in (store / "records").listing(deep=False)}
    for holding in holdings:
        top, age = holding.path[0], time.time() - holding.changed
        if holding.kind == "leftovers":
            holding.can_go = age > ABANDONED_SECONDS and not (top == "scratch" and in_use)
        elif top == "cache" and len(holding.path) == 3:
            holding.can_go = holding.path[1] not in in_use
        elif top == "checkpoints" and len(holding.path) == 2:
            run = holding.path[1].partition(".")[0]
            # An earlier record is of another sweep's run with the same settings.
            later = [name for name, written in records.items() if written >= holding.changed]
            is_idle = not in_use or age > SILENT_SECONDS
            has_ended = is_idle and any(_endings(store, run, later))
            holding.can_go = has_ended or (unfinished and not in_use)
    return holdings


def free(store: Location, holdings: list[Holding]) -> None:
    for holding in filter(lambda holding: holding.can_go, holdings):
        place = store / "/".join(holding.path)
        if holding.is_file:
            place.remove()
            continue
        if holding.kind == "cache":
            if holding.path[1] in fingerprints_in_use(store):  # by a command that has just begun
                holding.can_go = False
                continue
            (place / "preprocessing.json").remove()  # first: half a folder must not pass for whole
        place.remove_folder()


def _list(store: Location) -> list[Holding]:
    holdings: dict[tuple[str, ...], Holding] = {}
    for file in filter(lambda entry: entry.is_file, store.listing(deep=True)):
        parts = tuple(file.path[len(store.path) :].strip("/").split("/"))
        kind, path = _KINDS.get(parts[0], "other"), parts[: _DEPTHS.get(parts[0], 1)]
        if kind != "other" and parts[-1].startswith(".") and parts[-1].endswith(".tmp"):
            kind, path = "leftovers", parts
        holding = holdings.setdefault(path, Holding(path, kind, is_file=path == parts))
        holding.n_files += 1
        holding.n_bytes += file.size
        holding.changed = max(holding.changed, file.mtime_ns / 1e9)
    return list(holdings.values())


def _endings(store: Location, run: str, names: list[str]) -> Iterator[bool]:
    """For each of the run's attempts, whether it ended so that nothing would continue it."""
    for name in filter(lambda name: name.startswith(f"{run}."), names):
        with suppress(StoreError):
            record = (store / "records" / name).read_document(RunRecord)
            yield record.is_final and record.stopped_by != "clock"
